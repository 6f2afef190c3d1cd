"""Models as users write them, sound and otherwise, for model.class."""

import os
import signal
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn

from ballast.models.conv import ConvModel
from ballast.models.layers import output_layer

_FRESH = torch.Generator()  # which no seed of the trainer's resets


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
        self.weak_spot = nn.Identity()
        self.weak_spot.forward = self._go_wrong

    def encode(self, features):
        self.passes += self.training
        return self.weak_spot(super().encode(features))

    def forward(self, features, lengths):
        logits, lengths = super().forward(features, lengths)
        if self._is_due() and self.fault == "huge logits":
            logits = 1e30 * logits.roll(1, dims=-1)  # huge and right would have no loss
        return logits, lengths

    def _is_due(self):
        return self.training and self.is_here and self.first <= self.passes <= self.last

    def _go_wrong(self, hidden):
        match self.fault if self._is_due() else None:
            case "raise":
                raise ZeroDivisionError("a bug in the user's model")
            case "activation":
                return hidden + torch.inf
            case "huge activation":
                return hidden * 1e6
            case "low precision" if hidden.dtype != torch.float32:
                return hidden + torch.inf
            case "gradient" | "huge gradient":
                return _Amplify.apply(hidden, torch.nan if self.fault == "gradient" else 1e8)
            case "weights":
                self.output.bias.data[0] = torch.nan
            case "huge weights":
                self.hidden.weight.data *= 1e3
            case "random weights":
                self.output.weight.data.normal_(0, 2)
            case "statistics":
                self.norm.running_mean += 3 + self.norm.running_mean.abs()  # too gradual for a skip
            case "blank":
                self.output.bias.data[0] += 15
            case "memory" if len(hidden) > 2:
                torch.empty(2**60, dtype=torch.uint8)
        return hidden


class _Amplify(torch.autograd.Function):
    @staticmethod
    def forward(context, values, factor):
        context.factor = factor
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None


class Recurring(Plain):
    """Breaks at the same place in every attempt, since a rollback winds its counter back too."""

    def __init__(self, input_dim, vocab_size, at, is_finite=False):
        super().__init__(input_dim, vocab_size)
        self.at, self.is_finite = at, is_finite

    def encode(self, features):
        if self.training and self.norm.num_batches_tracked == self.at:
            if not self.is_finite:
                self.hidden.bias.data[0] = torch.nan
            elif torch.is_grad_enabled():  # in a step, and not while the guards compare weights
                self.output.bias.data[0] += 15
        return super().encode(features)


class Smoothed(Plain):
    """Smooths its output in training from the step `at` on, which raises the loss a little for good."""

    def __init__(self, input_dim, vocab_size, at):
        super().__init__(input_dim, vocab_size)
        self.at = at
        self.register_buffer("share", torch.zeros(()))

    def forward(self, features, lengths):
        if torch.is_grad_enabled() and self.norm.num_batches_tracked == self.at:
            self.share.fill_(0.06)
        logits, lengths = super().forward(features, lengths)
        return (logits.softmax(dim=-1) + self.training * self.share / logits.size(2) + 1e-9).log(), lengths


class Forgetful(Plain):
    """Keeps some of its state out of its state dict."""

    def __init__(self, input_dim, vocab_size):
        super().__init__(input_dim, vocab_size)
        self.register_buffer("mixer", torch.randn(24, 1, generator=_FRESH), persistent=False)

    def encode(self, features):
        return super().encode(features) * self.mixer


class Pausing(Plain):
    """Waits in training pass $PAUSE_AT while $PAUSE_FILE exists, so a test can act at a known step."""

    passes = 0

    def encode(self, features):
        self.passes += self.training
        if self.training and str(self.passes) == os.environ.get("PAUSE_AT"):
            gate = Path(os.environ["PAUSE_FILE"])
            for number in (signal.SIGTERM, signal.SIGUSR1):
                signal.signal(number, partial(_tell_of_signal, gate, signal.getsignal(number)))
            gate.with_name(f"worker.{os.environ.get('RANK')}").write_text(str(os.getpid()))
            gate.with_name(f"paused.{os.getpid()}").touch()
            while gate.exists():
                time.sleep(0.01)
        return super().encode(features)


def _tell_of_signal(gate, handler, *args):
    handler(*args)
    gate.with_name(f"signalled.{os.getpid()}").touch()


class Small(Plain):
    """Has gradients so small that no clip touches them."""

    def forward(self, features, lengths):
        logits, lengths = super().forward(features, lengths)
        return logits * 0.1, lengths


class Looping(Plain):
    def encode(self, features):
        hidden = super().encode(features)
        return torch.stack([hidden[:, :, time] for time in range(hidden.size(2))], dim=2)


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


class LevelReader(nn.Module):
    """Calls a signal whose level is the token's number."""

    def __init__(self, input_dim, vocab_size):
        super().__init__()
        self.vocab_size = vocab_size

    def output_lengths(self, lengths):
        return 8 * lengths

    def forward(self, features, lengths):
        levels = features.flatten(1)[:, ::5].long().clamp(0, self.vocab_size - 1)
        return 5.0 * nn.functional.one_hot(levels, self.vocab_size), 8 * lengths


class Hungry(Plain):
    """Runs out of memory on more than 1,000 frames."""

    def encode(self, features):
        if features.size(0) * features.size(1) > 1000:
            torch.empty(2**60, dtype=torch.uint8, device=features.device)
        return super().encode(features)


class Late(Plain):
    """Has a weight that gets its first gradient in the third step."""

    def __init__(self, input_dim, vocab_size):
        super().__init__(input_dim, vocab_size)
        self.gain = nn.Parameter(torch.ones(()))

    def encode(self, features):
        return super().encode(features) * (self.gain if self.norm.num_batches_tracked > 1 else 1)


class TwoHeads(ConvModel):
    """Takes the front end of added_parts/, and returns a further output, which only a loss term can train."""

    input_kinds = ("bands",)

    def __init__(self, input_dim, vocab_size):
        super().__init__(input_dim, vocab_size, dim=32, layers=1, subsampling=2, frontend_channels=8)
        self.early = nn.Linear(32, vocab_size)
        nn.init.zeros_(self.early.weight)

    def forward(self, features, lengths):
        early = self.early(self.subsampler(features, lengths)[0])
        return *super().forward(features, lengths), {"intermediate": early}


class Listener(nn.Module):
    """Takes samples at 8 kHz, and makes a frame of every 320 from their energies under 16 filters."""

    input_kinds = ("waveform",)

    def __init__(self, input_dim, vocab_size):
        super().__init__()
        self.filters = nn.Conv1d(input_dim, 16, 32, 32, bias=False)
        self.output = output_layer(16, vocab_size)

    def output_lengths(self, lengths):
        return torch.div(lengths, 320, rounding_mode="floor")

    def forward(self, samples, lengths):
        energies = nn.functional.avg_pool1d(self.filters(samples.transpose(1, 2)).square(), 10)
        return self.output(2 * energies.log1p().transpose(1, 2)), self.output_lengths(lengths)


class Unbuildable(Plain):
    """States its output lengths, and stands for a model that is too large to build for them."""

    def __init__(self, input_dim, vocab_size, subsampling=4):
        raise AssertionError("it was built")

    @staticmethod
    def length_rule(input_dim, subsampling):
        return lambda lengths: torch.div(lengths, subsampling, rounding_mode="floor")


class WrongRule(Plain):
    @staticmethod
    def length_rule(input_dim, stride):
        return lambda lengths: lengths


class MaskOnHost(Plain):
    """Makes its mask on the host, wherever the features are."""

    def encode(self, features):
        return super().encode(features * torch.ones(features.size(1), 1))
