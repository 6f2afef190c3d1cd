"""The report of `ballast segment`, as one self-contained HTML page. All of the user's data is escaped."""

from collections.abc import Mapping, Sequence
from html import escape

from ballast.audit.clips import player_for
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.utterances import Segment, Utterance
from ballast.pages.template import page
from ballast.segmentation.recording import Piece, Segmentation

_RECORDINGS, _CLIPS, _CLIP_SECONDS, _CHARACTERS = 200, 8, 30, 400
_STYLE = "audio { width: 250px; height: 34px } .tight { white-space: nowrap }"
_Shown = tuple[Utterance, Piece]


def render_report(done: Mapping[Utterance, Segmentation], findings: Sequence[Finding]) -> str:
    """Returns the page: the recordings, some segments to listen to, and the largest gaps."""
    pieces = [(recording, piece) for recording, result in done.items() for piece in result.pieces]
    kept = [item for item in pieces if not item[1].reason]
    unwritten = [item for item in pieces if item[1].reason not in ("", "not_spoken", "unspellable")]
    unspoken = [item for item in pieces if item[1].reason in ("not_spoken", "unspellable")]
    ids = {recording.id for recording in done}
    failed = [
        f for f in findings if f.reason == "wrong_document" or (f.action == "dropped" and not _is_of(f, ids))
    ]
    stops = "".join(f'<p class="stop">{escape(f.utt)}: {escape(f.detail)}.</p>' for f in failed[:20])
    body = f"""{stops}<p>{len(kept)} segments were kept.
<code>findings.jsonl</code> lists all that was left out.</p>
<h2>Recordings</h2>{_recordings(done)}
<h2>The lowest scores</h2>{_table(sorted(kept, key=lambda item: item[1].score or 0))}
<h2>A sample</h2>{_table(kept[:: max(1, len(kept) // _CLIPS)])}
<h2>Speech that was left out</h2>{_table(sorted(unwritten, key=lambda item: item[1].start - item[1].end))}
<h2>Text that was left out</h2>{_table(sorted(unspoken, key=lambda item: -len(item[1].original)))}"""
    return page("Ballast segments", _STYLE, body)


def _is_of(finding: Finding, recordings: set[str]) -> bool:
    return finding.utt.rpartition("-")[0] in recordings


def _recordings(done: Mapping[Utterance, Segmentation]) -> str:
    def share(result: Segmentation) -> float:
        return sum(piece.end - piece.start for piece in result.kept) / max(result.seconds, 0.001)

    rows = "".join(
        f'<tr><td>{escape(recording.id)}<td class="number">{result.seconds / 60:.1f}'
        f'<td class="number">{share(result):.0%}<td class="number">{len(result.kept)}'
        f"<td>{'model-labelled' if result.is_model_labelled else 'from its document'}"
        for recording, result in sorted(done.items(), key=lambda item: share(item[1]))[:_RECORDINGS]
    )
    head = '<tr><th>Recording<th class="number">Minutes<th class="number">Kept'
    head += '<th class="number">Segments<th>Text'
    note = f'<p class="note">The {_RECORDINGS} that lost most.</p>' if len(done) > _RECORDINGS else ""
    return f"<table>{head}{rows}</table>{note}"


def _table(shown: Sequence[_Shown]) -> str:
    if not shown:
        return "<p>None.</p>"
    rows = []
    for recording, piece in shown[:_CLIPS]:
        text, channel = piece.original or piece.text, recording.segment.channel if recording.segment else None
        # Text that is not spoken has no length, so its clip is what was said around its place.
        around = 0.0 if piece.end > piece.start else 2.0
        span = Segment(
            max(0.0, piece.start - around), piece.end if piece.end > piece.start else None, channel
        )
        player = player_for(recording.audio, span, 2 * around or _CLIP_SECONDS) if recording.audio else ""
        rows.append(
            f'<tr><td>{escape(recording.id)}<td class="number">{piece.start:.1f}'
            f'<td class="tight">{piece.reason or piece.score}'
            f'<td dir="auto">{escape(text[:_CHARACTERS])}{"…" if len(text) > _CHARACTERS else ""}<td>{player}'
        )
    head = '<tr><th>Recording<th class="number">Second<th>Score, or reason<th>Text<th>Clip'
    return f'<div class="scroll"><table>{head}{"".join(rows)}</table></div>'
