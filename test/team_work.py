"""Work for real worker processes, which must be able to import it by name."""

import json
import math
import os

import torch

from ballast.compat import pick_device
from ballast.parallel.averaging import Averager
from ballast.parallel.team import join_team


def average_three_rounds(rank, kind, workers, out):
    device = pick_device(kind, rank)
    model = torch.nn.BatchNorm1d(1)
    model.register_buffer("constant", torch.tensor([0.1, -math.inf]))
    model.to(device)
    result = {"pid": os.getpid(), "rounds": []}
    with join_team(device, workers) as team:
        averager = Averager(model, team)
        for number, shares in enumerate([(0.5, 0.25, 0.25), (0.5, 0, 0.5), (0, 0, 0)]):
            model.weight.data += math.nan if (number, rank) == (1, 1) else rank
            model.running_mean += 10 * rank
            model.num_batches_tracked += rank
            if number == 1:
                result["finite"] = averager.is_finite()
            averager.average(shares[rank])
            result["rounds"].append(
                {name: value.flatten().tolist() for name, value in model.state_dict().items()}
            )
        result["gathered"] = team.gather("é" * rank)
    (out / f"{rank}.json").write_text(json.dumps(result))
