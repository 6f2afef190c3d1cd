#!/usr/bin/env python3
"""Trains healthy runs with the guards off and on, and fails if the guards harm one.

    bench/harmless.py WORK_DIR --corpora DIR --mini DIR --nj 2

A run is harmed if it is rolled back, given up, has an item quarantined or a worker left out, or if it ends
worse than without the guards by more than the spread of three seeds. --corpora holds an4/, waves_yesno/ and
pore_model/; without it only the loops under `Guard` run. Without --mini, Mini LibriSpeech is left out.
"""

import argparse
import logging
import math
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from healthy import design_loops, design_recipes, held_out_loops, held_out_recipes
from healthy.corpora import Corpora
from healthy.loop import Loop
from healthy.recipe import Recipe

from ballast.drills.setup import DrillSetup, RunSpec

_SEEDS = 3
_HARM = ("rollback", "quarantine", "give_up", "exclude_worker", "reject_round")
SETS = {
    "design": (design_loops.LOOPS, design_recipes.RECIPES),
    "held-out": (held_out_loops.LOOPS, held_out_recipes.RECIPES),
}


@dataclass(frozen=True)
class Outcome:
    """How a run ended without and with the guards: a loop's final loss, or a recipe's greedy WER on dev."""

    name: str
    off: float
    on: float
    spread: float | None  # of the seeds without guards, where it was measured
    events: list[str]  # the kinds

    @property
    def harms(self) -> list[str]:
        harms = [f"{kind}: {count}" for kind, count in Counter(self.events).items() if kind in _HARM]
        return harms if self.on <= self.off + (self.spread or 0) else [*harms, "worse"]

    def __str__(self) -> str:
        spread = "" if self.spread is None else f"{self.spread:.2g}"
        return (
            f"| {self.name} | {self.off:.4g} | {self.on:.4g} | {spread} | {', '.join(self.harms) or 'none'} |"
        )


def try_loop(make: Callable[[], Loop]) -> Outcome:
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)

    def train(seed: int, is_guarded: bool) -> tuple[float, list[str]]:
        torch.manual_seed(seed)
        return make().train(seed, is_guarded)

    off = [train(seed, False)[0] for seed in range(_SEEDS)]
    on = [train(seed, True) for seed in range(_SEEDS)]
    kinds = [kind for _, of_seed in on for kind in of_seed]
    return Outcome(make.__name__, fmean(off), fmean(loss for loss, _ in on), max(off) - min(off), kinds)


def try_recipe(recipe: Recipe, corpora: Corpora, jobs: int) -> Outcome:
    """Trains a recipe off and on. Only if it is worse with the guards does it train the further seeds."""
    prepared = recipe.corpus(corpora)
    folder = Path(tempfile.mkdtemp(prefix=f"{recipe.name}-", dir=prepared.work))
    overrides = f"{prepared.overrides} criterion.backend=torch {recipe.overrides}"
    setup = DrillSetup(prepared.work / "data", folder, prepared.yaml, overrides, "dev", jobs)
    plan = partial(RunSpec, workers=recipe.workers)
    off, on = setup.train([plan("off", "guards.enabled=false"), plan("on")])
    if off.wer is None:
        sys.exit(f"{recipe.name} is no healthy run, as it fails without the guards; see {off.exp}")
    spread, first = None, setup.config().train.seed
    if on.wer is not None and on.wer > off.wer:
        seeds = range(first + 1, first + _SEEDS)
        others = setup.train(
            [plan(f"off-{seed}", f"guards.enabled=false train.seed={seed}") for seed in seeds]
        )
        rates = [run.wer for run in (off, *others) if run.wer is not None]
        spread = max(rates) - min(rates)
    kinds = [event["kind"] for event in on.events]
    return Outcome(recipe.name, off.wer, math.inf if on.wer is None else on.wer, spread, kinds)


def show(title: str, outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Prints a table, a row at a time as the runs end."""
    shown: list[Outcome] = []
    for outcome in outcomes:
        if not shown:
            print(f"\n| {title} | Guards off | Guards on | Spread of seeds | Harm |\n|---|---|---|---|---|")
        print(outcome, flush=True)
        shown.append(outcome)
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    for name in ("--corpora", "--mini"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    names = [
        run.name if isinstance(run, Recipe) else run.__name__
        for sets in SETS.values()
        for runs in sets
        for run in runs
    ]
    parser.add_argument("--only", nargs="+", choices=[*SETS, *names], metavar="NAME", help="runs, or sets")
    parser.add_argument("--nj", type=int, default=1, help="runs at a time")
    args = parser.parse_args()

    corpora = Corpora(args.work.resolve(), args.corpora, args.mini)
    start, outcomes = time.monotonic(), list[Outcome]()
    for title, (loops, recipes) in SETS.items():
        wanted = names if not args.only or title in args.only else args.only
        with ProcessPoolExecutor(args.nj, multiprocessing.get_context("fork")) as pool:
            chosen = [make for make in loops if make.__name__ in wanted]
            outcomes += show(f"{title}: Guard, final loss", pool.map(try_loop, chosen))
        possible = [r for r in recipes if r.name in wanted and (args.mini if r.needs_mini else args.corpora)]
        outcomes += show(f"{title}: trainer, dev WER", (try_recipe(r, corpora, args.nj) for r in possible))
    harmed = [outcome.name for outcome in outcomes if outcome.harms]
    minutes = (time.monotonic() - start) / 60
    print(f"\n{len(harmed)} of {len(outcomes)} runs harmed, in {minutes:.1f} minutes", *harmed)
    sys.exit(bool(harmed) or not outcomes)


if __name__ == "__main__":
    main()
