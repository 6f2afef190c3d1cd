import numpy as np

from ballast.config.schema import AugmentConfig
from ballast.data.batches import spec_augment

FEATURES = np.random.default_rng(0).normal(size=(300, 40)).astype(np.float32)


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
