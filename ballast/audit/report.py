"""The audit's report, as one self-contained HTML page. Whatever comes from the user's data is escaped."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from itertools import chain, islice, zip_longest

import numpy as np
import soundfile
import soxr

from ballast.audit.alignment import OutputFrames
from ballast.audit.charts import feasibility_plot, histogram
from ballast.audit.result import AuditResult
from ballast.data.corpus.audio import BadAudio, read_audio
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.utterances import Utterance
from ballast.data.features.feature_set import Example
from ballast.pages.template import page

REPORT_FILE = "report.html"
_CASES = 20
_CLIP_SECONDS, _CLIP_RATE = 10, 16000
_POINTS = 1500
_ACTIONS = {"dropped": "dropped", "kept": "flagged", "fixed": "fixed"}  # gravest first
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


def render_report(
    result: AuditResult, originals: Mapping[str, Utterance], output_frames: OutputFrames, cause: str | None
) -> str:
    """Returns the report's HTML. `cause` is the systematic problem that stopped the audit, if any."""
    stop = f'<p class="stop"><b>Stopped.</b> {escape(cause)}.</p>' if cause else ""
    body = f"""{stop}
<p>{len({example.original for example in result.kept})} of {result.total} utterances can be trained on.
<code>findings.jsonl</code> lists every one that was dropped, fixed or flagged.</p>
<h2>Kept and lost</h2>{_totals(result)}
<h2>Distributions</h2>
<p class="note"><span class="kept">■</span> kept <span class="dropped">■</span> dropped</p>
<div class="charts">{_histograms(result)}</div>
<h2>Tokens against frames</h2>{_feasibility(result, output_frames)}
<h2>Worst cases</h2>{_cases(result, originals)}"""
    return page("Ballast audit", _STYLE, body)


def _totals(result: AuditResult) -> str:
    seconds = {utt: measurement.seconds for utt, measurement in result.measurements.items()}
    seconds |= {example.id: example.frames / result.frames_per_second for example in result.examples}
    speeds = defaultdict(list)
    for example in result.examples:
        speeds[example.original].append(example.id)
    groups = defaultdict(list, {("kept", "all"): [example.id for example in result.kept]})
    lost: set[str] = set()
    for finding in sorted(
        result.findings, key=lambda f: (list(_ACTIONS).index(f.action), f.reason != "unalignable")
    ):
        utts = [finding.utt] if finding.reason == "unalignable" else speeds.get(finding.utt, [finding.utt])
        if finding.action == "dropped":  # each is lost once, whatever else is wrong with it
            utts = [utt for utt in utts if utt not in lost]
            lost.update(utts)
        groups[_ACTIONS[finding.action], finding.reason] += utts
    rows = "".join(
        f'<tr><td class="{action}">{action}<td>{reason}<td class="number">{len(utts)}'
        f'<td class="number">{sum(seconds.get(utt, 0) for utt in utts) / 3600:.4f}'
        for (action, reason), utts in groups.items()
        if utts
    )
    head = '<tr><th>Action<th>Reason<th class="number">Utterances<th class="number">Hours'
    note = "Each speed counts. " if any(len(ids) > 1 for ids in speeds.values()) else ""
    return f'<table>{head}{rows}</table><p class="note">{note}Audio of unknown length counts as no time.</p>'


def _histograms(result: AuditResult) -> str:
    kept = {example.original for example in result.kept}
    seconds = {utt: item.seconds for utt, item in result.measurements.items() if item.seconds}
    rates = {
        utt: len(target) / seconds[utt] for utt, target in result.targets.items() if target and utt in seconds
    }
    levels = {utt: item.level for utt, item in result.measurements.items() if item.level is not None}
    return "".join(
        histogram(
            [v for u, v in values.items() if u in kept],
            [v for u, v in values.items() if u not in kept],
            *axis,
        )
        for values, axis in [
            (seconds, ("seconds", True)),
            (rates, ("tokens a second", True)),
            (levels, ("level, dB re full scale", False)),
        ]
    )


def _feasibility(result: AuditResult, output_frames: OutputFrames) -> str:
    kept = {example.id for example in result.kept}
    shown: list[Example] = []
    for group in (result.kept, [example for example in result.examples if example.id not in kept]):
        shown += group[:: 1 + len(group) // _POINTS]
    available = output_frames([example.frames for example in shown])
    points = [
        (example.id, has, result.min_frames(result.targets[example.original]), example.id in kept)
        for example, has in zip(shown, available, strict=True)
    ]
    sampled = f'<p class="note">A sample of {len(shown)}.</p>' if len(shown) < len(result.examples) else ""
    return feasibility_plot(points) + sampled


def _cases(result: AuditResult, originals: Mapping[str, Utterance]) -> str:
    if not (cases := _choose_cases(result)):
        return "<p>Nothing was dropped or flagged.</p>"
    original_of = {example.id: example.original for example in result.examples}
    playable: list[str] = []
    unplayable: list[str] = []
    for finding in cases:
        utterance = originals.get(original_of.get(finding.utt, finding.utt))
        text = utterance.text if utterance else ""
        player = _player(utterance) if utterance else ""
        (playable if player else unplayable).append(
            f"<tr><td>{escape(finding.utt)}"
            f'<td class="{_ACTIONS[finding.action]}">{_ACTIONS[finding.action]}: {finding.reason}'
            f'<td>{escape(finding.detail)}<td dir="auto">{escape(text[:100])}{"…" if len(text) > 100 else ""}'
            f"<td>{player or _NO_PLAYER}"
        )
    head = f"<tr><th>Utterance<th>Finding<th>Detail<th>Transcript<th>First {_CLIP_SECONDS} s"
    return f'<div class="scroll"><table class="wide">{head}{"".join(playable + unplayable)}</table></div>'


def _choose_cases(result: AuditResult) -> Sequence[Finding]:
    """Chooses the dropped or flagged utterances to show, taking one for each reason in turn.

    Within a reason, those whose token rate is furthest from the median come first.
    """
    rates = {
        e.id: np.log((len(result.targets[e.original]) + 0.5) / max(1, e.frames)) for e in result.examples
    }
    usual = np.median(list(rates.values())) if rates else 0.0
    by_reason = defaultdict(list)
    for finding in sorted(result.findings, key=lambda finding: -abs(rates.get(finding.utt, usual) - usual)):
        if finding.action != "fixed":
            by_reason[finding.action, finding.reason].append(finding)
    in_turn = chain.from_iterable(zip_longest(*(by_reason[key] for key in sorted(by_reason))))
    return sorted(islice(filter(None, in_turn), _CASES), key=lambda finding: (finding.action, finding.reason))


def _player(utterance: Utterance) -> str:
    try:
        audio = read_audio(utterance.audio, utterance.segment) if utterance.audio else None
    except BadAudio:
        audio = None
    if audio is None or not len(audio.samples):
        return ""
    samples = soxr.resample(audio.samples[: _CLIP_SECONDS * audio.rate], audio.rate, _CLIP_RATE)
    clip = io.BytesIO()
    soundfile.write(
        clip, samples / np.abs(samples).max(initial=1), _CLIP_RATE, format="WAV", subtype="PCM_16"
    )
    return (
        f'<audio controls src="data:audio/wav;base64,{base64.b64encode(clip.getvalue()).decode()}"></audio>'
    )
