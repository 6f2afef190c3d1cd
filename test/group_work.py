"""Work for real worker processes, which must be able to import it by name."""

import json
import math
import os

import torch

from ballast.parallel.averaging import Averager
from ballast.parallel.group import join_group, place_on_node
from ballast.system.devices import pick_device


def average_with_frozen_weights(heartbeat, out):
    model = torch.nn.ModuleDict(
        {"trained": torch.nn.Linear(1, 1), "frozen": torch.nn.Linear(3, 3, bias=False)}
    )
    frozen, rounds = torch.nn.init.ones_(model.frozen.weight).requires_grad_(False), []
    with join_group(torch.device("cpu"), heartbeat) as group:
        averager = Averager(model, group, frozen={"frozen.weight": frozen.clone()})
        for change, shares in [(0, (0.5, 0.5)), (math.nan, (1, 0)), (1, (0.5, 0.5))]:
            if change == 1:
                averager.restart(["frozen.weight"])
            frozen += change if group.rank else 0
            is_finite = math.isfinite(averager.collect())
            averager.load_average(shares[group.rank])
            rounds.append([averager.size_in_bytes, is_finite, frozen.unique().tolist()])
            averager.commit()
    (out / f"{group.rank}.json").write_text(json.dumps(rounds))


def average_three_rounds(heartbeat, kind, out):
    device = pick_device(kind, place_on_node()[0])
    model = torch.nn.BatchNorm1d(1)
    model.register_buffer("constant", torch.tensor([0.1, -math.inf]))
    model.to(device)
    result = {"pid": os.getpid(), "rounds": []}
    with join_group(device, heartbeat) as group:
        averager, rank = Averager(model, group), group.rank
        for number, shares in enumerate([(0.5, 0.25, 0.25), (0.5, 0, 0.5), (0, 0, 0)]):
            model.weight.data += math.nan if (number, rank) == (1, 1) else rank
            model.running_mean += 10 * rank
            model.num_batches_tracked += rank
            size = averager.collect()
            if number == 1:
                result["finite"] = math.isfinite(size)
            averager.load_average(shares[rank])
            averager.commit()
            result["rounds"].append(
                {name: value.flatten().tolist() for name, value in model.state_dict().items()}
            )
        result["gathered"] = group.gather("é" * rank)
    (out / f"{rank}.json").write_text(json.dumps(result))
