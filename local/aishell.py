#!/usr/bin/env python3
"""AISHELL-1 (OpenSLR 33): read Mandarin, with its own dev and test speakers."""

from pathlib import Path

from ballast.corpus import Archive, Corpus, Finding, InputError, Utterance, read_transcripts, run_preparer

ARCHIVE = Archive(
    url="https://www.openslr.org/resources/33/data_aishell.tgz",
    checksum="2f494334227864a8a8fec932999db9d8",
    nested="wav/*.tar.gz",  # one for each speaker
)


def read_corpus(corpus: Path) -> dict[str, Corpus]:
    root = corpus / "data_aishell" if (corpus / "data_aishell").is_dir() else corpus
    transcript = root / "transcript" / "aishell_transcript_v0.8.txt"
    if not transcript.is_file():
        raise InputError(f"{transcript} does not exist; --corpus should name the data_aishell folder.")
    texts, sets = read_transcripts(transcript), {}
    for name in ("train", "dev", "test"):
        files = sorted((root / "wav" / name).glob("*/[!.]*.wav"))
        if not files:
            raise InputError(f"{root}/wav/{name} has no audio; unpack the .tar.gz files in {root}/wav.")
        # The transcripts mark words with spaces, which Mandarin is neither written nor scored with.
        sets[name] = Corpus(
            [
                Utterance(f.stem, f, texts[f.stem].replace(" ", ""), f.parent.name)
                for f in files
                if f.stem in texts
            ],
            [
                Finding(f.stem, "no_text", "dropped", f"{transcript.name} lacks it")
                for f in files
                if f.stem not in texts
            ],
        )
    return sets


if __name__ == "__main__":
    run_preparer(ARCHIVE, read_corpus)
