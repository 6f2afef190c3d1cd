"""Runs a model over a corpus in any form: for its log-posteriors or its words."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import kaldiio
from tqdm import tqdm

from ballast.config.schema import SourceConfig
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.sources.reading import Reading
from ballast.data.corpus.tables import write_table
from ballast.data.corpus.utterances import Utterance
from ballast.decode.recogniser import Recogniser
from ballast.errors import InputError, some_of, warn
from ballast.storage.files import (
    INFO_FILE,
    check_apart,
    check_kind,
    open_to_write,
    replace_folder,
    write_info,
)


@contextmanager
def open_corpus(source: Path, config: SourceConfig, needs_text: bool = True) -> Iterator[list[Utterance]]:
    """Yields the utterances of a source, and warns of those left out. Unpacked audio is then deleted."""
    with tempfile.TemporaryDirectory(prefix="ballast-") as scratch:
        corpus = read_source(source, Reading(config, Path(scratch), as_documents=not needs_text))
        if dropped := [finding.utt for finding in corpus.findings if finding.action == "dropped"]:
            warn(f"left out {some_of(dropped)}, which {source} lists unsoundly; `ballast audit` says why.")
        yield corpus.utterances


def each_utterance(source: Path, config: SourceConfig) -> Iterator[Utterance]:
    """Yields the utterances of a source, with a progress bar."""
    with open_corpus(source, config) as utterances:
        yield from tqdm(utterances, unit="utt", disable=None, leave=False)


def write_posteriors(recognise: Recogniser, source: Path, out: Path, config: SourceConfig) -> int:
    """Writes a corpus's log-posteriors as a Kaldi archive, and returns the number of utterances written."""
    check_kind(out, "posteriors")
    check_apart(source, out)
    offsets, failed = {}, []
    with replace_folder(out) as draft, open_to_write(draft / "posteriors.ark") as archive:
        for utterance in each_utterance(source, config):
            try:
                log_probs = recognise([recognise.features_of(utterance)])[0].cpu()
            except BadAudio:
                log_probs = None
            if log_probs is None or not len(log_probs):
                failed.append(utterance.id)
                continue
            offsets[utterance.id] = archive.tell() + len(utterance.id.encode()) + 1
            kaldiio.save_ark(archive, {utterance.id: log_probs.numpy()})
        if not offsets:
            raise InputError(f"no utterance of {source} can be read; `ballast audit` says why.")
        write_table(
            draft / "posteriors.scp",
            {u: f"{out.absolute()}/posteriors.ark:{at}" for u, at in offsets.items()},
        )
        recognise.lang.write_tokens(draft)
        write_info(draft / INFO_FILE, "posteriors", frame_seconds=recognise.frame_seconds)
    if failed:
        warn(f"left out {some_of(failed)}, unreadable or too short; `ballast audit` says why.")
    return len(offsets)


def hear(recognise: Recogniser, utterances: Sequence[Utterance]) -> dict[str, str]:
    """Returns the greedy transcript of each utterance that can be read, by id."""
    heard = {}
    for utterance in tqdm(utterances, desc="Listening", unit="utt", disable=None, leave=False):
        with suppress(BadAudio):  # the audit has named it
            heard[utterance.id] = recognise.best_path(recognise([recognise.features_of(utterance)])[0]).text
    return heard
