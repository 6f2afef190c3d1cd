"""The final model: the mean of the last epochs' models."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ballast.errors import InputError
from ballast.guards.detectors import Alarm
from ballast.models.saved import FINAL_FOLDER, SavedModel
from ballast.tensors import load_tensors
from ballast.train.checkpoints import remove_restore_points, snapshot_path
from ballast.train.loop import Trainer


def mean_of(models: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Counters and other integers are those of the last model."""
    return {
        name: torch.stack([model[name].double() for model in models]).mean(dim=0).to(last.dtype)
        if last.is_floating_point()
        else last
        for name, last in models[-1].items()
    }


def write_final_model(trainer: Trainer) -> None:
    """Every worker calls this, since they share the dev checks. A short run's mean can be the worse model."""
    model, config, state = trainer.learner.model, trainer.config, trainer.state
    last = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    last_score = trainer.evaluator.score()
    if not state.updates:
        trainer.recovery.give_up(Alarm("failing", "no step of the run could be applied", 0))

    models = []
    for step in state.snapshots[:-1]:  # the last snapshot is the model in hand
        try:
            models.append(load_tensors(snapshot_path(trainer.exp, step)))
        except (InputError, FileNotFoundError):
            trainer.report("snapshot_lost", f"the model of step {step} is missing or damaged; left it out")
    models.append(last)
    weights, count, message = last, 1, f"the last model ({last_score})"
    if len(models) > 1:
        mean = mean_of(models)
        model.load_state_dict(mean)
        mean_score = trainer.evaluator.score()
        about_mean = f"the mean of the last {len(models)} models ({mean_score})"
        if mean_score.loss <= last_score.loss:
            weights, count, message = mean, len(models), about_mean
        else:
            message += f", which beats {about_mean}"

    final = trainer.exp / FINAL_FOLDER
    if trainer.team.leads:
        inputs = trainer.inputs
        SavedModel(weights, config.model, config.features, inputs.lang, inputs.features_given).save(final)
        remove_restore_points(trainer.exp)
    trainer.report("final", f"wrote {final}: {message}", models=count)
    trainer.recovery.summarise()
