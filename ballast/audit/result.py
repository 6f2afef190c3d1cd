"""Puts all checks together, and decides what is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ballast.audit.alignment import FrameRate, MinFrames, find_unalignable
from ballast.audit.transcripts import UsualRate, find_rate_outliers, find_unknown_tokens, log_rates
from ballast.config.schema import AuditConfig
from ballast.criteria.frames import ctc_min_frames
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.inspection import Measurement
from ballast.data.features.feature_set import Example
from ballast.text.lang import Lang


@dataclass(frozen=True)
class AuditResult:
    """The outcome of an audit: what was examined, what was found, and which examples are kept."""

    examples: list[Example]  # all that could be read, at every speed, with normalised text
    targets: Mapping[str, list[int]]  # by original id
    measurements: Mapping[str, Measurement]
    findings: list[Finding]
    kept: list[Example]
    min_frames: MinFrames  # the criterion's
    frames_per_second: int  # of the examples


def log_token_rates(examples: Sequence[Example], lang: Lang, frames_per_second: int) -> np.ndarray:
    """Returns what `UsualRate` is made of, for these examples."""
    _, targets, seconds = _transcribe(examples, lang, frames_per_second)
    return log_rates(targets, seconds)


def judge(
    examples: Sequence[Example],
    measurements: Mapping[str, Measurement],
    listing_findings: Sequence[Finding],
    lang: Lang,
    rate: FrameRate,
    config: AuditConfig,
    min_frames: MinFrames = ctc_min_frames,
    usual_rate: UsualRate | None = None,
) -> AuditResult:
    """Checks the transcripts and lengths, adds the earlier findings, and decides which examples to keep.

    A finding about an original id holds for all its speeds, except `unalignable`, which is per speed.
    If the examples are a part of a corpus, `usual_rate` is that of the whole.
    """
    texts, targets, seconds = _transcribe(examples, lang, rate.frames_per_second)
    wordless = [finding for finding in listing_findings if finding.reason == "empty_text"] + [
        Finding(
            example.id, "noise_only", "kept", f"'{example.text[:60]}' has no words, so its target is empty"
        )
        for example in examples
        if example.text and texts.get(example.id) == ""
    ]
    findings = [finding for finding in listing_findings if finding.reason != "empty_text"]
    findings += [
        replace(finding, action="dropped" if config.wordless == "drop" else "kept") for finding in wordless
    ]
    findings += [finding for measurement in measurements.values() for finding in measurement.findings]
    findings += [
        *find_unknown_tokens(texts, targets, lang),
        *find_rate_outliers(targets, seconds, usual_rate),
    ]
    dropped = {finding.utt for finding in findings if finding.action == "dropped"}

    examples = [replace(example, text=texts[example.original]) for example in examples]
    unalignable = find_unalignable(
        examples, [targets[example.original] for example in examples], rate.output_frames, min_frames
    )
    too_short = {finding.utt for finding in unalignable}
    kept = [
        example for example in examples if example.original not in dropped and example.id not in too_short
    ]
    return AuditResult(
        examples,
        targets,
        measurements,
        sorted(findings + unalignable),
        kept,
        min_frames,
        rate.frames_per_second,
    )


def _transcribe(
    examples: Sequence[Example], lang: Lang, frames_per_second: int
) -> tuple[dict[str, str], dict[str, list[int]], dict[str, float]]:
    """Returns the normalised text, the target and the seconds of each utterance at speed 1.0."""
    originals = [example for example in examples if example.speed == 1]
    texts = {example.id: lang.normalise(example.text) for example in originals}
    targets = {utt: lang.encode(text) for utt, text in texts.items()}
    return texts, targets, {example.id: example.frames / frames_per_second for example in originals}
