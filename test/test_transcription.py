import json
import re

import numpy as np
import pytest
import soundfile

from ballast.errors import InputError
from ballast.transcription import BadAudio, Transcriber
from support import ROOT, TONES, ballast, decode, hum

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(("rate", "name"), [(8000, "a.wav"), (22050, "a.flac")])
def test_long_audio_loses_and_repeats_no_word_and_keeps_time(trained, tmp_path, rate, name):
    random, pieces, said, starts = np.random.default_rng(0), [hum([], rate)], [], [0.1]
    while starts[-1] < 310:  # past the limit of an utterance
        said.append(random.choice(list(TONES)))
        pieces.append(hum(said[-1:], rate, seed=len(said))[rate // 10 :])
        starts.append(starts[-1] + len(pieces[-1]) / rate)
    soundfile.write(tmp_path / name, np.concatenate(pieces), rate)
    transcript = Transcriber(trained.exp)(tmp_path / name)
    assert transcript.text.split() == [word.text for word in transcript.words] == said
    for word, start, end in zip(transcript.words, starts, starts[1:], strict=False):
        assert start - 0.2 < word.start < word.end < end + 0.1
        assert 0.3 < word.confidence <= 1


def test_a_long_file_that_breaks_off_is_named(trained, tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(8000 * 80), 8000)
    (tmp_path / "a.wav").write_bytes((tmp_path / "a.wav").read_bytes()[: 16000 * 40])
    with pytest.raises(BadAudio, match="holds 50% of the audio"):
        Transcriber(trained.exp)(tmp_path / "a.wav")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    pause = np.random.default_rng(0).normal(0, 0.003, 8000 * 2)
    soundfile.write(
        tmp_path / "in/my talk.WAV", np.concatenate([hum(["LOW", "MID"]), pause, hum(["HIGH"])]), 8000
    )
    soundfile.write(tmp_path / "in/deep/b.flac", hum(["MID"]), 8000)
    (tmp_path / "in/notes.txt").write_text("not audio")
    return tmp_path / "in"


def test_a_folder_as_json_and_as_ctm(trained, folder, capsys):
    ballast("transcribe", trained.exp, folder, "--format", "json")
    talk, other = map(json.loads, capsys.readouterr().out.splitlines())
    assert (talk["text"], other["audio"]) == ("LOW MID HIGH", str(folder / "deep/b.flac"))
    ballast("transcribe", trained.exp, folder, "--format", "ctm")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [(row[0], float(row[2]), row[4]) for row in rows[:3]] == [
        ("my_talk", w["start"], w["text"]) for w in talk["words"]
    ]


def test_subtitles_break_at_pauses_and_overwrite_nothing(trained, folder):
    ballast("transcribe", trained.exp, folder, "--format", "srt", "--out", folder)
    times = r"00:00:0{},\d\d\d --> 00:00:0\d,\d\d\d"
    cues = f"1\n{times.format(0)}\nLOW MID\n\n2\n{times.format('[23]')}\nHIGH\n\n"
    assert re.fullmatch(cues, (folder / "my talk.srt").read_text())
    assert "MID" in (folder / "deep/b.srt").read_text()
    with pytest.raises(InputError, match="as it exists"):
        ballast("transcribe", trained.exp, folder, "--format", "srt", "--out", folder)


def test_the_manuals_three_lines(trained, tmp_path, monkeypatch, capsys):
    (tmp_path / "exp").symlink_to(trained.root / "exp")
    soundfile.write(tmp_path / "talk.wav", hum(["MID", "LOW"]), 8000)
    monkeypatch.chdir(tmp_path)
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/model.md").read_text(), re.S)[0], {})
    assert capsys.readouterr().out == "MID LOW\n"


@pytest.mark.k2
def test_the_search_has_the_runs_beam_and_graph(trained, tmp_path, monkeypatch):
    import k2

    recipe, beams, search = trained.copy_to(tmp_path / "work"), [], k2.intersect_dense_pruned
    recipe.train("train.epochs=12 decode.beam=31")
    recipe.make_graph()
    soundfile.write(tmp_path / "a.wav", hum(["MID", "LOW"]), 8000)
    monkeypatch.setattr(
        k2, "intersect_dense_pruned", lambda *a, **o: beams.append(o["search_beam"]) or search(*a, **o)
    )

    def transcribe():
        return Transcriber(recipe.exp / "final", graph=recipe.data / "graph")(tmp_path / "a.wav").text, beams[
            -1
        ]

    assert transcribe() == ("MID LOW", 31)
    decode(recipe, recipe, "dev", overrides="decode.beam=42 decode.word_penalties=[0]", graph=True)
    ballast("step", "lang", *recipe.options("tokens.kind=char"), recipe.data / "train", recipe.data / "lang")
    recipe.make_graph("tokens.kind=char")  # for another experiment
    assert transcribe() == ("MID LOW", 42)
