"""Aligns a call with its reference by edlib, which aligns 100,000 bases in little time and memory."""

import re
from dataclasses import dataclass

import numpy as np

from ballast.nanopore.extra import import_extra
from ballast.text.scoring import ErrorCounts

_MATCH, _SUBSTITUTION, _INSERTION, _DELETION = b"=XID"


@dataclass(frozen=True)
class Alignment:
    """The error counts of a call against its reference, and which of the called bases are wrong."""

    counts: ErrorCounts
    is_wrong: np.ndarray  # for each called base: it is substituted or inserted, or follows a deletion


def align_call(reference: str, call: str) -> Alignment:
    """Aligns a call with its reference globally, with the fewest edits."""
    if not (reference and call):  # edlib gives no path then
        return Alignment(ErrorCounts(len(reference), len(call), len(reference)), np.ones(len(call), bool))
    cigar = import_extra("edlib").align(call, reference, mode="NW", task="path")["cigar"]
    runs = "".join(kind * int(count) for count, kind in re.findall(r"(\d+)(\D)", cigar))
    columns = np.frombuffer(runs.encode(), np.uint8)
    edits = (int((columns == kind).sum()) for kind in (_INSERTION, _DELETION, _SUBSTITUTION))
    is_wrong = (columns != _MATCH) | np.concatenate([[False], columns[:-1] == _DELETION])
    return Alignment(ErrorCounts(len(reference), *edits), is_wrong[columns != _DELETION])


def identity(counts: ErrorCounts) -> float:
    """Returns the matches as a percentage of the alignment's columns, which is BLAST's identity."""
    columns = counts.words + counts.insertions
    return 100 * (columns - counts.errors) / max(1, columns)
