#!/usr/bin/env python3
"""OpenSLR 1: one speaker says eight words a file, each yes or no. The file's name is its transcript."""

from pathlib import Path

from ballast.corpus import Archive, InputError, Utterance, run_preparer

ARCHIVE = Archive(
    url="https://www.openslr.org/resources/1/waves_yesno.tar.gz",
    checksum="c3f49e0cca421f96b75b41640749167b52118f232498667ca7a5f9416aef8e73",
)
WORDS = {"0": "NO", "1": "YES"}


def read_corpus(corpus: Path) -> dict[str, list[Utterance]]:
    """Returns the train, dev and test sets, with each transcript taken from its file's name."""
    utterances = [
        Utterance(path.stem, path, " ".join(WORDS[digit] for digit in path.stem.split("_")), "speaker")
        for path in sorted(corpus.glob("_".join(["[01]"] * 8) + ".wav"))
    ]
    if not utterances:
        raise InputError(
            f"{corpus} has no files such as 0_0_0_0_1_1_1_1.wav; --corpus should name waves_yesno."
        )
    # Every second file is for testing, as in lhotse and icefall. Dev comes out of the other half.
    rest, test = utterances[::2], utterances[1::2]
    dev = rest[3::8]
    return {"train": [utterance for utterance in rest if utterance not in dev], "dev": dev, "test": test}


if __name__ == "__main__":
    run_preparer(ARCHIVE, read_corpus)
