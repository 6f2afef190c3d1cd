"""The healthy loops that the guards were designed with."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, RMSprop, lr_scheduler

from healthy.loop import Loop, classes, cross_entropy, mlp, squared_error


def rare_class() -> Loop:
    """One item in 160 weighs 150 times as much as the others."""
    model, x = mlp(16, 32, 2), torch.randn(20000, 16)
    y = (x[:, 0] + 0.3 * torch.randn(20000) > 2.6).long()
    loss = partial(nn.functional.cross_entropy, weight=torch.tensor([1.0, 150.0]), reduction="none")
    return Loop(model, Adam(model.parameters(), 0.003), (x, y), loss, batch=32, steps=2000)


def weights_from_zero() -> Loop:
    model = nn.Linear(16, 5)
    for weight in model.parameters():
        nn.init.zeros_(weight)
    return Loop(model, Adam(model.parameters(), 0.01), classes())


def cyclic_rate() -> Loop:
    model = mlp(16, 64, 5)
    optimizer = SGD(model.parameters(), 0.01, momentum=0.9)
    schedule = lr_scheduler.CyclicLR(optimizer, 0.001, 0.3, 200)
    return Loop(model, optimizer, classes(), steps=1600, schedule=schedule)


def lazy_layers() -> Loop:
    model = nn.Sequential(nn.LazyLinear(32), nn.LazyBatchNorm1d(), nn.ReLU(), nn.Linear(32, 5))
    return Loop(model, Adam(model.parameters(), 0.003), classes(), steps=300)


def warm_restarts() -> Loop:
    model = mlp(16, 64, 64, 5)
    optimizer = Adam(model.parameters(), 0.05)
    schedule = lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 300)
    return Loop(model, optimizer, classes(), steps=1200, schedule=schedule)


def easy_then_hard() -> Loop:
    """A curriculum: the labels of the second half of the data are noisy."""
    model, (x, y) = mlp(16, 32, 5), classes()
    y[2000:] = torch.where(torch.rand(2000) < 0.5, torch.randint(5, (2000,)), y[2000:])
    optimizer = Adam(model.parameters(), 0.003)
    return Loop(model, optimizer, (x, y), pool=lambda step: range(2000) if step < 500 else range(4000))


def sorted_by_scale() -> Loop:
    """Each epoch runs from small inputs and targets to ones 30 times as large."""
    model, x = mlp(8, 32, 1), torch.randn(4000, 8) * torch.logspace(-1, 0.5, 4000)[:, None]
    data = x, x.abs().sum(dim=1, keepdim=True) * (1 + 0.2 * torch.randn(4000, 1))

    def pool(step: int) -> range:
        return range(step % 200 * 20, step % 200 * 20 + 20)

    return Loop(model, Adam(model.parameters(), 0.003), data, squared_error, batch=16, pool=pool)


def heavy_tails() -> Loop:
    model, x = mlp(8, 64, 1), torch.randn(8000, 8)
    data = x, (1.5 * x[:, :1]).exp()
    return Loop(model, Adam(model.parameters(), 0.003), data, squared_error, batch=16, steps=2000)


def one_item_a_step() -> Loop:
    model = mlp(16, 32, 5)
    return Loop(model, SGD(model.parameters(), 0.03), classes(), batch=1, steps=3000)


def mostly_noise() -> Loop:
    """Logistic regression at a bold rate, with labels that allow little to be learned."""
    model, x = nn.Linear(16, 2), torch.randn(8000, 16)
    y = (x[:, 0] + 1.2 * torch.randn(8000) > 0).long()
    return Loop(model, Adam(model.parameters(), 0.05), (x, y), batch=128)


def negative_loss() -> Loop:
    """A Gaussian likelihood, whose loss falls below zero while its gradient grows."""
    model, x = mlp(4, 32, 2), torch.randn(4000, 4)

    def loss(output: Tensor, y: Tensor) -> Tensor:
        return output[:, 1] + 0.5 * ((output[:, 0] - y) / output[:, 1].exp()).square()

    data = x, x.sum(dim=1) / 2 + 0.01 * torch.randn(4000)
    return Loop(model, Adam(model.parameters(), 0.002), data, loss, steps=1500)


def start_at_a_saddle() -> Loop:
    """Tiny first weights, so that the gradient grows a thousandfold before the loss moves."""
    model = mlp(16, 32, 32, 5)
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.003)
    return Loop(model, SGD(model.parameters(), 0.1, momentum=0.9), classes(), steps=1500)


def large_targets() -> Loop:
    """Targets in the thousands, so that the weights must grow a thousandfold."""
    model, x = nn.Linear(8, 1), torch.randn(4000, 8)
    data = x, x @ (1000 * torch.randn(8, 1)) + 100 * torch.randn(4000, 1)
    return Loop(model, SGD(model.parameters(), 0.01), data, squared_error, steps=600)


class _Reader(nn.Module):
    """Labels a sequence of tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.output = nn.Embedding(20, 8), nn.Linear(16, 2)
        self.lstm = nn.LSTM(8, 16, batch_first=True)

    def forward(self, tokens: Tensor) -> Any:
        return self.output(self.lstm(self.embedding(tokens))[0][:, -1])


def late_insight() -> Loop:
    """An LSTM that stays at chance until it finds that the first and the last token matter."""
    model, x = _Reader(), torch.randint(20, (4000, 6))
    return Loop(model, RMSprop(model.parameters(), 0.005), (x, (x[:, 0] + x[:, -1]) % 2), steps=800)


def unequal_tasks() -> Loop:
    """Every fifth step belongs to a second task, whose inputs are 20 times as large."""
    model, (x, y) = mlp(16, 32, 5), classes()
    x[3000:, :8], x[3000:, 8:] = 0, 20 * x[3000:, 8:]
    y[3000:] = x[3000:, 8:13].argmax(dim=1)

    def pool(step: int) -> range:
        return range(3000) if step % 5 else range(3000, 4000)

    return Loop(model, AdamW(model.parameters(), 0.003), (x, y), cross_entropy, pool=pool)


def fine_tuning_a_converged_model() -> Loop:
    """It starts near its minimum, and a warm-up first makes it worse."""
    model, data = mlp(16, 64, 5), classes()
    Loop(model, Adam(model.parameters(), 0.003), data, batch=256, steps=600).train(0, is_guarded=False)
    optimizer = AdamW(model.parameters(), 0.01)
    schedule = lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 100, (800 - step) / 700))
    return Loop(model, optimizer, data, batch=16, steps=800, schedule=schedule)


def focal_loss_on_one_in_a_thousand() -> Loop:
    model, x = mlp(8, 16, 2), torch.randn(40000, 8)

    def loss(output: Tensor, y: Tensor) -> Tensor:
        plain = cross_entropy(output, y)
        return (1 + 499 * y) * (1 - (-plain).exp()).square() * plain

    return Loop(model, Adam(model.parameters(), 0.003), (x, (x[:, 0] > 3.1).long()), loss, 32, 2000)


def a_new_task_half_way() -> Loop:
    """The labels change their meaning half-way, and nobody tells the guards."""
    model, x = mlp(16, 32, 5), torch.randn(4000, 16)
    y = torch.cat([x[:200, :5].argmax(dim=1), x[200:, 5:10].argmax(dim=1)])
    optimizer = Adam(model.parameters(), 0.005)
    return Loop(model, optimizer, (x, y), pool=lambda step: range(200) if step < 500 else range(200, 4000))


def policy_gradient() -> Loop:
    """A bandit learned by REINFORCE, whose loss is noise around zero. It is scored by its misses."""
    model = mlp(16, 32, 5)

    def loss(output: Tensor, best: Tensor) -> Tensor:
        if not model.training:
            return (output.argmax(dim=1) != best).float()
        policy = torch.distributions.Categorical(logits=output)
        action = policy.sample()
        return (0.5 - (action == best).float()) * policy.log_prob(action)

    return Loop(model, Adam(model.parameters(), 0.01), classes(), loss)


class _Factors(nn.Module):
    """A rating as the product of a user's vector and an item's, which both start near zero."""

    def __init__(self) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.001 * torch.randn(2, 80, 6))

    def forward(self, pairs: Tensor) -> Tensor:
        return (self.vectors[0, pairs[:, 0]] * self.vectors[1, pairs[:, 1]]).sum(dim=1, keepdim=True)


def matrix_factorisation() -> Loop:
    model, pairs, ratings = _Factors(), torch.randint(80, (5000, 2)), torch.randn(80, 4) @ torch.randn(4, 80)
    data = pairs, ratings[pairs[:, 0], pairs[:, 1], None]
    return Loop(model, SGD(model.parameters(), 0.5, 0.5), data, squared_error)


def steps_of_the_rate() -> Loop:
    """A high constant rate with strong weight decay, which falls tenfold twice."""
    model = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 5))
    optimizer = SGD(model.parameters(), 0.3, momentum=0.9, weight_decay=1e-3)
    schedule = lr_scheduler.MultiStepLR(optimizer, [500, 750])
    return Loop(model, optimizer, classes(), batch=32, schedule=schedule)


LOOPS = [
    rare_class,
    weights_from_zero,
    cyclic_rate,
    lazy_layers,
    warm_restarts,
    easy_then_hard,
    sorted_by_scale,
    heavy_tails,
    one_item_a_step,
    mostly_noise,
    negative_loss,
    start_at_a_saddle,
    large_targets,
    late_insight,
    unequal_tasks,
    fine_tuning_a_converged_model,
    focal_loss_on_one_in_a_thousand,
    a_new_task_half_way,
    policy_gradient,
    matrix_factorisation,
    steps_of_the_rate,
]
