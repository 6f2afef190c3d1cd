"""Checks of each transcript: against the tokenizer, and against the length of its audio."""

from collections.abc import Iterator, Mapping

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


def find_rate_outliers(targets: Mapping[str, Target], seconds: Mapping[str, float]) -> Iterator[Finding]:
    """Yields a finding for each utterance with far more or far fewer tokens a second than the median.

    Such a rate means that the transcript belongs to other audio.
    """
    utts = [utt for utt, target in targets.items() if target]
    if len(utts) < _FEWEST_FOR_STATISTICS:
        return
    log_rates = np.log([len(targets[utt]) / seconds[utt] for utt in utts])
    median = np.median(log_rates)
    distances = np.abs(log_rates - median)
    sigma = _MAD_TO_SIGMA * np.median(distances)
    limits = [(action, max(sigmas * sigma, np.log(ratio))) for action, sigmas, ratio in _RATE_LIMITS]
    for utt, distance in zip(utts, distances.tolist(), strict=True):
        if action := next((action for action, limit in limits if distance > limit), None):
            count = len(targets[utt])
            detail = (
                f"{count} tokens in {seconds[utt]:.2f} s is {count / seconds[utt]:.2f} a second; "
                f"the median is {np.exp(median):.2f}"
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
