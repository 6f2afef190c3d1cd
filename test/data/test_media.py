"""Audio as phones, browsers and pipes write it, which must be read to its real end."""

import io
import sys
from dataclasses import replace

import av
import numpy as np
import pytest
import soundfile

from ballast.data.corpus.audio import read_audio
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.directory import write_data_dir
from ballast.data.corpus.inspection import inspect
from ballast.data.corpus.tables import read_table
from ballast.data.corpus.utterances import Command, Segment, Utterance
from support import CONFIG, Recipe, encode_media, hum, hum_utterances

RATE = 48000
SOUND = np.concatenate(
    [np.random.default_rng(0).normal(0, 0.2, RATE // 4), hum(["LOW", "MID", "HIGH"] * 6, RATE)]
)
SECONDS = len(SOUND) / RATE


def encoded(kind, subtype=None, **options):
    soundfile.write(buffer := io.BytesIO(), SOUND, RATE, subtype, format=kind, **options)
    return buffer.getvalue()


def untagged_mp3():
    data = encoded("MP3", bitrate_mode="VARIABLE", compression_level=0.3)
    return data[data.index(data[:2], 100) :]


def likeness(one, other):
    size = min(len(one), len(other))
    return np.corrcoef(one[:size], other[:size])[0, 1]


@pytest.mark.parametrize(
    ("name", "codec", "has_video"),
    [("a.m4a", "aac", False), ("a.mp4", "aac", True), ("a.webm", "libopus", False), ("a.mkv", "flac", True)],
)
def test_a_container_gives_its_sound_whole_and_in_segments(tmp_path, name, codec, has_video):
    encode_media(path := tmp_path / name, SOUND, RATE, codec, has_video)
    whole = read_audio(path)
    assert whole.seconds == pytest.approx(SECONDS, abs=0.06)
    assert np.std(whole.samples) == pytest.approx(SOUND.std(), rel=0.1)
    for start in (0.3, 3.5):
        part, first = read_audio(path, Segment(start, start + 1)).samples, round(start * RATE)
        assert len(part) == RATE
        # Matroska's timestamps are whole milliseconds.
        assert max(likeness(part, whole.samples[first + shift :]) for shift in range(-48, 49)) > 0.99
    assert read_audio(path, Segment(5, SECONDS + 0.3)).overshoot == pytest.approx(0.3, abs=0.06)
    for segment in (Segment(5, SECONDS + 1), Segment(60, 61), Segment(2, 1)):
        with pytest.raises(BadAudio) as caught:
            read_audio(path, segment)
        assert caught.value.reason == "bad_segment"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(BadAudio):
        read_audio(path)


@pytest.mark.parametrize(
    ("make", "copies"),
    [
        (untagged_mp3, 1),
        (lambda: encoded("MP3") * 2, 2),
        (lambda: (encoded("MP3") + b"TAG" + bytes(125)) * 3, 3),
        (lambda: encoded("OGG") + encoded("OGG"), 2),
        (lambda: (flac := encoded("FLAC"))[:22] + bytes(20) + flac[42:], 1),
        (lambda: (wav := encoded("WAV"))[:40] + bytes(4) + wav[44:], 1),
    ],
)
def test_a_file_that_misstates_its_length_is_read_to_its_end_or_not_at_all(
    tmp_path, monkeypatch, make, copies
):
    (path := tmp_path / "audio").write_bytes(make())
    for source in (path, Command(f"cat {path}")):
        assert read_audio(source).seconds == pytest.approx(copies * SECONDS, abs=0.1 * copies)
    assert read_audio(path, Segment(copies * SECONDS - 1)).seconds == pytest.approx(1, abs=0.1 * copies)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(BadAudio, match="pip install av"):
        read_audio(path)


@pytest.mark.parametrize("tail", [b"", b"TAG" + bytes(125), b"APETAGEX" + b"\xff\xfb" * 9000])
def test_an_ordinary_mp3_needs_no_extra(tmp_path, monkeypatch, tail):
    monkeypatch.setitem(sys.modules, "av", None)
    (tmp_path / "a.mp3").write_bytes(encoded("MP3") + tail)
    assert read_audio(tmp_path / "a.mp3").seconds == pytest.approx(SECONDS, abs=0.01)


def test_sound_that_starts_after_its_picture_keeps_the_times_of_the_subtitles(tmp_path):
    encode_media(tmp_path / "a.mkv", SOUND, RATE, "flac", has_video=True, delay=2)
    assert likeness(read_audio(tmp_path / "a.mkv", Segment(2, 3)).samples, SOUND) > 0.99
    assert not read_audio(tmp_path / "a.mkv").samples[: 2 * RATE].any()


def test_a_video_without_sound_and_a_playlist_are_named(tmp_path):
    with av.open(tmp_path / "mute.mp4", "w") as container:
        track = container.add_stream("mpeg4", 5, width=16, height=16)
        container.mux([*track.encode(av.VideoFrame(16, 16, "yuv420p")), *track.encode(None)])
    with pytest.raises(BadAudio, match="has no audio track"):
        read_audio(tmp_path / "mute.mp4")
    soundfile.write(tmp_path / "other.wav", SOUND, RATE)
    (tmp_path / "list.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(BadAudio, match="not readable audio"):
        read_audio(tmp_path / "list.m4a")


@pytest.mark.parametrize(
    ("other", "cancels"), [(-0.8 * SOUND, True), (0 * SOUND, False), (SOUND[::-1], False)]
)
def test_channels_that_cancel_are_named_and_not_mixed(tmp_path, other, cancels):
    soundfile.write(tmp_path / "a.wav", np.stack([other, SOUND], axis=1), RATE)
    measurement, audio = inspect(Utterance("u", tmp_path / "a.wav", "", "s"), RATE)
    assert ("channels_cancel" in [finding.reason for finding in measurement.findings]) == cancels
    np.testing.assert_allclose(audio.samples, SOUND if cancels else (other + SOUND) / 2, atol=1e-3)


def test_stage_2_tries_again_once_the_decoder_is_installed(tmp_path, monkeypatch):
    recipe = Recipe(tmp_path)
    (tmp_path / "conf.yaml").write_text(CONFIG)
    first, *others = hum_utterances(tmp_path / "audio", "x", 3)
    encode_media(tmp_path / "a.m4a", SOUND, RATE, "aac")
    write_data_dir(recipe.data / "dev", [replace(first, audio=tmp_path / "a.m4a"), *others])
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "av", None)
        recipe.make_features("dev")
    assert first.id not in read_table(recipe.data / "dev/feats.scp")
    recipe.make_features("dev")
    assert first.id in read_table(recipe.data / "dev/feats.scp")
