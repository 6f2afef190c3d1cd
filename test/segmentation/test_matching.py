"""The alignment of documents with gaps, on scores that are made up from what is said."""

import random
from itertools import product

import numpy as np
import pytest

from ballast.config.schema import TextConfig, TokenConfig
from ballast.criteria.viterbi import forced_path
from ballast.decode.documents import matching
from ballast.decode.documents.gapped_path import gapped_path
from ballast.decode.documents.passages import Break, written_words
from ballast.segmentation.cutting import Limits, Place, cut
from ballast.segmentation.recording import by_document
from ballast.text.lang import Lang

LANG = Lang(TokenConfig(kind="char"), [*"ABCDEFGHIJKLMNOPQRSTUVWXYZ'", "<space>"], TextConfig())
FRAME = 0.04


def sentences(count, seed):
    draw = random.Random(seed)
    return [
        " ".join("".join(draw.choices("ABCDEFGHIKLMNOPRSTU", k=draw.randint(2, 7))) for _ in range(8))
        for _ in range(count)
    ]


def segment(spoken, document, lang=LANG, error_rate=0.0, language=None, limits=Limits(0.2, 20)):  # noqa: B008
    """Each token takes two frames, and a pause follows each sentence."""
    draw, best, is_loud = random.Random(0), [], []
    for sentence in spoken:
        for label in lang.encode(sentence):
            best += [draw.randrange(len(lang.tokens)) if draw.random() < error_rate else label, 0]
        is_loud += [1] * (len(best) - len(is_loud)) + [0] * 15
        best += [0] * 15
    log_probs, levels = (
        np.where(np.eye(len(lang.tokens))[best], -0.01, -9.0),
        np.repeat(is_loud, 4) * 40.0 - 60,
    )
    written = written_words(document, lang, language)
    match = matching.match_document(log_probs.astype(np.float16), written, lang, FRAME)
    return by_document(document, written, match, levels, len(best) * FRAME, limits)


def as_document(lines):
    return " ".join(f"{line.capitalize()}." for line in lines)


@pytest.mark.parametrize("error_rate", [0, 0.2])
@pytest.mark.parametrize("write", [as_document, "\n".join, " ".join])
def test_both_kinds_of_gap_are_left_out_and_listed(write, error_rate):
    spoken, (heading, note) = sentences(40, 0), sentences(2, 1)
    both = spoken[:10] + spoken[11:-1]
    result = segment(spoken, write([heading, *both[:20], note, *both[20:]]), error_rate=error_rate)
    kept = " ".join(piece.text for piece in result.kept)
    assert all(piece.text in " ".join(spoken) for piece in result.kept)
    assert len(kept) > 0.85 * len(" ".join(both))
    if not error_rate:
        gaps = [(piece.reason, piece.original.upper().rstrip(".")) for piece in result.pieces if piece.reason]
        assert kept == " ".join(both)
        assert gaps == [
            ("not_spoken", heading),
            ("not_in_text", ""),
            ("not_spoken", note),
            ("not_in_text", ""),
        ]
    assert all(0.2 <= piece.end - piece.start <= 20 for piece in result.kept)
    assert all((piece.score == 1) == (error_rate == 0) for piece in result.kept)


def test_a_word_that_is_missing_changed_or_added_is_in_no_segment():
    spoken = sentences(9, 0)
    words = [sentence.split() for sentence in spoken]
    longest = max(range(1, 7), key=lambda at: len(words[1][at]))
    del words[1][longest]
    words[4][3] = "ZYXWVQ"
    words[7].insert(3, "ZYXWVQ")
    result = segment(spoken, as_document(map(" ".join, words)))
    assert " ".join(piece.text for piece in result.kept) == " ".join(spoken[at] for at in (0, 2, 3, 5, 6, 8))


def test_a_wrong_document_is_named_but_a_whole_book_for_one_chapter_is_not(monkeypatch):
    cells = []
    monkeypatch.setattr(
        matching,
        "gapped_path",
        lambda *given: cells.append(len(given[0]) * len(given[2])) or gapped_path(*given),
    )
    book = sentences(600, 0)
    assert [piece.reason for piece in segment(sentences(150, 1), as_document(book)).pieces] == [
        "wrong_document"
    ]
    assert max(cells) <= 1500 * 300, "only the ends of so large a piece are aligned"
    assert " ".join(piece.text for piece in segment(book[300:310], as_document(book)).kept) == " ".join(
        book[300:310]
    )


def test_a_text_that_repeats_itself_is_aligned_in_small_pieces():
    spoken = sentences(15, 0) * 8
    assert " ".join(piece.text for piece in segment(spoken, as_document(spoken)).kept) == " ".join(spoken)


@pytest.mark.parametrize(
    ("written", "said", "language"),
    [
        ("1984", "NINETEEN EIGHTY FOUR", None),
        ("1984", "ONE THOUSAND NINE HUNDRED EIGHTY FOUR", None),
        ("(1,200)", "ONE THOUSAND TWO HUNDRED", None),
        ("21st", "TWENTY FIRST", None),
        ("$5", "FIVE DOLLARS", None),
        ("2.5%", "TWO POINT FIVE PERCENT", None),
        ("\u201cMr. O\u2019Hara\u201d\u2014well-known[3]", "MISTER O'HARA WELL KNOWN", None),
        ("21", "VINGT ET UN", "fr"),
    ],
)
def test_what_is_written_is_kept_beside_what_is_said(written, said, language):
    (piece,) = segment([f"IT WAS {said} INDEED"], f"It was {written}, indeed!", language=language).pieces
    assert (piece.original, piece.text, piece.reason) == (
        f"It was {written}, indeed!",
        f"IT WAS {said} INDEED",
        "",
    )


def test_accents_that_the_tokens_lack_stay_and_another_script_is_named():
    result = segment(
        ["THE CAFE WAS OPEN ALL DAY", "AND SO WAS THE BAR"],
        "The café was open all day. Λόγος. And so was the bar.",
    )
    assert [(piece.text, piece.reason) for piece in result.pieces] == [
        ("THE CAFÉ WAS OPEN ALL DAY", ""),
        ("", "unspellable"),
        ("AND SO WAS THE BAR", ""),
    ]


def test_a_script_without_spaces():
    spoken = ["今天天气很好我们去公园", "他们在学校里读书写字"]
    lang = Lang(TokenConfig(kind="char"), sorted(set("".join(spoken))), TextConfig())
    result = segment(
        spoken, "今天天气很好\uff0c我们去公园。他们在学校里读书写字。", lang, limits=Limits(0.2, 1.5)
    )
    assert [piece.text for piece in result.kept] == spoken


def test_where_gaps_are_dear_the_path_is_viterbis():
    for seed in range(20):
        draw = np.random.default_rng(seed)
        costs, words = draw.uniform(0, 0.1, (30, 5)), [draw.integers(1, 4, 3).tolist() for _ in range(3)]
        costs[:, -1] = np.inf
        path = gapped_path(costs, np.ones(30), words, [Break.NONE] * 4)
        expected, score = forced_path(-costs, [label for word in words for label in word])
        assert (path.classes.tolist(), path.cost) == (expected, pytest.approx(-score, abs=1e-4))


def test_cuts_fall_in_pauses_and_prefer_the_ends_of_sentences():
    for longest, sentence_end in product((5, 6), (3, 4)):
        kinds = [Break.SENTENCE if at == sentence_end else Break.NONE for at in range(8)]
        places = [Place(at - 0.15, at + 0.15, kind) for at, kind in enumerate(kinds)]
        assert [each.stop for each in cut(places, Limits(1, longest))] == [sentence_end, 7]
    no_pauses = [Place(at, at, Break.SENTENCE) for at in range(1, 7)]
    assert cut([places[0], *no_pauses, places[-1]], Limits(1, 5)) == []
