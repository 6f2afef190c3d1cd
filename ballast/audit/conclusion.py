"""Writes the output folder of an audit."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ballast.audit.alignment import FrameRate
from ballast.audit.report import REPORT_FILE, render_report
from ballast.audit.result import AuditResult
from ballast.data.corpus.findings import FINDINGS_FILE, write_findings
from ballast.data.corpus.utterances import Utterance
from ballast.errors import InputError
from ballast.storage.files import INFO_FILE, replace_folder, write_info, write_lines
from ballast.storage.origins import Origin
from ballast.storage.variants import replace_variant


def conclude(
    folder: Path,
    result: AuditResult,
    cause: str | None,
    originals: Mapping[str, Utterance],
    rate: FrameRate,
    write_kept: Callable[[Path], None],
    origin: Origin | None = None,
) -> str:
    """Writes the findings, the report and the kept utterances to `folder`, and returns a summary.

    With a systematic `cause`, or if nothing was kept, it writes only the findings and the report, so that
    nothing can train on the folder, and raises `InputError`. `origin` is the record that a stage leaves.
    """
    if not cause and not result.kept:
        first = next(finding for finding in result.findings if finding.action == "dropped")
        cause = f"no utterance can be used ({first.utt}: {first.detail})"
    with replace_variant(folder, origin) if origin else replace_folder(folder) as draft:
        write_findings(draft / FINDINGS_FILE, result.findings)
        write_lines(draft / REPORT_FILE, [render_report(result, originals, rate.output_frames, cause)])
        write_info(draft / INFO_FILE, "data")
        if not cause:
            write_kept(draft)
    if cause:
        raise InputError(f"{cause}; see {folder / REPORT_FILE}.")
    return f"{folder}: {result.summary()}; see {folder / REPORT_FILE}"
