"""A small regression under Guard, as a user's own loop would have it."""

import copy

import torch
from torch import nn

from ballast.guards import Guard


class Regression:
    def __init__(self, device="cpu", optimizer=torch.optim.AdamW, norm=nn.BatchNorm1d, lr=0.01, **options):
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(4, 8), norm(8), nn.Tanh(), nn.Linear(8, 1)).to(device)
        self.optimizer = optimizer(self.model.parameters(), lr=lr)
        self.guard = Guard(self.model, self.optimizer, **options)
        self.batch = torch.randn(8, 4, device=device)
        self.events = []

    def losses(self, batch):
        return (self.model(batch)[:, 0] - batch[:, 0].tanh() - 1).square()

    def step(self, loss_fn=None, batch=None, **options):
        result = self.guard.step(loss_fn or self.losses, self.batch if batch is None else batch, **options)
        self.events += result.events
        return result

    def train(self, steps, loss_fn=None):
        """On fresh batches. Returns the mean loss of the last ten."""
        return sum([self.step(loss_fn, torch.randn(32, 4)).loss for _ in range(steps)][-10:]) / 10

    def of_kind(self, kind):
        return [event for event in self.events if event.kind == kind]

    def state(self):
        stored = self.optimizer.state_dict()["state"]
        moments = {
            f"{index}.{key}": v for index in stored for key, v in stored[index].items() if v is not None
        }
        return copy.deepcopy(dict(self.model.state_dict()) | moments)

    def applied_norm(self):
        return torch.cat([parameter.grad.flatten() for parameter in self.model.parameters()]).norm().item()
