"""The audit's report, as one self-contained HTML page. Whatever comes from the user's data is escaped."""

from html import escape
from itertools import chain, islice, zip_longest

from ballast.audit.charts import feasibility_plot, histogram
from ballast.audit.clips import CLIP_SECONDS, player_for
from ballast.audit.summary import ACTIONS, CASES, Case, Summary
from ballast.pages.template import page

REPORT_FILE = "report.html"
_NO_PLAYER = '<span class="note">cannot be played</span>'
_STYLE = """
audio { width: 250px; height: 34px }
svg { max-width: 760px }
.wide { width: 100%; min-width: 900px }
.wide td:first-child { min-width: 9em }
.wide td:nth-child(2) { white-space: nowrap }
.wide td:nth-child(3), .wide td:nth-child(4) { width: 25% }
.charts { display: flex; flex-wrap: wrap }
.charts svg { flex: 1 1 300px; max-width: 420px }
.dot { opacity: .45 }
.limit { stroke: var(--dropped) }
.beyond { fill: #d9480f12 }
"""


def render_report(summary: Summary, cause: str | None) -> str:
    """Returns the report's HTML. `cause` is the systematic problem that stopped the audit, if any."""
    stop = f'<p class="stop"><b>Stopped.</b> {escape(cause)}.</p>' if cause else ""
    body = f"""{stop}
<p>{summary.kept_utterances} of {summary.utterances} utterances can be trained on.
<code>findings.jsonl</code> lists every one that was dropped, fixed or flagged.</p>
<h2>Kept and lost</h2>{_totals(summary)}
<h2>Distributions</h2>
<p class="note"><span class="kept">■</span> kept <span class="dropped">■</span> dropped</p>
<div class="charts">{_histograms(summary)}</div>
<h2>Tokens against frames</h2>{_feasibility(summary)}
<h2>Worst cases</h2>{_cases(summary)}"""
    return page("Ballast audit", _STYLE, body)


def _totals(summary: Summary) -> str:
    totals = [("kept", "all", summary.kept_utterances, summary.kept_seconds)]
    totals += [(ACTIONS[g.first.action], g.first.reason, g.utterances, g.seconds) for g in summary.groups]
    rows = "".join(
        f'<tr><td class="{action}">{action}<td>{reason}<td class="number">{count}'
        f'<td class="number">{seconds / 3600:.4f}'
        for action, reason, count, seconds in totals
        if count
    )
    head = '<tr><th>Action<th>Reason<th class="number">Utterances<th class="number">Hours'
    note = "An utterance counts once, and as kept if any of its speeds is. " if summary.perturbed else ""
    return f'<table>{head}{rows}</table><p class="note">{note}Audio of unknown length counts as no time.</p>'


def _histograms(summary: Summary) -> str:
    return "".join(
        histogram(values.kept, values.dropped, label, log)
        for values, label, log in [
            (summary.seconds, "seconds", True),
            (summary.token_rates, "tokens a second", True),
            (summary.levels, "level, dB re full scale", False),
        ]
    )


def _feasibility(summary: Summary) -> str:
    shown = len(summary.points)
    sampled = f'<p class="note">A sample of {shown}.</p>' if shown < summary.examples else ""
    return feasibility_plot(summary.points) + sampled


def _cases(summary: Summary) -> str:
    if not (cases := _choose_cases(summary)):
        return "<p>Nothing was dropped or flagged.</p>"
    playable: list[str] = []
    unplayable: list[str] = []
    for case in cases:
        finding, utterance = case.finding, case.utterance
        text = utterance.text if utterance else ""
        player = player_for(utterance.audio, utterance.segment) if utterance and utterance.audio else ""
        (playable if player else unplayable).append(
            f"<tr><td>{escape(finding.utt)}"
            f'<td class="{ACTIONS[finding.action]}">{ACTIONS[finding.action]}: {finding.reason}'
            f'<td>{escape(finding.detail)}<td dir="auto">{escape(text[:100])}{"…" if len(text) > 100 else ""}'
            f"<td>{player or _NO_PLAYER}"
        )
    head = f"<tr><th>Utterance<th>Finding<th>Detail<th>Transcript<th>First {CLIP_SECONDS} s"
    return f'<div class="scroll"><table class="wide">{head}{"".join(playable + unplayable)}</table></div>'


def _choose_cases(summary: Summary) -> list[Case]:
    """Chooses the dropped or flagged utterances to show, taking the oddest of each reason in turn."""
    groups = sorted(summary.groups, key=lambda group: (group.first.action, group.first.reason))
    in_turn = chain.from_iterable(zip_longest(*(group.cases for group in groups)))
    chosen = islice(filter(None, in_turn), CASES)
    return sorted(chosen, key=lambda case: (case.finding.action, case.finding.reason))
