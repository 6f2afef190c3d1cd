#!/usr/bin/env python3
"""Fine-tunes wav2vec2 with Ballast's defaults, and then for as long with transformers' Trainer.

WORK_DIR has been through stage 4 of egs/custom with `--init SOURCE`. Its audio has the model's rate, and a
file for each utterance. Both results are decoded greedily by transformers. Each side uses all cores.
"""

import argparse
import sys
import time
from pathlib import Path

from memory import measure
from published import library_transcriber, word_error_rate
from race import processor

from ballast.config.files import load_config
from ballast.data.corpus.sources import read_source
from ballast.drills.encoder_rate import raised_rate
from ballast.export.transformers_folder import export_to_transformers
from ballast.models.published.library import import_transformers
from ballast.pretrained.settings import SETTINGS_FILE
from ballast.system import installed

_TUTORIAL_RATE = 1e-4
_BENCH = Path(__file__).resolve().parent


def timed(command: list[object], folder: Path) -> tuple[float, int]:
    """Runs a command that writes into `folder`, and returns its seconds and its peak bytes of memory."""
    start = time.monotonic()
    largest, together, _ = measure(list(map(str, command)), folder)
    return time.monotonic() - start, max(largest, together)


def error_on(model: Path, data: Path) -> float:
    transcribe, utterances = library_transcriber(str(model)), read_source(data).utterances
    found = [transcribe(Path(str(utterance.audio))).upper().split() for utterance in utterances]
    return word_error_rate([utterance.text.upper().split() for utterance in utterances], found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("work_dir", type=Path, metavar="WORK_DIR")
    parser.add_argument("--set", default="", help="changes to Ballast's configuration")
    parser.add_argument("--exp", default="exp/beside_trainer", help="a new folder, within WORK_DIR")
    parser.add_argument("--sets", nargs="+", default=["dev"], help="the data directories to decode")
    parser.add_argument("--minutes", type=float, default=0, help="that the Trainer gets at least")
    parser.add_argument("--too-high", action="store_true", help="give each encoder 100 times its rate")
    args = parser.parse_args()
    data, out = args.work_dir / "data", args.work_dir.absolute() / args.exp
    if out.exists():
        parser.error(f"{out} exists, and a resumed run cannot be timed; choose another --exp")
    overrides = args.set
    if args.too_high:
        overrides += " " + raised_rate(load_config(args.work_dir / "exp/ctc" / SETTINGS_FILE, args.set).optim)
    versions = f"torch {installed.versions()['torch']}, transformers {import_transformers().__version__}"
    print(f"{processor()}, {versions}\n")
    print("| | Seconds | Peak memory, GB |", *(f"WER on {name}, % |" for name in args.sets))
    print("|---" * (3 + len(args.sets)) + "|", flush=True)

    def report(name: str, model: Path, seconds: float, peak: int) -> None:
        errors = (f"{error_on(model, data / part):.2f} |" for part in args.sets)
        print(f"| {name} | {seconds:.0f} | {peak / 1e9:.2f} |", *errors, flush=True)

    recipe = [_BENCH.parent / "egs/custom/run.sh", "--work-dir", args.work_dir, "--exp", out / "ballast"]
    recipe += ["--init", args.source, "--stage", 5, "--stop-stage", 6, "--set", overrides]
    seconds, peak = timed(recipe, out)
    export_to_transformers(out / "ballast/final", out / "exported")
    report("Ballast", out / "exported", seconds, peak)
    trainer = [sys.executable, _BENCH / "tutorial_trainer.py", args.source, data / "train", out / "trainer"]
    trainer += ["--rate", _TUTORIAL_RATE * (100 if args.too_high else 1)]
    trainer += ["--seconds", max(seconds, 60 * args.minutes)]
    report("Trainer", out / "trainer", *timed(trainer, out))


if __name__ == "__main__":
    main()
