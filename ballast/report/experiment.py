"""Writes report.html, the page that describes an experiment.

It shows whatever the experiment has so far, and escapes all that comes from the user.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from ballast.data.corpus.findings import FINDINGS_FILE, read_findings
from ballast.data.corpus.tables import read_table
from ballast.decode.plan import read_plan
from ballast.decode.results import read_scores, scored_folders, stale_results
from ballast.errors import InputError, warn
from ballast.pages.template import page
from ballast.report.curves import GUARD_EVENTS, draw_curves
from ballast.report.status import describe_experiment
from ballast.storage.events import EVENTS_FILE, METRICS_FILE, EventKind, Record, read_records
from ballast.storage.files import INFO_FILE, read_info, read_text, write_lines
from ballast.storage.variants import find_variant
from ballast.text.score_details import align_units, confusions, interval, worst_first
from ballast.text.scoring import Comparison, Scores, Table

_EVENTS, _OPEN_EVENTS, _UTTERANCES, _WORDS = 100, 12, 15, 150
_STYLE = """
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: .5em }
polyline { fill: none; stroke: currentColor; stroke-width: 1.8; stroke-linecap: round }
.train { color: var(--kept) }
.dev { color: #2f9e44 }
.guard { color: var(--dropped); stroke: currentColor; stroke-width: 1; stroke-opacity: .45 }
.switch { color: #9c36b5; stroke: currentColor; stroke-width: 1.5; stroke-dasharray: 4 }
.number, .tight { white-space: nowrap }
del { color: var(--dropped) }
ins { color: var(--kept); font-weight: 600; text-decoration: none }
pre { columns: 18em; white-space: pre-wrap; font-size: 13px }
"""
_LEGEND = (
    '<p class="note"><span class="train">━</span> training <span class="dev">━</span> dev '
    '<span class="switch">┆</span> switch to stage 6 <span class="guard">│</span> a guard acted</p>'
)


def write_report(exp: Path) -> Path:
    """Writes report.html into the experiment's folder, and returns its path."""
    if not (events := read_records(exp / EVENTS_FILE)):
        raise InputError(f"{exp} holds no training yet; name a folder such as exp/ctc.")
    info = read_info(exp / INFO_FILE, "experiment", "name a folder such as exp/ctc")
    scored = {folder: read_scores(folder) for folder in scored_folders(exp)}
    # The page is read long after it was written, so it does not say how long ago the last step was.
    overview = [
        (heading, line)
        for heading, line in describe_experiment(exp, says_how_long_ago=False)
        if heading in ("State", "Phase", "Progress")
    ]
    overview += [("Guards", event["message"]) for event in events if event["kind"] == EventKind.SUMMARY][-1:]
    gave_up = events[-1]["kind"] == EventKind.GIVE_UP
    stop = f'<p class="stop">{escape(events[-1]["message"])}</p>' if gave_up else ""
    if advice := _advice_on_final_model(events):
        warn(advice)
        stop += f'<p class="stop">{escape(advice[0].upper() + advice[1:])}</p>'
    # Looking at a test set's errors invites tuning on it.
    on_dev = [item for item in scored.items() if item[0].name.startswith("decode_dev")]
    versions = ", ".join(f"{name} {number}" for name, number in info.get("versions", {}).items())
    body = f"""{stop}{_table(["_", ""], overview)}
<h2>Results</h2>{_stale_notices(exp)}{_results(scored)}
<h2>Training</h2>{_LEGEND}<div class="charts">{draw_curves(read_records(exp / METRICS_FILE), events)}</div>
<h2>Events</h2>{_events(events)}
<h2>What the data lost</h2>{_data_left_out(exp, info, events)}
{_errors(*on_dev[-1]) if on_dev else ""}
<h2>Configuration</h2><p>{escape(versions)}</p><pre>{escape(read_text(exp / "config.yaml"))}</pre>"""
    write_lines(
        path := exp / "report.html", [page(f"{_corpus_of(exp, info)}: {exp.resolve().name}", _STYLE, body)]
    )
    return path


def _corpus_of(exp: Path, info: dict[str, Any]) -> str:
    """Returns the name that stage 1 gave the training data, or else that of the work directory."""
    data = (exp.resolve() / info.get("train_data", "../../data/train")).resolve().parent
    try:
        return str(read_info(data / "train" / INFO_FILE, "data", "")["corpus"] or data.parent.name)
    except (InputError, KeyError):
        return data.parent.name


def _advice_on_final_model(events: Sequence[Record]) -> str | None:
    """Returns the advice that training ended with, unless it has gone on since."""
    kinds = (EventKind.ADVICE, EventKind.FINAL, EventKind.DEV)
    last = next((event for event in reversed(events) if event["kind"] in kinds), None)
    return last["message"] if last and last["kind"] == EventKind.ADVICE else None


class _Markup(str):
    """A string of HTML that has been escaped already."""


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Returns an HTML table, with every cell escaped unless it is `_Markup`.

    A heading that starts with # marks a column of numbers. One that starts with _ marks text that must not
    wrap.
    """
    kinds = [
        {"#": ' class="number"', "_": ' class="tight"'}.get(heading[:1], ' dir="auto"')
        for heading in headings
    ]
    titles = [heading.lstrip("#_") for heading in headings]
    head = (
        "<tr>" + "".join(f"<th{k}>{title}" for k, title in zip(kinds, titles, strict=True))
        if any(titles)
        else ""
    )
    body = "".join(
        "<tr>"
        + "".join(
            f"<td{k}>{c if isinstance(c, _Markup) else escape(str(c))}"
            for k, c in zip(kinds, row, strict=True)
        )
        for row in rows
    )
    return f'<div class="scroll"><table>{head}{body}</table></div>'


def _stale_notices(exp: Path) -> str:
    """Warns of each result whose model, data or graph has changed since, and returns that as HTML."""
    notices = [
        f"the result of {folder.name} is stale: {change}; run again with --stage {change.stage}."
        for folder, change in stale_results(exp).items()
    ]
    for notice in notices:
        warn(notice)
    return "".join(f'<p class="stop">{escape(notice)}</p>' for notice in notices)


def _results(scored: dict[Path, Scores]) -> str:
    if not scored:
        return "<p>Nothing has been decoded yet.</p>"
    rows = []
    notes: dict[str, None] = {}  # in order, each once
    for folder, scores in scored.items():
        total, plan = scores.total, read_plan(folder)
        if plan.chosen:
            prior = "" if plan.prior_weight is None else f"prior weight {plan.prior_weight:g}, "
            weights = prior + "LM weight {:g} and word penalty {:g}, chosen on dev".format(*plan.chosen)
            notes[f"The graph is from {plan.language_model}; {weights}."] = None
        name, _, method = folder.name.removeprefix("decode_").rpartition("_")
        unit = "" if scores.unit == "words" else f" ({scores.unit})"
        if scores.remark:
            notes[f"{scores.remark}, on {name}."] = None
        rate = _Markup(f"<b>{total.rate:.2f}</b>{unit}")
        counts = (f"{total.errors} / {total.words}", total.insertions, total.deletions, total.substitutions)
        rows.append((name, method, rate, "{:.1f} to {:.1f}".format(*interval(scores.counts)), *counts))
    headings = ["_Set", "_Decoding", "#WER, %", "#95% interval", "#Errors", "#Ins", "#Del", "#Sub"]
    note = " ".join(["Intervals are from a bootstrap over utterances.", *notes])
    return f'{_table(headings, rows)}<p class="note">{escape(note)}</p>'


def _events(events: Sequence[Record]) -> str:
    kinds = (
        *GUARD_EVENTS,
        EventKind.PHASE,
        EventKind.INIT,
        EventKind.WARM_START_END,
        EventKind.RESUME,
        EventKind.STOP,
        EventKind.RETRY,
        EventKind.FINAL,
    )
    rows: list[tuple[object, ...]] = [
        (e["step"], e["kind"], e["message"]) for e in events if e["kind"] in kinds
    ]
    if (more := len(rows) - _EVENTS) > 0:
        rows[_EVENTS // 2 : -_EVENTS // 2] = [("", "", f"{more} more are in {EVENTS_FILE}")]
    table = _table(["#Step", "_Kind", "What happened"], rows)
    counts = ", ".join(
        f"{count} {kind}" for kind, count in Counter(e["kind"] for e in events).items() if kind in kinds
    )
    return f"<details><summary>{counts}</summary>{table}</details>" if len(rows) > _OPEN_EVENTS else table


def _data_left_out(exp: Path, info: dict[str, Any], events: Sequence[Record]) -> str:
    """Returns the section on the utterances that were dropped, flagged or quarantined, by reason."""
    train_data, groups = info.get("train_data"), defaultdict[tuple[str, str], dict[str, str]](dict)
    folder = find_variant(exp.resolve() / (train_data or ""), info.get("train_variant"))
    for finding in read_findings(exp / FINDINGS_FILE) + (
        read_findings(folder / FINDINGS_FILE) if train_data else []
    ):
        groups[finding.action.replace("kept", "flagged"), finding.reason][finding.utt] = finding.detail
    for summary in [event for event in events if event["kind"] == EventKind.SUMMARY][-1:] or events:
        for utt in summary["utts"] if summary["kind"] in (EventKind.SUMMARY, EventKind.QUARANTINE) else ():
            groups["dropped", "quarantine"][utt] = "failed in training twice"
    lead = "The training data is no longer where it was, so the audit's findings are missing here."
    if train_data and (folder / "utt2uniq").exists():
        lead = f"The audit kept {len(set(read_table(folder / 'utt2uniq').values()))} training utterances."
        if all(action != "dropped" for action, _ in groups):
            lead += " None was dropped."
    rows = [(*key, len(utts), "{}: {}".format(*min(utts.items()))) for key, utts in sorted(groups.items())]
    return f"<p>{lead}</p>" + (
        _table(["_Action", "_Reason", "#Utterances", "For example"], rows) if rows else ""
    )


def _errors(folder: Path, scores: Scores) -> str:
    if not scores.total.errors:
        return ""
    if isinstance(scores.worst, Table):
        table = scores.worst
        return f"""<h2>{escape(table.title)}</h2><p class="note">Of {escape(folder.name)}.</p>
{_table(table.headings, table.rows[:_UTTERANCES])}"""
    return _worst_utterances(folder, scores.worst)


def _worst_utterances(folder: Path, comparison: Comparison) -> str:
    worst = worst_first(comparison)[:_UTTERANCES]
    rows = [(utt, comparison.counts[utt].errors, _marked_up(comparison, utt)) for utt in worst]
    commonest = ", ".join(
        f"{_edit(said, heard)} ({count})" for said, heard, count in confusions(comparison)[:10]
    )
    return f"""<h2>Worst utterances</h2>
<p class="note">Of {escape(folder.name)}: <del>what was said</del> and <ins>what was heard</ins>.</p>
{_table(["_Utterance", "#Errors", "Words"], rows)}<p>Commonest errors: {commonest}.</p>"""


def _marked_up(comparison: Comparison, utt: str) -> _Markup:
    pairs = align_units(*comparison.pairs[utt])
    shown = " ".join(_edit(*pair) for pair in pairs[:_WORDS])
    return _Markup(f"{shown} …" if len(pairs) > _WORDS else shown)


def _edit(said: str, heard: str) -> str:
    if said == heard:
        return escape(said)
    return " ".join(f"<{tag}>{escape(word)}</{tag}>" for tag, word in (("del", said), ("ins", heard)) if word)
