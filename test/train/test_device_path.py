"""What makes a GPU fast, as far as a CPU can show it."""

import gc
import os
import subprocess
import sys
import warnings

import psutil
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten

from ballast.config.files import load_config
from ballast.data.batches.sampler import SHAPES
from ballast.errors import InputError
from ballast.system import compat, devices
from ballast.train.worker import Worker
from support import ROOT, same_tensors

pytestmark = pytest.mark.torch

needs_torch_2 = pytest.mark.skipif(compat.TORCH_VERSION < (2, 4), reason="this torch is too old for it")
CONFORMER = "model.class=conformer model.options={dim: 16, layers: 1, kernel_size: 5, frontend_channels: 4}"
READS = {
    "item",
    "tolist",
    "numpy",
    "cpu",
    "nonzero",
    "equal",
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
}


class ReadCounter(TorchFunctionMode):
    """Follows what would lie on a GPU: the weights, all that was sent there, and all that comes of those."""

    reads = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if any(
            isinstance(arg, torch.nn.Parameter) or hasattr(arg, "is_there") for arg in tree_flatten(args)[0]
        ):
            self.reads += getattr(function, "__name__", "") in READS
            for tensor in filter(torch.is_tensor, tree_flatten(result)[0]):
                tensor.is_there = True
        return result


def watch_steps(monkeypatch, watch):
    """`watch(take_step)` gives a number for each step of a run on one worker, with its loading."""
    numbers, train_on = [], Worker.train_on

    def watched(*args):
        reports = []
        numbers.append(watch(lambda: reports.append(train_on(*args))))
        return reports[0]

    monkeypatch.setattr(Worker, "train_on", watched)
    return numbers


@pytest.mark.parametrize(
    "overrides", ["criterion.consistency=0.2 augment.freq_warp=0.03", f"{CONFORMER} optim.name=sgd"]
)
def test_a_healthy_step_reads_the_device_once(recipe, monkeypatch, overrides):
    def send(tensor, device):
        copy = tensor.clone()
        copy.is_there = True
        return copy

    def count(take_step):
        with ReadCounter() as counter:
            take_step()
        return counter.reads

    monkeypatch.setattr(devices, "to_device", send)
    counts = watch_steps(monkeypatch, count)
    recipe.warm_start(f"{overrides} optim.lr=0.001")
    # The first step fills the optimizer's state. One that is not fused cannot skip a step on the device.
    assert counts[0] == 2 and set(counts[1:]) == {1 if compat.TORCH_VERSION >= (2, 4) else 2}


@needs_torch_2
@pytest.mark.cuda
def test_a_healthy_step_waits_for_the_gpu_once(recipe, monkeypatch):
    def count(take_step):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                take_step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum(
            "synchroniz" in str(w.message) and w.filename.startswith(f"{ROOT}/ballast/") for w in caught
        )

    counts = watch_steps(monkeypatch, count)
    recipe.warm_start(f"{CONFORMER} train.device=cuda optim.lr=0.001")
    assert set(counts[1:]) == {1}


@needs_torch_2
def test_an_update_made_on_the_device_is_the_one_that_the_host_would_make(recipe, monkeypatch):
    steep = "optim.name=sgd optim.lr=0.001 model.class=user_models:Plain train.epochs=2"
    recipe.train(steep, "device")
    monkeypatch.setattr(compat, "can_step_conditionally", lambda *_: False)
    recipe.train(steep)
    assert recipe.events("summary")[0]["counts"]["clipped"] > 0
    torch.testing.assert_close(recipe.final_weights("device"), recipe.final_weights(), rtol=1e-4, atol=1e-6)


def test_sgd_takes_a_weight_that_joins_in_late(recipe):
    recipe.train("model.class=user_models:Late optim.name=sgd train.epochs=1")
    assert recipe.final_weights()["network.gain"] != 1


@needs_torch_2
def test_compiling_meets_few_shapes(recipe, monkeypatch, device):
    graphs, calls, compile_ = [], [], torch.compile

    def backend(graph, _inputs):
        graphs.append(graph)
        return lambda *args: calls.append(1) or graph(*args)

    monkeypatch.setattr(
        torch, "compile", lambda function, **options: compile_(function, backend=backend, **options)
    )
    recipe.train(f"train.compile=true train.batch_seconds=3 train.epochs=6 train.device={device.type}")
    assert 1 < len(graphs) <= SHAPES
    assert len(calls) > 0.6 * recipe.metrics()[-1]["step"]
    assert recipe.events("dev")[-1]["loss"] < recipe.events("dev")[0]["loss"] / 2


@pytest.mark.skipif(compat.TORCH_VERSION >= (2, 4), reason="this torch can compile")
def test_an_old_torch_refuses_to_compile(recipe):
    with pytest.raises(InputError, match=r"train\.compile needs torch 2\.4"):
        recipe.train("train.compile=true")


def test_the_probe_finds_the_batch_that_fits_and_changes_nothing_else(recipe, device):
    hungry = f"model.class=user_models:Hungry train.epochs=2 train.device={device.type}"
    recipe.train(f"{hungry} train.fit_batch=true train.batch_seconds=500")
    (probe,) = recipe.events("batch")
    assert 8 < probe["seconds"] < 10 and not recipe.events("memory")
    assert load_config(recipe.exp / "config.yaml").train.batch_seconds == probe["seconds"]
    if device.type == "cpu":
        recipe.train(f"{hungry} train.batch_seconds={probe['seconds']}", "told")
        assert same_tensors(recipe.final_weights(), recipe.final_weights("told"))
    recipe.warm_start(f"{hungry} train.fit_batch=true train.batch_seconds=4", "small")
    assert recipe.events("batch", "small")[0]["seconds"] == 4


def test_a_run_keeps_the_precision_that_it_began_with(recipe, monkeypatch):
    recipe.warm_start("train.epochs=1", "old")
    monkeypatch.setattr(devices, "best_precision", lambda _: "bf16")
    for exp in ("old", "new"):
        recipe.train("train.epochs=1", exp)
    assert "fp32 on" in recipe.events("phase", "old")[1]["message"]
    assert "bf16 on" in recipe.events("phase", "new")[1]["message"]


def test_objects_threads_and_open_files_do_not_pile_up(recipe, monkeypatch):
    def census(take_step):
        take_step()
        if len(counts) in (100, 350):
            gc.collect()
            return len(gc.get_objects()), process.num_fds(), process.num_threads()

    process, counts = psutil.Process(os.getpid()), watch_steps(monkeypatch, census)
    recipe.warm_start(
        "model.class=user_models:Plain train.epochs=45 parallel.warm_share=1 criterion.backend=torch"
    )
    # The margins are for a file that is being read or written just then. A leak would add 250 or so.
    early, late = filter(None, counts)
    assert all(after - before <= most for before, after, most in zip(early, late, (200, 4, 0), strict=True))


def test_kernels_of_old_shapes_are_let_go():
    program = """
import torch
from ballast.system import compat
from ballast.system import devices, memory
memory.cache_few_kernels()
for frames in [*range(100, 200), 100, 100]:
    torch.nn.Conv1d(16, 16, 7)(torch.ones(4, 16, frames))
"""
    env = {name: value for name, value in os.environ.items() if "DNN" not in name} | {"ONEDNN_VERBOSE": "2"}
    lines = subprocess.check_output([sys.executable, "-c", program], env=env, text=True).splitlines()
    made = [line for line in lines if ",create:" in line and ",convolution," in line]
    if not made:
        pytest.skip("this torch does not use oneDNN here")
    assert "cache_miss" in made[-2] and "cache_hit" in made[-1]
