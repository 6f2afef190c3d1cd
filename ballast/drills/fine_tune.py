"""The drill that loads a model of each precision into each precision, and trains it at a rate of 0."""

from itertools import product

import torch

from ballast.drills.result import DrillResult
from ballast.drills.setup import DrillSetup, Run, RunSpec
from ballast.errors import InputError
from ballast.guards.step.precision import PRECISIONS
from ballast.models.saved import FINAL_FOLDER, SavedModel
from ballast.storage.events import EventKind
from ballast.system import devices

_BRIEF = "train.epochs=1 train.combine_last=1"


def fine_tune(setup: DrillSetup) -> DrillResult:
    """Checks that `--init` at a rate of 0 keeps the weights and the loss, for each pair of precisions."""
    precisions, notes = [], []
    for precision in PRECISIONS:
        try:
            devices.check_precision(devices.pick_device(setup.config().train.device), precision)
            precisions.append(precision)
        except InputError as error:
            notes.append(f"{precision} was not run: {str(error).partition(';')[0]}")

    epochs = max(1, setup.config().train.epochs // 4)
    (clean,) = setup.train(
        [RunSpec("clean", f"train.epochs={epochs} train.precision=fp32 guards.enabled=true")]
    )
    if clean.wer is None:
        return DrillResult(str(clean), "", "", notes, ["the clean run did not finish"])
    gentle = f"{_BRIEF} optim.lr={setup.config().optim.lr / 10} guards.enabled=true"
    trained = setup.train([RunSpec(p, f"{gentle} train.precision={p}", init=clean.exp) for p in precisions])
    sources = dict(zip(precisions, trained, strict=True))
    if failed := [name for name, source in sources.items() if source.wer is None]:
        return DrillResult(
            str(clean), "", "", notes, [f"training in {name} did not finish" for name in failed]
        )

    pairs, cells, shortfalls, curves = list(product(precisions, precisions)), [], [], {}
    for guards in ("off", "on"):
        still = f"{_BRIEF} optim.lr=0 guards.enabled={guards == 'on'}"
        plans = [
            RunSpec(f"{a}-to-{b}-{guards}", f"{still} train.precision={b}", init=sources[a].exp)
            for a, b in pairs
        ]
        runs = setup.train(plans)
        problems = [
            f"{a} to {b}: {p}"
            for (a, b), run in zip(pairs, runs, strict=True)
            if (p := _problem(sources[a], run))
        ]
        cells.append(f"{len(pairs) - len(problems)} of {len(pairs)} steady")
        shortfalls, curves[f"guards {guards}"] = problems, runs[-1]
    drifts = [_drift(sources[a], run) for (a, _), run in zip(pairs, runs, strict=True) if run.wer is not None]
    if drifts:
        notes.append(f"between {', '.join(precisions)}, the dev loss moved by at most {max(drifts):.3f}")
    return DrillResult(str(clean), cells[0], cells[1], notes, shortfalls, curves)


def _problem(source: Run, run: Run) -> str | None:
    """Returns what is wrong with a run that started from `source` at a rate of 0, or None."""
    if run.wer is None:
        return str(run)
    before, after = SavedModel.load(source.exp / FINAL_FOLDER), SavedModel.load(run.exp / FINAL_FOLDER)
    if not all(
        torch.equal(weight, after.weights[name]) for name, weight in before.build().named_parameters()
    ):
        return "the weights moved"
    if [(event["not_loaded"], event["reproduced"]) for event in run.of_kind(EventKind.INIT)] != [([], True)]:
        return "not everything was loaded, checked and reported once"
    # Batch norm's statistics go on following the data, so the dev loss cannot stand quite still.
    usual = max(line["loss"] for line in source.metrics)
    is_steady = all(line["loss"] is not None and line["loss"] <= 1.5 * usual + 0.05 for line in run.metrics)
    if not is_steady or _drift(source, run) > 0.1 * source.of_kind(EventKind.DEV)[-1]["loss"] + 0.02:
        return "the loss moved"
    return None


def _drift(source: Run, run: Run) -> float:
    """Returns how far the last dev loss of `run` is from that of `source`."""
    return abs(run.of_kind(EventKind.DEV)[-1]["loss"] - source.of_kind(EventKind.DEV)[-1]["loss"])
