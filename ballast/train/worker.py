"""One worker's model and optimizer, and the steps that it takes on its share of a round."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ballast.config.schema import Config
from ballast.data.batches.batch import Batch
from ballast.data.batches.dealing import deal
from ballast.data.batches.loader import STEPS_AHEAD, BatchRequest, Loader
from ballast.data.batches.sampler import PlannedBatch
from ballast.guards.run.detectors import StepStats
from ballast.guards.run.quarantine import Quarantine
from ballast.guards.run.supervisor import Supervisor
from ballast.guards.step.results import Step, StepEvent
from ballast.guards.step.stepper import Oversight, Stepper
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import load_weights
from ballast.parallel.group import WorkerGroup
from ballast.parallel.period import choose_period
from ballast.storage.events import EventKind, RunEvent
from ballast.system import memory
from ballast.train.inputs import Inputs
from ballast.train.optim.groups import Optimization
from ballast.train.optim.objective import Objective, StepLoss
from ballast.train.state.checkpoints import Checkpoint, WorkerState
from ballast.train.state.incidents import Incident, IncidentLog
from ballast.train.state.run_state import Action, RunState
from ballast.train.state.version1 import name_optimizer_state


@dataclass(frozen=True)
class Setup:
    """What a training process works with, none of which is replaced during the run."""

    config: Config
    exp: Path
    inputs: Inputs
    model: AcousticModel
    objective: Objective
    device: torch.device
    group: WorkerGroup = field(default_factory=WorkerGroup)


@dataclass
class WorkReport:
    """What a worker did in one round. Loss, tokens and norms cover only the steps that were applied."""

    updates: int = 0
    skips: int = 0
    loss: float = 0.0
    tokens: int = 0
    grad_norms: float = 0.0
    audio_seconds: float = 0.0
    lr: float = 0.0
    failures: int = 0  # the last steps in a row that failed with no utterance to blame
    contribution_size: float = 0.0  # the norm of what it brings to the average
    left_out: bool = False  # of the average
    wants_to_stop: bool = False
    events: list[RunEvent] = field(default_factory=list)
    stats: list[StepStats] = field(default_factory=list)
    culprits: list[str] = field(default_factory=list)  # ids at speed 1.0
    actions: list[Action] = field(default_factory=list)  # of the guards

    def add(self, step: Step, tokens: int) -> None:
        """Counts a step, whose batches had that many tokens."""
        for event in step.events:
            was_redone = event.kind is EventKind.SKIP and step.applied
            self.actions.append(Action.REDONE if was_redone else Action(event.kind.value))
        self.count_limits(step)
        self.failures = 0 if step.applied else self.failures + (not step.culprits)
        if step.applied:
            self.updates += 1
            self.loss += step.loss * tokens
            self.tokens += tokens
            self.grad_norms += step.grad_norm
        else:
            self.skips += 1

    def count_limits(self, step: Step) -> None:
        """Counts the clip and the cap of a step's update, if they acted."""
        if step.clipped:
            self.actions.append(Action.CLIPPED)
        if step.capped:
            self.actions.append(Action.CAPPED)

    def add_shared_update(self, update: Step) -> None:
        """Completes the numbers of a step that only computed a gradient with the update that followed."""
        found: dict[str, Any] = {"trouble": update.trouble, "broken": update.broken, "module": update.module}
        self.stats = [
            replace(stats, update_size=update.update_size, **(found if stats.applied else {}))
            for stats in self.stats
        ]


class Worker:
    """Trains its own copy of the model, with an update after each of its steps."""

    _defers_updates = False

    def __init__(self, setup: Setup, stepper_class: type[Stepper]) -> None:
        config, self._setup = setup.config, setup
        self._config, self._data, self._group = config, setup.inputs.train, setup.group
        self.model = setup.model.to(setup.device).train()
        self.optimization = Optimization(self.model, config.optim)
        self.stepper = stepper_class(
            self.model, self.optimization.optimizer, config.train.precision, self._defers_updates
        )
        self.incidents = IncidentLog(setup.exp, config.guards.incident_mb, setup.group.rank)
        self.loader = Loader(config, self._data, setup.inputs.noise, setup.objective.views, setup.device)
        # N workers take 1/N as many steps on the same data, but their mean is less noisy and bears more.
        self._boost = setup.group.size**config.parallel.lr_exponent
        self._batches: list[Batch] = []
        self.period = 1  # the steps that it takes in a round
        if setup.group.size > 1 and not self._defers_updates:
            steps = config.train.steps_for(setup.inputs.epoch_seconds)
            self.period = choose_period(config.parallel, setup.group.size, steps)

    def train_on(
        self, round_batches: Sequence[PlannedBatch], later_batches: Iterable[PlannedBatch], state: RunState
    ) -> WorkReport:
        """Takes this worker's turns on the batches of a round, which all workers share."""
        report, turns = WorkReport(), self._my_turns(round_batches)
        later = islice(later_batches, STEPS_AHEAD * self._group.size * self._config.train.accumulate)
        requests = [self._requests(plans, state.quarantine) for plans in turns + self._my_turns(list(later))]
        self.optimization.start_groups(self._progress_after(round_batches[0]))
        for turn, batch in enumerate(self._batches_that_set_rates(round_batches, turns)):
            rate = self._set_rates(batch, turn, state, report)
            if turn < len(turns) and requests[turn]:
                upcoming = [request for step in requests[turn + 1 :][:STEPS_AHEAD] for request in step]
                self._batches = self.loader.load(requests[turn], upcoming)
                rows = [row for request in requests[turn] for row in request.rows]
                self._step(state.progress.step + 1 + turn, rate, rows, state.supervisor, report)
        return report

    def apply_gradients(self, loss: float) -> Step:
        """Updates the model from the gradients on its weights, which are those of `loss`."""
        return self._without_boost(self.stepper.apply_gradients(loss))

    def state(self) -> WorkerState:
        return WorkerState(self.model.state_dict(), self.optimization.state(), self.stepper.state())

    def resume(self, checkpoint: Checkpoint) -> None:
        """Loads this worker's part of a checkpoint."""
        stored = checkpoint.worker_state(self._group.rank)
        load_weights(self.model, stored.weights)
        self._load_optimizer(stored)
        self.stepper.load(stored.stepper)

    def rewind(self, point: Checkpoint) -> None:
        """Returns to a restore point, which has the leader's optimizer for all workers."""
        stored = point.worker_state(0)
        load_weights(self.model, stored.weights)
        self._load_optimizer(stored)
        self.stepper.rewind(stored.stepper)

    def reset_optimizer(self, point: Checkpoint | None) -> None:
        """Replaces a spoilt optimizer by a restore point's, as Adam's first steps from nothing are large."""
        if point:
            stored = point.worker_state(0)
            self._load_optimizer(stored)
            self.stepper.rewind(stored.stepper)
        else:
            self.release()

    def capture(self, supervisor: Supervisor) -> Incident:
        """Returns the last batches as an incident, with the model and the optimizer as they are now.

        It is for `incidents.save`, and keeps no tensor of theirs in memory.
        """
        limit = supervisor.history.loss_limit()
        incident = Incident(
            config=self._config,
            vocab_size=len(self._setup.inputs.lang.tokens),
            batches=self._batches,
            weights=self.model.state_dict(),
            optimizer=self.optimization.state(),
            stepper=self.stepper.state(),
            rates=self.optimization.rates,
            progress=self.optimization.progress,
            loss_limit=limit if math.isfinite(limit) else None,
            layers=vars(self.stepper.layers.norms()),
            history=asdict(supervisor.history),
        )
        return self.incidents.hold(incident)

    def release(self) -> None:
        """Frees the gradients and the optimizer's tensors."""
        self.model.zero_grad(set_to_none=True)
        self.optimization.load({})
        memory.return_freed_memory()

    def _load_optimizer(self, stored: WorkerState) -> None:
        self.release()  # before their replacements are read
        self.optimization.load(name_optimizer_state(stored.optimizer, self.model))

    def _my_turns(self, batches: Sequence[PlannedBatch]) -> list[Sequence[PlannedBatch]]:
        """Returns the batches of each step that this worker takes."""
        size = self._config.train.accumulate
        steps = [batches[start : start + size] for start in range(0, len(batches), size)]
        if self._group.size == 1:
            return steps
        costs = [sum(map(self._padded_frames, step)) for step in steps]
        return [steps[at] for at in deal(costs, self._group.size, self.period)[self._group.rank]]

    def _padded_frames(self, batch: PlannedBatch) -> int:
        return len(batch.indices) * (batch.width or int(self._data.frames[batch.indices].max()))

    def _batches_that_set_rates(
        self, round_batches: Sequence[PlannedBatch], turns: Sequence[Sequence[PlannedBatch]]
    ) -> list[PlannedBatch]:
        """Returns, for each update of the round, the batch at whose end the schedule is read."""
        return [plans[-1] for plans in turns]

    def _requests(self, plans: Sequence[PlannedBatch], quarantine: Quarantine) -> list[BatchRequest]:
        """Returns what to load for a step, without the utterances that are in quarantine."""
        requests = []
        for plan in plans:
            kept = rows = plan.indices.tolist()
            if quarantine.failures:
                kept = [row for row in rows if self._data.original(row) not in quarantine]
            if kept:
                requests.append(
                    BatchRequest(plan.position, tuple(kept), plan.width if kept == rows else None)
                )
        return requests

    def _progress_after(self, batch: PlannedBatch) -> float:
        return batch.epochs_after / self._config.train.epochs

    def _set_rates(self, batch: PlannedBatch, turn: int, state: RunState, report: WorkReport) -> float:
        """Sets every group's rate, as far as the guards allow it. Returns what the main schedule asks for."""
        scheduled = self.optimization.scheduled_rates(self._progress_after(batch), state.rate_choice.is_safe)
        factor = state.supervisor.rate_factor(scheduled[0], turn)
        self.optimization.set_rates([self._boost * rate * factor for rate in scheduled])
        report.lr = self.optimization.rates[0]
        return scheduled[0]

    def _step(
        self, number: int, rate: float, rows: list[int], supervisor: Supervisor, report: WorkReport
    ) -> None:
        loss = StepLoss(self.model, self._setup.objective, self._batches)
        captured = []

        def capture_if_due() -> None:
            if self.incidents.is_due(number):
                captured.append(self.capture(supervisor))

        oversight = Oversight(
            loss.ids,
            loss_limit=supervisor.history.loss_limit(),
            on_fault=capture_if_due,
            emission=loss.emission,
        )
        step = self.stepper.step(loss, self._batches, oversight)
        frames = self._data.frames[rows].tolist()
        report.add(step, loss.tokens)
        report.audio_seconds += self._data.front_end.seconds(sum(frames))
        report.culprits += [self._data.original(rows[item]) for item in step.culprits]
        report.stats.append(StepStats.of(self._without_boost(step), rate))
        for step_event in step.events:
            event = self._as_run_event(number, step_event, dict(zip(loss.ids, frames, strict=True)))
            report.events.append(self.incidents.save(captured.pop(), event) if captured else event)

    def _without_boost(self, step: Step) -> Step:
        """Returns a step with the update size that it would have had at the rate of a single worker."""
        return replace(step, update_size=step.update_size / self._boost)

    def _as_run_event(self, number: int, event: StepEvent, frames: dict[str, int]) -> RunEvent:
        message, utts, rank = event.message, event.ids, self._group.rank
        if event.kind is EventKind.MEMORY:
            utts = [max(frames, key=frames.__getitem__)]
            seconds = self._data.front_end.seconds(frames[utts[0]])
            message += f"; its longest utterance is {utts[0]}, of {seconds:.1f} s"
        who = f"worker {rank} " if self._group.size > 1 else ""
        return RunEvent.of(number, event.kind, who + message, utts=utts, worker=rank, module=event.module)


class GradientWorker(Worker):
    """A worker that only computes a gradient. The update follows once the workers have averaged theirs."""

    _defers_updates = True

    def _batches_that_set_rates(
        self, round_batches: Sequence[PlannedBatch], turns: Sequence[Sequence[PlannedBatch]]
    ) -> list[PlannedBatch]:
        return [round_batches[-1]]  # all make the same update, even a worker that has no turn
