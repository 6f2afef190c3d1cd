"""Finds the transcripts that differ from what a model heard by far more than the corpus's others do."""

import math
from collections.abc import Mapping, Sequence

import kaldialign
import numpy as np

from ballast.data.corpus.findings import Finding
from ballast.errors import warn

_MARGIN = 0.2  # of the share of characters that differ, above the usual one
_SIGMAS = 2.5  # of that share, were the model's errors independent
_LEAST_USUAL, _MOST_USUAL = 0.05, 0.45  # two unrelated sentences differ by about 0.75
_SHOWN = 200  # characters


def with_misfits(
    findings: Sequence[Finding], texts: Mapping[str, str], heard: Mapping[str, str]
) -> list[Finding]:
    """Adds a finding for each such utterance. Both sets of texts are normalised, and go by id.

    An odd token rate only casts doubt on a transcript, so that flag goes if the model hears the same.
    """
    lengths = {utt: max(1, len(texts[utt]), len(words)) for utt, words in heard.items()}
    shares = {
        utt: kaldialign.edit_distance(list(texts[utt]), list(words))["total"] / lengths[utt]
        for utt, words in heard.items()
    }
    usual = max(_LEAST_USUAL, float(np.median(list(shares.values()) or [0])))
    if usual > _MOST_USUAL:
        warn(
            f"what the model hears differs from the typical transcript in {usual:.0%} of the characters, so "
            "none is singled out. Either most transcripts belong to other audio, or the model does not know "
            "this language; in that case, fine-tune it first."
        )
        return list(findings)
    misfits = {}
    for utt, share in shares.items():
        if share > usual + _MARGIN + _SIGMAS * math.sqrt(usual * (1 - usual) / lengths[utt]):
            detail = (
                f"the model heard '{heard[utt][:_SHOWN]}', which differs in {share:.0%} of the characters"
            )
            misfits[utt] = Finding(utt, "wrong_transcript", "kept", detail)
    confirmed = {utt for utt, share in shares.items() if share <= usual + _MARGIN}
    standing = (item for item in findings if item.reason != "token_rate" or item.utt not in confirmed)
    return sorted([*standing, *misfits.values()])
