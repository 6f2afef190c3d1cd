"""Puts all checks together, and decides what is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ballast.audit.alignment import FrameRate, MinFrames, find_unalignable
from ballast.audit.transcripts import find_rate_outliers, find_unknown_tokens
from ballast.config.schema import AuditConfig
from ballast.criteria.frames import ctc_min_frames
from ballast.data.corpus.findings import Finding, count_reasons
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

    @property
    def total(self) -> int:
        """How many utterances the source listed, not counting speeds."""
        perturbed = {example.id for example in self.examples if example.speed != 1}
        return len(({e.id for e in self.examples} | {finding.utt for finding in self.findings}) - perturbed)

    def summary(self) -> str:
        """Returns one line that counts the utterances kept, dropped, fixed and flagged."""
        counts = [
            f"{verb} {reasons}"
            for verb, reasons in [
                ("dropped", count_reasons(self.findings, "dropped") or "none"),
                ("fixed", count_reasons(self.findings, "fixed")),
                ("flagged", count_reasons(self.findings, "kept")),
            ]
            if reasons
        ]
        utterances = len({example.original for example in self.kept})
        speeds = f", {len(self.kept)} with all speeds" if len(self.kept) > utterances else ""
        hours = sum(example.frames for example in self.kept) / self.frames_per_second / 3600
        return "; ".join([f"kept {utterances} of {self.total} utterances{speeds} ({hours:.2f} h)", *counts])


def judge(
    examples: Sequence[Example],
    measurements: Mapping[str, Measurement],
    listing_findings: Sequence[Finding],
    lang: Lang,
    rate: FrameRate,
    config: AuditConfig,
    min_frames: MinFrames = ctc_min_frames,
) -> AuditResult:
    """Checks the transcripts and lengths, adds the earlier findings, and decides which examples to keep.

    A finding about an original id holds for all its speeds, except `unalignable`, which is per speed.
    """
    originals = [example for example in examples if example.speed == 1]
    texts = {example.id: lang.normalise(example.text) for example in originals}
    targets = {utt: lang.encode(text) for utt, text in texts.items()}
    seconds = {example.id: example.frames / rate.frames_per_second for example in originals}

    wordless = [finding for finding in listing_findings if finding.reason == "empty_text"] + [
        Finding(
            example.id, "noise_only", "kept", f"'{example.text[:60]}' has no words, so its target is empty"
        )
        for example in originals
        if example.text and not texts[example.id]
    ]
    findings = [finding for finding in listing_findings if finding.reason != "empty_text"]
    findings += [
        replace(finding, action="dropped" if config.wordless == "drop" else "kept") for finding in wordless
    ]
    findings += [finding for measurement in measurements.values() for finding in measurement.findings]
    findings += [*find_unknown_tokens(texts, targets, lang), *find_rate_outliers(targets, seconds)]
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
