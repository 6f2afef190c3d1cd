"""That the benchmarks run and add up. Their figures are no business of a test."""

import re
import subprocess
from itertools import accumulate

import pytest

from ballast.config.files import load_config
from ballast.data.batches.sampler import Sampler
from ballast.system.installed import k2_is_installed
from ballast.train.inputs import Inputs
from published_models import publish
from support import ROOT, run


def test_each_ratio_of_the_race_is_that_of_its_two_speeds(recipe):
    command = [ROOT / "bench/training.py", recipe.root, recipe.root / "conf.yaml", "--set=train.epochs=100"]
    output = run(*command, "--epochs=1", "--only=loops").stdout
    figures = {row: float(x.replace(",", "")) for row, x in re.findall(r"\| (.+) \| ([\d.,]+) \(", output)}
    loss = "k2" if k2_is_installed() else "torch"
    for row, names in {
        f"Guards on against guards off, {loss}'s loss": (f"ballast-{loss}", "unguarded"),
        "Ballast against bare, torch's loss": ("ballast-torch", "bare"),
        f"Ballast against bare, {loss}'s loss": (f"ballast-{loss}", "bare"),
        f"Ballast against stock, both on {loss}'s loss": (f"ballast-{loss}", "stock"),
    }.items():
        ours, theirs = (figures[f"Times real time: {name}"] for name in names)  # rounded to whole numbers
        assert (
            0 < (ours - 0.5) / (theirs + 0.5) - 5e-4 <= figures[row] <= (ours + 0.5) / (theirs - 0.5) + 5e-4
        )

    data = Inputs(recipe.config(), recipe.paths()).train
    batches = [
        data.frames[batch.indices] for batch in Sampler(data.frames, data.utterance_of, 600, 0).epoch(0)
    ]
    padding = sum((frames.max() - frames).sum() for frames in batches)
    assert figures["Padding, %"] == pytest.approx(
        100 * padding / (padding + sum(map(sum, batches))), abs=0.05
    )
    assert not list(recipe.root.glob("bench-*"))


def test_a_speed_is_an_epochs_audio_over_its_time_and_the_first_epoch_is_left_out(
    trained, monkeypatch, tmp_path
):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from race import ratio
    from training import Track

    track = Track(trained.data, trained.root / "conf.yaml", "", tmp_path, epochs=2)
    ours, theirs = track.ballast("ours"), track.baseline("bare")
    seconds = [track.train.frames[track.sampler.epoch(epoch).order].sum() / 100 for epoch in range(3)]
    heard = [ours.audio_at(check) for check in trained.events("dev")[:3]]
    assert heard == pytest.approx(list(accumulate(seconds)))
    ours.laps, theirs.laps = [(9, 40), (10, 80), (12, 120)], [(1, 40), (3, 80), (11, 120)]
    assert (ours.speeds, theirs.speeds) == ([40, 20], [20, 5])
    assert ratio(ours, theirs) == "3.000 (2.000 to 4.000)"


def test_the_projection_follows_from_bytes_and_seconds(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from sizing import project

    # Eight GPUs each send 14/8 of 125 MB, which takes 1.75 s at 1 Gbit/s, against 7 steps of 0.25 s.
    row = next(line for line in project(125_000_000, 0.25, {8: 7}, 0.2) if line.startswith("| 8 |"))
    cells = row.strip("| ").split(" | ")
    assert cells[1] == "50.0%, 87.5%"
    assert float(cells[-2]) == pytest.approx(1 / (0.2 + 0.8 / 8 * 1.01), abs=0.05)


def test_the_warm_start_is_a_smaller_share_of_a_larger_corpus(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    from sizing import warm_share_of

    config = load_config(None, "train.epochs=10 train.batch_seconds=360")  # ten steps an hour
    assert [warm_share_of(config, hours, 1000) for hours in (10, 100, 1000)] == [0.2, 0.1, 0.01]
    assert warm_share_of(load_config(None, "parallel.warm_share=0.3"), 1000, 1000) == 0.3


def test_two_hosts_train_through_a_cut_of_their_link(recipe):
    if subprocess.run("unshare --net tc qdisc show", shell=True, capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    command = [ROOT / "bench/network.py", recipe.root, recipe.root / "conf.yaml", "--set=train.epochs=20"]
    output = run(*command, "--only=cuts", "--cuts=20").stdout
    assert re.search(r"A cut of 20 s: [1-9] restarts, and the same final weights", output)


def test_the_guards_do_no_harm_to_the_quick_loops(tmp_path):
    names = ["rare_class", "weights_from_zero", "cyclic_rate", "lazy_layers", "sorted_by_scale"]
    names += ["matrix_factorisation"]
    assert "0 of 6 runs harmed" in run(ROOT / "bench/harmless.py", tmp_path, "--only", *names).stdout


def test_the_guards_do_no_harm_to_a_mix_of_easy_and_hard_speech(tmp_path, corpora):
    output = run(ROOT / "bench/harmless.py", tmp_path, "--corpora", corpora, "--only", "mixed").stdout
    assert "0 of 1 runs harmed" in output
    assert float(re.search(r"\| mixed \| \S+ \| (\S+)", output)[1]) < 40


def test_time_to_accuracy_is_that_of_the_first_dev_check_as_good_as_the_stock_loops_last(recipe):
    stock = "--stock=model.class=conformer model.options={dim: 16, layers: 1, heads: 2, frontend_channels: 4}"
    command = [ROOT / "bench/accuracy.py", recipe.root, recipe.root / "conf.yaml", stock]
    output = run(*command, "--rates", "0.003", "--cores=1", "--shorten=2").stdout
    ours, theirs = (
        re.findall(r"\| ([\d.]+) \| ([\d.]+) \|", part) for part in output.split("It ended after")
    )
    final = float(theirs[0][1])
    assert len(ours) == 2 and f"stock ended on {final:.2f}%" in output
    own, given = map(float, re.search(r"after ([\d.]+) s. The stock loop gets ([\d.]+) s", output).groups())
    assert given == pytest.approx(2 * own, abs=0.2)
    reached = [f"after {seconds} s, or" for seconds, error in ours if float(error) <= final]
    assert (reached[0] if reached else "never reached") in output
    assert (recipe.root / "exp/accuracy/final").is_dir()


def test_an_imported_model_is_compared_with_the_library_and_faults_are_counted(recipe):
    publish("wav2vec2", recipe.root / "source")
    corpus = recipe.data / "train"
    command = [ROOT / "bench/published.py", recipe.root / "source", corpus, "--utterances=5", "--draws=2"]
    run("ballast", "import", recipe.root / "source", "--out", recipe.root / "model")
    run(ROOT / "steps/make_graph.sh", corpus, recipe.root / "model/lang", recipe.root / "graph")
    output = run(*command, "--graph", recipe.root / "graph").stdout
    assert "| Ballast, with the language model |" in output
    assert "the same in 5 of 5 utterances" in output
    rows = {kind: int(total) for kind, total in re.findall(r"\| ([A-Z][a-z ]+) \| (\d+) \| \d+ \|", output)}
    utterances = len((corpus / "text").read_text().splitlines())
    assert rows == {"Cut in half": 4, "Swapped": 4, "Right": 2 * utterances - 8}
