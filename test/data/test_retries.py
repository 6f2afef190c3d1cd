"""Reading from several threads, and from files that are away for a while."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from ballast.config.schema import FeatureConfig
from ballast.data import retries
from ballast.data.corpus import audio
from ballast.data.corpus.matrices import write_archive
from ballast.data.corpus.utterances import Command, Segment, Utterance
from ballast.data.features.feature_set import Example, OnTheFly, load_features
from ballast.errors import InputError
from support import hum


@pytest.fixture
def clock(monkeypatch):
    """Time that passes only in pauses. `clock.on_pause` is called after each."""

    def sleep(seconds):
        clock.now += seconds
        clock.on_pause()

    clock = SimpleNamespace(now=0.0, on_pause=lambda: None, sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(retries, "time", clock)
    retries.take_retries()
    return clock


def example_in(folder, kind):
    folder.mkdir()
    if kind == "archive":
        with write_archive(folder / "a.ark") as writer:
            offset = writer.add("a", np.eye(3, dtype=np.float32))
        return Example("a", "a", "", "", f"{folder}/a.ark:{offset}", 3)
    soundfile.write(folder / "a.wav", hum(["LOW"])[:2400], 8000)
    source = folder / "a.wav" if kind == "file" else Command(f"cat {folder}/a.wav")
    config = FeatureConfig(sample_rate=8000, num_bins=16, storage="none")
    return Example("a", "a", "", "", OnTheFly(Utterance("a", source, "", ""), config), 30)


@pytest.mark.parametrize("kind", ["archive", "file", "command"])
def test_what_is_away_for_a_moment_is_read_again_and_reported_once(tmp_path, clock, kind):
    example, folder, away = example_in(tmp_path / "nfs", kind), tmp_path / "nfs", tmp_path / "away"
    folder.rename(away)
    clock.on_pause = lambda: clock.now >= 0.7 and away.rename(folder)
    with ThreadPoolExecutor(1) as loader:
        features = loader.submit(load_features, example).result()
    np.testing.assert_array_equal(features, load_features(example))
    (retry,) = retries.take_retries()
    assert f"{folder}/a." in retry.source and "No such file" in retry.cause
    assert retry.seconds == pytest.approx(0.75)
    assert retries.take_retries() == []


def test_an_archive_that_stays_away_is_named_after_a_bounded_wait(tmp_path, clock):
    example = example_in(tmp_path / "nfs", "archive")
    (tmp_path / "nfs/a.ark").unlink()
    with pytest.raises(InputError, match=r"a\.ark could not be read for 3\d s \(No such file.*--stage 2"):
        load_features(example)
    assert retries.take_retries() == []


def test_threads_read_their_own_segments_of_one_piped_recording(tmp_path, monkeypatch):
    samples = np.random.default_rng(0).uniform(-1, 1, 3 * 8000).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", samples, 8000, subtype="FLOAT")
    command, read, lock = Command(f"cat {tmp_path}/a.wav"), soundfile.SoundFile.read, threading.Lock()
    audio.read_audio(command)
    all_have_sought = threading.Barrier(3, timeout=60)

    def read_late(*args, **options):
        """Makes the race certain: each thread reads only once the others have moved to their segments."""
        lock.release()
        all_have_sought.wait()
        return read(*args, **options)

    def read_second(second):
        lock.acquire()
        return audio.read_audio(command, Segment(second, second + 1)).samples

    monkeypatch.setattr(soundfile.SoundFile, "read", read_late)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(np.concatenate(list(pool.map(read_second, range(3)))), samples)
