"""What the scripts in local/ have in common."""

import argparse
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ballast.data.directory import Utterance, read_data_dir, write_data_dir
from ballast.data.download import Archive, download_corpus
from ballast.errors import InputError, exit_on_error, some_of, warn
from ballast.storage import digest_of

CorpusReader = Callable[[Path], Mapping[str, Sequence[Utterance]]]


def run_preparer(source: Archive | Callable[[Path], None], read_corpus: CorpusReader) -> None:
    """Gives a script the commands `get CORPUS [--url URL]` (stage 0) and `prepare CORPUS DATA` (stage 1).

    `source` is the archive to download, or a function that makes the corpus in a folder.
    `read_corpus` maps the corpus folder to the utterances of each set.
    """
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command", required=True)
    get = commands.add_parser("get", help="download or make the corpus")
    prepare = commands.add_parser("prepare", help="write Kaldi data directories")
    for command in (get, prepare):
        command.add_argument("corpus", type=Path)
    get.add_argument("--url", help="a mirror of the archive")
    prepare.add_argument("data", type=Path)
    args = parser.parse_args()
    with exit_on_error():
        if args.command == "prepare":
            _prepare(args.corpus, args.data, read_corpus)
        elif isinstance(source, Archive):
            download_corpus(replace(source, url=args.url or source.url), args.corpus)
        else:
            source(args.corpus)


def hold_out_speakers(utterances: Sequence[Utterance], count: int) -> tuple[list[Utterance], list[Utterance]]:
    """Returns the rest, and the utterances of `count` speakers, chosen by a hash of their names."""
    speakers = sorted({utterance.speaker for utterance in utterances}, key=lambda name: digest_of([name]))
    held_out = set(speakers[:count])
    return (
        [utterance for utterance in utterances if utterance.speaker not in held_out],
        [utterance for utterance in utterances if utterance.speaker in held_out],
    )


def _prepare(corpus: Path, data: Path, read_corpus: CorpusReader) -> None:
    if not corpus.is_dir():
        raise InputError(f"there is no corpus in {corpus}; run stage 0 first, or pass --corpus DIR.")
    for name, utterances in read_corpus(corpus).items():
        write_data_dir(data / name, utterances)
        print(summarise_data_dir(data / name))


def summarise_data_dir(folder: Path) -> str:
    """Validates the directory, warns of missing audio, and says what it holds."""
    utterances = read_data_dir(folder)
    if missing := [str(item.audio) for item in utterances if not os.access(item.audio, os.R_OK)]:
        warn(f"{folder}/wav.scp names audio that cannot be opened: {some_of(missing)}.")
    speakers = len({utterance.speaker for utterance in utterances})
    return f"{folder}: {len(utterances)} utterances, {speakers} speaker{'s' * (speakers != 1)}."
