import numpy as np
import pytest
import soundfile

from ballast.data.corpus.inspection import inspect
from ballast.data.corpus.utterances import Command, Segment, Utterance
from support import hum

KINDS = [("WAV", "PCM_U8"), ("WAV", "PCM_24"), ("WAV", "FLOAT"), ("WAV", "ULAW"), ("FLAC", "PCM_16")]
KINDS += [("MP3", "MPEG_LAYER_III"), ("OGG", "VORBIS"), ("NIST", "PCM_16")]


def reasons(audio, segment=None):
    measurement, _ = inspect(Utterance("u", audio, "", "s", segment), 16000)
    return [finding.reason for finding in measurement.findings]


@pytest.mark.parametrize(("kind", "subtype"), KINDS)
def test_each_format_is_read_whole_and_noticed_when_cut_short(tmp_path, kind, subtype):
    samples, path = hum(["LOW", "MID"] * 8, rate=44100), tmp_path / "audio"
    soundfile.write(path, np.stack([samples] * 2, axis=1), 44100, subtype, format=kind)
    measurement, audio = inspect(Utterance("u", path, "", "s"), 16000)
    assert audio.seconds == pytest.approx(len(samples) / 44100, abs=0.06)
    assert measurement.level == pytest.approx(20 * np.log10(samples.std()), abs=0.5)
    assert [f.detail for f in measurement.findings] == [
        "converted on reading: 44100 Hz to 16000 Hz, 2 channels to 1"
    ]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert reasons(path) in (["truncated"], ["unreadable"])


def test_a_wav_file_that_was_streamed_is_not_taken_for_truncated(tmp_path):
    soundfile.write(tmp_path / "a.wav", hum(["LOW"], rate=16000), 16000)
    content = (tmp_path / "a.wav").read_bytes()
    (tmp_path / "a.wav").write_bytes(content[:4] + b"\xff" * 4 + content[8:40] + b"\xff" * 4 + content[44:])
    assert reasons(tmp_path / "a.wav") == reasons(Command(f"cat {tmp_path}/a.wav")) == []


def test_a_command_runs_once_for_its_segments_and_only_utterances_have_a_limit(tmp_path):
    soundfile.write(tmp_path / "long.wav", np.random.default_rng(0).normal(0, 0.1, 16000 * 302), 16000)
    command = Command(f"echo ran >> {tmp_path}/count; cat {tmp_path}/long.wav")
    assert [reasons(command, Segment(start, start + 1)) for start in (300, 0, 7)] == [[], [], []]
    assert reasons(command) == ["too_long"]
    assert (tmp_path / "count").read_text() == "ran\n"
