"""Stage 8 for a data directory of nanopore reads: what its jobs write, and the scores of their calls."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ballast.errors import InputError, some_of, warn
from ballast.nanopore.identity import align_call, identity
from ballast.nanopore.read_list import load_reads, read_list
from ballast.nanopore.reads import DamagedRead
from ballast.storage.events import read_records
from ballast.storage.files import finished, replace_file, write_lines
from ballast.text.score_details import interval
from ballast.text.scoring import ErrorCounts, Scores, Table

if TYPE_CHECKING:  # only the jobs need torch
    from ballast.nanopore.basecalling import ReadCaller

CALLS_FILE, SCORES_FILE = "calls.fastq", "reads.jsonl"
_QUALITY_BAND = 5
_COUNTS = ("bases", "ins", "del", "sub")


def read_call_scores(folder: Path, simulated: bool) -> Scores:
    """Reads the scores of a decode folder. They are only counts, since reads are too long to show."""
    records = read_records(folder / SCORES_FILE)
    counts = {record["read"]: ErrorCounts(*(record[key] for key in _COUNTS)) for record in records}
    if not (identities := [identity(each) for each in counts.values() if each.words]):
        raise InputError(
            f"no read of {folder} has a reference, so there is no error rate; run stage 1 again."
        )
    remark = (
        f"Identity of {len(identities)} {'simulated reads' if simulated else 'reads'}: median "
        f"{np.median(identities):.2f}%, mean {np.mean(identities):.2f}%, lowest {min(identities):.2f}%"
    )
    worst = sorted(counts.items(), key=lambda item: identity(item[1]))
    rows = [(read, each.words, each.errors, f"{identity(each):.2f}") for read, each in worst]
    return Scores(
        counts, "bases", remark, Table("Worst reads", ["_Read", "#Bases", "#Errors", "#Identity, %"], rows)
    )


def call_part(call: "ReadCaller", data: Path, part: Path, job: int, jobs: int, simulated: bool) -> None:
    """Basecalls and scores the mapped signal of one job's reads, and writes them to `part` as JSON lines.

    The bases of a damaged read count as deleted.
    """
    files = dict(sorted(read_list(data).items())[job - 1 :: jobs])
    with replace_file(part, "w") as file:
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


def join_calls(folder: Path, parts: Sequence[Path], simulated: bool) -> Scores:
    """Merges the jobs' parts into calls.fastq, reads.jsonl and details.txt, and returns the scores."""
    records, tallies = [], []
    with replace_file(folder / CALLS_FILE, "w") as calls:
        for part in parts:
            with part.open(encoding="utf-8") as lines:
                for record in map(json.loads, lines):
                    calls.write(record.pop("fastq", ""))
                    tallies.append(record.pop("tally", [[], []]))
                    records.append(record)
    records.sort(key=lambda record: (record["identity"], record["read"]))
    write_lines(folder / SCORES_FILE, map(json.dumps, records))
    if damaged := [record["read"] for record in records if "problem" in record]:
        warn(
            f"{some_of(damaged)} cannot be read, so their bases count as deleted; "
            f"see {finished(folder) / SCORES_FILE}."
        )
    scores = read_call_scores(folder, simulated)
    summary = [scores.remark, "95% interval: {:.2f} to {:.2f}".format(*interval(scores.counts))]
    write_lines(folder / "details.txt", [*summary, "", *_calibration(tallies)])
    return scores


def _calibration(tallies: Iterable[Sequence[Sequence[float]]]) -> Iterator[str]:
    """Yields a table of the error rate that the qualities predict against that found, by quality band.

    Each tally has the number of bases at each quality, and the number of those that are wrong.
    """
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
