#!/usr/bin/env python3
"""Runs the CUDA tests and the benchmarks on generated data, and writes their results to OUT.

It stops what has not ended after --minutes, and says so there. The status is 1 if a test failed.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import sizing
import torch
import training
from generated import generate, prepare_dev_and_lang, step_command

from ballast.config.files import load_config

ROOT = Path(__file__).parents[1]
YAML = ROOT / "bench/conf/gpu.yaml"
_TESTS_SHARE, _EPOCHS = 0.35, 3
_SPARE_SECONDS = 15  # for ending the contestants


def run_tests(seconds: float) -> tuple[bool, str]:
    """Runs the CUDA tests for at most `seconds`. Returns whether they passed, and pytest's summary."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--numprocesses=auto", "--maxprocesses=8"]
    limit = ["timeout", "--signal=INT", "--kill-after=10", f"{seconds:.0f}"]
    result = subprocess.run([*limit, *command, "-m", "cuda"], cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        print(result.stdout, result.stderr, file=sys.stderr)
    summary = (result.stdout.strip().splitlines() or ["no output"])[-1]
    if result.returncode in (124, 137):
        summary += ", and stopped for lack of time"
    return result.returncode == 0, summary


def benchmark(args: argparse.Namespace, scratch: Path, deadline: float) -> Iterator[str]:
    """Runs the races and the sizing on generated data, and yields their results as Markdown."""
    config, data = load_config(YAML, args.set), scratch / "data"
    prepare_dev_and_lang(data, YAML, config.features.num_bins)
    generate(data / "train", args.utterances, config.features.num_bins)
    audit = step_command("filter", YAML, data / "train", data / "lang", data / "train_clean")
    subprocess.run(audit, check=True, stdout=subprocess.DEVNULL)
    size, step_seconds = sizing.average_bytes(config), sizing.time_step(config)
    torch.cuda.empty_cache()
    track = training.Track(data, YAML, args.set, scratch, _EPOCHS)
    rows = list(training.race_loops(track, deadline))
    if torch.cuda.device_count() > 1 and time.monotonic() < deadline - 60:
        rows += training.race_workers(track, deadline)
    yield f"\n{training.describe_machine(track.device)}\n\n{training.as_table(rows)}\n"
    warm_share = sizing.warm_share_of(config, sizing.HOURS, sizing.WARM_STEPS)
    yield from sizing.project(size, step_seconds, sizing.periods_of(config, sizing.HOURS), warm_share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="a Markdown file")
    parser.add_argument("--minutes", type=float, default=7.5)
    parser.add_argument("--set", default="", help=f"changes to {YAML.relative_to(ROOT)}")
    parser.add_argument("--utterances", type=int, default=6000, help="in an epoch")
    args = parser.parse_args()
    if not torch.cuda.is_available() and load_config(YAML, args.set).train.device != "cpu":
        parser.error("torch sees no GPU; to try this script all the same, add --set train.device=cpu")
    deadline = time.monotonic() + 60 * args.minutes - _SPARE_SECONDS
    passed, summary = run_tests(60 * args.minutes * _TESTS_SHARE)
    with args.out.open("w", buffering=1) as out, tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        print(f"CUDA tests: {summary}", file=out)
        print(*benchmark(args, Path(scratch), deadline), sep="\n", file=out)
    print(args.out.read_text(), end="")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
