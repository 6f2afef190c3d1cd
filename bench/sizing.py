#!/usr/bin/env python3
"""Projects the share of time spent communicating, and the cost of the warm start, for 8 to 256 GPUs.

It measures the bytes of a model's average and the time of its step, on this machine's device. The rest is
arithmetic: a ring all-reduce at the link's full rate, without latency, and not overlapped with computing.
"""

import argparse
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from ballast.config.files import load_config
from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.data.corpus.audio import FRAMES_PER_SECOND
from ballast.guards.step.stepper import Stepper
from ballast.models.acoustic import AcousticModel
from ballast.parallel.averaging import Averager
from ballast.parallel.group import WorkerGroup
from ballast.system import devices
from ballast.train.optim.groups import build_optimizer
from ballast.train.optim.objective import Batch, Objective

GPUS, GIGABITS = (8, 32, 256), (1, 10, 100)
_FRAMES, _TOKENS, _STEPS = 1250, 60, 4


def measure(config: Config) -> tuple[int, float]:
    """The bytes that a worker hands to an average, and the seconds of a guarded step."""
    device = devices.pick_device(config.train.device)
    model = AcousticModel(config.model, config.features.num_bins, config.tokens.vocab_size).to(device)
    precision = config.train.precision.replace("auto", devices.best_precision(device))
    stepper = Stepper(model, build_optimizer(model, config.optim), precision)
    rows = max(1, int(config.train.batch_seconds * FRAMES_PER_SECOND / _FRAMES))
    features = torch.randn(rows, _FRAMES, config.features.num_bins, device=device)
    targets = torch.randint(2, config.tokens.vocab_size, (rows, _TOKENS)).tolist()
    batches = [Batch(list(map(str, range(rows))), features, torch.full((rows,), _FRAMES), targets, 0)]
    criterion, times = build_criterion(config.criterion, device), []
    for _ in range(_STEPS):
        start = time.perf_counter()
        stepper.step(Objective(model, criterion, batches, 0), batches)  # which waits for the device
        times.append(time.perf_counter() - start)
    return Averager(model, WorkerGroup()).size_in_bytes, statistics.median(times[1:])


def project(size: int, step_seconds: float, period: int, warm_share: float) -> Iterator[str]:
    def share(gpus: int, gigabits: int, steps: int) -> float:
        transfer = 2 * (gpus - 1) / gpus * size * 8 / (gigabits * 1e9)
        return transfer / (transfer + steps * step_seconds)

    yield f"Projection for {size / 1e6:.1f} MB, steps of {step_seconds:.3g} s and rounds of {period} steps"
    links = " | ".join(f"{gigabits} Gbit/s: averaging, DDP" for gigabits in GIGABITS)
    yield f"\n| GPUs | {links} | Warm start's share of the time | Speed-up over one GPU |"
    yield "|---" * (len(GIGABITS) + 3) + "|"
    for gpus in GPUS:
        cells = [f"{share(gpus, link, period):.1%}, {share(gpus, link, 1):.1%}" for link in GIGABITS]
        total = warm_share + (1 - warm_share) / gpus / (1 - share(gpus, GIGABITS[-1], period))
        yield f"| {gpus} | {' | '.join(cells)} | {warm_share / total:.0%} | {1 / total:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_yaml", type=Path, metavar="CONFIG_YAML")
    parser.add_argument("--set", default="", help="changes to the configuration")
    parser.add_argument("--step-seconds", type=float, help="also project for a step of this length")
    args = parser.parse_args()
    config = load_config(args.config_yaml, args.set)
    size, measured = measure(config)
    for seconds in filter(None, [measured, args.step_seconds]):
        print(*project(size, seconds, config.parallel.period, config.parallel.warm_share), "", sep="\n")


if __name__ == "__main__":
    main()
