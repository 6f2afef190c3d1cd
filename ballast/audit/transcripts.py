"""Checks of each transcript: against the tokenizer, and against the length of its audio."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ballast.criteria.frames import Target
from ballast.data.corpus.findings import Action, Finding
from ballast.errors import some_of
from ballast.text.lang import UNKNOWN_ID, Lang

_FEWEST_FOR_STATISTICS = 8
_MAD_TO_SIGMA = 1.4826
# How far from the median a rate must be: in robust standard deviations of its logarithm, and as a ratio.
# The ratio protects a very even corpus, in which any slow speaker is many deviations out.
_RATE_LIMITS: tuple[tuple[Action, float, float], ...] = (("dropped", 5.0, 5.0), ("kept", 3.5, 2.0))


@dataclass(frozen=True)
class UsualRate:
    """The median logarithm of a corpus's tokens a second, and how far from it an utterance may be."""

    median: float = 0.0
    limits: tuple[tuple[Action, float], ...] = ()  # gravest first

    @classmethod
    def of(cls, log_rates: np.ndarray) -> "UsualRate":
        if len(log_rates) < _FEWEST_FOR_STATISTICS:
            return cls()
        median = float(np.median(log_rates))
        sigma = _MAD_TO_SIGMA * float(np.median(np.abs(log_rates - median)))
        limits = ((action, max(sigmas * sigma, math.log(ratio))) for action, sigmas, ratio in _RATE_LIMITS)
        return cls(median, tuple(limits))


def log_rates(targets: Mapping[str, Target], seconds: Mapping[str, float]) -> np.ndarray:
    """Returns the logarithm of the tokens a second, for each target that is not empty."""
    return np.log([len(target) / seconds[utt] for utt, target in targets.items() if target])


def find_rate_outliers(
    targets: Mapping[str, Target], seconds: Mapping[str, float], usual: UsualRate | None = None
) -> Iterator[Finding]:
    """Yields a finding for each utterance with far more or far fewer tokens a second than is usual.

    Such a rate means that the transcript belongs to other audio. By default, these utterances set `usual`.
    """
    utts, rates = (utt for utt, target in targets.items() if target), log_rates(targets, seconds)
    usual = usual or UsualRate.of(rates)
    for utt, distance in zip(utts, np.abs(rates - usual.median).tolist(), strict=True):
        if action := next((action for action, limit in usual.limits if distance > limit), None):
            count = len(targets[utt])
            detail = (
                f"{count} tokens in {seconds[utt]:.2f} s is {count / seconds[utt]:.2f} a second; "
                f"the median is {math.exp(usual.median):.2f}"
            )
            yield Finding(utt, "token_rate", action, detail)


def find_unknown_tokens(
    texts: Mapping[str, str], targets: Mapping[str, Target], lang: Lang
) -> Iterator[Finding]:
    """Yields a finding for each utterance whose target contains <unk>."""
    for utt, target in targets.items():
        if count := target.count(UNKNOWN_ID):
            lacking = some_of(dict.fromkeys(lang.unknown_units(texts[utt])), 8)
            yield Finding(
                utt, "unknown_tokens", "kept", f"{count} of {len(target)} tokens are <unk>: {lacking}"
            )
