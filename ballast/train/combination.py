"""The final model: the mean of those of the last epochs' models that help on dev."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ballast.errors import InputError
from ballast.guards.run.alarms import Alarm, Cause
from ballast.guards.run.dev_watch import DevScore
from ballast.models.saved import FINAL_FOLDER
from ballast.storage.events import EventKind
from ballast.storage.tensors import copy_to_host, load_tensors
from ballast.train.loop import Trainer
from ballast.train.state.checkpoints import remove_restore_points, snapshot_path

Weights = Mapping[str, Tensor]


def mean_of(models: Sequence[Weights]) -> dict[str, Tensor]:
    """Returns the mean of the models' weights. Counters and other integers are those of the first."""
    return {
        name: torch.stack([model[name].double() for model in models]).mean(dim=0).to(first.dtype)
        if first.is_floating_point()
        else first
        for name, first in models[0].items()
    }


def write_final_model(trainer: Trainer) -> None:
    """Writes final/. Every worker calls this, since they share the dev checks."""
    setup, progress = trainer.setup, trainer.state.progress
    model = setup.model
    if not progress.updates:
        trainer.recovery.give_up(Alarm(Cause.FAILING, "no step of the run could be applied", 0))
    chosen: list[Weights] = [copy_to_host(model.state_dict())]
    last_score = score = trainer.evaluator.score()
    left_out = []
    for step in reversed(trainer.state.snapshots.steps[:-1]):  # the last snapshot is the model in hand
        earlier = _load_like(chosen[0], trainer, step)
        if earlier is not None:
            model.load_state_dict(mean_of([*chosen, earlier]))
            if _is_no_worse(trial := trainer.evaluator.score(), score):
                chosen, score = [*chosen, earlier], trial
                continue
        left_out.append(step)

    final, message = setup.exp / FINAL_FOLDER, f"the last model ({last_score})"
    if len(chosen) > 1:
        message = f"the mean of {len(chosen)} models ({score}), which beats {message}"
    if setup.group.is_leader:
        setup.inputs.to_save(mean_of(chosen), setup.config).save(final)
        remove_restore_points(setup.exp)
    trainer.report(
        EventKind.FINAL,
        f"wrote {final}: {message}",
        models=len(chosen),
        left_out=left_out,
        bytes_exchanged=progress.bytes_exchanged,
    )
    trainer.recovery.summarise()


def _is_no_worse(trial: DevScore, best: DevScore) -> bool:
    # A loss that leaves out more utterances is not a lower one.
    return (
        trial.loss <= best.loss
        and trial.error <= best.error
        and len(trial.non_finite) <= len(best.non_finite)
    )


def _load_like(last: Weights, trainer: Trainer, step: int) -> Weights | None:
    """Returns the snapshot of `step`, or None if any worker finds it missing or unlike `last`."""
    try:
        weights = load_tensors(snapshot_path(trainer.setup.exp, step))
    except (InputError, FileNotFoundError):
        weights = {}
    fits = {name: t.shape for name, t in weights.items()} == {name: t.shape for name, t in last.items()}
    if all(trainer.setup.group.gather(fits)):  # a node may see other files than its peers do
        return weights
    trainer.report(EventKind.SNAPSHOT_LOST, f"the model of step {step} is missing or damaged; left it out")
    return None
