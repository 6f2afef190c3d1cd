import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from ballast.train.optim.terms.consistency import disagreement

pytestmark = pytest.mark.torch


def test_it_is_the_symmetric_divergence_of_real_frames_and_pulls_each_view_to_the_other():
    torch.manual_seed(0)
    first, second = torch.randn(2, 2, 5, 4)
    first[1, 3:] = torch.nan  # padding
    found = disagreement(first.requires_grad_(), second, torch.tensor([5, 3]))
    one, other = Categorical(logits=first[1, :3]), Categorical(logits=second[1, :3])
    torch.testing.assert_close(found[1], (kl_divergence(one, other) + kl_divergence(other, one)).sum() / 2)
    found.sum().backward()
    torch.testing.assert_close(first.grad[1, :3], (one.probs - other.probs) / 2)
    assert not first.grad[1, 3:].any()
