"""A suspicion is confirmed before it is acted on, and a response that does not help is undone."""

import math

import pytest
import torch
from torch import nn

from ballast.guards import GaveUp, Guard
from ballast.guards.run.blame import has_leapt
from ballast.guards.run.comparison import Comparison
from ballast.guards.run.scoring import losses_under
from ballast.guards.step.layers import LayerWatch
from regression import Regression
from support import same_tensors

pytestmark = pytest.mark.torch


def test_harder_data_is_examined_and_the_run_goes_on_as_a_plain_loop_would():
    def train(is_guarded):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 1))
        optimizer, passes = torch.optim.Adam(model.parameters(), 0.01), []
        guard = Guard(model, optimizer)

        def losses(batch):
            passes.append(len(batch))
            return (model(batch[:, :4])[:, 0] - batch[:, 4]).square()

        for step in range(300):
            x = torch.randn(32, 4)
            batch = torch.cat([x, x[:, :1] + (step > 200) * torch.randn(32, 1)], dim=1)
            if is_guarded:
                assert not guard.step(losses, batch).events
            else:
                optimizer.zero_grad()
                losses(batch).mean().backward()
                optimizer.step()
        return model.state_dict(), len(passes)

    (plain, steps), (guarded, passes) = train(False), train(True)
    assert passes > steps
    assert same_tensors(plain, guarded)


def test_scoring_changes_nothing_even_if_it_fails():
    run = Regression()
    earlier, first_loss = run.state(), run.losses(run.batch).mean().item()
    run.train(5)
    before, generator = run.state(), torch.get_rng_state()

    def score():
        return [run.losses(run.batch).mean().item(), torch.rand(()).item()]

    (now, then), (draw, same_draw) = losses_under(run.model, [earlier], score)
    assert now < then == first_loss
    assert draw == same_draw
    with pytest.raises(ZeroDivisionError):
        losses_under(run.model, [earlier], lambda: [1 / (score()[0] - then)])
    assert same_tensors(run.state(), before)
    assert torch.equal(torch.get_rng_state(), generator)


def test_one_batch_cannot_sway_a_comparison():
    assert not Comparison.of([[500, 1]] + [[1, 1]] * 4, 1).is_worse(unit=2)
    assert Comparison.of([[3, 1]] * 3 + [[1, 1], [math.nan, math.nan]], 1).is_ruined(unit=2)
    assert Comparison.of([[math.nan, 1]] * 5, 1).is_ruined(unit=2)


def test_a_setback_that_passes_by_itself_is_left_alone():
    run = Regression(norm=nn.LayerNorm, lr=0.003)
    run.train(300)
    run.model[3].bias.data += 0.9
    assert run.train(10) > 0.4
    assert run.train(200) < 0.05
    assert not run.events


def test_a_cut_after_a_blowup_stands_though_a_later_setback_passes():
    run = Regression(norm=nn.LayerNorm)
    run.train(300)
    run.model[0].weight.data[0] = math.nan
    run.train(40)
    run.model[3].bias.data += 1.0
    assert run.train(10) > 0.5
    assert run.train(200) < 0.05
    assert [event.kind for event in run.events] == ["rollback", "rate"]


def test_a_lower_rate_that_does_not_help_is_undone():
    """Nothing can be learned, so the loss is the same at any rate."""
    torch.manual_seed(0)
    model = nn.Linear(4, 1)
    guard = Guard(model, torch.optim.Adam(model.parameters(), 0.2))

    def losses(x):
        pull = (model(x)[:, 0] * torch.randn(len(x))).tanh()
        return 1 + pull - pull.detach()

    events = [event for _ in range(300) for event in guard.step(losses, torch.randn(8, 4)).events]
    assert [event.kind for event in events] == ["rollback", "undo"]
    assert "for good" in events[0].message
    assert guard.state_dict()["supervisor"]["rate"]["limit"] is None


def test_giving_up_leaves_the_best_model_though_the_rollbacks_went_further_back():
    run = Regression()
    run.train(220)
    with pytest.raises(GaveUp, match=r"back at step 200; a peak learning rate as low as"):
        for step in range(1000):
            if step % 4 == 0:
                run.model[0].weight.data[0] = math.nan
            run.train(1)
    assert "went back to step 0" in run.of_kind("rollback")[-1].message
    assert run.losses(torch.randn(256, 4)).mean() < 0.05


def test_a_leap_of_the_weights_is_not_hidden_by_a_restore_point_just_after_it():
    model = nn.Linear(16, 16)
    layers, seen = LayerWatch(model), []
    model.weight.data *= 5  # as the first steps may do
    layers.inspect(remember=True)
    assert not has_leapt(layers)
    model.weight.data *= 20
    for _ in range(3):
        seen.append(has_leapt(layers))
        assert layers.inspect(remember=True) is None
    assert seen == [True, True, False]
