"""The drill in which one worker ruins the average."""

import json
import os
from typing import Any

import torch
from torch import Tensor, nn

from ballast.config.parts import FRONT_ENDS, part_names
from ballast.drills.result import DrillResult, compare
from ballast.drills.setup import DrillSetup, RunSpec
from ballast.models.spec import find_model_class
from ballast.parallel import period
from ballast.storage.events import EventKind, describe_event

_WORKERS, _BAD_WORKER = 3, 1


class Poisoned(nn.Module):
    """A wrapper that adds ruinous but finite noise to a model's weights, on one worker.

    It does so in every `every`-th training pass.
    """

    input_kinds = part_names(FRONT_ENDS)  # the clean run checks that the inner model takes its input

    def __init__(
        self, input_dim: int, vocab_size: int, inner: str, options: dict[str, Any], every: int
    ) -> None:
        super().__init__()
        self.inner: Any = find_model_class(inner)(input_dim, vocab_size, **options)
        self._every, self._passes = every, 0

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return self.inner.output_lengths(lengths)

    def forward(self, features: Tensor, lengths: Tensor) -> Any:
        if self.training and os.environ.get("RANK") == str(_BAD_WORKER):
            self._passes += 1
            if self._passes % self._every == 0:
                for weight in self.parameters():
                    weight.data += torch.randn_like(weight)
        return self.inner(features, lengths)


def poisoned_average(setup: DrillSetup) -> DrillResult:
    """Runs the drill in which one of three workers has its weights ruined, and must be named and left out."""
    config = setup.config()
    options = {
        "inner": config.model.class_name,
        "options": config.model.options,
        "every": 4 * (config.parallel.period or period.LONGEST),
    }
    fault = f"model.class={__name__}:Poisoned model.options={json.dumps(options)}"
    clean, unguarded, guarded = setup.train(
        [
            RunSpec("clean", "train.freeze=[] guards.enabled=true", workers=_WORKERS),
            RunSpec("off", f"train.freeze=[] {fault} guards.enabled=false", workers=_WORKERS),
            RunSpec("on", f"train.freeze=[] {fault} guards.enabled=true", workers=_WORKERS),
        ]
    )
    exclusions = guarded.of_kind(EventKind.EXCLUDE_WORKER)
    named = {event["worker"] for event in exclusions}
    expected = {
        f"worker {_BAD_WORKER} was not named": _BAD_WORKER in named,
        "a sound worker was left out": named <= {_BAD_WORKER} and not clean.of_kind(EventKind.EXCLUDE_WORKER),
    }
    notes = [
        f"left a worker out of {len(exclusions)} rounds, first at {describe_event(e)}" for e in exclusions[:1]
    ]
    return compare(clean, unguarded, guarded, notes, expected)
