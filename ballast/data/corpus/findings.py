"""The lines of findings.jsonl: what is wrong with an utterance, and what was done about it."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ballast.storage.files import LineReader, read_lines, write_lines

FINDINGS_FILE = "findings.jsonl"
Action = Literal["dropped", "fixed", "kept"]


@dataclass(frozen=True, order=True)
class Finding:
    """One problem with one utterance, and whether the utterance was dropped, fixed or kept."""

    utt: str
    reason: str
    action: Action
    detail: str


def write_findings(path: Path, findings: Iterable[Finding]) -> None:
    write_sorted_findings(path, sorted(findings))


def write_sorted_findings(path: Path, findings: Iterable[Finding]) -> None:
    """Writes findings that are in order already, and may be too many to hold."""
    write_lines(path, (json.dumps(vars(finding), ensure_ascii=False) for finding in findings))


def read_findings(path: Path, lines: LineReader = read_lines) -> list[Finding]:
    """Reads a findings.jsonl. A missing file has no findings."""
    return list(each_finding(path, lines)) if path.exists() else []


def each_finding(path: Path, lines: LineReader = read_lines) -> Iterator[Finding]:
    return (Finding(**json.loads(line)) for _, line in lines(path))


def count_reasons(findings: Iterable[Finding], action: Action) -> str:
    """Counts the findings with this action by reason, as `describe_reasons` words it."""
    return describe_reasons(Counter(finding.reason for finding in findings if finding.action == action))


def describe_reasons(counts: Mapping[str, int]) -> str:
    """Returns counts by reason in words, the commonest first, as in '3 unalignable, 1 silent'; '' if none."""
    return ", ".join(f"{counts[reason]} {reason}" for reason in sorted(counts, key=lambda r: (-counts[r], r)))
