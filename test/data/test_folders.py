"""Folders of audio with transcripts beside it or apart, with times or without."""

import re

import numpy as np
import pytest
import soundfile

from ballast.config.files import load_config
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.sources.reading import Reading
from ballast.errors import InputError

CUES = [(0.5, 1.5, "fish & chips"), (2, 3.25, "42")]
SRT = "1\n00:00:00,500 --> 00:00:01,500\n{\\an8}<i>fish &</i>\nchips\n\n"
SRT += "2\n00:00:02,000 --> 00:00:03,250\n- 42\n"
VTT = """WEBVTT
Kind: captions

STYLE
::cue { color: red }

intro
00:00.500 --> 00:01.500 align:start
<v Ann>fish &amp; chips</v>

NOTE a remark

cue-2
00:00:02.000 --> 00:00:03.250
42
"""
ROLLING = """WEBVTT

00:00.500 --> 00:01.500
\x20
fish<00:01.000><c> &amp; chips</c>

00:01.990 --> 00:02.000
fish &amp; chips
\x20

00:02.000 --> 00:03.250
fish &amp; chips
<c>42</c>
"""
STM = ";; a note\na 1 s 0.5 1.5 <o,f0,male> fish & chips\n"
STM += "a 1 s 1.5 2 ignore_time_segment_in_scoring\na 1 s 2 3.25 42\n"


def textgrid(*tiers):
    head = f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n4\n<exists>\n{len(tiers)}\n'
    intervals = "".join(f'{start}\n{end}\n"{text}"\n' for start, end, text in [(0, 0.5, ""), *CUES])
    return head + "".join(f'"IntervalTier"\n"{name}"\n0\n4\n3\n{intervals}' for name in tiers)


def elan():
    times = {1: 500, 2: 1500, 3: 2000, 4: 3250}
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{time}"/>' for n, time in times.items())
    spans = "".join(
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{n}" TIME_SLOT_REF1="ts{n}" '
        f'TIME_SLOT_REF2="ts{n + 1}">'
        "<ANNOTATION_VALUE/></ALIGNABLE_ANNOTATION></ANNOTATION>"
        for n in (1, 3)
    )
    words = "".join(
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="w{word[0]}" ANNOTATION_REF="a{n}">'
        f"<ANNOTATION_VALUE>{word}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
        for n, word in [(1, "fish &amp;"), (1, "chips"), (3, "42")]
    )
    tiers = f'<TIER TIER_ID="ref">{spans}</TIER><TIER TIER_ID="words" PARENT_REF="ref">{words}</TIER>'
    head = '<?xml version="1.0" encoding="UTF-8"?>\n'
    return f"{head}<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{tiers}</ANNOTATION_DOCUMENT>"


@pytest.fixture
def read(tmp_path):
    def read(files, source=".", settings=""):
        """A number in place of a file's text stands for that many seconds of audio."""
        for name, content in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, int):
                soundfile.write(path, np.zeros((4000 * content, 1 + ("call" in name))), 4000, format="WAV")
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(tmp_path / source, Reading(load_config(None, settings).source))

    return read


def cues(corpus):
    return [(item.segment.start, item.segment.end, item.text) for item in corpus.utterances]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.srt", SRT),
        ("a.en-GB.SRT", SRT.replace("\n\n", "\n")),
        ("a.vtt", VTT),
        ("a.en.vtt", ROLLING),
        ("a.stm", STM),
        ("a.TextGrid", textgrid("words")),
        ("a.eaf", elan()),
    ],
    ids=lambda value: value[:10],
)
def test_timed_transcripts_however_they_are_saved_and_named(read, name, content):
    for saved in (content, "\ufeff" + content.replace("\n", "\r\n"), content.rstrip("\n")):
        for source in (".", name, "a.wav"):
            corpus = read({"a.wav": 4, name: saved}, source)
            assert (cues(corpus), corpus.findings) == (CUES, [])
            assert [utterance.id for utterance in corpus.utterances] == ["a-00000500", "a-00002000"]


def test_several_tiers_or_languages_need_a_choice(read):
    files = {"a.wav": 4, "a.TextGrid": textgrid("text@Ann", "text@Bob", "gloss").encode("utf-16")}
    with pytest.raises(InputError, match=re.escape("several tiers (text@Ann, text@Bob, gloss)")):
        read(files)
    speakers = [utterance.speaker for utterance in read(files, settings="source.tiers=['text@*']").utterances]
    assert speakers == ["a-text@Ann"] * 2 + ["a-text@Bob"] * 2
    files = {"film/b.wav": 4, "film/b.en.srt": SRT, "film/b.fr.srt": SRT.replace("fish", "poisson")}
    with pytest.raises(InputError, match=re.escape("several languages (en, fr)")):
        read(files, "film")
    assert read(files, "film", "source.tiers=fr").utterances[0].text == "poisson & chips"


def test_one_stm_for_several_recordings_and_their_channels(read):
    stm = "call A ann 0 1 x\ncall B bob 0 1 y\nmono 1 cy 0 1 z\ngone 1 di 0 1 w\n"
    corpus = read({"sph/call.wav": 1, "sph/mono.wav": 1, "stm/all.stm": stm})
    assert [(item.speaker, item.segment.channel) for item in corpus.utterances] == [
        ("ann", 0),
        ("bob", 1),
        ("cy", None),
    ]
    assert [(finding.utt, finding.reason) for finding in corpus.findings] == [("gone", "no_audio")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.txt", "été".encode("cp1252"), "b.txt:1 is not UTF-8"),
        ("b.srt", SRT.replace("02,000 -->", "02,000 ->"), "b.srt:7 should be a cue"),
        ("b.vtt", VTT.replace("00:01.500", "soon"), "b.vtt:8 should be a cue"),
        ("b.TextGrid", "something else", "is not a TextGrid"),
        ("b.eaf", elan()[:200], "is not as ELAN writes it"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_one_bad_transcript_costs_only_its_own_recording(read, name, content, cause):
    corpus = read({"a.wav": 1, "a.lab": "good", "b.wav": 4, name: content})
    (finding,) = corpus.findings
    assert ([item.text for item in corpus.utterances], finding.reason) == (["good"], "bad_text")
    assert cause in finding.detail


@pytest.mark.parametrize(
    "files",
    [
        {"ann/1.wav": 2, "ann/1.lab": "x", "bob/1.wav": 2, "bob/1.lab": "y"},
        {"wav/ann/1.wav": 2, "txt/ann/1.txt": "x", "wav/bob/1.wav": 2, "txt/bob/1.txt": "y"},
        {"audio/ann/a.wav": 2, "texts/a.txt": "x", "audio/bob/b.wav": 2, "texts/b.txt": "y"},
        {"ann/7/a.wav": 2, "ann/7/ann-7.trans.txt": "a x", "bob/8/b.wav": 2, "bob/8/bob-8.trans.txt": "b y"},
        {"ann/a.WAV": 2, "ann/a.TXT": "0 8000 x", "bob/b.WAV": 2, "bob/b.TXT": "0 8000 y"},
        {
            "ann/a.wav": 2,
            "ann/a.mp4": "",
            "ann/a.txt": "x",
            "ann/a.srt": SRT,
            "bob/b.m4a": 2,
            "bob/b.txt": "y",
        },
        {
            "clips/a.wav": 2,
            "clips/b.wav": 2,
            "other.tsv": "",
            "validated.tsv": "client_id\tpath\tsentence\nann\ta\tx\nbob\tb\ty",
        },
    ],
)
def test_layouts_of_untimed_transcripts(read, files):
    corpus = read(files)
    assert [(item.speaker, item.text) for item in corpus.utterances] == [("ann", "x"), ("bob", "y")]
    assert not [finding for finding in corpus.findings if finding.action == "dropped"]


def test_a_transcript_is_never_guessed_among_namesakes(read):
    corpus = read(
        {"a.wav": 1, "a.txt": "0 100 percent", "ann/1.wav": 1, "bob/1.wav": 1, "text/1.txt": "whose"}
    )
    assert [utterance.text for utterance in corpus.utterances] == ["0 100 percent"]


def test_namesakes_in_one_folder_do_not_hide_one_in_another(read):
    anns = dict.fromkeys(["ann/1.aiff", "ann/1.flac", "ann/1.wav"], 1)
    corpus = read({"a.wav": 1, "a.txt": "x", **anns, "bob/1.wav": 1, "text/1.txt": "whose"})
    assert [utterance.text for utterance in corpus.utterances] == ["x"]


def test_a_long_recording_takes_its_subtitles_before_its_plain_text(read):
    assert cues(read({"a.wav": 301, "a.txt": "all of it", "a.srt": SRT})) == CUES


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.m4a": 1, "b.m4a": 1}, "has no transcript for its audio (its files: 2 .m4a)"),
        ({"a.wav": 1, "list.xlsx": ""}, "list.xlsx is a workbook"),
        ({"a.ra": "", "a.txt": "x"}, "has no audio file (its files: 1 .ra, 1 .txt)"),
    ],
)
def test_a_refusal_names_what_was_found(read, files, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(files)
