"""One of two ranks, which trains loops under Guard and DistributedDataParallel, and writes what it saw."""

import json
import math
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ballast.guards import GaveUp, Guard
from ballast.storage.tensors import tensors_digest


class Net(nn.Module):
    def __init__(self, sparse=False):
        super().__init__()
        self.hidden, self.norm, self.output = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1)
        self.table, self.spare = nn.Embedding(2, 1, sparse=sparse), nn.Linear(1, 1)

    def forward(self, x):
        return (self.output(self.norm(self.hidden(x)).tanh()) + self.table((x[:, 1] > 0).long()))[:, 0]


def train(fault=None, steps=160, guarded=True, sparse=False, **options):
    """From step 120, `fault(net, batch, step)` goes wrong on rank 1. It may return a factor for the loss."""
    torch.manual_seed(0)
    net, rank, seen = Net(sparse), dist.get_rank(), []
    model = DistributedDataParallel(net, **options or {"find_unused_parameters": True})
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.5 * (not sparse))
    guard, ending, draws = guarded and Guard(model, optimizer), None, torch.Generator().manual_seed(rank)
    try:
        for step in range(steps):
            batch = torch.randn(16, 4, generator=draws)
            factor = fault(net, batch, step - 120) if fault and rank == 1 and step >= 120 else None

            def losses(x, factor=factor):
                return (factor or 0.5) * (model(x) - x[:, 0].tanh() - 1).square()

            if guard:
                result = guard.step(losses, batch, ids=[f"{rank}-{row}" for row in range(16)])
                events = [[event.kind, event.message, event.module] for event in result.events]
                seen.append([result.applied, repr(result.loss), events])
            else:
                optimizer.zero_grad()
                losses(batch).mean().backward()
                optimizer.step()
    except (GaveUp, RuntimeError, TypeError) as error:
        ending = str(error)
    return {
        "steps": seen,
        "ending": ending,
        "quarantined": guard and guard.quarantined,
        "state": tensors_digest(net.state_dict()),
        "weights": torch.cat([weight.detach().flatten() for weight in net.parameters()]).tolist(),
    }


def bad_item(net, batch, step):
    batch[3] = math.nan


def bad_batches(net, batch, step):
    batch[:] = math.nan


def nan_weight(net, batch, step):
    if step == 0:
        net.hidden.weight.data[0] = math.nan


def large_weights(net, batch, step):
    if step == 0:
        net.output.weight.data *= 20


RUNS = {
    "plain": {"guarded": False},
    "healthy": {},
    "static graph": {"fault": bad_item, "static_graph": True, "gradient_as_bucket_view": True},
    "sparse": {"fault": bad_batches, "sparse": True},
    "bad item": {"fault": bad_item},
    "bad batches": {"fault": bad_batches},
    "one bad pass": {"fault": lambda net, batch, step: math.inf if step == 0 else None},
    "nan weight": {"fault": nan_weight},
    "large weights": {"fault": large_weights, "steps": 250},
    "always failing": {"fault": lambda *_: math.inf, "steps": 1000},
    "exception": {"fault": lambda *_: object()},
}

if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=120), 2, rank)
    results = {name: train(**options) for name, options in RUNS.items()}
    (folder / f"{rank}.json").write_text(json.dumps(results))
    dist.destroy_process_group()
