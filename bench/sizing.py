#!/usr/bin/env python3
"""Projects the share of time spent communicating, and the cost of the warm start, for 8 to 256 GPUs.

It measures the bytes of a model's average and the time of its step, on this machine's device. The rest is
arithmetic: a ring all-reduce at the link's full rate, without latency, and not overlapped with computing.
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from ballast.config.files import load_config
from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.data.batches.batch import Batch
from ballast.guards.step.guarded import GuardedStepper
from ballast.guards.step.stepper import Oversight
from ballast.models.spec import ModelSpec
from ballast.parallel.averaging import Averager
from ballast.parallel.group import WorkerGroup
from ballast.parallel.period import choose_period
from ballast.system import devices
from ballast.train.optim.groups import Optimization
from ballast.train.optim.objective import Objective, StepLoss
from ballast.train.readiness import longest_warm_share

GPUS, GIGABITS = (8, 32, 256), (1, 10, 100)
HOURS, WARM_STEPS = 960, 2720  # docs/speed.md says how the steps were measured
_SECONDS, _TOKENS, _STEPS = 12.5, 60, 4


def average_bytes(config: Config) -> int:
    """Returns the bytes that a worker hands to an average."""
    return Averager(ModelSpec.of(config, config.tokens.vocab_size).build(), WorkerGroup()).size_in_bytes


def time_step(config: Config) -> float:
    """Returns the seconds of a guarded step."""
    device = devices.pick_device(config.train.device)
    model = ModelSpec.of(config, config.tokens.vocab_size).build().to(device)
    precision = devices.choose_precision(config.train.precision, device)
    stepper = GuardedStepper(model, Optimization(model, config.optim).optimizer, precision)
    objective = Objective(config.criterion, build_criterion(config.criterion, device))
    rows, frames = max(1, int(config.train.batch_seconds / _SECONDS)), model.front_end.frames(_SECONDS)
    views = (torch.randn(rows, frames, model.front_end.dim, device=device),) * objective.views
    targets = torch.randint(2, config.tokens.vocab_size, (rows, _TOKENS)).tolist()
    batches, times = [Batch(list(map(str, range(rows))), views, torch.full((rows,), frames), targets, 0)], []
    for _ in range(_STEPS):
        start = time.perf_counter()
        stepper.step(StepLoss(model, objective, batches), batches, Oversight())  # which waits for the device
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def warm_share_of(config: Config, hours: float, warm_steps: int) -> float:
    """Returns the warm start's share of the training, on a corpus of that many hours."""
    if config.parallel.warm_share is not None:
        return config.parallel.warm_share
    return min(warm_steps / config.train.steps_for(3600 * hours), longest_warm_share(config.parallel))


def periods_of(config: Config, hours: float) -> dict[int, int]:
    """Returns a worker's steps in a round, by the number of GPUs."""
    return {gpus: choose_period(config.parallel, gpus, config.train.steps_for(3600 * hours)) for gpus in GPUS}


def project(size: int, step_seconds: float, periods: Mapping[int, int], warm_share: float) -> Iterator[str]:
    """Yields a Markdown table of the projection, for a model of `size` bytes."""

    def share(gpus: int, gigabits: int, steps: int) -> float:
        transfer = 2 * (gpus - 1) / gpus * size * 8 / (gigabits * 1e9)
        return transfer / (transfer + steps * step_seconds)

    yield (
        f"Projection for {size / 1e6:.1f} MB, steps of {step_seconds:.3g} s "
        f"and a warm start of {warm_share:.2%}"
    )
    links = " | ".join(f"{gigabits} Gbit/s: averaging, DDP" for gigabits in GIGABITS)
    yield f"\n| GPUs | {links} | Warm start's share of the time | Speed-up over one GPU | Steps in a round |"
    yield "|---" * (len(GIGABITS) + 4) + "|"
    for gpus, period in periods.items():
        cells = [f"{share(gpus, link, period):.1%}, {share(gpus, link, 1):.1%}" for link in GIGABITS]
        total = warm_share + (1 - warm_share) / gpus / (1 - share(gpus, GIGABITS[-1], period))
        yield f"| {gpus} | {' | '.join(cells)} | {warm_share / total:.0%} | {1 / total:.1f} | {period} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_yaml", type=Path, metavar="CONFIG_YAML")
    parser.add_argument("--set", default="", help="changes to the configuration")
    parser.add_argument("--step-seconds", type=float, nargs="+", help="to assume, instead of timing a step")
    parser.add_argument("--hours", type=float, default=HOURS, help="of the training set")
    parser.add_argument(
        "--warm-steps", type=int, default=WARM_STEPS, help="as your warm_start_end event has it"
    )
    args = parser.parse_args()
    config = load_config(args.config_yaml, args.set)
    size, warm_share = average_bytes(config), warm_share_of(config, args.hours, args.warm_steps)
    for seconds in args.step_seconds or [time_step(config)]:
        print(*project(size, seconds, periods_of(config, args.hours), warm_share), "", sep="\n")


if __name__ == "__main__":
    main()
