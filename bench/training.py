#!/usr/bin/env python3
"""Races Ballast against itself without guards, against two baselines, and on two workers against one.

WORK_DIR has been through stage 4. Each ratio is the median over the epochs, with their range.
"""

import argparse
import math
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import torch
from race import Contestant, processor, race, ratio, spread

from ballast.config.files import load_config
from ballast.data.batches.sampler import Position, Sampler
from ballast.storage.events import Record
from ballast.system import devices, installed
from ballast.train.inputs import Inputs, TrainingPaths

RACES = ("loops", "workers")
Row = tuple[str, str]


@dataclass
class Track:
    """The data and the settings that all contestants share."""

    data: Path
    yaml: Path
    overrides: str
    scratch: Path
    epochs: int

    def __post_init__(self) -> None:
        self.config = load_config(self.yaml, self.overrides)
        self.device = devices.pick_device(self.config.train.device)
        self.train = Inputs(self.config, self.paths("")).train

    @cached_property
    def sampler(self) -> Sampler:
        settings = self.config.train
        batch_frames = settings.batch_seconds * self.train.front_end.frames_per_second
        return Sampler(self.train.frames, self.train.utterance_of, batch_frames, settings.seed)

    def paths(self, name: str) -> TrainingPaths:
        return TrainingPaths(
            self.data / "train_clean", self.data / "dev_clean", self.data / "lang", self.scratch / name
        )

    def ballast(self, name: str, overrides: str = "", workers: int = 1) -> Contestant:
        """Returns a contestant that runs Ballast's real trainer.

        Several workers run stage 6, after a warm start of no steps. One worker runs stage 5, which is the
        same loop.
        """
        # The watchdog cannot know that a worker waits for its turn.
        settings = f"{self.overrides} {overrides} parallel.warm_share=0 parallel.deadline_seconds=1e6"
        command = [sys.executable, "-m", "ballast", "step", "train", f"--config-yaml={self.yaml}"]
        command += [f"--set={settings}", f"--workers={workers}", *map(str, vars(self.paths(name)).values())]
        if workers > 1:
            subprocess.run([*command, "--phase=warm"], check=True, stdout=subprocess.DEVNULL)
            command.append("--phase=parallel")
        else:  # staying in stage 5 saves starting twice
            command += ["--phase=warm", f"--set={settings} parallel.warm_share=1"]
        return Contestant(name, command, self.scratch / name, partial(self._audio, workers), workers)

    def baseline(self, name: str, overrides: str = "") -> Contestant:
        """Returns a contestant that runs the loop `name` of baselines.py."""
        command = [
            sys.executable,
            Path(__file__).with_name("baselines.py"),
            name,
            *vars(self.paths(name)).values(),
        ]
        command += [f"--config-yaml={self.yaml}", f"--set={self.overrides} {overrides}"]
        command.append(f"--epochs={self.epochs + 1}")
        return Contestant(name, command, self.scratch / name, lambda record: record["audio"])

    def padding(self) -> list[float]:
        """Returns the share of each epoch's frames that is padding, in per cent."""
        shares = []
        for epoch in map(self.sampler.epoch, range(self.epochs)):
            batches = [self.train.frames[epoch[at].indices] for at in range(len(epoch))]
            shares.append(100 - 100 * sum(b.sum() for b in batches) / sum(len(b) * b.max() for b in batches))
        return shares

    def _audio(self, workers: int, record: Record) -> float:
        done = islice(
            self.sampler.stream(Position()), record["step"] * workers * self.config.train.accumulate
        )
        return self.train.front_end.seconds(
            sum(int(self.train.frames[batch.indices].sum()) for batch in done)
        )


def race_loops(track: Track, deadline: float = math.inf) -> Iterator[Row]:
    """Races Ballast against itself without guards and against both baselines. Yields the table's rows."""
    losses = ["torch", "k2"] if installed.k2_is_installed() else ["torch"]
    guarded = {loss: track.ballast(f"ballast-{loss}", f"criterion.backend={loss}") for loss in losses}
    off = track.ballast("unguarded", f"criterion.backend={losses[-1]} guards.enabled=false")
    bare, stock = track.baseline("bare"), track.baseline("stock", f"criterion.backend={losses[-1]}")
    contestants = [*guarded.values(), off, bare, stock]
    _pin(track, contestants, 1)
    race(contestants, track.epochs, deadline)
    yield f"Guards on against guards off, {losses[-1]}'s loss", ratio(guarded[losses[-1]], off)
    for loss in losses:
        yield f"Ballast against bare, {loss}'s loss", ratio(guarded[loss], bare)
    yield f"Ballast against stock, both on {losses[-1]}'s loss", ratio(guarded[losses[-1]], stock)
    yield "Padding, %", spread(track.padding(), ".1f")
    yield from _speeds(contestants)


def race_workers(track: Track, deadline: float = math.inf) -> Iterator[Row]:
    """Races two averaging workers against one and, on a CPU, two separate runs. Yields the table's rows."""
    one, two = track.ballast("one worker"), track.ballast("two workers", workers=2)
    # Cores share caches and memory, so even two runs that never talk are not twice as fast as one.
    apart, beside = track.ballast("two separate runs"), track.ballast("beside")
    scripts = [shlex.join(map(str, contestant.command)) for contestant in (beside, apart)]
    apart.command, audio_of_one = ["bash", "-c", " & ".join(scripts)], apart.audio_at
    apart.audio_at = lambda record: 2 * audio_of_one(record)
    contestants = [one, two, apart] if track.device.type == "cpu" else [one, two]
    _pin(track, [one], 1)
    _pin(track, [two, apart], 2)
    race(contestants, track.epochs, deadline)
    yield "Two averaging workers against one", ratio(two, one)
    if apart.speeds:
        yield "Two separate runs against one", ratio(apart, one)
    yield from _speeds(contestants)


def describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{processor()}, a core a worker"
    versions = installed.versions()
    return ", ".join(
        [name, *(f"{part} {versions[part]}" for part in ("torch", "k2", "lhotse") if part in versions)]
    )


def as_table(rows: Sequence[Row]) -> str:
    return "\n".join(["| Measure | Median (range) |", "|---|---|", *(f"| {a} | {b} |" for a, b in rows)])


def _pin(track: Track, contestants: Sequence[Contestant], cores: int) -> None:
    """Pins the contestants to `cores` cores, with one thread a process, if they train on the CPU.

    Otherwise a second thread would borrow a core that the others go without.
    """
    if track.device.type == "cpu":
        chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
        for contestant in contestants:
            contestant.command = ["env", "OMP_NUM_THREADS=1", "taskset", "-c", chosen, *contestant.command]


def _speeds(contestants: Sequence[Contestant]) -> list[Row]:
    return [
        (f"Times real time: {contestant.name}", spread(contestant.speeds, ",.0f"))
        for contestant in contestants
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, metavar="WORK_DIR")
    parser.add_argument("config_yaml", type=Path, metavar="CONFIG_YAML")
    parser.add_argument("--set", default="", help="changes to the configuration")
    parser.add_argument("--epochs", type=int, default=5, help="how many to time, after the first")
    parser.add_argument("--only", choices=RACES)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.work_dir, prefix="bench-") as scratch:
        track = Track(args.work_dir / "data", args.config_yaml, args.set, Path(scratch), args.epochs)
        if track.config.train.epochs < args.epochs + 2:
            parser.error(f"timing {args.epochs} epochs needs train.epochs={args.epochs + 2} or more")
        races = dict(zip(RACES, (race_loops, race_workers), strict=True))
        rows = [row for name in ([args.only] if args.only else RACES) for row in races[name](track)]
    print(describe_machine(track.device), as_table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
