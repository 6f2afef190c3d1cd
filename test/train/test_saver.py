import threading

import pytest
import torch

from ballast.guards.step.stepper import PlainStepper
from ballast.parallel.group import WorkerGroup
from ballast.train.state import checkpoints
from ballast.train.state.checkpoints import WorkerState, find_checkpoint
from ballast.train.state.run_state import Action, Progress, RunState
from ballast.train.state.saver import Saver

LAYER = torch.nn.Linear(1, 1)
STEPPER = PlainStepper(LAYER, torch.optim.SGD(LAYER.parameters(), 0.1)).state()


def test_a_checkpoint_holds_its_own_step_while_training_goes_on(tmp_path, monkeypatch):
    disk_is_ready, write = threading.Event(), checkpoints.write_part
    monkeypatch.setattr(checkpoints, "write_part", lambda *args: disk_is_ready.wait(60) and write(*args))
    saver, state, weight = (
        Saver(tmp_path, WorkerGroup(), keep=2),
        RunState(progress=Progress(step=5)),
        torch.ones(3),
    )
    saver.checkpoint(state, WorkerState({"w": weight}, {"w.m": weight}, STEPPER))
    saver.poll()
    weight += 1
    state.tally.add([Action.SKIP])
    assert find_checkpoint(tmp_path)[0] is None
    disk_is_ready.set()
    saver.finish()
    checkpoint, _ = find_checkpoint(tmp_path)
    assert (checkpoint.state, checkpoint.weights()["w"].tolist()) == (
        RunState(progress=Progress(step=5)),
        [1, 1, 1],
    )


def test_a_failed_write_is_raised_and_no_checkpoint_follows_it(tmp_path):
    (tmp_path / "restore_points").write_text("in the way")
    saver, mine = Saver(tmp_path, WorkerGroup(), keep=2), WorkerState({"w": torch.ones(3)}, {}, STEPPER)
    saver.restore_point(RunState(progress=Progress(step=5)), mine)
    saver.checkpoint(RunState(progress=Progress(step=5)), mine)
    with pytest.raises(OSError):
        saver.finish()
    saver.close()
    assert find_checkpoint(tmp_path)[0] is None
