"""The lines of findings.jsonl: what is wrong with an utterance, and what was done about it."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from ballast.storage.files import read_lines, write_lines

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
    write_lines(path, (json.dumps(asdict(finding), ensure_ascii=False) for finding in sorted(findings)))


def read_findings(path: Path) -> list[Finding]:
    """Reads a findings.jsonl. A missing file has no findings."""
    return [Finding(**json.loads(line)) for _, line in read_lines(path)] if path.exists() else []


def count_reasons(findings: Iterable[Finding], action: Action) -> str:
    """Counts the findings with this action by reason, as in '3 unalignable, 1 silent'; '' if none."""
    counts = Counter(sorted(finding.reason for finding in findings if finding.action == action))
    return ", ".join(f"{count} {reason}" for reason, count in counts.most_common())
