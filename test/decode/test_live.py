"""Live transcription, in Python and from a pipe."""

import json
import subprocess
import tracemalloc

import numpy as np
import pytest

from ballast.errors import InputError
from ballast.transcription import Transcriber
from support import hum, started

PHRASES = [["LOW", "MID"], ["HIGH"], ["MID", "MID", "HIGH", "LOW"] * 3]


def spoken(rate=8000):
    pause = np.random.default_rng(0).normal(0, 0.003, rate * 3 // 2)
    return np.concatenate([part for words in PHRASES for part in (pause, hum(words, rate))])


def follow(stream, samples, size):
    """Returns each update with the seconds that had been fed."""
    blocks = range(0, len(samples), size)
    updates = [(at + size, update) for at in blocks for update in stream.feed(samples[at : at + size])]
    return updates + [(len(samples), update) for update in stream.finish()]


@pytest.mark.parametrize(("rate", "delay"), [(8000, 1.0), (22050, 0.6)])
def test_words_come_within_the_delay_and_are_final_at_pauses(trained, rate, delay):
    transcriber, samples = Transcriber(trained.exp), spoken(rate)
    updates = follow(transcriber.stream(rate, delay=delay), samples, rate // 50)
    finals = [update for _, update in updates if update.is_final]
    assert [update.text.split() for update in finals] == PHRASES
    offline = transcriber(samples, rate).words
    live = [word for update in finals for word in update.words]
    np.testing.assert_allclose([w.start for w in live], [w.start for w in offline], atol=0.15)
    for word in offline:
        first = next(fed for fed, update in updates if update.words and update.words[-1].end > word.start)
        assert first / rate <= word.end + delay
    at_once = follow(transcriber.stream(rate, delay=delay), samples, len(samples))
    assert [update for _, update in at_once] == [update for _, update in updates]


def test_speech_without_a_pause_and_long_silence_keep_the_memory_flat(trained):
    stream, said = Transcriber(trained.exp).stream(8000, context=1), ["LOW", "HIGH", "MID"] * 30
    sound, held, heard = np.concatenate([hum(said), hum([]).repeat(200)]), [], []
    tracemalloc.start()
    try:
        for _ in range(3):
            heard.append(" ".join(update.text for update in stream.feed(sound) if update.is_final))
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert heard == [" ".join(said)] * 3
    assert held[2] - held[1] < sound.nbytes / 100


def test_misuse_is_named(trained):
    transcriber = Transcriber(trained.exp)
    with pytest.raises(InputError, match=r"delay is 0\.01 s"):
        transcriber.stream(8000, delay=0.01)
    stream = transcriber.stream(8000)
    assert stream.feed([]) == stream.finish() == []
    with pytest.raises(InputError, match="is finished"):
        stream.feed(np.zeros(80))


@pytest.mark.parametrize("is_raw", [True, False])
def test_a_pipe_gets_its_words_while_it_is_still_open(trained, is_raw):
    command = [
        "ballast",
        "transcribe",
        trained.exp,
        "-",
        "--stream",
        "--format",
        "json",
        *["--rate", 8000] * is_raw,
    ]
    form = np.array([16, 0x10001, 8000, 16000, 0x100002], "<u4").tobytes()
    header = b"RIFF\xff\xff\xff\xffWAVEfmt " + form + b"data\xff\xff\xff\xff"  # of unknown length
    with started(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=False) as process:
        process.stdin.write(header * (not is_raw) + (spoken() * 32767).astype("<i2").tobytes())
        process.stdin.flush()
        finals = (update["text"].split() for update in map(json.loads, process.stdout) if update["is_final"])
        assert [next(finals), next(finals)] == PHRASES[:2]
        process.stdin.close()
        assert (list(finals), process.wait()) == (PHRASES[2:], 0)
