#!/usr/bin/env python3
"""Says where the time of training goes, on one CPU core a worker. WORK_DIR has been through stage 4."""

import argparse
import functools
import os
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, ClassVar

import torch

from ballast.config.files import load_config
from ballast.config.schema import Config
from ballast.criteria.ctc import Ctc
from ballast.data.batches.loader import Loader
from ballast.guards.step.clipping import UpdateCap
from ballast.guards.step.passes import CheckedPasses
from ballast.models.acoustic import AcousticModel
from ballast.parallel.averaging import Averager
from ballast.parallel.group import WorkerGroup
from ballast.parallel.launch import launch_workers
from ballast.parallel.watchdog import Heartbeat
from ballast.train import phases
from ballast.train.evaluation import Evaluator
from ballast.train.inputs import TrainingPaths
from ballast.train.loop import Trainer
from ballast.train.state import checkpoints, saver
from ballast.train.state.step_files import StepFiles

DEV, WAITING = "dev checks", "waiting for other workers, and transfers"
PARTS: list[tuple[Any, str, str]] = [
    (Trainer, "run", "the rest of the loop"),
    (AcousticModel, "forward", "forward"),
    (Ctc, "__call__", "loss, forward"),
    (torch.Tensor, "backward", "backward, of model and loss"),
    (torch.optim.AdamW, "step", "optimizer"),
    (CheckedPasses, "_check", "guards of the step"),
    (UpdateCap, "measure", "guards of the step"),
    (Loader, "_read_and_draw", "loading and augmentation"),
    (Loader, "load", "loading and augmentation"),
    (Evaluator, "score", DEV),
    *((Averager, name, "averaging") for name in ("collect", "load_average", "commit")),
    *((WorkerGroup, name, WAITING) for name in ("gather", "_reduce")),
    *((checkpoints, name, "saving") for name in ("write_part", "seal", "prune_checkpoints")),
    (saver.Saver, "_write", "saving"),
    (StepFiles, "write", "saving"),
]


class Clocks(threading.local):
    """Timers that charge a thread's processor time to the innermost part that is running.

    Waiting for other workers is charged by the wall clock.
    """

    seconds: ClassVar[dict[str, float]] = defaultdict(float)  # of all threads

    def __init__(self) -> None:
        self.open: list[str] = []

    def wrap(self, owner: Any, name: str, part: str) -> None:
        """Replaces the function `name` of `owner` by one that charges its time to `part`."""
        function = getattr(owner, name)

        @functools.wraps(function)
        def timed(*args: Any, **options: Any) -> Any:
            outer = self.open[-1] if self.open else None
            is_outside = outer is None and threading.current_thread() is threading.main_thread()
            if (
                (is_outside and owner is not Trainer)
                or outer == WAITING
                or (outer == DEV and part != WAITING)
            ):
                return function(*args, **options)
            self.open.append(part)
            start, start_of_wait = time.thread_time(), time.perf_counter()
            try:
                return function(*args, **options)
            finally:
                worked = time.thread_time() - start
                self.seconds[self.open.pop()] += (
                    time.perf_counter() - start_of_wait if part == WAITING else worked
                )
                if outer:
                    self.seconds[outer] -= worked

        setattr(owner, name, timed)


def profile(heartbeat: Heartbeat, config: Config, paths: TrainingPaths) -> None:
    """Runs one worker of stage 6 with timers. The leading worker prints each part's share of the time."""
    clocks = Clocks()
    for owner, name, part in PARTS:
        clocks.wrap(owner, name, part)
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        phases._work(config, paths, heartbeat, checkpoints.checkpoint_folders(paths.exp)[0])
    if os.environ["RANK"] == "0":
        total = sum(clocks.seconds.values())
        for part, seconds in sorted(clocks.seconds.items(), key=lambda item: -item[1]):
            print(f"{100 * seconds / total:5.1f}%  {part}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, metavar="WORK_DIR")
    parser.add_argument("config_yaml", type=Path, metavar="CONFIG_YAML")
    parser.add_argument("--set", default="", help="changes to the configuration")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    fixed = f"train.epochs={args.epochs} train.device=cpu parallel.warm_share=0"
    config, data = load_config(args.config_yaml, f"{args.set} {fixed}"), args.work_dir / "data"
    with tempfile.TemporaryDirectory(dir=args.work_dir, prefix="bench-") as exp:
        paths = TrainingPaths(data / "train_clean", data / "dev_clean", data / "lang", Path(exp))
        phases.warm_start(config, paths)
        launch_workers(profile, args.workers, config, paths)


if __name__ == "__main__":
    main()
