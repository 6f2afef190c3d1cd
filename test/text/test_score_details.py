import random

import kaldialign
import pytest

from ballast.text import score_details
from ballast.text.score_details import interval
from ballast.text.scoring import compare_transcripts
from support import ballast, run


def test_the_interval_is_that_of_a_binomial_for_single_words():
    references = {str(number): "a" for number in range(400)}
    hypotheses = {utt: "b" if int(utt) < 80 else "a" for utt in references}
    assert interval(compare_transcripts(references, hypotheses).counts) == pytest.approx(
        (16.1, 23.9), abs=0.4
    )


def test_the_details_name_speakers_confusions_and_errors(tmp_path, capsys):
    (tmp_path / "text").write_text("a1 one two three\na2 two\nb1 four five\nc1\n")
    (tmp_path / "hyp").write_text("a1 one too three oh\na2 too\nb1 four five\n")
    (tmp_path / "utt2spk").write_text("a1 ann\na2 ann\nb1 bo\nc1 noise\n")
    ballast("score", "--details", tmp_path / "text", tmp_path / "hyp")
    first, _, *rest = capsys.readouterr().out.splitlines()
    assert first.startswith("%WER 50.00 [ 3 / 6, 1 ins, 0 del, 2 sub ]")
    assert (
        "\n".join(rest)
        == """
Speakers:
  ann 75.00 [ 3 / 4, 1 ins, 0 del, 2 sub ]
  bo 0.00 [ 0 / 2, 0 ins, 0 del, 0 sub ]

Commonest errors:
      2 two -> too
      1 * -> oh

a1
  ref one two three *
  hyp one too three oh
          S         I

a2
  ref two
  hyp too
      S"""
    )


def test_a_long_utterance_is_aligned_at_the_least_cost_in_small_tables(monkeypatch):
    draw, sizes, align = random.Random(0), [], kaldialign.align
    said = [str(draw.randrange(30)) for _ in range(700)]
    heard = [word for each in said for word in draw.choice([[each]] * 6 + [[], ["x"], [each, "y"]])]
    monkeypatch.setattr(score_details, "_LARGEST_TABLE", 1000)
    monkeypatch.setattr(
        kaldialign, "align", lambda a, b, gap: sizes.append(len(a) * len(b)) or align(a, b, gap)
    )
    pairs = score_details.align_units(said, heard)
    assert [list(filter(None, side)) for side in zip(*pairs, strict=True)] == [said, heard]
    assert sum(one != other for one, other in pairs) == kaldialign.edit_distance(said, heard)["total"]
    assert max(sizes) <= 1000


def test_control_codes_in_ids_never_reach_the_terminal(tmp_path):
    (tmp_path / "text").write_text("a\x1b[2J one\nb\x9b\x07 two\n")
    (tmp_path / "hyp").write_text("a\x1b[2J won\n")
    (tmp_path / "twice").write_text("a\x1b[2J one\n" * 2)
    results = [
        run("ballast", "score", "--details", tmp_path / "text", tmp_path / "hyp"),
        run("ballast", "score", tmp_path / "twice", tmp_path / "hyp", status=2),
    ]
    for shown in (result.stdout + result.stderr for result in results):
        assert "a\\x1b[2J" in shown
        assert shown.replace("\n", "").isprintable()
