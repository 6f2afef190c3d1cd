import math
from itertools import pairwise, product

import pytest
import torch

from ballast.config.schema import CriterionConfig
from ballast.criteria.choice import build_criterion
from ballast.criteria.flipflop import FlipFlop
from ballast.errors import InputError
from ballast.system.installed import k2_is_installed

pytestmark = pytest.mark.torch

A, C, G = 2, 3, 4


def all_paths(logits, tokens):
    """From the definition: yields the score, the tokens and the states of each path through (T, V)."""
    for states in product(range(2 * tokens), repeat=len(logits) + 1):
        moves = list(pairwise(states))
        if all(to < tokens or to % tokens == at % tokens for at, to in moves):
            table = logits.view(len(logits), tokens + 1, 2 * tokens)
            score = sum(table[time, min(to, tokens), at] for time, (at, to) in enumerate(moves))
            yield score, [to % tokens + A for at, to in moves if to != at], states[1:]


def random_logits(rows, frames, tokens, seed=0):
    random = torch.Generator().manual_seed(seed)
    return 2 * torch.randn(rows, frames, FlipFlop.output_size(tokens + 2), generator=random)


@pytest.mark.k2
@pytest.mark.parametrize(
    ("tokens", "lengths", "targets"),
    [
        (2, [3, 5, 4, 2, 3, 5], [[A], [A, A, C], [C, C, C, C], [], [A, C, A], [C, A, A]]),
        (4, [2, 3], [[5, 5], [G, A]]),
    ],
)
@pytest.mark.parametrize("arcs_per_call", [10**6, 1])
def test_loss_and_gradient_are_those_of_a_sum_over_paths(tokens, lengths, targets, arcs_per_call, device):
    logits = random_logits(len(lengths), max(lengths), tokens).requires_grad_()
    losses = FlipFlop(device, arcs_per_call)(logits.to(device), torch.tensor(lengths), targets).cpu()
    expected = []
    for row, length, target in zip(logits.double(), lengths, targets, strict=True):
        paths = list(all_paths(row[:length], tokens))
        right = [score for score, said, _ in paths if said == target]
        expected.append(
            torch.stack([path[0] for path in paths]).logsumexp(0) - torch.stack(right).logsumexp(0)
        )
    torch.testing.assert_close(losses.double(), torch.stack(expected), rtol=1e-5, atol=1e-5)
    weights = torch.linspace(0.5, 1, len(lengths))
    ours, theirs = (
        torch.autograd.grad((x * weights).sum(), logits)[0] for x in (losses, torch.stack(expected))
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_decoder_finds_the_best_path_and_its_posteriors(seed, device):
    logits, lengths = random_logits(3, 4, 2, seed), torch.tensor([4, 1, 3])
    found = FlipFlop.best_path(logits.to(device), lengths)
    _, confidences = FlipFlop.emissions(logits.to(device), lengths)
    for row, length in enumerate(lengths.tolist()):
        paths = list(all_paths(logits[row, :length], 2))
        _, said, states = max(paths, key=lambda path: path[0])
        assert found[row] == said
        if length == logits.size(1):
            shares = torch.stack([path[0] for path in paths]).softmax(0)
            through = [
                sum(s for s, path in zip(shares, paths, strict=True) if path[2][t] == states[t])
                for t in range(4)
            ]
            torch.testing.assert_close(confidences[row].cpu(), torch.stack(through))


@pytest.mark.k2
def test_a_repeat_needs_no_frame_of_its_own(device):
    target = [A, A, A, C]
    assert FlipFlop.min_frames(target) == 4
    losses = FlipFlop(device)(random_logits(2, 4, 2).to(device), torch.tensor([3, 4]), [target] * 2)
    assert losses.isinf().tolist() == [True, False]


@pytest.mark.k2
def test_a_nan_or_an_unknown_base_spoils_only_its_own_loss(device):
    logits = random_logits(4, 5, 2).to(device)
    logits[0, 2, 3] = logits[3, 4] = math.nan  # the second lies in the padding
    losses = FlipFlop(device)(logits, torch.tensor([5, 5, 5, 4]), [[A], [A, 1], [C], [C]]).tolist()
    assert math.isnan(losses[0]) and losses[1] == math.inf and all(map(math.isfinite, losses[2:]))


@pytest.mark.skipif(k2_is_installed(), reason="k2 is installed")
def test_without_k2_it_says_what_to_do():
    with pytest.raises(InputError, match=r"needs k2; set criterion\.class=ctc"):
        build_criterion(CriterionConfig.model_validate({"class": "flipflop"}), torch.device("cpu"))
