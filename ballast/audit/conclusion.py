"""Writes the output folder of an audit."""

from collections.abc import Callable, Iterable
from pathlib import Path

from ballast.audit.report import REPORT_FILE, render_report
from ballast.audit.summary import Summary
from ballast.data.corpus.findings import FINDINGS_FILE, Finding, write_sorted_findings
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE, replace_folder, write_info, write_lines
from ballast.storage.origins import Origin
from ballast.storage.variants import replace_variant


def conclude(
    folder: Path,
    summary: Summary,
    findings: Iterable[Finding],
    cause: str | None,
    write_kept: Callable[[Path], None],
    origin: Origin | None = None,
) -> str:
    """Writes the sorted findings, the report and the kept utterances to `folder`, and returns a last line.

    With a systematic `cause`, or if nothing was kept, it writes only the findings and the report, so that
    nothing can train on the folder, and raises `InputError`. `origin` is the record that a stage leaves.
    """
    if not cause and not summary.kept_examples:
        first = min(group.first for group in summary.with_action("dropped"))
        cause = f"no utterance can be used ({first.utt}: {first.detail})"
    with replace_variant(folder, origin) if origin else replace_folder(folder) as draft:
        write_sorted_findings(draft / FINDINGS_FILE, findings)
        write_lines(draft / REPORT_FILE, [render_report(summary, cause)])
        write_info(draft / INFO_FILE, "data")
        if not cause:
            write_kept(draft)
    if cause:
        raise InputError(f"{cause}; see {folder / REPORT_FILE}.")
    return f"{folder}: {summary}; see {folder / REPORT_FILE}"
