"""Loss and token error rate on the dev set."""

from dataclasses import dataclass

import torch

from ballast.data.batches import pad_features
from ballast.data.features import load_features
from ballast.data.sampler import batches_by_length
from ballast.parallel.team import Team
from ballast.text.scoring import count_errors
from ballast.train.inputs import LabelledSet
from ballast.train.learner import Learner, count_tokens


@dataclass(frozen=True)
class DevScore:
    loss: float  # per token
    error: float  # per cent of tokens, decoded greedily

    def __str__(self) -> str:
        return f"dev loss {self.loss:.3f}, dev token error {self.error:.1f}%"


@torch.no_grad()
def evaluate(learner: Learner, dev: LabelledSet, batch_seconds: float, team: Team) -> DevScore:
    """The workers share the batches, and all get the same score. It is computed in fp32, as decoding is."""
    learner.model.eval()
    loss, errors = 0.0, 0
    for indices in batches_by_length(dev.examples, batch_seconds)[team.rank :: team.size]:
        features, lengths = pad_features([load_features(dev.examples[index]) for index in indices])
        targets = [dev.targets[index] for index in indices]
        logits, lengths = learner.model(features.to(learner.device), lengths.to(learner.device))
        loss += learner.criterion(logits, lengths, targets).sum().item()
        paths = learner.criterion.best_path(logits, lengths)
        errors += sum(count_errors(*pair).errors for pair in zip(targets, paths, strict=True))
    learner.model.train()
    losses, error_counts = zip(*team.gather([loss, errors]), strict=True)
    tokens = count_tokens(dev.targets)
    return DevScore(sum(losses) / tokens, 100 * sum(error_counts) / tokens)
