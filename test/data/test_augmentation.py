import numpy as np
import pytest

from ballast.config.schema import AugmentConfig, FeatureConfig
from ballast.data.batches.padding import pad_features
from ballast.data.front_ends.filterbank import Filterbank

pytestmark = pytest.mark.torch

FEATURES = np.random.default_rng(0).normal(size=(300, 40)).astype(np.float32)


def augment_batch(matrices, config, seeds):
    features, lengths = pad_features(matrices)
    front_end = Filterbank(FeatureConfig(num_bins=features.size(2)))
    return front_end.draw_augmentation(config, lengths.tolist(), features.size(1), seeds)(
        features, lengths
    ).numpy()


def spec_augment(features, config, seed):
    return augment_batch([features], config, [seed])[0]


def test_an_utterance_gets_the_same_in_any_batch_and_padding_stays_zero():
    config, short = AugmentConfig(freq_warp=0.05, time_masks_per_second=5), FEATURES[:90] + 3
    together = augment_batch([FEATURES, short], config, [[1], [2]])[1]
    np.testing.assert_allclose(together[:90], spec_augment(short, config, [2]), atol=1e-5)
    assert not together[90:].any()


def test_a_mask_holds_the_mean_of_its_bin():
    masked = spec_augment(FEATURES, AugmentConfig(), [0])
    frames, bins = np.nonzero(masked != FEATURES)
    assert len(frames) > 100
    np.testing.assert_allclose(masked[frames, bins], FEATURES.mean(axis=0)[bins], atol=1e-6)


def test_masks_follow_the_seed_and_leave_the_input_alone():
    original = FEATURES.copy()
    first, again, other = (spec_augment(FEATURES, AugmentConfig(), seed) for seed in [(0, 1), (0, 1), (0, 2)])
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(FEATURES, original)


def test_masks_reach_their_limits_and_no_further():
    config = AugmentConfig(
        freq_masks=1, freq_mask_share=0.2, time_masks_per_second=1 / 3, time_mask_frames=10
    )
    changes = [spec_augment(FEATURES, config, [seed]) != FEATURES for seed in range(100)]
    assert max(changed.all(axis=0).sum() for changed in changes) == 8
    assert max(changed.all(axis=1).sum() for changed in changes) == 10


def test_the_warp_moves_bins_up_to_its_limit():
    config, ramp = AugmentConfig(freq_masks=0, time_masks_per_second=0, freq_warp=0.05), np.arange(40.0)[None]
    shifts = np.concatenate([spec_augment(ramp, config, [seed]) - ramp for seed in range(100)])
    assert -2 <= shifts.min() < -1.8 < 1.8 < shifts.max() <= 2


def test_no_masks_means_no_change():
    assert np.array_equal(
        spec_augment(FEATURES, AugmentConfig(freq_masks=0, time_masks_per_second=0), [0]), FEATURES
    )
