import copy
import json
import math
import sys

import pytest
import torch
from torch import nn

from ballast.guards import Guard
from ballast.train.optimizer import optimizer_tensors
from support import run, same_tensors


class Setup:
    def __init__(self, device="cpu", optimizer=torch.optim.AdamW, norm=nn.BatchNorm1d, **options):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 8), norm(8), nn.Linear(8, 1)).to(device)
        self.optimizer = optimizer(self.model.parameters(), lr=0.01)
        self.guard = Guard(self.model, self.optimizer, **options)
        self.batch = torch.randn(6, 4, device=device)

    def losses(self, batch):
        return (self.model(batch)[:, 0] - 1).square()

    def step(self, factor=1.0):
        return self.guard.step(lambda batch: factor * self.losses(batch), self.batch)

    def state(self):
        return copy.deepcopy(dict(self.model.state_dict()) | optimizer_tensors(self.optimizer))

    def applied_norm(self):
        return torch.cat([parameter.grad.flatten() for parameter in self.model.parameters()]).norm().item()


FAULTS = {
    "loss": lambda setup, batch: setup.losses(batch + math.inf),
    "gradient": lambda setup, batch: (0 * setup.losses(batch)).sqrt(),
    # Batch norm maps these to finite outputs, but their variance overflows.
    "buffers": lambda setup, batch: setup.losses(batch * 1e25),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("scale_loss", [False, True])
def test_a_skipped_step_changes_nothing(fault, scale_loss, device):
    setup = Setup(device, scale_loss=scale_loss)
    setup.step()
    before, guard_before = setup.state(), setup.guard.state_dict()
    assert setup.guard.step(lambda batch: FAULTS[fault](setup, batch), setup.batch).fault == fault
    assert same_tensors(setup.state(), before)
    assert setup.guard.state_dict() == guard_before
    assert setup.step().fault is None
    assert not same_tensors(setup.state(), before)


def test_the_items_with_a_bad_loss_are_named_across_batches():
    setup = Setup(norm=nn.LayerNorm)
    spoilt = setup.batch.clone()
    spoilt[2] = math.nan
    assert setup.guard.step(setup.losses, setup.batch, spoilt).bad_items == [8]


def test_a_disabled_guard_lets_the_damage_through():
    setup = Setup(enabled=False)
    assert setup.step(math.nan).fault is None
    assert setup.model[0].weight.isnan().all()


def test_a_buffer_that_never_was_finite_is_no_fault():
    setup = Setup()
    setup.model.register_buffer("mask", torch.tensor([0, -math.inf]))
    assert setup.step().fault is None


def test_accumulating_equals_one_large_batch():
    whole, halves = (Setup(optimizer=torch.optim.SGD, norm=nn.LayerNorm) for _ in range(2))
    whole.step()
    halves.guard.step(halves.losses, *halves.batch.split(3))
    torch.testing.assert_close(halves.state(), whole.state())


@pytest.mark.parametrize("usual", [1e-3, 1e3])
def test_clipping_follows_recent_norms(usual):
    setup = Setup(optimizer=lambda parameters, lr: torch.optim.SGD(parameters, lr=0))
    for _ in range(11):
        norm = setup.step(usual).grad_norm
    assert setup.applied_norm() == pytest.approx(norm, rel=1e-4)
    assert setup.step(100 * usual).grad_norm == pytest.approx(100 * norm, rel=1e-4)
    assert setup.applied_norm() == pytest.approx(2 * norm, rel=1e-4)


def test_a_disabled_guard_clips_at_five():
    setup = Setup(enabled=False)
    for _ in range(15):
        setup.step(1e4)
    assert setup.applied_norm() == pytest.approx(5, rel=1e-4)


def test_an_fp16_overflow_is_redone_at_a_lower_scale():
    plain, scaled = Setup(optimizer=torch.optim.SGD), Setup(optimizer=torch.optim.SGD, scale_loss=True)
    plain.step(8)
    result = scaled.guard.step(lambda batch: 8 * scaled.losses(batch).half().float(), scaled.batch)
    assert result.fault is None
    assert scaled.guard.state_dict()["loss_scale"]["scale"] == 4096  # the first at which 8 x scale fits
    torch.testing.assert_close(scaled.state(), plain.state())


def test_the_state_survives_json():
    first, second = Setup(scale_loss=True), Setup(scale_loss=True)
    for _ in range(3):
        first.step()
    second.guard.load_state_dict(json.loads(json.dumps(first.guard.state_dict())))
    assert second.guard.state_dict() == first.guard.state_dict() != Setup(scale_loss=True).guard.state_dict()


def test_guards_need_no_speech_library():
    modules = run(sys.executable, "-c", "import sys, ballast.guards; print(*sys.modules)").stdout.split()
    assert not {"lhotse", "k2", "kaldiio", "sentencepiece", "pydantic"} & set(modules)
