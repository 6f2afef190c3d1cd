"""Checks that an utterance has enough output frames for its target.

The model says how many frames there are, and the criterion how many are needed.
"""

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
    # Gives `output_frames` for each smaller factor. It is called only if too much cannot be aligned.
    alternatives: Callable[[], Mapping[int, OutputFrames]] = dict
    setting: str = ""  # the option that sets the factor, without its value, such as "--subsampling "


def find_unalignable(
    examples: Sequence[Example], targets: Sequence[Target], output_frames: OutputFrames, min_frames: MinFrames
) -> list[Finding]:
    """Returns a finding for each example that has fewer output frames than its target needs."""
    available = output_frames([example.frames for example in examples])
    findings = []
    for example, target, has in zip(examples, targets, available, strict=True):
        if has < (needs := min_frames(target)):
            repeats = f" + {needs - len(target)} repeats" if min_frames is ctc_min_frames else ""
            why = f"{len(target)} tokens{repeats}" if target else "an empty target"
            detail = f"needs {needs} frames ({why}), has {max(has, 0)} at speed {example.speed}"
            findings.append(Finding(example.id, "unalignable", "dropped", detail))
    return findings


def subsampled_by(factor: int) -> OutputFrames:
    """Returns the map from input to output lengths of a model that makes ceil(T / factor) frames of T."""
    return lambda frames: [-(-count // factor) for count in frames]
