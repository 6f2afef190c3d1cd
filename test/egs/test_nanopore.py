"""The whole recipe, on a pore that is learned in seconds."""

import json
import shutil

import pytest

from ballast.data.corpus.tables import read_transcripts
from ballast.decode.results import read_scores
from ballast.errors import InputError
from ballast.system.installed import k2_is_installed
from nanopore_support import some_reads, write_batched, write_table
from support import ROOT, Recipe, ballast, decode, read_jsonl, run

pytestmark = pytest.mark.torch

SMALL = "model.options={dim: 24, layers: 2} train.epochs=4 train.batch_seconds=0.8 optim.lr=0.02"


def test_the_recipe_calls_simulated_reads_and_says_that_they_are(tmp_path, capsys):
    recipe = Recipe(tmp_path / "work")
    options = ["--corpus", write_table(tmp_path / "pore").parent, "--simulated-reads", 5, "--nj", 1]
    output = run(ROOT / "egs/nanopore/run.sh", "--work-dir", recipe.root, *options, "--set", SMALL).stdout
    assert ("so this run uses CTC" in output) != k2_is_installed()
    assert ("flip-flop loss" in recipe.events("phase")[1]["message"]) == k2_is_installed()
    assert recipe.events("phase")[1]["workers"] == 2

    *_, rate, _, errors, _, bases, _ = (recipe.exp / "RESULTS").read_text().splitlines()[-1].split()[:7]
    assert float(rate) < 45
    folder = recipe.exp / "decode_test_simulated_greedy"
    scores = read_jsonl(folder / "reads.jsonl")
    assert sum(read["bases"] for read in scores) == int(bases.rstrip(","))
    assert sum(read["ins"] + read["del"] + read["sub"] for read in scores) == int(errors)
    assert "simulated reads: median" in (recipe.exp / "report.html").read_text()
    assert json.loads((recipe.exp / "onnx/ballast.json").read_text())["subsampling"] == 1 / 8

    ballast("basecall", recipe.exp, recipe.data / "simulated/test.hdf5")
    assert capsys.readouterr().out == (folder / "calls.fastq").read_text()
    reads = some_reads(2)
    reads[0]["range"] = 0.0
    with pytest.raises(SystemExit, match="2"):
        ballast("basecall", recipe.exp, write_batched(tmp_path / "mine.hdf5", reads))
    printed = capsys.readouterr()
    assert printed.out.startswith("@read01\n") and "left out read00" in printed.err
    if k2_is_installed():
        with pytest.raises(InputError, match="needs a CTC model"):
            ballast("transcribe", recipe.exp, tmp_path / "mine.hdf5")

    # Without the list of reads that its own decoder goes by, the chunks are decoded like any utterances.
    (recipe.data / "dev/reads.scp").unlink()
    shutil.copy(recipe.exp / "config.yaml", recipe.root / "conf.yaml")
    chunks = read_scores(decode(recipe, recipe, "dev"))
    assert chunks.counts.keys() == read_transcripts(recipe.data / "dev/text").keys()
    assert chunks.total.rate < 45
