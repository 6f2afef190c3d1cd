#!/usr/bin/env python3
"""LibriSpeech (OpenSLR 12) and Mini LibriSpeech (OpenSLR 31). The first argument is mini, 100 or 960."""

import sys
from pathlib import Path

from ballast.corpus import Archive, InputError, Utterance, read_transcripts, run_preparer

# part: (OpenSLR number, the MD5 that it publishes)
PARTS = {
    "train-clean-5": (31, "5df7d4e78065366204ca6845bb08f490"),
    "dev-clean-2": (31, "6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-100": (12, "2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360": (12, "c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500": (12, "d1a0fd59409feb2c614ce4d30c387708"),
    "dev-clean": (12, "42e2234ba48799c1f50f24a7926300a1"),
    "dev-other": (12, "c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean": (12, "32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other": (12, "fb5a50374b501bb3bac4815ee91d3135"),
}
STANDARD = {"dev": ["dev-clean", "dev-other"], "test-clean": ["test-clean"], "test-other": ["test-other"]}
SIZES = {
    "mini": {"train": ["train-clean-5"], "dev": ["dev-clean-2"], "test-clean": ["test-clean"]},
    "100": {"train": ["train-clean-100"], **STANDARD},
    "960": {"train": ["train-clean-100", "train-clean-360", "train-other-500"], **STANDARD},
}


def read_part(corpus: Path, part: str) -> list[Utterance]:
    """Returns the utterances of one part, such as train-clean-100, or none if it is missing."""
    # Stage 0 unpacks each part's archive into a folder of its own.
    folders = [corpus / part, corpus / part / part, corpus / "LibriSpeech" / part]
    return [
        Utterance(utt, chapter.with_name(f"{utt}.flac"), text, utt.split("-")[0])
        for folder in folders
        for chapter in sorted(folder.glob("*/*/[0-9]*.trans.txt"))
        for utt, text in read_transcripts(chapter).items()
    ]


def read_corpus(corpus: Path, size: str) -> dict[str, list[Utterance]]:
    """Returns the utterances of each set for this `size`.

    A copy of mini may lack dev and test, which are then held out. The other sizes' results need every part.
    """
    sets: dict[str, list[Utterance]] = {}
    for name, parts in SIZES[size].items():
        for part in parts:
            if utterances := read_part(corpus, part):
                sets.setdefault(name, []).extend(utterances)
            elif size != "mini" or name == "train":
                raise InputError(
                    f"{corpus} has no {part}; add it, or choose another --size (mini, 100 or 960)."
                )
    return sets


def main() -> None:
    size = sys.argv[1] if sys.argv[1:] else ""
    if size not in SIZES:
        sys.exit(__doc__)
    archives = {
        part: Archive(f"https://www.openslr.org/resources/{PARTS[part][0]}/{part}.tar.gz", PARTS[part][1])
        for parts in SIZES[size].values()
        for part in parts
    }
    run_preparer(archives, lambda corpus: read_corpus(corpus, size), sys.argv[2:])


if __name__ == "__main__":
    main()
