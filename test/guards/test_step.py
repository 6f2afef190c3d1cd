"""The guards of items and of the step."""

import math
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import nn

from ballast.errors import InputError
from ballast.guards import Guard
from ballast.guards.step.clipping import AdaptiveClip, UpdateCap
from ballast.guards.step.culprits import bisect
from ballast.system import compat, devices
from regression import Regression
from support import same_tensors

pytestmark = pytest.mark.torch

IDS = list("abcdefgh")
FAULTS = {
    "non-finite loss": lambda run, batch: run.losses(batch + math.inf),
    "non-finite gradient": lambda run, batch: (0 * run.losses(batch)).sqrt(),
    # Batch norm maps these to finite outputs, but their variance overflows.
    "runaway buffers": lambda run, batch: run.model(batch * 1e25)[:, 0].square(),
    "diverging loss": lambda run, batch: 1e6 * (1 + run.losses(batch)),
}


def require(precision, device):
    try:
        devices.check_precision(device, precision)
    except InputError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_skipped_step_changes_nothing_and_blames_no_item(fault, precision, device):
    require(precision, device)
    run = Regression(device, precision=precision)
    for _ in range(12):
        run.step()
    before = run.state()
    for _ in range(2):
        result = run.step(lambda batch: FAULTS[fault](run, batch), ids=IDS)
        assert not result.applied
        assert "the data is not to blame" in result.events[0].message
    assert precision != "fp32" or fault in result.events[0].message
    assert same_tensors(run.state(), before)
    assert run.guard.quarantined == []
    assert run.step().applied
    assert not same_tensors(run.state(), before)


@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.LayerNorm])
@pytest.mark.parametrize("symptom", ["input", "loss", "mean loss", "gradient"])
def test_the_step_is_redone_without_the_culprits(norm, symptom):
    run, twin = Regression(norm=norm), Regression(norm=norm)
    batch = run.batch.clone()
    batch[[2, 5], 1] = math.nan if symptom == "input" else 0

    def losses(batch):
        sound = batch[:, 1] != 0
        if symptom == "gradient":
            return (run.losses(batch) * sound).sqrt().square()
        return (run.losses(batch) / sound).mean() if symptom == "mean loss" else run.losses(batch) / sound

    result = run.step(losses, batch, ids=IDS)
    assert result.applied
    assert [event.ids for event in result.events] == [["c", "f"]]
    assert result.loss == pytest.approx(twin.step(batch=batch[[0, 1, 3, 4, 6, 7]]).loss)
    torch.testing.assert_close(run.model[1].state_dict(), twin.model[1].state_dict())
    torch.testing.assert_close(run.model[0].weight, twin.model[0].weight)


def test_a_second_offence_means_quarantine_and_no_more_repeated_passes():
    run, sizes = Regression(), []
    run.batch[3] = math.nan
    for quarantined in ([], ["d"]):
        run.step(ids=IDS)
        assert run.guard.quarantined == quarantined
    assert not run.step(lambda batch: sizes.append(len(batch)) or run.losses(batch), ids=IDS).events
    assert sizes == [7]


def test_items_are_numbered_across_batches():
    run = Regression()
    spoilt = run.batch.clone()
    spoilt[2] = math.nan
    assert run.guard.step(run.losses, run.batch, spoilt).events[0].ids == ["item 10"]


@dataclass(frozen=True)
class Record:
    x: torch.Tensor
    names: list


Pair = namedtuple("Pair", "x names")


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: [x, IDS], tuple),
        (lambda x: {"in": {"x": x}, "names": IDS, "rate": 8000}, lambda b: (b["in"]["x"], b["names"])),
        (lambda x: Record(x, IDS), lambda b: (b.x, b.names)),
        (lambda x: Pair(x, IDS), lambda b: (b.x, b.names)),
    ],
)
def test_batches_of_the_usual_shapes_are_taken_apart(pack, unpack):
    run, seen = Regression(), []
    run.batch[0] = math.nan
    assert run.step(lambda b: seen.append(unpack(b)[1]) or run.losses(unpack(b)[0]), pack(run.batch)).applied
    assert seen[-1] == IDS[1:]


def test_ids_that_do_not_match_the_batch_are_refused():
    with pytest.raises(ValueError, match="3 ids for 8 items"):
        Regression().step(ids=IDS[:3])


@pytest.mark.parametrize("bad", [{0}, {63}, {7, 8, 40}])
def test_bisection_takes_few_passes(bad):
    passes = []
    found = bisect(range(64), lambda group: passes.append(group) or bool(bad & set(group)), limit=32)
    assert set(found) == bad
    assert len(passes) <= 12 * len(bad)


def test_a_disabled_guard_lets_the_damage_through_and_clips_at_five():
    run = Regression(enabled=False)
    for _ in range(15):
        run.step(lambda batch: 1e4 * run.losses(batch))
    assert run.applied_norm() == pytest.approx(5, rel=1e-4)
    assert run.step(lambda batch: math.nan * run.losses(batch)).applied
    assert run.model[0].weight.isnan().all()


def test_a_buffer_that_never_was_finite_is_no_fault():
    run = Regression()
    run.model.register_buffer("mask", torch.tensor([0, -math.inf]))
    assert run.step().applied


def test_accumulating_equals_one_large_batch():
    whole, parts = (Regression(optimizer=torch.optim.SGD, norm=nn.LayerNorm) for _ in range(2))
    whole.step()
    parts.guard.step(parts.losses, *parts.batch.split(3))
    torch.testing.assert_close(parts.state(), whole.state())


@pytest.mark.parametrize("usual", [1e-3, 1e3])
def test_clipping_follows_recent_norms(usual):
    run = Regression(optimizer=torch.optim.SGD, lr=0)

    def steeper(factor):
        return lambda batch: (losses := run.losses(batch)).detach() + factor * (losses - losses.detach())

    for _ in range(11):
        norm = run.step(steeper(usual)).grad_norm
    assert run.applied_norm() == pytest.approx(norm, rel=1e-4)
    assert run.step(steeper(100 * usual)).grad_norm == pytest.approx(100 * norm, rel=1e-4)
    assert run.applied_norm() == pytest.approx(2 * norm, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=["plain", "fused"])
@pytest.mark.parametrize(("weight", "passed"), [(50, 50), (3000, 200)])
def test_a_gradient_that_its_loss_accounts_for_is_not_muted(weight, passed, options):
    if options and compat.TORCH_VERSION < (2, 4):
        pytest.skip("this torch has no fused SGD")
    run = Regression(optimizer=partial(torch.optim.SGD, momentum=1e-9, **options), lr=1e-5)
    for _ in range(11):
        norm = run.step().grad_norm
    assert not run.step(lambda batch: weight * run.losses(batch)).events
    applied = torch.cat([state["momentum_buffer"].flatten() for state in run.optimizer.state.values()])
    assert applied.norm().item() == pytest.approx(passed * norm, rel=1e-2)


def test_spikes_that_keep_coming_do_not_raise_the_clip():
    clip = AdaptiveClip()
    for step in range(1000):
        clip.observe(1e6 if step % 20 == 19 else 1.0, loss=1.0)
    assert clip.limit(1.0) == 4


def test_no_update_moves_a_tensor_by_more_than_half_its_size():
    run = Regression(lr=100)
    before = run.model[0].weight.detach().clone()
    run.step()
    assert (run.model[0].weight - before).norm().item() == pytest.approx(before.norm().item() / 2, rel=1e-3)


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=["plain", "fused"])
def test_calm_updates_are_seldom_measured_but_a_leap_of_the_rate_is_capped(options, monkeypatch):
    if options and compat.TORCH_VERSION < (2, 4):
        pytest.skip("this torch has no fused AdamW for a CPU")
    torch.manual_seed(0)
    model, measure, measured = nn.Linear(400, 400), UpdateCap.measure, []
    monkeypatch.setattr(UpdateCap, "measure", lambda *args: measured.append(1) or measure(*args))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, **options)
    guard = Guard(model, optimizer)
    for _ in range(43):
        guard.step(lambda x: model(x).square().mean(dim=1), torch.randn(32, 400))
    assert 6 <= len(measured) < 15
    optimizer.param_groups[0]["lr"], before = 10.0, model.weight.detach().clone()
    guard.step(lambda x: model(x).square().mean(dim=1), torch.randn(32, 400))
    assert (model.weight - before).norm().item() == pytest.approx(0.05 * 400 / 2, rel=1e-3)


def test_an_fp16_overflow_is_redone_at_a_lower_scale(device):
    require("fp16", device)
    plain, half = (Regression(device, torch.optim.SGD, precision=name) for name in ("fp32", "fp16"))
    for run in (plain, half):
        assert run.step(lambda batch, run=run: 1000 * run.losses(batch)).applied
    assert not half.events
    assert half.guard.state_dict()["stepper"]["precision"]["scale"] < 2**10
    torch.testing.assert_close(half.model[0].weight, plain.model[0].weight, atol=1e-3, rtol=0)


class Steep(nn.Module):
    """The identity, but on the way back its gradient passes through values that no fp16 scale can hold."""

    def __init__(self, _):
        super().__init__()

    def forward(self, values):
        return values * 1e-4 * 1e-3 * 1e3 * 1e4


def test_a_loss_scale_that_keeps_falling_ends_in_fp32_with_the_layer_named(device):
    require("fp16", device)
    run = Regression(device, norm=Steep, precision="fp16")
    assert all(run.step().applied for _ in range(8))
    assert [(event.kind, event.module) for event in run.events] == [("precision", "1")] * 5
    assert run.events[-1].message.endswith("all steps are now in fp32")


def test_a_step_that_fails_only_in_bf16_is_redone_in_fp32(device):
    require("bf16", device)
    plain, low = Regression(device), Regression(device, precision="bf16")
    low.model[3].register_forward_hook(lambda _, __, y: y * math.inf if y.dtype == torch.bfloat16 else y)
    plain.step()
    (event,) = low.step().events
    assert event.kind == "precision"
    assert same_tensors(low.state(), plain.state())


def test_a_batch_that_does_not_fit_is_taken_in_pieces_with_the_same_result():
    whole, tight = (Regression(optimizer=torch.optim.SGD, norm=nn.LayerNorm) for _ in range(2))

    def greedy(batch):
        torch.empty(2**60 * (len(batch) > 3), dtype=torch.uint8)
        return tight.losses(batch)

    whole.step()
    assert [event.message for event in tight.step(greedy).events] == [
        "ran out of memory, and took the step in 4 pieces"
    ]
    torch.testing.assert_close(tight.state(), whole.state())


def test_an_item_that_does_not_fit_alone_is_left_out():
    run = Regression(norm=nn.LayerNorm)
    run.batch[4, 0] = 77

    def greedy(batch):
        torch.empty(2**60 * (77 in batch), dtype=torch.uint8)
        return run.losses(batch)

    result = run.step(greedy, ids=IDS)
    assert result.applied
    assert result.events[0].ids == ["e"]


def test_other_errors_are_the_callers():
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        Regression().step(batch=torch.zeros(3, 5))


@pytest.mark.parametrize(
    "message",
    [
        "FIND was unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    ],
)
def test_an_error_of_cudnn_is_one_of_memory_if_less_data_is_spared_it(message):
    run = Regression(norm=nn.LayerNorm)

    def failing(most, batch):
        if len(batch) > most:
            raise RuntimeError(message)
        return run.losses(batch)

    assert "in 4 pieces" in run.step(partial(failing, 3)).events[0].message
    if "ALLOCATION" not in message:
        with pytest.raises(RuntimeError, match=message):
            run.step(partial(failing, 0))
