"""Sends small messages between the processes of a torch.distributed group."""

import json
from typing import Any

import torch
import torch.distributed as dist


def gather_json(message: Any, device: torch.device, group: Any = None) -> list[Any]:
    """Gives every process all processes' messages, by rank. They travel as JSON, not as pickles.

    `device` is where tensors must be for the backend to send them.
    """
    mine = torch.frombuffer(bytearray(json.dumps(message).encode()), dtype=torch.uint8)
    longest = torch.tensor([len(mine)], device=device)
    dist.all_reduce(longest, dist.ReduceOp.MAX, group)
    padded = torch.nn.functional.pad(mine, (0, int(longest) - len(mine)), value=ord(" ")).to(device)
    received = [torch.empty_like(padded) for _ in range(dist.get_world_size(group))]
    dist.all_gather(received, padded, group)
    return [json.loads(tensor.cpu().numpy().tobytes()) for tensor in received]
