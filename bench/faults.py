#!/usr/bin/env python3
"""Causes troubles in a recipe's `conv` model with the guards on, and prints how each run ends.

    bench/faults.py WORK_DIR CONFIG [--set OVERRIDES] [--only NAME ...]

The work directory must be prepared up to stage 4. The runs go to its exp/faults.
"""

import argparse
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ballast.drills.setup import DrillSetup, RunSpec
from ballast.models.conv import ConvModel

_FIRST_PASS, _BURST = 700, 30
RATES = {"rate-10": 10, "rate-30": 30, "rate-100": 100}
BURSTS = ("nan-output", "huge-output", "nan-gradient", "huge-gradient")
DAMAGES = ("nan-weight", "random-layer")
_RESPONSES = ("skip", "quarantine", "rollback", "undo", "give_up")


class Faulty(ConvModel):
    """Goes wrong in its second block, from the 700th training pass: once, or for 30 passes."""

    def __init__(self, input_dim: int, vocab_size: int, fault: str, options: dict[str, Any]) -> None:
        super().__init__(input_dim, vocab_size, **options)
        self._fault, self._passes = fault, 0
        self.blocks[1].register_forward_hook(self._go_wrong)

    def _go_wrong(self, block: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
        self._passes += self.training
        length = _BURST if self._fault in BURSTS else 1
        if not self.training or not _FIRST_PASS <= self._passes < _FIRST_PASS + length:
            return output
        factor = torch.nan if self._fault.startswith("nan") else 1e30 if "output" in self._fault else 1e8
        weight = max(block.parameters(), key=torch.numel)
        if self._fault.endswith("output"):
            return output * factor
        if self._fault == "nan-weight":
            weight.data.view(-1)[0] = torch.nan
        elif self._fault == "random-layer":
            weight.data.normal_()
        elif output.requires_grad:
            output.register_hook(lambda gradient: gradient * factor)
        return output


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("yaml", type=Path)
    parser.add_argument("--set", default="", help="overrides of the configuration")
    parser.add_argument("--only", nargs="+", choices=[*RATES, *BURSTS, *DAMAGES])
    parser.add_argument("--nj", type=int, default=1, help="runs at a time")
    args = parser.parse_args()

    setup = DrillSetup(args.work / "data", args.work / "exp/faults", args.yaml, args.set, "dev", args.nj)
    config, plans = setup.config(), [RunSpec("clean")]
    for name in args.only or [*RATES, *BURSTS, *DAMAGES]:
        options = f"{{fault: {name}, options: {config.model.options}}}"
        faulty = f"model.class=faults:Faulty model.options={options}"
        plans.append(
            RunSpec(name, f"optim.lr={RATES[name] * config.optim.lr:g}" if name in RATES else faulty)
        )
    shutil.rmtree(setup.folder, ignore_errors=True)
    setup.folder.mkdir(parents=True)
    runs = setup.train(plans)
    print("| Trouble | Result | Steps | Response |\n|---|---|---|---|")
    for plan, run in zip(plans, runs, strict=True):
        counts = Counter(event["kind"] for event in run.events if event["kind"] in _RESPONSES)
        response = ", ".join(f"{kind}: {count}" for kind, count in counts.items())
        print(f"| {plan.name} | {run} | {run.steps / runs[0].steps:.2f} | {response} |")


if __name__ == "__main__":
    main()
