"""Models as users write them, sound and otherwise, for model.class."""

import os
import time
from pathlib import Path

import torch
from torch import nn


class Plain(nn.Module):
    def __init__(self, input_dim, vocab_size, stride=4):
        super().__init__()
        self.stride = stride
        self.hidden = nn.Conv1d(input_dim, 24, stride, stride)
        self.norm = nn.BatchNorm1d(24)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(24, vocab_size)

    def output_lengths(self, lengths):
        return torch.div(lengths, self.stride, rounding_mode="floor")

    def encode(self, features):
        return self.hidden(features.transpose(1, 2))

    def forward(self, features, lengths):
        frames = self.norm(self.encode(features)).relu().transpose(1, 2)
        return self.output(self.dropout(frames)), self.output_lengths(lengths)


class Faulty(Plain):
    """Goes wrong in the training passes numbered `first` to `last`, on `worker` or on all of them."""

    def __init__(self, input_dim, vocab_size, fault, first, last=None, worker=None):
        super().__init__(input_dim, vocab_size)
        self.fault, self.passes, self.first, self.last = fault, 0, first, last or first
        self.is_here = worker is None or os.environ.get("RANK") == str(worker)

    def encode(self, features):
        self.passes += self.training
        hidden = super().encode(features)
        if not (self.training and self.is_here and self.first <= self.passes <= self.last):
            return hidden
        if self.fault == "raise":
            raise ZeroDivisionError("a bug in the user's model")
        if self.fault == "weights":
            self.output.bias.data[0] = torch.nan
            return hidden
        return hidden + torch.inf


class Pausing(Plain):
    """Waits in training pass $PAUSE_AT while $PAUSE_FILE exists, so a test can act at a known step."""

    passes = 0

    def encode(self, features):
        self.passes += self.training
        if self.training and str(self.passes) == os.environ.get("PAUSE_AT"):
            gate = Path(os.environ["PAUSE_FILE"])
            gate.with_name(f"paused.{os.getpid()}").touch()
            while gate.exists():
                time.sleep(0.01)
        return super().encode(features)


class WrongLengths(Plain):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0], lengths


class TimeFirst(Plain):
    def forward(self, features, lengths):
        logits, lengths = super().forward(features, lengths)
        return logits.transpose(0, 1), lengths


class LogitsOnly(Plain):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0]
