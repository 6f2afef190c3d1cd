"""Decides when the warm start is over."""

from ballast.config.schema import ParallelConfig
from ballast.guards.run.dev_watch import DevScore
from ballast.train.evaluation import Evaluator, sample_of
from ballast.train.worker import Setup

_LONGEST_SHARE = 0.2  # of the training, for a model that shows no sign of being ready
_INTERVAL = 20  # steps
_SAMPLE_SECONDS = 60
_READY_ERROR = 70.0  # per cent of tokens


def longest_warm_share(config: ParallelConfig) -> float:
    """Returns the share of the training at which the warm start ends, unless it has ended sooner."""
    return _LONGEST_SHARE if config.warm_share is None else config.warm_share


class Readiness:
    """The reasons to end a warm start. Each method returns one in words, or None.

    The model itself decides only if the configuration sets neither a share nor a dev error. That rests on dev
    and not on the guards' numbers, so that a run is the same with and without guards.
    """

    def __init__(self, setup: Setup) -> None:
        self._config = config = setup.config.parallel
        self._is_adaptive = config.warm_share is None and config.warm_dev_error is None
        sample = sample_of(setup.inputs.dev, _SAMPLE_SECONDS)
        self._evaluator = Evaluator(setup, sample, setup.config.train.batch_seconds)

    def after_step(self, step: int) -> str | None:
        """Looks, every few steps, whether the model has left CTC's blank phase."""
        if not self._is_adaptive or step % _INTERVAL:
            return None
        score = self._evaluator.score()
        # With few kinds of token, as in DNA, guessing gets half of them right, so the error is not enough.
        if score.error > _READY_ERROR or not self._evaluator.swap_gap().shows_hearing(score.loss):
            return None
        return f"the model has left the blank phase, with {score.error:.0f}% token error on a sample of dev"

    def after_epoch(self, score: DevScore) -> str | None:
        goal = self._config.warm_dev_error
        if goal is None or score.error > goal:
            return None
        return f"the dev token error, {score.error:.1f}%, met parallel.warm_dev_error={goal:g}"

    def at_limit(self) -> str:
        if self._config.warm_share is None:
            return f"it reached its limit of {_LONGEST_SHARE:.0%} of the training before the model was ready"
        return f"it reached parallel.warm_share={self._config.warm_share:g}"
