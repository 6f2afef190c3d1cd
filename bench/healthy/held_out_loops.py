"""Healthy loops that were written once the design of the guards was settled, to test it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import (
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    NAdam,
    RAdam,
    RMSprop,
    SparseAdam,
    lr_scheduler,
)

from healthy.loop import Loop, classes, cross_entropy, mlp, squared_error


def one_cycle_convnet() -> Loop:
    """Finds which quarter of an image holds a faint blob, with a rate that rises and falls once."""
    x, y = torch.randn(2000, 1, 8, 8), torch.randint(4, (2000,))
    x[torch.arange(2000), 0, 2 + 4 * (y // 2), 2 + 4 * (y % 2)] += 3
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4))
    optimizer = SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=601)
    return Loop(model, optimizer, (x, y), batch=32, steps=600, schedule=schedule)


class _Attender(nn.Module):
    """A Transformer layer that reads its answer at the first position."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(8, 16), nn.Parameter(torch.randn(6, 16))
        self.layer, self.output = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), nn.Linear(16, 8)

    def forward(self, tokens: Tensor) -> Any:
        return self.output(self.layer(self.tokens(tokens) + self.places)[:, 0])


def transformer_with_warm_up() -> Loop:
    model, x = _Attender(), torch.randint(8, (3000, 6))
    optimizer = AdamW(model.parameters(), 0.02, betas=(0.9, 0.98))
    schedule = lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 200, (200 / (step + 1)) ** 0.5))
    return Loop(model, optimizer, (x, x.max(dim=1).values), batch=32, steps=500, schedule=schedule)


class _Adapted(nn.Module):
    """A frozen layer with a low-rank correction that starts at zero."""

    def __init__(self) -> None:
        super().__init__()
        self.frozen = nn.Linear(32, 32).requires_grad_(False)
        self.down, self.up = nn.Linear(32, 4, bias=False), nn.Linear(4, 32, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Any:
        return self.frozen(x) + self.up(self.down(x))


def low_rank_adapter() -> Loop:
    model, x = _Adapted(), torch.randn(3000, 32)
    data = x, model.frozen(x) + 0.1 * x @ torch.randn(32, 6) @ torch.randn(6, 32)
    return Loop(model, AdamW(model.parameters(), 0.02), data, squared_error, steps=800)


def sparse_embeddings() -> Loop:
    """Words by Zipf's law, so that most rows are seldom seen."""
    x = (2000 ** torch.rand(6000, 5)).long() - 1
    model = nn.EmbeddingBag(2000, 2, sparse=True)
    y = (torch.randn(2000)[x].sum(dim=1) > 0).long()
    return Loop(model, SparseAdam(list(model.parameters()), 0.1), (x, y))


def one_class_after_another() -> Loop:
    """The data is sorted by its label, and each step draws from a moving window of it."""
    model, (x, y) = mlp(16, 32, 5), classes()
    order = y.argsort()

    def pool(step: int) -> range:
        start = step * 10 % 2500
        return range(start, start + 1500)

    return Loop(model, SGD(model.parameters(), 0.05), (x[order], y[order]), pool=pool)


def poisson_counts() -> Loop:
    """A likelihood without its constant, whose value swings from near 1 to hundreds below zero."""
    model, x = mlp(4, 16, 1), torch.randn(6000, 4)
    data = x, torch.poisson((1 + 1.2 * x[:, 0]).exp())
    return Loop(
        model, Adam(model.parameters(), 0.005), data, lambda out, y: out[:, 0].exp() - y * out[:, 0], 32
    )


def summed_autoencoder() -> Loop:
    """The loss is a sum over 64 outputs, so it and its gradient are in the thousands."""
    model, x = mlp(64, 32, 64), 3 * torch.randn(3000, 8) @ torch.randn(8, 64)
    optimizer = SGD(model.parameters(), 2e-5, momentum=0.9, nesterov=True)
    return Loop(model, optimizer, (x, x), lambda output, y: (output - y).square().sum(dim=1))


def adagrad_on_unscaled_inputs() -> Loop:
    model, (x, y) = nn.Linear(16, 5), classes()
    return Loop(model, Adagrad(model.parameters(), 0.1), (x * torch.logspace(-1, 2, 16), y))


def deep_and_narrow() -> Loop:
    model = mlp(16, *[16] * 8, 5)
    return Loop(model, Adadelta(model.parameters()), classes(), batch=32, steps=1000)


def random_labels() -> Loop:
    """Nothing can be learned but by heart."""
    model = nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Dropout(0.2), nn.Linear(128, 10))
    return Loop(model, NAdam(model.parameters(), 0.01), (torch.randn(1000, 16), torch.randint(10, (1000,))))


def outliers_in_the_targets() -> Loop:
    """One target in 200 is a thousand times too large, under a loss that bears that."""
    model, x = mlp(8, 32, 1), torch.randn(6000, 8)
    y = x[:, 0].sin() + x[:, 1] * torch.where(torch.rand(6000) < 0.005, 1000, 1)
    return Loop(
        model, Adam(model.parameters(), 0.003), (x, y), lambda out, y: (out[:, 0] - y).abs(), batch=16
    )


def only_the_head_at_first() -> Loop:
    """A trained body with a new head, whose rate is thirty times the body's."""
    model, (x, y) = mlp(16, 64, 5), classes()
    Loop(model, Adam(model.parameters(), 0.003), (x, y), batch=256, steps=300).train(0, is_guarded=False)
    model[2] = nn.Linear(64, 2)
    groups = [{"params": model[0].parameters(), "lr": 0.001}, {"params": model[2].parameters(), "lr": 0.03}]
    optimizer = AdamW(groups)
    schedule = lr_scheduler.CosineAnnealingLR(optimizer, 800)
    return Loop(model, optimizer, (x, y % 2), batch=8, steps=800, schedule=schedule)


def importance_weights() -> Loop:
    """Each item has a weight, and the weights span five orders of magnitude."""
    model, (x, y) = mlp(16, 32, 5), classes(8000)
    weights = (2 * torch.randn(8000)).exp()

    def loss(output: Tensor, target: Tensor) -> Tensor:
        return target[:, 1] * cross_entropy(output, target[:, 0].long())

    data = x, torch.stack([y.float(), weights / weights.mean()], dim=1)
    return Loop(model, Adam(model.parameters(), 0.003), data, loss, batch=32, steps=1500)


def contrastive_pairs() -> Loop:
    """Each item's loss depends on the others in its batch."""
    model, x = mlp(16, 32, 8), torch.randn(2000, 16)

    def loss(output: Tensor, views: Tensor) -> Tensor:
        similarities = nn.functional.normalize(output) @ nn.functional.normalize(model(views)).T
        return cross_entropy(20 * similarities, torch.arange(len(views)))

    return Loop(model, Adam(model.parameters(), 0.005), (x, x + 0.3 * torch.randn_like(x)), loss, steps=700)


class _Reader(nn.Module):
    """An LSTM that reads a sequence, and answers at its end."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.output = nn.LSTM(2, 24, batch_first=True), nn.Linear(24, 1)

    def forward(self, x: Tensor) -> Any:
        return self.output(self.lstm(x)[0][:, -1])


def adding_problem() -> Loop:
    """The sum of two marked numbers. The loss stays on a plateau, and then drops."""
    model, values = _Reader(), torch.rand(4000, 12)
    marks = torch.zeros(4000, 12).scatter(1, torch.rand(4000, 12).argsort()[:, :2], 1)
    data = torch.stack([values, marks], dim=2), (values * marks).sum(dim=1, keepdim=True)
    return Loop(model, RMSprop(model.parameters(), 0.003), data, squared_error, batch=32, steps=700)


def learned_variance() -> Loop:
    """A Gaussian likelihood whose variance the model predicts, so gradients grow as it gets surer."""
    model, x = mlp(4, 32, 2), torch.randn(5000, 4)

    def loss(output: Tensor, y: Tensor) -> Tensor:
        return output[:, 1] + (output[:, 0] - y).square() * (-output[:, 1]).exp()

    y = x[:, 0] * x[:, 1] + 0.1 * x[:, 2].abs() * torch.randn(5000)
    return Loop(model, Adam(model.parameters(), 0.003), (x, y), loss, steps=1500)


def distillation() -> Loop:
    model, x = mlp(16, 24, 10), torch.randn(4000, 16)
    with torch.no_grad():
        teacher = (20 * mlp(16, 64, 10)(x)).softmax(dim=1)
    optimizer = RAdam(model.parameters(), 0.02)
    return Loop(model, optimizer, (x, teacher), schedule=lr_scheduler.ExponentialLR(optimizer, 0.997))


def ranking_with_a_margin() -> Loop:
    """A hinge loss, which is exactly zero for most batches once the model is good."""
    model, x = mlp(12, 32, 1), torch.randn(3000, 2, 12)
    gap = (x[:, 0] - x[:, 1]) @ torch.randn(12)

    def loss(scores: Tensor, sign: Tensor) -> Tensor:
        return (1 - sign * (scores[:, 0, 0] - scores[:, 1, 0])).relu()

    clear = gap.abs() > 0.5
    return Loop(model, SGD(model.parameters(), 0.05, 0.9), (x[clear], gap[clear].sign()), loss, batch=16)


def denoising_at_all_levels() -> Loop:
    """Predicts the noise that was added to a point on a circle, as a diffusion model does."""
    angle, level, noise = 6.283 * torch.rand(8000, 1), 10 ** (-2 * torch.rand(8000, 1)), torch.randn(8000, 2)
    x = torch.cat([torch.cat([angle.cos(), angle.sin()], dim=1) + level * noise, level.log()], dim=1)
    model = mlp(3, 64, 64, 2)
    return Loop(model, Adamax(model.parameters(), 0.01), (x, noise), squared_error, steps=1200)


def a_pool_that_grows() -> Loop:
    """Learns the first 40 items by heart, and then gets all the others at once."""
    model = mlp(16, 64, 5)
    optimizer = Adam(model.parameters(), 0.005)
    return Loop(model, optimizer, classes(), batch=32, pool=lambda step: range(40 if step < 400 else 4000))


def many_rare_labels() -> Loop:
    """Each item has a few of 50 labels, and a positive weighs thirty times a negative."""
    model, x = mlp(16, 64, 50), torch.randn(4000, 16)
    y = (x @ torch.randn(16, 50) > 8).float()
    weighted = nn.BCEWithLogitsLoss(reduction="none", pos_weight=torch.tensor(30.0))
    optimizer = AdamW(model.parameters(), 0.01, amsgrad=True)
    return Loop(model, optimizer, (x, y), lambda output, y: weighted(output, y).sum(dim=1), batch=8)


LOOPS = [
    one_cycle_convnet,
    transformer_with_warm_up,
    low_rank_adapter,
    sparse_embeddings,
    one_class_after_another,
    poisson_counts,
    summed_autoencoder,
    adagrad_on_unscaled_inputs,
    deep_and_narrow,
    random_labels,
    outliers_in_the_targets,
    only_the_head_at_first,
    importance_weights,
    contrastive_pairs,
    adding_problem,
    learned_variance,
    distillation,
    ranking_with_a_margin,
    denoising_at_all_levels,
    a_pool_that_grows,
    many_rare_labels,
]
