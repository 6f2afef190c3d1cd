import pytest

from ballast.errors import InputError
from ballast.report.status import describe_experiment
from ballast.storage.locking import lock_experiment


def test_a_run_under_way_shows_its_phase_progress_and_time_left(recipe):
    recipe.warm_start()
    with (recipe.exp / "metrics.jsonl").open("a") as file:
        file.write('{"step": 20, "epoch": 2, "loss": 0.5, "seconds_left": 3725}\n{"half a li')
    assert dict(describe_experiment(recipe.exp))["State"].startswith("not running")
    with lock_experiment(recipe.exp):
        shown = dict(describe_experiment(recipe.exp))
    assert shown["State"] == "training"
    assert shown["Phase"].startswith("warm start on one worker")
    assert shown["Progress"].startswith("epoch 2.0 of 4 (50%), step 20, loss 0.500")
    assert shown["Time left"].startswith("1:02:05")
    assert "the warm start is over" in shown["Events"]


def test_a_finished_run_names_its_model(trained):
    shown = dict(describe_experiment(trained.exp))
    assert shown["State"].endswith("exp/ctc/final")
    assert "Time left" not in shown


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no experiment"):
        list(describe_experiment(tmp_path))
