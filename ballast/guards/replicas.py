"""The processes that train one model under `Guard`: a single one, or the ranks of DistributedDataParallel."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ballast.errors import GaveUp
from ballast.guards.step.results import Fault, Step, StepEvent
from ballast.guards.step.stepper import Stepper
from ballast.storage.events import EventKind
from ballast.system import compat
from ballast.system.collectives import gather_json

_BUCKET = 2**23  # values that are sent at once


class Replicas:
    """A single process, which has nothing to agree on. Its subclass is that of several."""

    defers_updates = False

    def gather(self, message: Any) -> list[Any]:
        """Gives every rank all ranks' messages. They must be plain JSON."""
        return [message]

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Encloses a step, within which a rank may run as many passes as it needs."""
        yield

    def finish(self, stepper: Stepper, mine: Step, culprits: list[str]) -> tuple[Step, list[str]]:
        """Returns the outcome of the step, and the ids of the items that failed. All ranks get the same."""
        return mine, culprits


class _RankFailed(RuntimeError):
    """Another rank has raised an exception, so this one must not wait for it."""


class DistributedReplicas(Replicas):
    """The ranks of DistributedDataParallel.

    DDP sends gradients during the backward pass, so a rank that repeats a pass would hang the others, and one
    NaN would reach them all. Here each rank first heals its own step, and then the gradients are averaged.
    """

    defers_updates = True

    def __init__(self, model: nn.Module, wrappers: Sequence[DistributedDataParallel]) -> None:
        if any(isinstance(module, nn.SyncBatchNorm) for module in model.modules()):
            raise ValueError(
                "Guard repeats passes on one rank, which would hang SyncBatchNorm; use BatchNorm"
            )
        self._model, self._wrappers, self._group = model, wrappers, wrappers[0].process_group
        self._shares_buffers = any(wrapper.broadcast_buffers for wrapper in wrappers)
        self._rank, uses_nccl = dist.get_rank(self._group), "nccl" in dist.get_backend(self._group)
        self._device = next(model.parameters()).device if uses_nccl else torch.device("cpu")

    def gather(self, message: Any) -> list[Any]:
        received = gather_json([None, message], self._device, self._group)
        for rank, (error, _) in enumerate(received):
            if error:
                raise _RankFailed(f"rank {rank} failed in Guard.step with {error}")
        return [message for _, message in received]

    @contextmanager
    def stepping(self) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                for wrapper in self._wrappers:
                    stack.enter_context(compat.without_communication(wrapper))
                yield
        except (GaveUp, _RankFailed):
            raise  # on every rank
        except Exception as error:
            # The others are on their way to a `gather`, since one comes before every transfer of tensors.
            with suppress(RuntimeError):
                gather_json([repr(error), None], self._device, self._group)
            raise

    def finish(self, stepper: Stepper, mine: Step, culprits: list[str]) -> tuple[Step, list[str]]:
        weights = stepper.weights()
        layouts = [None if w.grad is None or not mine.applied else w.grad.is_sparse for w in weights]
        reports = self.gather([asdict(mine), culprits, layouts])
        steps = [_step_of(fields, rank) for rank, (fields, _, _) in enumerate(reports)]
        culprits = [name for _, names, _ in reports for name in names]
        events = [event for step in steps for event in step.events]
        sound = [rank for rank, step in enumerate(steps) if step.applied]
        # Where no item is to blame the model may be, and all ranks share that.
        failed = [rank for rank, step in enumerate(steps) if step.trouble and not step.culprits]
        if failed or not sound:
            rank = max(failed or [0], key=lambda rank: steps[rank].broken)
            self._share_buffers(rank)  # whose pass has left no trace in them
            return replace(steps[rank], events=events), culprits

        self._share_buffers(sound[0])
        kinds = [set(of_ranks) - {None} for of_ranks in zip(*(kinds for *_, kinds in reports), strict=True)]
        self._average_gradients(weights, kinds, 1 / len(sound) if mine.applied else 0.0)
        updates = self.gather(
            asdict(stepper.apply_gradients(math.fsum(steps[r].loss for r in sound) / len(sound)))
        )
        rank = max(range(len(updates)), key=lambda rank: updates[rank]["broken"])
        return replace(_step_of(updates[rank], rank), events=events), culprits

    @torch.no_grad()
    def _average_gradients(self, weights: Sequence[Tensor], kinds: Sequence[set[bool]], share: float) -> None:
        """Leaves the weighted mean on each weight. `kinds` says whether the ranks' gradients are sparse."""
        dense = []
        for weight, kind in zip(weights, kinds, strict=True):
            if not kind:  # no rank has used it, so the optimizer is to pass over it
                weight.grad = None
                continue
            if weight.grad is not None and share:
                weight.grad.mul_(share)
            else:
                zeros = torch.zeros_like(weight)
                weight.grad = zeros.to_sparse(1) if True in kind else zeros
            if weight.grad.is_sparse:
                dist.all_reduce(weight.grad, group=self._group)
            else:
                dense.append(weight.grad)
        _in_buckets(dense, lambda flat: dist.all_reduce(flat, group=self._group))

    @torch.no_grad()
    def _share_buffers(self, source: int) -> None:
        """Gives all ranks the buffers of one, as DDP does."""
        if self._shares_buffers:
            rank = source if self._group is dist.group.WORLD else dist.get_global_rank(self._group, source)
            _in_buckets(list(self._model.buffers()), lambda flat: dist.broadcast(flat, rank, self._group))


def replicas_of(model: nn.Module) -> Replicas:
    wrappers = [module for module in model.modules() if isinstance(module, DistributedDataParallel)]
    return DistributedReplicas(model, wrappers) if wrappers else Replicas()


def _in_buckets(tensors: Sequence[Tensor], transfer: Callable[[Tensor], object]) -> None:
    """Applies an in-place collective to the tensors, joined into few vectors of a bounded size."""
    buckets, sizes = defaultdict(list), defaultdict[Any, int](int)
    for tensor in tensors:
        kind = tensor.dtype, tensor.device
        buckets[kind, sizes[kind] // _BUCKET].append(tensor)
        sizes[kind] += tensor.numel()
    for bucket in buckets.values():
        flat = torch.cat([tensor.reshape(-1) for tensor in bucket])
        transfer(flat.view(torch.uint8) if flat.dtype == torch.bool else flat)
        pieces = flat.split([tensor.numel() for tensor in bucket])
        compat.copy_each(
            bucket, [piece.view_as(tensor) for piece, tensor in zip(pieces, bucket, strict=True)]
        )


def _step_of(fields: dict[str, Any], rank: int) -> Step:
    """Rebuilds a rank's step from JSON, with the rank named in its messages."""
    events = [
        StepEvent(EventKind(event["kind"]), f"rank {rank} {event['message']}", event["ids"], event["module"])
        for event in fields["events"]
    ]
    fault, trouble = fields["fault"] and Fault(fields["fault"]), fields["trouble"]
    return replace(Step(**fields), events=events, fault=fault, trouble=trouble and f"{trouble} (rank {rank})")
