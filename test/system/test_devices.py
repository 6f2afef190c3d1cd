"""The choice of a device and of what runs on it, as far as a machine without a GPU can show it."""

import pytest
import torch

from ballast.errors import InputError
from ballast.guards.step.precision import Precision
from ballast.parallel.group import WorkerGroup, choose_backend
from ballast.parallel.watchdog import State
from ballast.system import compat, devices

pytestmark = pytest.mark.torch
GRANTS = ["SLURM_JOB_GPUS=0", "SLURM_STEP_GPUS=2,3", "SLURM_GPUS_ON_NODE=1", "CUDA_VISIBLE_DEVICES=0"]


@pytest.fixture
def node(monkeypatch):
    """Sets how many GPUs torch sees, and the job's variables."""

    def set_up(gpus, *variables):
        for name in ("SLURM_JOB_ID", *(grant.split("=")[0] for grant in GRANTS)):
            monkeypatch.delenv(name, raising=False)
        for variable in variables:
            monkeypatch.setenv(*variable.split("="))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)

    return set_up


@pytest.mark.parametrize("grant", GRANTS)
def test_a_job_that_was_given_a_gpu_and_sees_none_stops_unless_it_wants_the_cpu(node, recipe, grant):
    node(0, grant)
    with pytest.raises(InputError, match=f"given a GPU \\({grant}\\).*train.device=cpu"):
        recipe.warm_start("train.device=auto")
    assert devices.training_device("cpu").type == "cpu"


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=-1", "SLURM_JOB_ID=7"])
def test_a_job_without_a_gpu_trains_on_the_cpu(node, variable):
    node(0, variable)
    assert devices.training_device("auto").type == "cpu"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ([], ["cuda:0", "cuda:1", "cuda:0"]),
        (["SLURM_JOB_ID=7", "SLURM_JOB_GPUS=0,1"], ["cuda:0", "cuda:1", "cuda:0"]),
        (["SLURM_JOB_ID=7"], ["cpu"] * 3),
    ],
)
@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_decoding_takes_only_the_gpus_that_it_asked_for(node, name, variables, expected):
    node(2, *variables)
    assert [str(devices.decoding_device(name, job)) for job in range(3)] == expected


@pytest.mark.skipif(compat.TORCH_VERSION < (2, 3), reason="this torch has no cuDNN attention")
def test_training_on_a_gpu_keeps_attention_from_cudnn(node):
    node(1)
    torch.backends.cuda.enable_cudnn_sdp(True)
    devices.training_device("auto")
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_bf16_is_refused_where_it_is_only_emulated(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: [(7, 0), (8, 0)][gpu.index])
    devices.check_precision(torch.device("cuda:1"), "bf16")
    with pytest.raises(InputError, match="only emulate bf16"):
        devices.check_precision(torch.device("cuda:0"), "bf16")


def test_the_loss_is_scaled_under_bf16_only_for_cudnns_rnns():
    plain, recurrent = Precision.named("bf16"), Precision.named("bf16", has_cudnn_rnn=True)
    for _ in range(2000):
        for precision in (plain, recurrent):
            precision.note_success(precision.scale)
    assert (plain.scale, recurrent.scale, Precision.named("fp32", True).scale) == (1, 2**17, 1)


def test_workers_agree_on_their_backend_or_name_those_without_a_gpu():
    own, shared, cpu = ("cuda", True), ("cuda", False), ("cpu", False)
    assert [choose_backend(p) for p in ([own, own], [own, shared, shared], [cpu, cpu])] == [
        "nccl",
        "gloo",
        "gloo",
    ]
    with pytest.raises(InputError, match="of 3 workers, no GPU is seen by 1;"):
        choose_backend([own, cpu, own])


def test_a_worker_is_waiting_until_its_gpu_has_the_sum_but_not_while_that_runs_its_own_kernels(monkeypatch):
    group, states = WorkerGroup(size=2), []
    group.heartbeat.beat()
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda *_: states.append("sent"))
    monkeypatch.setattr(devices, "synchronise", lambda _: states.append(group.heartbeat.state))
    group.total(torch.ones(1))
    assert [*states, group.heartbeat.state] == [State.WORKING, "sent", State.WAITING, State.WORKING]
