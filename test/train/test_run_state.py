import copy
import json
from dataclasses import asdict

from ballast.data.batches.sampler import PlannedBatch, Position, Reshuffle
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.dev_watch import DevScore
from ballast.guards.run.rounds import Contribution
from ballast.storage.records import from_json
from ballast.train.state.run_state import Action, RunState


def work_an_epoch(state, error, culprit):
    epoch = state.progress.position.epoch
    last = PlannedBatch(None, Position(epoch, 9), Position(epoch + 1, 0), epoch + 1.0)
    state.progress.advance(10, last, updates=20, bytes_exchanged=5)
    for _ in range(10):
        state.supervisor.observe(StepStats(True, error / 10, 1.0, 0.01, 0.1), print)
    state.supervisor.add_restore_point(state.progress.step)
    state.quarantine.blame([culprit, culprit])
    state.round_judge.accept({0: Contribution(error, 1.0)})
    state.round_judge.count_rejection()
    state.dev_watch.look_for_damage(DevScore(error / 10, error), state.supervisor.history)
    state.snapshots.add(state.progress.step, DevScore(error / 10, error), keep=3)
    state.tally.add([Action.CLIPPED])


def test_each_part_rewinds_what_it_should_and_no_more():
    state = RunState.at_start(chance_loss=4.0)
    work_an_epoch(state, 30, "a")
    then = copy.deepcopy(state)
    work_an_epoch(state, 20, "b")
    state.phase.warm_end = "it is ready"
    state.rewind(then)

    progress = state.progress
    assert (progress.step, progress.updates, progress.bytes_exchanged) == (20, 40, 10)
    assert (progress.position, progress.epochs_seen, progress.reshuffles) == ((1, 0), 1, [Reshuffle(1, 0, 1)])
    assert (state.snapshots.steps, state.snapshots.best.step) == ([10], 20)
    assert (state.supervisor.history, state.supervisor.restore_points) == (
        then.supervisor.history,
        [(10, 10, 0.1)],
    )
    assert (state.quarantine.names(), state.dev_watch, state.phase.warm_end) == (["a"], then.dev_watch, None)
    assert (state.round_judge.sizes, state.round_judge.rejections) == ([30], 0)
    assert state.counts() == {"clipped": 2, "rollback": 1, "quarantine": 1}

    untouched = copy.deepcopy(then)
    work_an_epoch(state, 25, "c")
    assert then == untouched  # so a run can return to it again


def test_a_rollback_in_stage_6_does_not_reopen_the_warm_start():
    state = RunState()
    state.phase.warm_end, state.phase.workers = "it is ready", 2
    state.rewind(RunState())
    assert state.phase.warm_end == "it is ready"


def test_the_state_comes_back_from_json_with_its_types():
    state = RunState.at_start(chance_loss=4.0)
    work_an_epoch(state, 30, "a")
    state.rewind(copy.deepcopy(state))
    loaded = from_json(RunState, json.loads(json.dumps(asdict(state))))
    assert loaded == state
    assert (loaded.progress.reshuffles[0].salt, loaded.supervisor.restore_points[0].age) == (1, 10)
    assert next(iter(loaded.tally.counts)) is Action.CLIPPED
