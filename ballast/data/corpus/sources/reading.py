"""What all readers of sources share: their settings, and the way from listed utterances to a corpus."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ballast.config.schema import SourceConfig
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.utterances import Corpus, Utterance, as_id, empty_text, settle_duplicates


@dataclass(frozen=True)
class Reading:
    """How to read a source."""

    config: SourceConfig = field(default_factory=SourceConfig)
    unpack_to: Path | None = None  # the folder for audio that a source holds inside itself
    as_documents: bool = False  # keeps the line breaks of a text, and audio that has none


def unpacked_beside(out: Path) -> Path:
    """Returns the folder for the unpacked audio of the data directory `out`, which it must outlive."""
    return Path(f"{out.resolve()}_audio")


def name_files(paths: Iterable[Path]) -> dict[Path, str]:
    """Gives each file an id: its stem if that is unique, and otherwise its path below the common folder."""
    paths = set(paths)
    root = os.path.commonpath([path.parent for path in paths]) if paths else ""
    stems = Counter(as_id(path.stem) for path in paths)
    return {
        path: as_id(path.stem if stems[as_id(path.stem)] == 1 else "-".join(path.relative_to(root).parts))
        for path in paths
    }


def segment_id(recording: str, start: float) -> str:
    """Returns the id of a segment that has none of its own."""
    return f"{recording}-{round(1000 * start):08}"


def gather(listed: Iterable[tuple[Utterance, str]], findings: Iterable[Finding], reading: Reading) -> Corpus:
    """Builds a corpus from (utterance, 'file:line') pairs, noting duplicate ids and empty transcripts."""
    entries = [
        (item.id, item if reading.as_documents else replace(item, text=" ".join(item.text.split())), origin)
        for item, origin in listed
    ]
    by_id, repeats = settle_duplicates(entries)
    empty = {utt: empty_text(utt, at) for utt, item, at in entries if utt in by_id and not item.text}
    return Corpus([by_id[utt] for utt in sorted(by_id)], sorted([*findings, *repeats, *empty.values()]))
