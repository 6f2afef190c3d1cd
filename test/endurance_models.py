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
