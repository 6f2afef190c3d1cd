#!/usr/bin/env python3
"""CMU AN4: people spell names and read out numbers. Dev is eight speakers held out of its training set."""

import re
from pathlib import Path

from ballast.corpus import Archive, InputError, Utterance, hold_out_speakers, read_text, run_preparer

# GitHub packs this archive on request and does not promise the same bytes, so the checksum covers the files.
ARCHIVE = Archive(
    url="https://github.com/cmusphinx/an4/archive/b567d132f43304e70a2b2eca6077f22255311812.tar.gz",
    checksum="c01739c35e13069bd08ee19efa634025c92d53dd2b666c6115e849dcabe4a2fb",
    covers=("etc/*.transcription", "etc/*.fileids", "etc/*.dic", "wav/*/*/*.wav"),
)
DEV_SPEAKERS = 8
TRANSCRIPT = re.compile(r"(?:<s>)?(?P<text>.*?)(?:</s>)?\s*\((?P<name>[^()\s]+)\)")


def read_part(corpus: Path, part: str) -> list[Utterance]:
    """Returns the utterances of AN4's own train or test part."""
    transcription, file_ids = (corpus / "etc" / f"an4_{part}.{kind}" for kind in ("transcription", "fileids"))
    for path in (transcription, file_ids):
        if not path.is_file():
            raise InputError(f"{path} does not exist; --corpus should name AN4's folder, with etc/ and wav/.")
    audio = {Path(stem).name: corpus / "wav" / f"{stem}.wav" for stem in read_text(file_ids).split()}
    utterances = []
    for number, line in enumerate(read_text(transcription).split("\n"), start=1):
        if not line.strip():
            continue
        match = TRANSCRIPT.fullmatch(line.strip())
        if match is None or match["name"] not in audio:
            raise InputError(
                f"{transcription}:{number} should end in (a name from {file_ids.name}); correct it."
            )
        path = audio[match["name"]]
        if not path.exists() and path.with_suffix(".sph").exists():  # CMU's older release
            path = path.with_suffix(".sph")
        speaker = path.parent.name
        utt = f"{speaker}-{match['name'].replace(f'-{speaker}', '')}"
        utterances.append(Utterance(utt, path, match["text"], speaker))
    return utterances


def read_corpus(corpus: Path) -> dict[str, list[Utterance]]:
    train, dev = hold_out_speakers(read_part(corpus, "train"), DEV_SPEAKERS)
    return {"train": train, "dev": dev, "test": read_part(corpus, "test")}


if __name__ == "__main__":
    run_preparer(ARCHIVE, read_corpus)
