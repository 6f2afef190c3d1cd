"""What training minimises: a weighted sum of loss terms, per token."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ballast.config.parts import LOSS_TERMS, find_part
from ballast.config.schema import CriterionConfig
from ballast.criteria.base import Criterion
from ballast.criteria.frames import count_tokens
from ballast.data.batches.batch import Batch
from ballast.models.acoustic import AcousticModel
from ballast.system import devices
from ballast.train.optim.terms.base import CriterionTerm, Forward, Term


class Objective:
    """A list of weighted terms: the criterion at a weight of 1, then those that `config` gives a weight."""

    def __init__(self, config: CriterionConfig, criterion: Criterion) -> None:
        self.criterion = criterion
        self.terms: list[tuple[float, Term]] = [(1.0, CriterionTerm(criterion))]
        for name, weight in config.term_weights().items():
            self.terms.append((weight, find_part(LOSS_TERMS, name, Term)(criterion)))

    @property
    def views(self) -> int:
        """How many differently augmented copies of each utterance a batch needs."""
        return max(term.views for _, term in self.terms)

    def __call__(self, forward: Forward) -> Tensor:
        """Returns the loss of each utterance, (B,)."""
        first, *others = (
            term(forward) if weight == 1 else weight * term(forward) for weight, term in self.terms
        )
        return sum(others, first)


class StepLoss:
    """The loss function of one step, which the guards may call again on parts of its batches.

    It scales each utterance's loss so that their mean over all of `batches` is the loss per token.
    """

    def __init__(self, model: AcousticModel, objective: Objective, batches: Sequence[Batch]) -> None:
        self._model, self._objective = model, objective
        self.ids = [utt for batch in batches for utt in batch.ids]
        self.tokens = sum(count_tokens(batch.targets) for batch in batches)
        self._passed: set[str] = set()  # the first ids of the batches that have had a pass
        self._last: tuple[Tensor, Tensor, int] | None = None  # logits, lengths and tokens

    def __call__(self, batch: Batch) -> Tensor:
        device, views = batch.views[0].device, len(batch.views)
        devices.seed_generators(device, batch.seed)
        features, frames = (
            torch.cat(batch.views) if views > 1 else batch.views[0],
            batch.lengths.repeat(views),
        )
        # Passes that heal a step watch single modules and change the precision, which would compile anew.
        with self._model.compiled(batch.has_fixed_shape and batch.ids[0] not in self._passed):
            self._passed.add(batch.ids[0])
            logits, lengths, extras = self._model(features, devices.to_device(frames, device))
        self._last = logits.detach(), lengths, views * sum(map(len, batch.targets))
        with devices.full_precision(device):
            forward = Forward(
                logits, lengths, self._model.output_lengths(frames), extras, batch.targets, views
            )
            return self._objective(forward) * (len(self.ids) / self.tokens)

    def emission(self) -> Tensor | None:
        """Returns how many frames were not blank in the last pass, for each token of its targets."""
        assert self._last, "there has been a pass"
        logits, lengths, tokens = self._last
        emitted = self._objective.criterion.emitting_frames(logits, lengths) if tokens else None
        return None if emitted is None else emitted / tokens
