"""The guard of the run, around a plain loop."""

import difflib
import json
import math
import re
import sys

import pytest
import torch

from ballast.guards import GaveUp, Guard
from regression import Regression
from support import ROOT, run

DAMAGE = {
    "nan": lambda model: model[0].weight.data[0].fill_(math.nan),
    "huge behind a norm": lambda model: model[0].weight.data.mul_(1e4),
    "large": lambda model: model[3].weight.data.mul_(8),
    "buffer": lambda model: model[1].running_var.fill_(math.nan),
}


@pytest.mark.torch
@pytest.mark.parametrize("optimizer", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_a_healthy_run_is_left_alone(optimizer):
    healthy = Regression(optimizer=optimizer)
    assert healthy.train(600) < 0.05
    assert not healthy.events


@pytest.mark.torch
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_weights_are_rolled_back_and_the_rate_recovers(damage):
    hurt = Regression()
    hurt.train(180)
    DAMAGE[damage](hurt.model)
    assert hurt.train(250) < 0.05
    (rollback,) = hurt.of_kind("rollback")
    assert type(rollback.kind) is str
    assert rollback.module == {"large": "3", "buffer": "1"}.get(damage, "0")
    assert "went back to step 150" in rollback.message
    assert "0.01 again" in hurt.of_kind("rate")[0].message
    assert all(tensor.isfinite().all() for tensor in hurt.state().values())


def test_a_slow_climb_is_undone_from_before_its_onset():
    drifting = Regression(lr=0.003)
    drifting.train(400)
    drifting.optimizer.param_groups[0]["lr"] = 0
    while not drifting.events:
        drifting.model[3].bias.data += 0.002
        drifting.train(1)
    assert "the loss climbed" in drifting.events[0].message
    assert drifting.train(10) < 0.05


def test_a_rate_far_too_high_is_lowered_for_good_and_the_schedulers_is_untouched():
    hasty = Regression(lr=1.0)
    assert hasty.train(500) < 0.05
    assert "for good" in hasty.of_kind("rollback")[0].message
    assert hasty.optimizer.param_groups[0]["lr"] == 1.0


def test_it_gives_up_with_a_sound_model_when_nothing_helps():
    doomed = Regression()
    doomed.train(60)
    doomed.model[2].register_forward_hook(lambda _, __, output: output * math.nan)
    with pytest.raises(GaveUp, match="rollbacks did not help"):
        for _ in range(1000):
            doomed.step()
    assert len(doomed.of_kind("rollback")) == 8
    assert all(tensor.isfinite().all() for tensor in doomed.state().values())


def test_a_rollback_releases_what_the_failing_model_had_quarantined():
    hurt = Regression()
    hurt.train(60)
    for _ in range(2):
        hurt.step(lambda batch: hurt.losses(batch) / (batch[:, 0] != hurt.batch[0, 0]), ids=range(8))
    assert hurt.guard.quarantined == ["0"]
    DAMAGE["nan"](hurt.model)
    assert hurt.step().events[-1].message.endswith("released 0 from quarantine")
    assert hurt.guard.quarantined == []


def test_rare_faults_never_use_up_the_budget():
    unlucky = Regression()
    for _ in range(11):
        unlucky.train(400)
        DAMAGE["nan"](unlucky.model)
    assert unlucky.train(100) < 0.05
    assert len(unlucky.of_kind("rollback")) == 11


@pytest.mark.parametrize("announced", [True, False])
def test_weights_that_are_loaded_on_purpose_are_no_damage_if_announced(announced):
    changed = Regression()
    changed.train(180)
    DAMAGE["large"](changed.model)
    if announced:
        changed.guard.forget_trend()
    changed.train(30)
    assert bool(changed.events) != announced


def test_with_every_item_in_quarantine_each_step_says_so_and_then_it_gives_up():
    barren = Regression()
    barren.batch[:] = math.nan
    for _ in range(2):
        barren.step(ids=range(8))
    (event,) = barren.step(ids=range(8)).events
    assert (event.kind, event.ids) == ("skip", barren.guard.quarantined)
    assert len(event.ids) == 8
    with pytest.raises(GaveUp, match="no item but the 8 in quarantine"):
        for _ in range(30):
            barren.step(ids=range(8))


def test_steps_of_one_quarantined_item_among_sound_ones_never_add_up():
    run = Regression(norm=torch.nn.LayerNorm)
    run.batch[3] = math.nan
    applied = [run.step(batch=run.batch[[n % 4]], ids=[n % 4]).applied for n in range(120)]
    assert applied == [True, True, True, False] * 30


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Lazy modules")
def test_a_lazy_layer_is_guarded_and_one_that_is_built_late_too():
    torch.manual_seed(0)
    model = torch.nn.ModuleList([torch.nn.LazyLinear(1), torch.nn.LazyLinear(1)])
    guard, kinds = Guard(model, torch.optim.SGD(model.parameters(), 0.05)), []
    assert guard.state_dict()["steps"] == 0
    for step in range(200):
        if step == 120:
            model[1].weight.data[0] = math.nan
        layers = model[: 1 + (step >= 20)]
        result = guard.step(lambda x, m=layers: (sum(f(x) for f in m) - x[:, :1]).square(), torch.randn(8, 4))
        kinds += [(event.kind, event.module) for event in result.events]
    assert ("rollback", "1") in kinds
    assert result.loss < 1e-3


def test_restore_points_share_what_is_frozen():
    run = Regression()
    run.model[0].requires_grad_(False)
    run.train(120)
    copies = [stored.model for stored in run.guard._store._copies.values()]
    assert len({id(model["0.weight"]) for model in copies}) == 1
    assert len({id(model["3.weight"]) for model in copies}) == len(copies) == 3


@pytest.mark.torch
def test_the_state_survives_json():
    first, second = Regression(), Regression()
    first.train(70)
    first.batch[0] = math.nan
    for _ in range(2):
        first.step(ids=range(8))
    second.model.load_state_dict(first.model.state_dict())
    second.guard.load_state_dict(json.loads(json.dumps(first.guard.state_dict())))
    assert second.guard.state_dict() == first.guard.state_dict()
    assert second.guard.quarantined == ["0"]
    assert second.step().applied
    DAMAGE["nan"](second.model)
    assert "went back to step 72" in second.step().events[-1].message


@pytest.mark.torch
def test_the_guards_import_only_torch():
    program = "import sys, torch; a = set(sys.modules); import ballast.guards; print(*set(sys.modules) - a)"
    packages = {name.partition(".")[0] for name in run(sys.executable, "-c", program).stdout.split()}
    assert packages - sys.stdlib_module_names == {"ballast"}


def test_the_manuals_example_saves_a_plain_loop_with_five_lines_at_most():
    setup, plain, guarded, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guard.md").read_text(), re.S)
    assert sum(line[0] == "+" for line in difflib.ndiff(plain.splitlines(), guarded.splitlines())) <= 5
    ending = "print(losses((x[:100], y[:100], None)).mean().item())"
    without, result = (run(sys.executable, "-c", setup + loop + ending) for loop in (plain, guarded))
    assert math.isnan(float(without.stdout))
    assert float(result.stdout) < 0.05
    assert "quarantined 123" in result.stderr
