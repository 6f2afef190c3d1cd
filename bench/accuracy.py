#!/usr/bin/env python3
"""Measures how soon Ballast reaches the dev token error on which a stock loop ends in the same time.

WORK_DIR has been through stage 4. Ballast trains EXP, which the recipe can take on from stage 7. The stock
loop then trains a Conformer with AdamW for as long, on all cores, once at each rate, and its best result
counts. Short trials cannot choose its rate, since they end before it has left the blank phase.

A model is at its best only once its learning rate has fallen, so a check in the middle of a run understates
what that time can give. With --shorten 2, Ballast's schedule has half the epochs, and the stock loop gets
twice the time that those took.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from race import processor

from ballast.config.files import load_config
from ballast.storage.events import EVENTS_FILE, Record, RecordTail, read_records
from ballast.system import installed

# With 1.2M parameters, it is the size of mini_quick.yaml's model.
STOCK = (
    "model.class=conformer model.options={dim: 112, layers: 4, heads: 4, kernel_size: 15, "
    "frontend_channels: 24} optim.name=adamw optim.warmup_share=0.1 optim.weight_decay=0.01"
)
_POLL_SECONDS = 0.5
Curve = list[tuple[float, float]]  # the seconds and the token error of each dev check


@dataclass(frozen=True)
class Course:
    """The data and the settings that both sides share."""

    data: Path
    yaml: Path
    overrides: str

    def ballast(self, exp: Path, workers: int, epochs: int) -> tuple[Curve, float]:
        """Runs stages 5 and 6, and returns their dev checks and their time, from the first start-up on."""
        tail, curve, start = RecordTail(exp / EVENTS_FILE), [], time.monotonic()
        for phase, count in (("warm", 1), ("parallel", workers)):
            command = [sys.executable, "-m", "ballast", "step", "train"]
            command += self._arguments(exp, f"train.epochs={epochs}")
            with subprocess.Popen([*command, f"--phase={phase}", f"--workers={count}"], stdout=2) as process:
                while process.poll() is None:
                    time.sleep(_POLL_SECONDS)
                    checks = [record for record in tail.read() if record["kind"] == "dev"]
                    curve += [(time.monotonic() - start, check["error"]) for check in checks]
            if process.returncode:
                sys.exit(f"Ballast ended with status {process.returncode}")
        return curve, time.monotonic() - start

    def stock(self, overrides: str, seconds: float, threads: int) -> Record:
        """Trains the stock loop for that long, and returns its last dev check."""
        with tempfile.TemporaryDirectory(dir=self.data.parent, prefix="bench-") as scratch:
            command = [sys.executable, str(Path(__file__).with_name("baselines.py")), "timed"]
            command += [*self._arguments(Path(scratch), overrides), f"--seconds={seconds}"]
            subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": str(threads)})
            return read_records(Path(scratch, EVENTS_FILE))[-1]

    def _arguments(self, exp: Path, overrides: str = "") -> list[str]:
        folders = [self.data / "train_clean", self.data / "dev_clean", self.data / "lang", exp]
        return [f"--config-yaml={self.yaml}", f"--set={self.overrides} {overrides}", *map(str, folders)]


def time_to(error: float, curve: Curve) -> float | None:
    """Returns the time of the first dev check at or below `error`, or None if there is none."""
    return next((seconds for seconds, reached in curve if reached <= error), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, metavar="WORK_DIR")
    parser.add_argument("config_yaml", type=Path, metavar="CONFIG_YAML")
    parser.add_argument("--set", default="", help="changes to the configuration, for both sides")
    parser.add_argument("--exp", default="exp/accuracy", help="a new folder, within WORK_DIR")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--stock", default=STOCK, help="further changes, for the stock loop")
    parser.add_argument("--rates", type=float, nargs="+", default=[0.002, 0.004])
    parser.add_argument("--shorten", type=int, default=1, help="divides Ballast's epochs")
    args = parser.parse_args()
    course, exp = Course(args.work_dir / "data", args.config_yaml, args.set), args.work_dir / args.exp
    if exp.exists():
        parser.error(f"{exp} exists, and a resumed run cannot be timed; choose another --exp")
    print(f"{processor()}, {args.cores} cores, torch {installed.versions()['torch']}\n")
    epochs = load_config(args.config_yaml, args.set).train.epochs
    if args.shorten < 1 or epochs % args.shorten:
        parser.error(f"--shorten must divide the {epochs} epochs")
    curve, own_seconds = course.ballast(exp, args.cores, epochs // args.shorten)
    seconds = own_seconds * args.shorten
    print("| Ballast, seconds | Dev token error, % |\n|---|---|")
    print(
        *(f"| {at:.1f} | {error:.2f} |" for at, error in curve),
        f"\nIt ended after {own_seconds:.1f} s. The stock loop gets {seconds:.1f} s.\n",
        sep="\n",
        flush=True,
    )
    print("| Stock's rate | Dev token error, % | Hours heard |\n|---|---|---|")
    errors = []
    for rate in args.rates:
        last = course.stock(f"{args.stock} optim.lr={rate}", seconds, args.cores)
        print(f"| {rate:g} | {last['error']:.2f} | {last['audio'] / 3600:.1f} |", flush=True)
        errors.append(last["error"])
    print(f"\nAt best, stock ended on {min(errors):.2f}%.")
    if (reached := time_to(min(errors), curve)) is None:
        print("Ballast never reached that.")
    else:
        print(f"Ballast reached that after {reached:.1f} s, or {reached / seconds:.2f} of the time.")


if __name__ == "__main__":
    main()
