#!/usr/bin/env python3
"""A synthetic corpus: espeak-ng reads commands from a small grammar, in many voices.

Dev and test have voices and sentences of their own, which training never sees.
"""

import ctypes
import ctypes.util
import io
import random
import re
import shlex
import sys
from itertools import product
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from ballast.corpus import InputError, Utterance, read_text, run_preparer
from ballast.storage.files import open_to_write, write_lines

SIZES = {"train": 2000, "dev": 100, "test": 200}
ACCENTS = ["en-us", "en", "en-gb-x-rp", "en-gb-scotland"]
DIGITS = "zero one two three four five six seven eight nine"
ROOMS = "kitchen garden office bedroom garage hall"
GRAMMAR = [  # a sentence takes one word from each slot of a rule
    ["turn switch", "on off", "the", ROOMS, "light fan radio heater", "now please later"],
    ["open close lock check", "the", "left right front back", ROOMS, "door window"],
    ["call dial", DIGITS, DIGITS, DIGITS, DIGITS],
    ["set", "the", ROOMS, "light fan radio heater", "to", DIGITS],
    ["move send", "the", "red green blue yellow", "box chair lamp", "to", "the", ROOMS],
]


class Espeak:
    """The few calls of espeak-ng's C interface that the corpus needs."""

    _SYNCHRONOUS, _RATE, _PITCH, _UTF8 = 2, 1, 3, 1
    _Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)

    def __init__(self) -> None:
        library, data = self._locate()
        self._lib = ctypes.CDLL(library)
        self.sample_rate: int = self._lib.espeak_Initialize(self._SYNCHRONOUS, 0, data, 0)
        # Breath noise is seeded from the clock: in the library's own generator, or before 1.52 in libc's.
        getattr(self._lib, "espeak_ng_SetRandSeed", ctypes.CDLL(None).srand)(ctypes.c_long(1))
        self._chunks: list[bytes] = []
        self._callback = self._Callback(self._collect)  # kept, or it would be freed while in use
        self._lib.espeak_SetSynthCallback(self._callback)

    def voices(self) -> list[str]:
        """Returns the names of espeak-ng's voice variants."""
        data = ctypes.c_char_p()
        self._lib.espeak_Info(ctypes.byref(data))
        names = (path.name for path in Path((data.value or b"").decode(), "voices", "!v").iterdir())
        return sorted(name for name in names if name.isalnum())

    def speak(self, text: str, voice: str, words_per_minute: int, pitch: int) -> np.ndarray:
        """Synthesises `text`, and returns samples within ±1 at `sample_rate`."""
        if self._lib.espeak_SetVoiceByName(voice.encode()):
            raise InputError(f"espeak-ng has no voice {voice}; install its English voices.")
        self._lib.espeak_SetParameter(self._RATE, words_per_minute, 0)
        self._lib.espeak_SetParameter(self._PITCH, pitch, 0)
        self._chunks.clear()
        self._lib.espeak_Synth(text.encode(), ctypes.c_size_t(len(text) + 1), 0, 0, 0, self._UTF8, None, None)
        return np.frombuffer(b"".join(self._chunks), dtype=np.int16) / 32768

    def _collect(self, samples: int, count: int, _events: int) -> int:
        if count > 0:
            self._chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    @staticmethod
    def _locate() -> tuple[str, bytes | None]:
        if system_copy := ctypes.util.find_library("espeak-ng"):
            return system_copy, None
        try:
            import espeakng_loader
        except ImportError:
            pip = f"{shlex.quote(sys.executable)} -m pip"
            raise InputError(
                f"the demo's speech needs espeak-ng; run: {pip} install espeakng-loader"
            ) from None
        return espeakng_loader.get_library_path(), espeakng_loader.get_data_path().encode()


def split_voices(voices: list[str], chance: random.Random) -> dict[str, list[str]]:
    """Divides the voices among train, dev and test.

    Voices such as iven and iven2 sound alike, so a whole family goes to one set.
    """

    def family_of(voice: str) -> str:
        return re.sub(r"\d+$|Robot$|^Anxious|(?<=whisper)f$", "", voice).lower()

    families = sorted({family_of(voice) for voice in voices})
    chance.shuffle(families)
    tenth = len(families) // 10
    parts = {"dev": families[:tenth], "test": families[tenth : 3 * tenth], "train": families[3 * tenth :]}
    return {name: [voice for voice in voices if family_of(voice) in part] for name, part in parts.items()}


def split_sentences(chance: random.Random) -> dict[str, list[str]]:
    """Draws the sentences of train, dev and test from the grammar, so that no two sets share one.

    Each set gets its own fifth or more of every rule's sentences, and draws on all rules equally.
    """
    sentences: dict[str, list[str]] = {name: [] for name in SIZES}
    for rule in GRAMMAR:
        every = [" ".join(words) for words in product(*(slot.split() for slot in rule))]
        chance.shuffle(every)
        fifth = len(every) // 5
        pools = {"dev": every[:fifth], "test": every[fifth : 2 * fifth], "train": every[2 * fifth :]}
        for name, pool in pools.items():
            sentences[name] += [pool[index % len(pool)] for index in range(SIZES[name] // len(GRAMMAR))]
    return sentences


def make_corpus(corpus: Path) -> None:
    """Synthesises the audio files and transcripts.tsv in `corpus`, unless that has been done."""
    if (corpus / "transcripts.tsv").exists():
        print(f"{corpus} already holds the synthetic corpus.")
        return
    espeak, chance, noise = Espeak(), random.Random(0), np.random.default_rng(0)
    voices, sentences = split_voices(espeak.voices(), chance), split_sentences(chance)
    print(
        f"Synthesising {sum(SIZES.values())} sentences with espeak-ng. This is not real speech.", flush=True
    )
    corpus.mkdir(parents=True, exist_ok=True)
    rows = []
    todo = [(name, index, text) for name in SIZES for index, text in enumerate(sentences[name])]
    for name, index, text in tqdm(todo, unit="sentence", disable=None, leave=False):
        voice = voices[name][index % len(voices[name])]
        accent, words_per_minute, pitch = (
            chance.choice(ACCENTS),
            chance.randint(140, 200),
            chance.randint(30, 70),
        )
        speech = np.pad(
            espeak.speak(text, f"{accent}+{voice}", words_per_minute, pitch), espeak.sample_rate // 10
        )
        speech *= chance.uniform(0.2, 0.8) / np.abs(speech).max()
        speech += noise.normal(0, 0.002, len(speech))  # no microphone records digital silence
        utt = f"{voice}-{index:04}"
        wav = io.BytesIO()  # libsndfile would report a full disk only as a "system error"
        soundfile.write(wav, speech, espeak.sample_rate, subtype="PCM_16", format="WAV")
        with open_to_write(corpus / f"{utt}.wav") as file:
            file.write(wav.getvalue())
        rows.append(f"{name}\t{voice}\t{utt}\t{text}")
    # The list gets its name last, so that an interrupted corpus does not look finished.
    write_lines(corpus / "transcripts.tsv", rows)


def read_corpus(corpus: Path) -> dict[str, list[Utterance]]:
    if not (corpus / "transcripts.tsv").is_file():
        raise InputError(f"{corpus} is not the demo's corpus; run stage 0 without --corpus to make it.")
    sets: dict[str, list[Utterance]] = {name: [] for name in SIZES}
    for line in read_text(corpus / "transcripts.tsv").splitlines():
        name, voice, utt, text = line.split("\t")
        sets[name].append(Utterance(utt, corpus / f"{utt}.wav", text, voice))
    return sets


if __name__ == "__main__":
    run_preparer(make_corpus, read_corpus)
