import shutil

import pytest

from ballast.system.installed import k2_is_installed
from support import ROOT, refusal, run

RUN_SH = ROOT / "egs/yesno/run.sh"


def test_the_stages_run_from_anywhere_with_awkward_paths_and_again(prepared, tmp_path):
    recipe = prepared.copy_to(tmp_path / "my work/it's $JOB")
    shutil.copy(ROOT / "test/user_models.py", tmp_path / "mine.py")
    command = [RUN_SH, "--stage", 2, "--work-dir", "my work/it's $JOB", "--exp", "exp/a JOB", "--nj", 2]
    command += ["--config-yaml", "my work/it's $JOB/conf.yaml", "--set", "model.class=mine:Plain"]
    command += ["--set", "train.epochs=3"]
    first = run(*command, cwd=tmp_path)
    assert first.stderr == ""
    results = (recipe.root / "exp/a JOB/RESULTS").read_text().splitlines()
    methods = ["greedy", *["graph"] * k2_is_installed()]
    folders = {f"exp/a JOB/decode_{name}_{method}" for name in ("dev", "test") for method in methods}
    assert {line.split("] ")[1] for line in results} == folders
    assert "decode_test_" in results[-1]
    assert (recipe.root / "exp/a JOB/report.html").exists()
    assert (recipe.root / "exp/a JOB/onnx/model.onnx").exists()
    assert first.stdout.splitlines()[-1] == results[-1]
    assert recipe.metrics("a JOB")[-1]["epoch"] == 3

    again = run(*command, "--nj", 1, cwd=tmp_path).stdout
    assert "training is already over" in again
    assert again.splitlines()[-1] == results[-1]


@pytest.mark.torch
@pytest.mark.skipif(k2_is_installed(), reason="k2 is installed")
def test_without_k2_stages_7_and_8_use_flashlight_and_complain_of_nothing(trained, tmp_path):
    recipe = trained.copy_to(tmp_path / "work")
    assert run(*recipe.run_sh("--stage", 7, "--stop-stage", 8, "--nj", 1)).stderr == ""
    results = (recipe.exp / "RESULTS").read_text().splitlines()
    assert {line.split()[-1] for line in results} == {
        f"exp/ctc/decode_{name}_{method}" for name in ("dev", "test") for method in ("greedy", "graph")
    }
    assert "prior_weight" in (recipe.exp / "decode_dev_graph/log/tune.log").read_text()


@pytest.mark.parametrize("name", [path.parent.name for path in sorted(ROOT.glob("egs/*/run.sh"))])
def test_help_lists_the_options(name):
    shown = run(ROOT / "egs" / name / "run.sh", "--help").stdout
    for option in (
        "stage",
        "stop-stage",
        "corpus",
        "work-dir",
        "exp",
        "config-yaml",
        "set",
        "nj",
        "num-jobs",
        "init",
    ):
        assert f"--{option} " in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--stag", 1], "did you mean --stage?"),
        (["--stage", "two"], "--stage takes a number"),
        (["--stage", 5, "--stop-stage", 4], "after --stop-stage"),
        (["--nj", 0], "--nj takes a whole number"),
        (["--set", "a.b=1", "c.d=2"], "unexpected argument 'c.d=2'"),
        (["--set", "train.epoch=1"], "did you mean train.epochs?"),
        (["--set", "model.options.dims=1"], "did you mean dim?"),
        (["--corpus", "nowhere"], "--corpus nowhere is not a folder"),
        (["--corpus", ".", "--stage", 1], "--corpus should name waves_yesno"),
        (["--config-yaml", "conf/default.yaml"], "did you mean /"),
        (["--init", "nowhere"], "--init nowhere is not a folder"),
        (["--stage", 1], "run stage 0 first"),
        (["--stage", 2], "run stage 1 first"),
        (["--stage", 3], "run stage 1 first"),
        (["--stage", 4], "run stage 2 first"),
        (["--stage", 5], "run stage 3 first"),
        (["--stage", 6], "run stage 3 first"),
        (["--stage", 8], "finish training first"),
    ],
)
def test_bad_input_gets_one_sentence_that_names_the_fix(tmp_path, options, message):
    no_download = ["--url", "file:///nowhere"]
    assert message in refusal(RUN_SH, "--work-dir", "work", *no_download, *options, cwd=tmp_path)


def test_an_experiment_keeps_its_settings_when_the_recipes_defaults_have_changed(recipe):
    """The yesno recipe's own file is nothing like the one that this experiment was begun with."""
    recipe.warm_start()
    command = [ROOT / "egs/yesno/run.sh", "--work-dir", recipe.root, "--stage", 6, "--stop-stage", 6]
    assert "keeps the settings that it was begun with" in run(*command, "--num-jobs", 1).stderr
    assert recipe.events("dev")[-1]["epoch"] == 4
    assert "run again with --stage" in run(*command, "--set", "optim.lr=0.5", status=2).stderr
