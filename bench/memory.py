#!/usr/bin/env python3
"""Measures the peak memory and disk of stages 5 and 6, for a large model that has almost no activations.

Each stage meets a step that fails and weights that turn to NaN, so the figures cover incidents and a
rollback as well as steps, restore points, checkpoints, snapshots, resuming and the final mean.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from generated import generate, step_command
from race import processor
from torch import Tensor, nn

from ballast.storage.events import EVENTS_FILE, read_records
from ballast.storage.files import remove_folder

BINS, NARROW, WIDE = 8, 64, 32768
CONFIG = """
model: {class: "memory:Heavy"}
criterion: {backend: torch}
optim: {lr: 0.0001}
train: {epochs: 3, batch_seconds: 30, device: cpu}
parallel: {warm_share: 0.34, period: 2}
"""


class Heavy(nn.Module):
    """Nearly all its weights act on one vector for each utterance. It goes wrong in two of its passes."""

    def __init__(self, input_dim: int, vocab_size: int, millions: int = 0) -> None:
        super().__init__()
        self.input, self.output = nn.Linear(input_dim, NARROW), nn.Linear(NARROW, vocab_size)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(NARROW, WIDE, bias=False), nn.Linear(WIDE, NARROW, bias=False))
            for _ in range(round(1e6 * millions / (2 * NARROW * WIDE)))
        )
        self.passes = 0

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return lengths

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        self.passes += self.training
        frames = self.input(features)
        summary = frames.mean(dim=1, keepdim=True)
        for block in self.blocks:
            summary = summary + 0.1 * block(summary)
        if self.training and self.passes == 2:
            summary = summary + torch.inf
        if self.training and self.passes == 4:
            self.output.bias.data[0] = torch.nan
        return self.output(frames + summary), lengths


def bytes_on_disk(folder: Path) -> int:
    """Returns the size of the files under `folder`. One with several names counts once."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                status = Path(parent, name).stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def measure(command: list[str], exp: Path) -> tuple[int, int, int]:
    """Runs a stage, and returns the peak bytes of its largest process, of all together, and on disk.

    The kernel keeps the first figure. The others are sampled.
    """
    process, together, disk = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            together = max(together, sum(member.memory_info().rss for member in family))
        disk = max(disk, bytes_on_disk(exp) - bytes_on_disk(exp / "incidents"))
        time.sleep(0.05)
    if ended[1]:
        sys.exit(f"the stage failed with status {os.waitstatus_to_exitcode(ended[1])}.")
    return ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024), together, disk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=100, help="of parameters")
    parser.add_argument("--workers", type=int, default=1, help="in stage 6")
    parser.add_argument("--set", default="", help="changes to the configuration")
    args = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "BALLAST_MODEL_PATH": str(Path(__file__).resolve().parent)}
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        data, yaml, exp = Path(scratch), Path(scratch) / "config.yaml", Path(scratch) / "exp"
        yaml.write_text(CONFIG)
        generate(data / "train", 8, BINS)
        clean, lang = data / "train_clean", data / "lang"
        for command in (
            step_command("lang", yaml, data / "train", lang),
            step_command("filter", yaml, data / "train", lang, clean),
        ):
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        settings = f"--set=model.options.millions={args.millions} {args.set}"
        train = step_command("train", yaml, settings, f"--workers={args.workers}", clean, clean, lang, exp)
        peaks = {"5": measure([*train, "--phase=warm"], exp)}
        # Stage 6 then starts with a restore point that has an optimizer, as 50 more steps would give it.
        remove_folder(exp / "restore_points")
        peaks["6"] = measure([*train, "--phase=parallel"], exp)
        weights, events = (exp / "final/model.safetensors").stat().st_size, read_records(exp / EVENTS_FILE)

    print(f"{processor()}, torch {torch.__version__}; the weights take {weights / 1e6:.0f} MB\n")
    print("| Stage | Largest process | All processes | Disk, without incidents |\n|---|---|---|---|")
    for stage, sizes in peaks.items():
        print(f"| {stage} |", *(f"{size / 1e9:.2f} GB, {size / weights:.1f} times |" for size in sizes))
    print("\nEvents:", ", ".join(f"{n} {kind}" for kind, n in Counter(e["kind"] for e in events).items()))
    print(*(event["message"] for event in events if event["kind"] in ("disk", "final")), sep="\n")


if __name__ == "__main__":
    main()
