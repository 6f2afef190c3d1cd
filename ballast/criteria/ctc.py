"""CTC, computed by k2 from finite-state acceptors, or by torch. Both give the same loss and gradient."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.compat import import_k2
from ballast.criteria.base import Criterion
from ballast.criteria.frames import Target, ctc_min_frames

_BLANK = 0


class Ctc(Criterion):
    @property
    def title(self) -> str:
        return f"{self.backend}'s CTC loss"

    def __call__(self, logits: Tensor, lengths: Tensor, targets: Sequence[Target]) -> Tensor:
        # Neither backend checks this; both would return a finite, wrong loss.
        if any(not _BLANK < label < logits.size(-1) for label in chain.from_iterable(targets)):
            raise ValueError(f"labels must lie between 1 and {logits.size(-1) - 1}")
        return self._losses(logits.float().log_softmax(dim=-1), lengths.tolist(), targets)

    @abstractmethod
    def _losses(self, log_probs: Tensor, lengths: list[int], targets: Sequence[Target]) -> Tensor: ...

    min_frames = staticmethod(ctc_min_frames)

    @staticmethod
    def emitting_frames(logits: Tensor, lengths: Tensor) -> Tensor:
        """How many frames of the batch have a best class other than blank, as a scalar."""
        scores = logits.detach()
        is_real = torch.arange(scores.size(1), device=scores.device) < lengths.to(scores.device)[:, None]
        return ((scores.amax(dim=-1) > scores[:, :, _BLANK]) & is_real).sum()

    @staticmethod
    def best_path(logits: Tensor, lengths: Tensor) -> list[list[int]]:
        """Greedy decoding: the best class of each frame, without repeats and blanks."""
        paths = []
        for classes, length in zip(logits.argmax(dim=-1).cpu(), lengths.tolist(), strict=True):
            merged = classes[:length].unique_consecutive()
            paths.append(merged[merged != _BLANK].tolist())
        return paths

    @staticmethod
    def emissions(logits: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        peaks, classes = logits.detach().float().softmax(dim=-1).max(dim=-1)
        is_real = torch.arange(logits.size(1), device=logits.device) < lengths.to(logits.device)[:, None]
        classes = classes * is_real
        return classes * (classes != F.pad(classes, (1, 0))[:, :-1]), peaks * (classes != _BLANK)


class TorchCtc(Ctc):
    def _losses(self, log_probs: Tensor, lengths: list[int], targets: Sequence[Target]) -> Tensor:
        labels = torch.tensor(list(chain.from_iterable(targets)), dtype=torch.long, device=log_probs.device)
        return F.ctc_loss(
            log_probs.transpose(0, 1),  # (T, B, V)
            labels,
            torch.tensor(lengths),
            torch.tensor([len(target) for target in targets]),
            blank=_BLANK,
            reduction="none",
        )


class K2Ctc(Ctc):
    backend = "k2"

    def __init__(self, device: torch.device, states_per_call: int = 10_000_000) -> None:
        super().__init__(device)
        self._k2 = import_k2(device)
        self._states_per_call = states_per_call

    def _losses(self, log_probs: Tensor, lengths: list[int], targets: Sequence[Target]) -> Tensor:
        device = log_probs.device
        is_padding = torch.arange(log_probs.size(1)) >= torch.tensor(lengths)[:, None]  # (B, T)
        # k2 finds no path through a NaN and calls that infinite, which would blame the transcript.
        is_broken = (log_probs.isnan().any(dim=-1) & ~is_padding.to(device)).any(dim=-1).tolist()
        # Summing no frames gives zeros that belong to the autograd graph, even if k2 is never called.
        losses = log_probs[:, :0].sum(dim=(1, 2)) + torch.tensor(
            [math.nan if broken else math.inf for broken in is_broken], device=device
        )
        longest_first = sorted(range(len(lengths)), key=lambda row: -lengths[row])  # as k2 demands
        usable = [r for r in longest_first if not is_broken[r] and lengths[r] >= self.min_frames(targets[r])]
        for rows in self._in_parts(usable, lengths, targets):
            graphs = self._k2.ctc_graph([list(targets[row]) for row in rows], modified=False, device=device)
            segments = torch.tensor([[row, 0, lengths[row]] for row in rows], dtype=torch.int32)
            # Any finite beam drops paths that carry gradient, and k2 narrows the beam to meet its caps.
            lattices = self._k2.intersect_dense(
                graphs,
                self._k2.DenseFsaVec(log_probs, segments),
                output_beam=math.inf,
                max_states=2**30,
                max_arcs=2**30,
            )
            totals = lattices.get_tot_scores(log_semiring=True, use_double_scores=True)
            losses = losses.index_copy(0, torch.tensor(rows, device=device), -totals.float())
        return losses

    def _in_parts(
        self, rows: list[int], lengths: list[int], targets: Sequence[Target]
    ) -> Iterator[list[int]]:
        """Splits a batch so that each unpruned lattice stays far below k2's caps."""
        part: list[int] = []
        states = 0
        for row in rows:
            row_states = (lengths[row] + 1) * (2 * len(targets[row]) + 2)
            if part and states + row_states > self._states_per_call:
                yield part
                part, states = [], 0
            part.append(row)
            states += row_states
        if part:
            yield part
