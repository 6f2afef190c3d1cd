"""Sums over the paths of graphs through a network's scores, by k2, for the criteria that are built on it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ballast.system import devices

# k2's usual beam of 10 drops paths that carry gradient. What this one drops is far below fp32's rounding.
_BEAM, _BEAM_PER_FRAME = 40.0, 0.02
_LARGEST_SCORE = 256.0

Total = Callable[[Any], Tensor]  # graphs, one for each row -> the log of the sum over each one's paths


class Lattices:
    """A scorer that intersects graphs with a network's output in k2, and sums over the lattices' paths.

    A batch is split into parts whose lattice sizes add up to at most `size_per_call`, where that is possible.
    """

    def __init__(self, device: torch.device, size_per_call: int) -> None:
        self.k2 = devices.import_k2(device)
        self._size_per_call = size_per_call

    def losses(
        self,
        log_probs: Tensor,
        lengths: Sequence[int],
        sizes: Mapping[int, int],
        losses_of: Callable[[list[int], Total], Tensor],
    ) -> Tensor:
        """Returns the losses (B,) of log_probs (B, T, V), which come from a log-softmax.

        `losses_of` computes the losses of some rows, given a function that scores their graphs. `sizes` says
        how large the lattice of each row can be. A row that it lacks has no path, and gets an infinite loss.
        Nothing is read back from the device.
        """
        device = log_probs.device
        is_real = devices.to_device(torch.arange(log_probs.size(1)) < torch.tensor(lengths)[:, None], device)
        # k2 finds no path through a NaN and calls that infinite, which would blame the transcript.
        is_broken = (log_probs[:, :, 0].isnan() & is_real).any(dim=1)  # a softmax spreads it over its frame
        # k2 prunes in fp32, whose rounding exceeds the beam once scores are huge. Shrinking them widens it.
        largest = -log_probs.detach().nan_to_num(neginf=0).amin()
        shrink = (largest / _LARGEST_SCORE).clamp_min(1).log2().ceil().exp2()
        scores = log_probs.nan_to_num(neginf=-math.inf) / shrink
        # Summing no frames gives zeros that belong to the autograd graph, even if k2 is never called.
        losses = log_probs[:, :0].sum(dim=(1, 2)) + math.inf
        # k2 needs the rows in order of decreasing length.
        for rows in self._in_parts(sorted(sizes, key=lambda row: -lengths[row]), sizes):
            part = losses_of(rows, self._totals(scores, shrink, [(row, 0, lengths[row]) for row in rows]))
            losses = losses.index_copy(0, devices.to_device(torch.tensor(rows), device), part.float())
        return losses.masked_fill(is_broken, math.nan)

    def _totals(self, scores: Tensor, shrink: Tensor, segments: list[tuple[int, int, int]]) -> Total:
        dense = self.k2.DenseFsaVec(scores, torch.tensor(segments, dtype=torch.int32))
        beam = _BEAM + _BEAM_PER_FRAME * segments[0][2]

        def total(graphs: Any) -> Tensor:
            # With its default caps, k2 would narrow the beam to meet them.
            lattices = self.k2.intersect_dense(graphs, dense, beam, max_states=2**30, max_arcs=2**30)
            lattices.scores = lattices.scores * shrink
            return lattices.get_tot_scores(log_semiring=True, use_double_scores=True)

        return total

    def _in_parts(self, rows: list[int], sizes: Mapping[int, int]) -> Iterator[list[int]]:
        """Splits a batch so that its lattices stay far below k2's caps."""
        part: list[int] = []
        total = 0
        for row in rows:
            if part and total + sizes[row] > self._size_per_call:
                yield part
                part, total = [], 0
            part.append(row)
            total += sizes[row]
        if part:
            yield part
