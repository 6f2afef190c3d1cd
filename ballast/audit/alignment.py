"""Whether an utterance has enough frames for its target. The model and the criterion hold the formulas."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ballast.audit.findings import Finding
from ballast.criteria.ctc import Ctc, Target
from ballast.data.features import Example


def find_unalignable(
    examples: Sequence[Example],
    targets: Sequence[Target],
    output_lengths: Callable[[Tensor], Tensor],
    min_frames: Callable[[Target], int] = Ctc.min_frames,
) -> list[Finding]:
    available = output_lengths(torch.tensor([example.frames for example in examples])).tolist()
    findings = []
    for example, target, has in zip(examples, targets, available, strict=True):
        if has < (needs := min_frames(target)):
            why = f"{len(target)} tokens + {needs - len(target)} repeats" if target else "an empty target"
            detail = f"needs {needs} frames ({why}), has {max(has, 0)} ({example.frames} before subsampling)"
            findings.append(Finding(example.id, "unalignable", "dropped", detail))
    return findings
