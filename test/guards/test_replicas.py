"""Guard under DistributedDataParallel, on two real processes of which one has a fault."""

import json
import sys

import pytest

from support import ROOT, started

pytestmark = pytest.mark.torch


@pytest.fixture(scope="session")
def ranks(shared):
    def train(recipe):
        command = [sys.executable, ROOT / "test/ddp_loops.py", recipe.root]
        with (
            (recipe.root / "log").open("w") as log,
            started(*command, 0, stderr=log) as first,
            started(*command, 1, stderr=log) as second,
        ):
            assert first.wait() == second.wait() == 0, (recipe.root / "log").read_text()[-3000:]

    return [json.loads((shared("ddp", train).root / f"{rank}.json").read_text()) for rank in range(2)]


def events_of(run):
    return [event for *_, events in run["steps"] for event in events]


def test_all_ranks_reach_one_verdict_and_hold_one_model(ranks):
    for name in set(ranks[0]) - {"plain", "exception"}:
        assert ranks[0][name] == ranks[1][name], name


def test_a_healthy_run_trains_as_plain_ddp_does(ranks):
    assert ranks[0]["healthy"]["weights"] == pytest.approx(ranks[0]["plain"]["weights"], abs=1e-5)
    assert not events_of(ranks[0]["healthy"])


@pytest.mark.parametrize(
    ("name", "count"), [("bad item", 1), ("static graph", 1), ("bad batches", 16), ("sparse", 16)]
)
def test_bad_items_on_one_rank_cost_no_step(ranks, name, count):
    run = ranks[0][name]
    assert [applied for applied, *_ in run["steps"]] == [True] * 160
    assert len(run["quarantined"]) == count and "1-3" in run["quarantined"]
    assert events_of(run)[0][1].startswith("rank 1 ")
    assert float(run["steps"][-1][1]) < 0.1


def test_a_pass_that_fails_with_no_item_to_blame_is_skipped_everywhere(ranks):
    run = ranks[0]["one bad pass"]
    assert [step for step, (applied, *_) in enumerate(run["steps"]) if not applied] == [120]


@pytest.mark.parametrize(("name", "module"), [("nan weight", "hidden"), ("large weights", "output")])
def test_damage_on_one_rank_rolls_all_back(ranks, name, module):
    run = ranks[0][name]
    assert [named for kind, _, named in events_of(run) if kind == "rollback"] == [module]
    assert float(run["steps"][-1][1]) < 0.1


def test_all_ranks_give_up_together_and_name_the_one_that_fails(ranks):
    assert "rollbacks did not help" in (ending := ranks[0]["always failing"]["ending"])
    assert "(rank 1)" in ending


def test_an_exception_on_one_rank_ends_the_others_step(ranks):
    assert "unsupported operand" in ranks[1]["exception"]["ending"]
    assert ranks[0]["exception"]["ending"].startswith("rank 1 failed in Guard.step with TypeError")
