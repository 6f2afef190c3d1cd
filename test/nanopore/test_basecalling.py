import numpy as np
import pytest
import torch

from ballast.config.schema import FeatureConfig, ModelConfig, TextConfig, TokenConfig
from ballast.models.saved import SavedModel
from ballast.nanopore.basecalling import ReadCaller
from ballast.nanopore.identity import align_call, identity
from ballast.text.lang import Lang
from support import build_model

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("count", [1, 7, 100, 101, 3000])
def test_seams_neither_lose_nor_double_a_base(count):
    config = ModelConfig.model_validate({"class": "user_models:LevelReader"})
    lang, weights = (
        Lang(TokenConfig(kind="word"), "ACGT", TextConfig()),
        build_model(config, 40, 6).state_dict(),
    )
    call = ReadCaller(
        SavedModel(weights, config, FeatureConfig(num_bins=40), lang, True, 0.25), torch.device("cpu")
    )
    random = np.random.default_rng(count)
    labels = random.integers(2, 6, count)
    levels = np.stack([labels, 0 * labels], axis=1).ravel()  # a blank after each
    called = call(np.repeat(levels, 5 * random.integers(1, 4, len(levels))).astype(np.float32))
    assert called.bases == "".join("ACGT"[label - 2] for label in labels)
    name, bases, plus, qualities = called.fastq("r", simulated=True).splitlines()
    # The model leads by 5 against five other classes, which is an error of 3.3%, or Q15.
    assert (name, bases, plus, qualities) == ("@r simulated", called.bases, "+", chr(33 + 15) * count)


def test_identity_counts_matches_over_columns():
    alignment = align_call("AAAACCCCGGGGTTTTACGT", "AAAACCACCGGGTTTTAGGT")
    assert (alignment.counts.words, alignment.counts.errors) == (20, 3)
    assert identity(align_call("ACGTACGTA", "ACGTTACGTA").counts) == 90
    assert align_call("ACGT", "").counts.deletions == 4
