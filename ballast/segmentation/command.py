"""Segments all recordings of a source, and writes the data directory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from ballast.audit.report import REPORT_FILE
from ballast.config.schema import Config
from ballast.data.corpus.audio import AudioStream
from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.directory import write_utterances
from ballast.data.corpus.findings import FINDINGS_FILE, Finding, count_reasons, write_findings
from ballast.data.corpus.inspection import listable_audio
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.sources.reading import Reading, segment_id, unpacked_beside
from ballast.data.corpus.tables import write_table
from ballast.data.corpus.utterances import Segment, Utterance
from ballast.decode.documents.matching import match_document
from ballast.decode.documents.passages import written_words
from ballast.decode.long_audio import all_scores
from ballast.decode.loudness import Metered
from ballast.decode.searcher import Searcher
from ballast.errors import InputError, some_of, warn
from ballast.segmentation.cutting import Limits
from ballast.segmentation.recording import Piece, Segmentation, by_document, by_model
from ballast.segmentation.report import render_report
from ballast.storage.files import (
    INFO_FILE,
    check_apart,
    check_kind,
    check_replaceable,
    replace_folder,
    write_info,
    write_lines,
)

_QUOTED = 300  # characters


@dataclass(frozen=True)
class Settings:
    """The options of `ballast segment`."""

    config: Config
    limits: Limits
    min_score: float


def segment_source(searcher: Searcher, source: Path, out: Path, settings: Settings) -> str:
    """Writes the segments of a source's recordings to `out`, with findings and a report, and sums up."""
    check_apart(source, out)
    check_replaceable(out)
    check_kind(out, "data")
    corpus = read_source(source, Reading(settings.config.source, unpacked_beside(out), as_documents=True))
    findings, done = [item for item in corpus.findings if item.reason != "empty_text"], {}
    for recording in tqdm(corpus.utterances, unit="recording", disable=None, leave=False):
        try:
            done[recording] = segment_recording(searcher, recording, settings)
        except BadAudio as error:
            findings.append(Finding(recording.id, error.reason, "dropped", str(error)))
    kept = [(_utterance(r, piece), piece, result) for r, result in done.items() for piece in result.kept]
    findings += [finding for recording, result in done.items() for finding in _findings(recording, result)]
    with replace_folder(out) as draft:
        write_findings(draft / FINDINGS_FILE, findings)
        write_lines(draft / REPORT_FILE, [render_report(done, findings)])
        write_info(draft / INFO_FILE, "data")
        if kept:
            write_utterances(draft, (item for item, _, _ in kept))
            write_table(draft / "text.original", {item.id: piece.original for item, piece, _ in kept})
            write_table(draft / "utt2score", {item.id: piece.score for item, piece, _ in kept})
            labels = {
                item.id: "model" if result.is_model_labelled else "document" for item, _, result in kept
            }
            write_table(draft / "utt2labeller", labels)
    if not kept:
        first = next(
            (f"{item.utt}: {item.detail}" for item in findings if item.action == "dropped"), "no speech"
        )
        raise InputError(f"no segment could be kept ({first}); see {out / REPORT_FILE}.")
    if wrong := [item.utt for item in findings if item.reason == "wrong_document"]:
        warn(f"the documents of {some_of(wrong)} do not fit their recordings; are they the right ones?")
    minutes, total = sum(p.end - p.start for _, p, _ in kept) / 60, sum(r.seconds for r in done.values()) / 60
    labelled = sum(result.is_model_labelled for _, _, result in kept)
    return (
        f"{out}: {len(kept)} segments{f', {labelled} of them model-labelled' if labelled else ''} "
        f"({minutes:.1f} of {total:.1f} minutes); "
        f"left out {count_reasons(findings, 'dropped') or 'nothing'}; see {out / REPORT_FILE}"
    )


def segment_recording(searcher: Searcher, recording: Utterance, settings: Settings) -> Segmentation:
    """Cuts one recording. Raises `BadAudio` if it cannot be read."""
    source, recognise = listable_audio(recording), searcher.recognise
    written = written_words(recording.text, recognise.lang, settings.config.text.language)
    with AudioStream(source, recording.segment) as audio:
        if written:
            log_probs = all_scores(stream := Metered(audio), recognise)
            match = match_document(log_probs, written, recognise.lang, recognise.frame_seconds)
            result = by_document(
                recording.text, written, match, stream.meter.levels, audio.seconds, settings.limits
            )
        else:
            result = by_model(searcher.transcribe(audio).words, audio.seconds, settings.limits)
    offset = recording.segment.start if recording.segment else 0.0

    def finished(piece: Piece) -> Piece:
        reason = piece.reason or ("low_score" if (piece.score or 0) < settings.min_score else "")
        return replace(
            piece, start=round(offset + piece.start, 3), end=round(offset + piece.end, 3), reason=reason
        )

    return replace(result, pieces=list(map(finished, result.pieces)))


def _utterance(recording: Utterance, piece: Piece) -> Utterance:
    whole = recording.segment or Segment()
    segment = Segment(piece.start, piece.end, whole.channel, whole.recording or recording.id)
    utt, seconds = segment_id(recording.id, piece.start), round(piece.end - piece.start, 3)
    return Utterance(utt, recording.audio, piece.text, recording.speaker, segment, stated_seconds=seconds)


def _findings(recording: Utterance, result: Segmentation) -> Iterator[Finding]:
    if not result.pieces:
        yield Finding(recording.id, "silent", "dropped", "the model heard no word in it")
    for piece in result.pieces:
        utt = recording.id if piece.reason == "wrong_document" else segment_id(recording.id, piece.start)
        if piece.reason:
            yield Finding(utt, piece.reason, "dropped", _describe(piece))
        elif result.is_model_labelled:
            yield Finding(
                utt, "model_labelled", "kept", f"the model wrote its text, with a confidence of {piece.score}"
            )


def _describe(piece: Piece) -> str:
    words = piece.original or piece.text
    text = words if len(words) <= _QUOTED else f"{words[: _QUOTED // 2]} … {words[-_QUOTED // 2 :]}"
    span = f"{piece.start:.2f} to {piece.end:.2f} s"
    return {
        "wrong_document": f"only {piece.score or 0:.0%} of the document's words were found, so it belongs to "
        "another recording, or the model does not know its language",
        "not_spoken": f"the document has '{text}', which was not heard near {piece.start:.2f} s",
        "unspellable": f"the model's tokens cannot spell '{text}', near {piece.start:.2f} s",
        "not_in_text": f"the document lacks the speech from {span}, in which the model heard '{text}'",
        "no_pause": f"no pause allows a cut around '{text}', from {span}",
        "too_short": f"'{text}', from {span}, is too short to stand alone",
        "low_score": f"'{text}', from {span}, has a score of {piece.score}",
    }[piece.reason]
