"""CTC, computed by k2 from finite-state acceptors, or by torch. Both give the same loss and gradient."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.criteria.base import Criterion
from ballast.criteria.frames import Target, check_labels, ctc_min_frames
from ballast.criteria.lattices import Lattices, Total
from ballast.system import devices

_BLANK = 0


class Ctc(Criterion):
    """The CTC criterion, with blank as class 0. A subclass for each backend computes the loss."""

    @property
    def title(self) -> str:
        return f"{self.backend}'s CTC loss"

    def __call__(self, logits: Tensor, lengths: Tensor, targets: Sequence[Target]) -> Tensor:
        # Neither backend checks this; both would return a finite, wrong loss.
        check_labels(targets, logits.size(-1))
        return self._losses(logits.float().log_softmax(dim=-1), lengths.tolist(), targets)

    @abstractmethod
    def _losses(self, log_probs: Tensor, lengths: list[int], targets: Sequence[Target]) -> Tensor: ...

    min_frames = staticmethod(ctc_min_frames)

    @staticmethod
    def emitting_frames(logits: Tensor, lengths: Tensor) -> Tensor:
        """Returns how many frames of the batch have a best class other than blank, as a scalar."""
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
    """CTC computed by torch's own `ctc_loss`."""

    def _losses(self, log_probs: Tensor, lengths: list[int], targets: Sequence[Target]) -> Tensor:
        labels = torch.tensor(list(chain.from_iterable(targets)), dtype=torch.long)
        return F.ctc_loss(
            log_probs.transpose(0, 1),  # (T, B, V)
            devices.to_device(labels, log_probs.device),
            torch.tensor(lengths),
            torch.tensor([len(target) for target in targets]),
            blank=_BLANK,
            reduction="none",
        )


class K2Ctc(Ctc):
    """CTC computed by k2, which intersects each target's CTC graph with the network's output."""

    backend = "k2"

    def __init__(self, device: torch.device, states_per_call: int = 10_000_000) -> None:
        super().__init__(device)
        self._lattices = Lattices(device, states_per_call)

    def _losses(self, log_probs: Tensor, lengths: list[int], targets: Sequence[Target]) -> Tensor:
        def losses_of(rows: list[int], total: Total) -> Tensor:
            labels = [list(targets[row]) for row in rows]
            graphs = self._lattices.k2.ctc_graph(labels, modified=False, device=log_probs.device)
            del graphs.aux_labels  # or k2 would copy them to every arc of the lattices
            return -total(graphs)

        states = {
            row: (frames + 1) * (2 * len(target) + 2)
            for row, (frames, target) in enumerate(zip(lengths, targets, strict=True))
            if frames >= self.min_frames(target)
        }
        return self._lattices.losses(log_probs, lengths, states, losses_of)
