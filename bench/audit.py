#!/usr/bin/env python3
"""Times `ballast audit` on one core, start-up included, on two corpora of which one is ten times the other.

The audio is 16 kHz WAV that the script makes, 2 to 8 s a file. It is read from the page cache.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

RATE = 16000
WORDS = ["ALPHA", "BRAVO", "CHARLIE", "DELTA", "ECHO", "FOXTROT", "GOLF", "HOTEL"]


def make_corpus(folder: Path, count: int) -> tuple[list[str], list[float]]:
    """Writes `count` WAV files of noise. Returns their rows for a TSV file, and the seconds of each."""
    random = np.random.default_rng(0)
    noise = random.normal(0, 2000, 60 * RATE).astype(np.int16)
    rows, seconds = [], random.uniform(2, 8, count).tolist()
    for index, length in enumerate(seconds):
        start = random.integers(50 * RATE)
        soundfile.write(folder / f"{index}.wav", noise[start : start + int(length * RATE)], RATE)
        rows.append(f"{index}.wav\t{' '.join(random.choice(WORDS, round(2 * length)))}\n")
    return rows, seconds


def time_audit(source: Path) -> float:
    start = time.perf_counter()
    command = [
        sys.executable,
        "-m",
        "ballast",
        "audit",
        str(source),
        "--out",
        str(source.with_suffix(".out")),
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--utterances", type=int, default=2000, help="in the smaller corpus")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    sizes = (args.utterances, 10 * args.utterances)
    with tempfile.TemporaryDirectory() as scratch:
        rows, seconds = make_corpus(Path(scratch), sizes[1])
        sources = {size: Path(scratch, f"{size}.tsv") for size in sizes}
        for size, source in sources.items():
            source.write_text("path\ttext\n" + "".join(rows[:size]), encoding="utf-8")
        rounds = [[time_audit(source) for source in sources.values()] for _ in range(args.repeats)]
    for size, times in zip(sizes, zip(*rounds, strict=True), strict=True):
        audio, typical = sum(seconds[:size]), statistics.median(times)
        print(
            f"{size} utterances, {audio / 3600:.1f} h: {typical:.2f} s, {audio / typical:.0f} times real time"
        )
    ratios = sorted(large / small for small, large in rounds)
    spread = f"{ratios[0]:.1f} to {ratios[-1]:.1f}"
    print(f"ten times the utterances: {statistics.median(ratios):.1f} times as long ({spread})")


if __name__ == "__main__":
    main()
