"""`ballast segment` and `ballast align` on long recordings of tones, with a trained model."""

import numpy as np
import pytest
import soundfile

from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.tables import read_table
from ballast.errors import InputError
from ballast.transcription import Transcriber
from support import TONES, ballast, encode_media, hum, read_jsonl


def sentences(count, seed=0):
    return [list(words) for words in np.random.default_rng(seed).choice(list(TONES), (count, 12))]


def speak(spoken):
    pause = np.random.default_rng(0).normal(0, 0.003, 5000)
    return np.concatenate([part for n, words in enumerate(spoken) for part in (hum(words, seed=n), pause)])


def written(spoken):
    return " ".join(" ".join(words).capitalize() + "." for words in spoken)


def test_a_folder_of_recordings_becomes_a_corpus_whose_segments_say_their_text(trained, tmp_path):
    (source := tmp_path / "in").mkdir()
    spoken = sentences(16)
    encode_media(source / "talk.m4a", speak(spoken), 8000, "aac")
    (source / "talk.txt").write_text(f"<b>Chapter</b> one\n\n{written(spoken[:8] + spoken[10:])}")
    soundfile.write(source / "bare.wav", speak(spoken[:4]), 8000)
    soundfile.write(source / "other.wav", speak(spoken[:4]), 8000)
    (source / "other.txt").write_text("This is about something else altogether. " * 9)
    (source / "broken.wav").write_text("no audio")
    ballast("segment", trained.exp, source, "--out", out := tmp_path / "out", "--max-seconds", 10)

    utterances, transcribe = read_source(out).utterances, Transcriber(trained.exp)
    for utterance in utterances:
        audio = read_audio(utterance.audio, utterance.segment)
        soundfile.write(tmp_path / "clip.wav", audio.samples, audio.rate)
        assert transcribe(tmp_path / "clip.wav").text == utterance.text
        assert 1 <= audio.seconds <= 10
    originals, labellers = read_table(out / "text.original"), read_table(out / "utt2labeller")
    assert " ".join(text for utt, text in originals.items() if utt.startswith("talk")) == written(
        spoken[:8] + spoken[10:]
    )
    assert {(utt[:4], labeller) for utt, labeller in labellers.items()} == {
        ("talk", "document"),
        ("bare", "model"),
    }
    assert all(0.5 < float(score) <= 1 for score in read_table(out / "utt2score").values())
    assert {(f["utt"].split("-")[0], f["reason"]) for f in read_jsonl(out / "findings.jsonl")} == {
        ("bare", "model_labelled"),
        ("broken", "unreadable"),
        ("other", "wrong_document"),
        ("talk", "not_in_text"),
        ("talk", "unspellable"),
    }
    report = (out / "report.html").read_text()
    assert "<audio" in report
    assert "<b>" not in report
    ballast("audit", out, "--out", tmp_path / "audited")
    assert len(read_source(tmp_path / "audited").utterances) == len(utterances)


def test_nothing_to_keep_is_an_error_that_leaves_the_findings(trained, tmp_path):
    soundfile.write(tmp_path / "a.wav", speak(sentences(2)), 8000)
    (tmp_path / "a.txt").write_text("Quite another text.")
    with pytest.raises(InputError, match="belongs to another recording"):
        ballast("segment", trained.exp, tmp_path / "a.wav", "--out", tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {
        "ballast.json",
        "findings.jsonl",
        "report.html",
    }
    with pytest.raises(InputError, match="--min-seconds must be less"):
        ballast("segment", trained.exp, tmp_path / "a.wav", "--out", tmp_path / "out", "--max-seconds", 301)


def test_align_takes_a_recording_past_the_limit_of_an_utterance(trained, tmp_path):
    (source := tmp_path / "in").mkdir()
    spoken = sentences(75)
    soundfile.write(source / "a.wav", samples := speak(spoken), 8000)
    (source / "a.txt").write_text(" ".join(said := [word for words in spoken for word in words]))
    ballast("align", trained.exp, source, "--out", tmp_path / "out")
    rows = [line.split() for line in (tmp_path / "out/ctm").read_text().splitlines()]
    assert [row[4] for row in rows] == said
    assert 300 < float(rows[-1][2]) == pytest.approx(len(samples) / 8000 - 0.92, abs=0.15)
    assert read_jsonl(tmp_path / "out/ranking.jsonl")[0]["mismatch"] < 0.1
    with pytest.raises(InputError, match="`ballast segment` cuts it"):
        ballast("audit", source, "--out", tmp_path / "audited")
