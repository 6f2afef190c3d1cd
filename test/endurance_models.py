"""Models for the tests of what a run stores, averages and survives, for model.class."""

import torch
from torch import nn

from user_models import Plain


class Steep(Plain):
    """Has gradients that every clip cuts, and a weight outside its loss that its third pass ruins."""

    def __init__(self, input_dim, vocab_size):
        super().__init__(input_dim, vocab_size)
        self.spare, self.passes = nn.Parameter(torch.zeros(1)), 0
        self.output.weight.register_hook(lambda gradient: 1e3 * gradient)

    def encode(self, features):
        self.passes += self.training
        if self.training and self.passes == 3:
            self.spare.data[0] = torch.nan
        return super().encode(features)


class Teacher(Plain):
    """Has two weights without a gradient: a constant, and one that it updates by itself, but not at first."""

    def __init__(self, input_dim, vocab_size):
        super().__init__(input_dim, vocab_size)
        self.constant = nn.Parameter(torch.rand(24, 1) + 0.5, requires_grad=False)
        self.trace = nn.Parameter(torch.zeros(24, 1), requires_grad=False)

    def encode(self, features):
        hidden = super().encode(features) * self.constant
        if self.training and self.norm.num_batches_tracked > 12:
            self.trace.data.lerp_(hidden.detach().mean(dim=(0, 2))[:, None], 0.1)
        return hidden - self.trace


class Broad(Plain):
    """Has enough weights that they, and not the logs, decide what a run stores."""

    def __init__(self, input_dim, vocab_size):
        super().__init__(input_dim, vocab_size)
        self.up, self.down = nn.Conv1d(24, 1000, 1), nn.Conv1d(1000, 24, 1)

    def encode(self, features):
        hidden = super().encode(features)
        return hidden + self.down(self.up(hidden))


class Stillborn(Plain):
    def __init__(self, input_dim, vocab_size):
        raise ZeroDivisionError("a bug in the constructor")
