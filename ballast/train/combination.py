"""The final model: the mean of those of the last epochs' models that help on dev, or else the run's best."""

import math
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ballast.errors import InputError
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.dev_watch import DevScore
from ballast.models.saved import FINAL_FOLDER, load_weights
from ballast.storage.events import EventKind
from ballast.storage.tensor_files import TensorFile
from ballast.storage.tensors import copy_to_host
from ballast.train.advice import POOR_ERROR, advise
from ballast.train.evaluation import Evaluator, sample_of
from ballast.train.loop import Trainer
from ballast.train.state.checkpoints import remove_restore_points, snapshot_path
from ballast.train.state.frozen import FrozenWeights
from ballast.train.worker import Setup

Weights = Mapping[str, Tensor]
_SAMPLE_SECONDS = 600  # of the training data, to compare with dev
_ROUNDING = 0.01  # of a dev loss that another device has computed


class Mean(Mapping[str, Tensor]):
    """The mean of models, worked out for each tensor as it is asked for.

    Counters and other integers are those of the first model, and so is all that is not among `varying`.
    """

    def __init__(self, models: Sequence[Weights], varying: Collection[str]) -> None:
        self._models, self._varying = models, varying

    def __getitem__(self, name: str) -> Tensor:
        first = self._models[0][name]
        if len(self._models) == 1 or name not in self._varying or not first.is_floating_point():
            return first
        total = first.to(torch.float64, copy=True)
        for model in self._models[1:]:
            total += model[name]
        return total.div_(len(self._models)).to(first.dtype)

    def __iter__(self) -> Iterator[str]:
        return iter(self._models[0])

    def __len__(self) -> int:
        return len(self._models[0])


@dataclass(frozen=True)
class _Candidate:
    """Weights that could be the final model, with their score and what the `final` event says of them."""

    weights: Weights
    score: DevScore
    description: str
    models: int
    left_out: list[int]
    best_step: int | None = None  # if they are the best snapshot's


def write_final_model(trainer: Trainer) -> None:
    """Writes final/. Every worker calls this, since they share the dev checks."""
    setup, progress = trainer.setup, trainer.state.progress
    if not progress.updates:
        trainer.recovery.give_up(Alarm(Cause.FAILING, "no step of the run could be applied", 0))
    trainer.exchange.release()
    chosen, final = _or_the_best(trainer, _mean_of_last(trainer)), setup.exp / FINAL_FOLDER
    load_weights(setup.model, chosen.weights)
    advice = _advice(setup, chosen.score)  # first, since a run that has its final model is not resumed
    if setup.group.is_leader:
        setup.inputs.to_save(setup.model.state_dict(), setup.config).save(final)
        remove_restore_points(setup.exp)
    trainer.report(
        EventKind.FINAL,
        f"wrote {final}: {chosen.description}",
        models=chosen.models,
        left_out=chosen.left_out,
        best_step=chosen.best_step,
        bytes_exchanged=progress.bytes_exchanged,
    )
    trainer.recovery.summarise()
    if advice:
        trainer.report(EventKind.ADVICE, advice[1], cause=advice[0])


def _advice(setup: Setup, dev: DevScore) -> tuple[str, str] | None:
    if dev.error < POOR_ERROR:
        return None
    train = setup.inputs.train
    error = (
        Evaluator(setup, sample_of(train, _SAMPLE_SECONDS), setup.config.train.batch_seconds).score().error
    )
    hours = setup.inputs.epoch_seconds / 3600
    return advise(setup.config, len(setup.inputs.lang.tokens), error, dev.error, hours)


def _mean_of_last(trainer: Trainer) -> _Candidate:
    """Starts with the model in hand, and adds each earlier snapshot that makes it no worse."""
    model, frozen = trainer.setup.model, FrozenWeights(trainer.setup.exp)
    last = copy_to_host(frozen.changed(model.state_dict()))
    chosen: list[Weights] = [ChainMap(last, frozen.tensors)]  # type: ignore[arg-type]
    varying, left_out = set(last), []
    last_score = score = trainer.evaluator.score()
    for step in reversed(trainer.state.snapshots.steps[:-1]):  # the last snapshot is the model in hand
        if (earlier := _open_snapshot(trainer, step)) is not None:
            varying.update(earlier.own_names)
            load_weights(model, Mean([*chosen, earlier], varying))
            if _is_no_worse(trial := trainer.evaluator.score(), score):
                chosen, score = [*chosen, earlier], trial
                continue
        left_out.append(step)
    description = f"the last model ({last_score})"
    if len(chosen) > 1:
        description = f"the mean of {len(chosen)} models ({score}), which beats {description}"
    return _Candidate(Mean(chosen, varying), score, description, len(chosen), left_out)


def _or_the_best(trainer: Trainer, mean: _Candidate) -> _Candidate:
    """Returns the run's best snapshot if that beats `mean`. It may be from a course that was abandoned."""
    snapshots = trainer.state.snapshots
    best = trainer.recovery.fallback()
    if best is None or not _beats(DevScore(best.loss, best.error), mean.score):
        return mean
    if (weights := _open_snapshot(trainer, best.step)) is None:
        return mean
    load_weights(trainer.setup.model, weights)
    # Scored again, since the file may have been damaged in a way that leaves it readable.
    if not _beats(score := trainer.evaluator.score(), mean.score):
        if not math.isclose(score.loss, best.loss, rel_tol=_ROUNDING):
            _report_loss_of(trainer, best.step)
        return mean
    description = f"the best model of the run, of step {best.step} ({score}), in place of {mean.description}"
    left_out = [step for step in reversed(snapshots.steps) if step != best.step]
    return _Candidate(weights, score, description, 1, left_out, best.step)


def _is_no_worse(trial: DevScore, best: DevScore) -> bool:
    # A loss that leaves out more utterances is not a lower one.
    return (
        trial.loss <= best.loss
        and trial.error <= best.error
        and len(trial.non_finite) <= len(best.non_finite)
    )


def _beats(one: DevScore, other: DevScore) -> bool:
    """Ranks by the error, and then by the loss, as the choice of the best snapshot does."""
    if not (math.isfinite(one.loss) and math.isfinite(other.loss)):
        return math.isfinite(one.loss)
    return (one.error, len(one.non_finite), one.loss) < (other.error, len(other.non_finite), other.loss)


def _open_snapshot(trainer: Trainer, step: int) -> TensorFile | None:
    """Returns the snapshot of `step`, or None if any worker finds it missing or unlike the model."""
    try:
        weights = TensorFile(snapshot_path(trainer.setup.exp, step))
    except (InputError, FileNotFoundError):
        weights = None
    shapes = {name: list(tensor.shape) for name, tensor in trainer.setup.model.state_dict().items()}
    fits = weights is not None and weights.shapes == shapes
    if all(trainer.setup.group.gather(fits)):  # a node may see other files than its peers do
        return weights
    _report_loss_of(trainer, step)
    return None


def _report_loss_of(trainer: Trainer, step: int) -> None:
    trainer.report(EventKind.SNAPSHOT_LOST, f"the model of step {step} is missing or damaged; left it out")
