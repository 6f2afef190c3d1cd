"""The command line and the writing of data directories, shared by the corpus scripts in local/."""

import argparse
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ballast.data.corpus.directory import read_data_dir, write_data_dir
from ballast.data.corpus.findings import FINDINGS_FILE, count_reasons
from ballast.data.corpus.splitting import hold_out
from ballast.data.corpus.utterances import Corpus, Utterance
from ballast.data.download import Archive, download_corpus
from ballast.errors import InputError, exit_on_error, some_of, warn

Sets = Mapping[str, Sequence[Utterance] | Corpus]
Source = Archive | Mapping[str, Archive] | Callable[[Path], None]


def run_preparer(
    source: Source, read_corpus: Callable[[Path], Sets], argv: Sequence[str] | None = None
) -> None:
    """Gives a script the commands `get CORPUS [--url URL]` (stage 0) and `prepare CORPUS DATA` (stage 1).

    `source` is the archive to download, or several by the name of their subfolder, or a function that
    makes the corpus in a folder. `read_corpus` maps the corpus folder to the utterances of each set.
    """
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command", required=True)
    get = commands.add_parser("get", help="download or make the corpus")
    prepare = commands.add_parser("prepare", help="write Kaldi data directories")
    for command in (get, prepare):
        command.add_argument("corpus", type=Path)
    get.add_argument("--url", help="a mirror of the archive, or of the folder of several")
    prepare.add_argument("data", type=Path)
    args = parser.parse_args(argv)
    with exit_on_error():
        if args.command == "prepare":
            if not args.corpus.is_dir():
                raise InputError(
                    f"there is no corpus in {args.corpus}; run stage 0 first, or pass --corpus DIR."
                )
            write_sets(args.data, read_corpus(args.corpus), Path(parser.prog).stem)
        elif isinstance(source, Archive):
            download_corpus(replace(source, url=args.url or source.url), args.corpus)
        elif isinstance(source, Mapping):
            for name, archive in source.items():
                url = _at_mirror(archive.url, args.url) if args.url else archive.url
                download_corpus(replace(archive, url=url), args.corpus / name)
        else:
            source(args.corpus)


def _at_mirror(url: str, mirror: str) -> str:
    """Returns an archive's address in the folder `mirror`.

    OpenSLR keeps a folder for each corpus in `resources`. A mirror that names that folder or one of those
    in it is taken to do the same, so that it serves all of them.
    """
    pattern = r"(.*/resources)(/\d+)?/?"
    folder, _, name = url.rpartition("/")
    if (own := re.fullmatch(pattern, folder)) and (other := re.fullmatch(pattern, mirror)):
        return f"{other[1]}{own[2] or ''}/{name}"
    return f"{mirror.rstrip('/')}/{name}"


def write_sets(
    data: Path, sets: Sets, title: str = "", weigh: Callable[[Corpus], Corpus] = lambda train: train
) -> None:
    """Writes a data directory for each set. Without a dev set, or any test set, holds one out of train.

    `weigh` may repeat the utterances that are then left in train.
    """
    corpora = {name: item if isinstance(item, Corpus) else Corpus(list(item)) for name, item in sets.items()}
    notes = {}
    for name in ("test", "dev"):
        if not any(other.startswith(name) for other in corpora):
            (rest, held_out), how = hold_out(corpora["train"].utterances)
            ids, findings = {utterance.id for utterance in held_out}, corpora["train"].findings
            corpora["train"] = Corpus(rest, [finding for finding in findings if finding.utt not in ids])
            corpora[name] = Corpus(held_out, [finding for finding in findings if finding.utt in ids])
            notes[name] = f", held out of the training data {how}"
    for name, corpus in corpora.items():
        write_data_dir(
            data / name, (weigh(corpus) if name == "train" else corpus).utterances, corpus.findings, title
        )
        print(f"{check_data_dir(data / name)}{notes.get(name, '')}.", flush=True)
        if left_out := count_reasons(corpus.findings, "dropped"):
            warn(f"left out {left_out}; see {data / name / FINDINGS_FILE}.")


def check_data_dir(folder: Path) -> str:
    """Reads the directory as stage 2 will, warns of audio that is not there, and says what it holds."""
    utterances = read_data_dir(folder).utterances
    if missing := [utterance.id for utterance in utterances if _lacks_audio(utterance)]:
        warn(f"{folder} has no audio for {some_of(missing)}.")
    speakers = len({utterance.speaker for utterance in utterances})
    return f"{folder}: {len(utterances)} utterances, {speakers} speaker{'' if speakers == 1 else 's'}"


def _lacks_audio(utterance: Utterance) -> bool:
    if isinstance(utterance.audio, Path):
        return not os.access(utterance.audio, os.R_OK)
    return utterance.audio is None and utterance.features is None
