import numpy as np
import pytest
import torch

from ballast.decode.mismatch import at_other_tempos, mismatch

pytestmark = pytest.mark.torch


def saying(*classes, margin=6.0):
    return (margin * torch.eye(3)[list(classes)]).log_softmax(-1)


def test_a_label_that_fits_only_at_the_trained_tempo_is_a_mismatch():
    known = saying(0, 1, 0)
    assert mismatch([known, saying(0, 1, 1, 0), saying(1, 0)], [1]) == 0
    assert mismatch([known, saying(0, 2, 0), saying(2, 0)], [1]) == pytest.approx((2 / 3) ** 2 * 6 / 2)


def test_a_view_that_is_too_short_for_the_transcript_is_left_out():
    assert mismatch([saying(1, 0, 1), saying(2, 2)], [1, 1]) == 0


@pytest.mark.parametrize(("frames", "expected"), [(0, []), (1, [2, 1]), (39, [52, 30])])
def test_other_tempos_keep_the_whole_utterance(frames, expected):
    features = np.arange(2.0 * frames).reshape(frames, 2)
    views = at_other_tempos(features)
    assert [len(view) for view in views] == expected
    for view in views:
        np.testing.assert_allclose(view[[0, -1]], features[[0, -1]], atol=1e-4)
