"""Whether an utterance has enough frames for its target. The model and the criterion hold the formulas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ballast.criteria.frames import Target, ctc_min_frames
from ballast.data.corpus.findings import Finding
from ballast.data.features.feature_set import Example

OutputFrames = Callable[[Sequence[int]], list[int]]
MinFrames = Callable[[Target], int]


@dataclass(frozen=True)
class FrameRate:
    """How many frames a model gets and makes, and what it would make with less subsampling."""

    frames_per_second: int  # of its input
    output_frames: OutputFrames
    subsampling: int | None = None  # None if the model's class has no such option
    # By the smaller factors, and only asked for once too much cannot be aligned.
    alternatives: Callable[[], Mapping[int, OutputFrames]] = dict
    setting: str = ""  # what to type for another factor, but for the number


def find_unalignable(
    examples: Sequence[Example], targets: Sequence[Target], output_frames: OutputFrames, min_frames: MinFrames
) -> list[Finding]:
    available = output_frames([example.frames for example in examples])
    findings = []
    for example, target, has in zip(examples, targets, available, strict=True):
        if has < (needs := min_frames(target)):
            repeats = f" + {needs - len(target)} repeats" * (min_frames is ctc_min_frames)
            why = f"{len(target)} tokens{repeats}" if target else "an empty target"
            detail = f"needs {needs} frames ({why}), has {max(has, 0)} at speed {example.speed}"
            findings.append(Finding(example.id, "unalignable", "dropped", detail))
    return findings


def subsampled_by(factor: int) -> OutputFrames:
    return lambda frames: [-(-count // factor) for count in frames]
