#!/usr/bin/env python3
"""Times stage 4 and the trainer's start on generated manifests of two sizes, and watches a long run."""

import argparse
import multiprocessing
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from generated import generate, prepare_dev_and_lang, step_command
from race import processor

from ballast.storage.events import METRICS_FILE, RecordTail

BINS = 8
# The model is tiny, so that the figures are those of the data.
CONFIG = """
model: {class: conv, options: {dim: 16, layers: 1, frontend_channels: 2}}
criterion: {backend: torch}
train: {epochs: 1000, batch_seconds: 30, log_every: 1, checkpoint_every: 100, device: cpu}
parallel: {warm_share: 1}
"""


class Watched:
    """A process, and the most memory that it has been seen to take."""

    def __init__(self, command: list[str]) -> None:
        self.start, self.peak_gb = time.perf_counter(), 0.0
        self.process = psutil.Popen(command, stdout=subprocess.DEVNULL)

    @property
    def worker(self) -> psutil.Process:
        """The process that does the work, which a training stage forks."""
        children = [p for p in self.process.children() if p.cmdline() == self.process.cmdline()]
        return children[0] if children else self.process

    def ticks(self) -> Iterator[float]:
        """Yields the seconds since its start, until it ends."""
        while self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self.peak_gb = max(self.peak_gb, self.worker.memory_info().rss / 1e9)
            time.sleep(0.02)
            yield time.perf_counter() - self.start


@contextmanager
def training(data: Path, yaml: Path, name: str) -> Iterator[tuple[Watched, Iterator[tuple[int, float]]]]:
    """Starts the trainer, and yields its process and an iterator of its steps with their times.

    At the end it stops the trainer with SIGTERM, which leaves a checkpoint.
    """
    exp, folders = data / f"{name}_exp", (data / f"{name}_clean", data / "dev_clean", data / "lang")
    tail, run = (
        RecordTail(exp / METRICS_FILE),
        Watched(step_command("train", yaml, "--phase=warm", *folders, exp)),
    )

    def steps() -> Iterator[tuple[int, float]]:
        yield from ((record["step"], seconds) for seconds in run.ticks() for record in tail.read())
        sys.exit(f"the trainer ended early, with status {run.process.returncode}")

    try:
        yield run, steps()
    finally:
        if run.process.poll() is None:
            run.process.send_signal(signal.SIGTERM)
        run.process.wait()


def measure(data: Path, yaml: Path, count: int) -> dict[str, float]:
    """Returns the time and the peak memory of stage 4, a first step and a resume, for `count` utterances."""
    name = f"train{count}"
    # A process of its own gives the memory back when it ends.
    maker = multiprocessing.Process(target=generate, args=(data / name, count, BINS))
    maker.start()
    maker.join()
    audit = Watched(step_command("filter", yaml, data / name, data / "lang", data / f"{name}_clean"))
    figures = {"Stage 4 with its index, s": max(audit.ticks()), "Stage 4, GB": audit.peak_gb}
    for start in ("First step", "Resume"):
        with training(data, yaml, name) as (run, steps):
            figures |= {f"{start}, s": next(steps)[1], f"{start}, GB": run.peak_gb}
    return figures


def watch_long_run(data: Path, yaml: Path, name: str, length: int) -> Iterator[str]:
    """Trains to step `length`, and yields a line on memory and open files after each fifth of it."""
    with training(data, yaml, name) as (run, steps):
        for fifth in range(1, 6):
            files = []
            for step, _ in steps:
                files.append(run.worker.num_fds())
                if step >= length * fifth // 5:
                    break
            memory = run.worker.memory_info().rss / 1e6
            yield f"Step {step}: {memory:.0f} MB; open files meanwhile: {min(files)} to {max(files)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--utterances", type=int, default=2_000_000, help="the larger size; ten times the other"
    )
    parser.add_argument("--steps", type=int, default=5000, help="of the long run, on the smaller size")
    args = parser.parse_args()
    sizes = (args.utterances // 10, args.utterances)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        data, yaml = Path(scratch), Path(scratch) / "config.yaml"
        yaml.write_text(CONFIG)
        prepare_dev_and_lang(data, yaml, BINS)
        small, large = (measure(data, yaml, count) for count in sizes)
        print(f"{processor()}\n\n| Utterances | {sizes[0]:,} | {sizes[1]:,} | Growth |\n|---|---|---|---|")
        for name in small:
            print(f"| {name} | {small[name]:.2f} | {large[name]:.2f} | {large[name] / small[name]:.1f} |")
        print("", *watch_long_run(data, yaml, f"train{sizes[0]}", args.steps), sep="\n")


if __name__ == "__main__":
    main()
