"""The lines of findings.jsonl."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from ballast.storage import write_lines

FINDINGS_FILE = "findings.jsonl"


@dataclass(frozen=True)
class Finding:
    utt: str
    reason: str
    action: Literal["dropped", "fixed", "kept"]
    detail: str


def write_findings(path: Path, findings: Sequence[Finding]) -> None:
    write_lines(path, (json.dumps(asdict(finding), ensure_ascii=False) for finding in findings))


def count_reasons(findings: Sequence[Finding]) -> str:
    """'3 unalignable, 1 bad_audio'."""
    return ", ".join(f"{n} {reason}" for reason, n in Counter(f.reason for f in findings).most_common())
