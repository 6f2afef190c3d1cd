"""Stage 8 for a data directory of nanopore reads: what its jobs write, and the scores of their calls."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ballast.errors import InputError, some_of, warn
from ballast.nanopore.identity import align_call, identity
from ballast.nanopore.read_list import load_reads, read_list
from ballast.nanopore.reads import DamagedRead
from ballast.storage.events import read_records
from ballast.storage.files import unfinished, write_lines
from ballast.text.score_details import interval
from ballast.text.scoring import Comparison, ErrorCounts

if TYPE_CHECKING:  # only the jobs need torch
    from ballast.nanopore.basecalling import ReadCaller

CALLS_FILE, SCORES_FILE = "calls.fastq", "reads.jsonl"
_QUALITY_BAND = 5
_COUNTS = ("bases", "ins", "del", "sub")


@dataclass(frozen=True)
class ReadComparison(Comparison):
    """Holds only counts: reads are too long to align in the way of sentences, or to keep in memory."""

    known: Mapping[str, ErrorCounts]

    @classmethod
    def load(cls, folder: Path) -> "ReadComparison":
        records = read_records(folder / SCORES_FILE)
        return cls({}, {}, False, {r["read"]: ErrorCounts(*(r[key] for key in _COUNTS)) for r in records})

    @cached_property
    def counts(self) -> dict[str, ErrorCounts]:
        return dict(self.known)

    def describe_identity(self, simulated: bool) -> str:
        each = [identity(counts) for counts in self.counts.values() if counts.words]
        return (
            f"Identity of {len(each)} {'simulated ' * simulated}reads: median {np.median(each):.2f}%, "
            f"mean {np.mean(each):.2f}%, lowest {min(each):.2f}%"
        )


def call_part(call: "ReadCaller", data: Path, part: Path, job: int, jobs: int, simulated: bool) -> None:
    """Calls and scores the mapped stretch of this job's reads. A damaged one counts as deleted."""
    files = dict(sorted(read_list(data).items())[job - 1 :: jobs])
    with unfinished(part).open("w", encoding="utf-8") as file:
        for name, read in load_reads(files):
            record: dict[str, object] = {"read": name}
            if isinstance(read, DamagedRead):
                counts = align_call(read.bases.upper(), "").counts
                record["problem"] = str(read)
            else:
                called = call(read.mapped_signal)
                alignment = align_call(read.bases.upper(), called.bases)
                counts, qualities = alignment.counts, called.qualities
                tally = [np.bincount(qualities, weights).tolist() for weights in (None, alignment.is_wrong)]
                record |= {"fastq": called.fastq(name, simulated), "tally": tally}
            record |= zip(_COUNTS, astuple(counts), strict=True)
            print(json.dumps(record | {"identity": round(identity(counts), 2)}), file=file)
    unfinished(part).replace(part)


def join_calls(folder: Path, parts: Sequence[Path], simulated: bool) -> ReadComparison:
    """Writes the FASTQ, a line of scores for each read, and details.txt."""
    records, tallies = [], []
    with unfinished(folder / CALLS_FILE).open("w", encoding="utf-8") as calls:
        for part in parts:
            with part.open(encoding="utf-8") as lines:
                for record in map(json.loads, lines):
                    calls.write(record.pop("fastq", ""))
                    tallies.append(record.pop("tally", [[], []]))
                    records.append(record)
    unfinished(folder / CALLS_FILE).replace(folder / CALLS_FILE)
    records.sort(key=lambda record: (record["identity"], record["read"]))
    write_lines(folder / SCORES_FILE, map(json.dumps, records))
    if damaged := [record["read"] for record in records if "problem" in record]:
        warn(
            f"{some_of(damaged)} cannot be read, so their bases count as deleted; see {folder / SCORES_FILE}."
        )
    comparison = ReadComparison.load(folder)
    if not comparison.total.words:
        raise InputError(
            f"no read of {folder} has a reference, so there is no error rate; run stage 1 again."
        )
    summary = [
        comparison.describe_identity(simulated),
        "95% interval: {:.2f} to {:.2f}".format(*interval(comparison)),
    ]
    write_lines(folder / "details.txt", [*summary, "", *_calibration(tallies)])
    return comparison


def _calibration(tallies: Iterable[Sequence[Sequence[float]]]) -> Iterator[str]:
    """Each tally has the number of bases at each quality, and the number of those that are wrong."""
    bands: dict[int, np.ndarray] = {}
    for called, wrong in tallies:
        for quality, (count, errors) in enumerate(zip(called, wrong, strict=True)):
            band = bands.setdefault(quality - quality % _QUALITY_BAND, np.zeros(3))
            band += count, count * 10 ** (-quality / 10), errors
    yield "Quality      Bases   Stated error, %   Found error, %"
    for lowest, (count, stated, errors) in sorted(bands.items()):
        if count:
            qualities = f"{lowest} to {lowest + _QUALITY_BAND - 1}"
            yield f"{qualities:8} {count:9.0f} {100 * stated / count:17.3f} {100 * errors / count:16.3f}"
