"""Muon: orthogonal updates for hidden matrices, and AdamW's for the rest."""

import copy

import pytest
import torch
from torch import nn

from ballast.config.schema import OptimConfig
from ballast.train.optim.optimizers.muon import Muon
from support import run, same_tensors

pytestmark = pytest.mark.torch
MUON = "optim.name=muon model.class=gconv model.options={dim: 24, layers: 1, frontend_channels: 8}"


def muon_for(name, weight, weight_decay=0.0):
    return Muon([{"params": [weight], "names": [name], "weight_decay": weight_decay}], OptimConfig(lr=0.1))


@pytest.mark.parametrize("shape", [(16, 24), (24, 16), (16, 16, 5)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_a_hidden_matrix_moves_equally_in_strong_and_weak_directions_at_any_scale(shape, scale, device):
    torch.manual_seed(0)
    weight = nn.Parameter(torch.zeros(shape, device=device))
    left, _, right = torch.linalg.svd(torch.randn(shape).flatten(1), full_matrices=False)
    weight.grad = (scale * left * torch.logspace(0, -1.3, 16) @ right).view(shape).to(device)
    muon_for("network.hidden.weight", weight).step()
    moves = (left.T @ -weight.detach().cpu().flatten(1) @ right.T).diag()
    assert moves / (0.1 * 0.2 * max(len(left), right.size(1)) ** 0.5) == pytest.approx([1] * 16, abs=0.25)


def test_weights_that_move_together_move_as_each_would_alone(device):
    torch.manual_seed(0)
    shapes = [(16, 24), (24, 16), (16, 24), (16,), (16, 8, 3), (24, 16), (16,), (16, 24)]
    together = [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]
    alone, names = copy.deepcopy(together), [f"weight{place}" for place in range(len(shapes))]
    optimizers = [Muon([{"params": together, "names": names, "weight_decay": 0.3}], OptimConfig(lr=0.1))]
    optimizers += [muon_for(name, weight, 0.3) for name, weight in zip(names, alone, strict=True)]
    for step in range(5):
        for place, (one, other) in enumerate(zip(together, alone, strict=True)):
            # They differ in scale, and in the number of their steps.
            one.grad = other.grad = None if place == step else torch.randn_like(one) * 10.0 ** (place - 4)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)


def test_a_gradient_of_zero_moves_nothing():
    weight = nn.Parameter(torch.ones(8, 8))
    weight.grad = torch.zeros(8, 8)
    muon_for("hidden", weight).step()
    assert (weight == 1).all()


@pytest.mark.parametrize(
    ("name", "shape"), [("network.output.weight", (16, 16)), ("depthwise", (16, 1, 31)), ("bias", (16,))]
)
def test_the_other_weights_move_as_under_adamw(name, shape):
    torch.manual_seed(0)
    ours = nn.Parameter(torch.randn(shape))
    theirs = copy.deepcopy(ours)
    optimizers = muon_for(name, ours, 0.3), torch.optim.AdamW([theirs], 0.1, (0.9, 0.98), weight_decay=0.3)
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(shape)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_its_state_survives_a_checkpoint(recipe):
    for exp, share in (("whole", 1), ("resumed", 0.5)):
        recipe.train(f"{MUON} parallel.warm_share={share}", exp)
    assert same_tensors(recipe.final_weights("whole"), recipe.final_weights("resumed"))


def test_two_averaging_workers_learn_with_it_and_the_guards_keep_still(recipe):
    recipe.warm_start(overrides := f"{MUON} train.epochs=16")
    run(*recipe.train_command(overrides))
    assert recipe.events("dev")[-1]["error"] < 10
    assert not [e for e in recipe.events() if e["kind"] in ("rollback", "exclude_worker", "reject_round")]
