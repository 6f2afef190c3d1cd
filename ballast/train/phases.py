"""Stages 5 and 6: from the files on disk to a running trainer, on one process or several."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.criteria.ctc import TorchCtc
from ballast.data.corpus.findings import FINDINGS_FILE, write_findings
from ballast.errors import InputError
from ballast.models.saved import FINAL_FOLDER, SavedModel
from ballast.models.spec import ModelSpec
from ballast.parallel.group import WorkerGroup, join_group, place_on_node
from ballast.parallel.nodes import join_nodes
from ballast.parallel.sole_worker import own_heartbeat
from ballast.parallel.watchdog import Heartbeat
from ballast.storage.events import EventKind, RunEvent, write_event
from ballast.storage.locking import lock_experiment
from ballast.storage.tensors import tensors_digest
from ballast.system import devices, memory
from ballast.train.combination import write_final_model
from ballast.train.disk import check_disk
from ballast.train.finetuning import LoadReport, initialise_from
from ballast.train.inputs import Inputs, TrainingPaths
from ballast.train.loop import Trainer
from ballast.train.optim.batch_probe import fit_batch_seconds
from ballast.train.optim.groups import frozen_at_start
from ballast.train.optim.objective import Objective
from ballast.train.recovery.choice import choose_guards
from ballast.train.restarts import run_with_restarts
from ballast.train.state.checkpoints import Checkpoint, checkpoint_folders, keep_frozen_weights
from ballast.train.state.experiment import register_run, require_registered_data, resolve, tidy_experiment
from ballast.train.worker import Setup


class _Run:
    """A model and its data, ready for either phase. Building it changes nothing on disk."""

    def __init__(self, config: Config, paths: TrainingPaths, rank_on_node: int = 0, on_node: int = 1) -> None:
        inputs = Inputs(config, paths)
        # Features that another tool made bring their own number of bins.
        config = config.model_copy(update={"features": inputs.front_end.config})
        devices.flush_denormals()
        devices.share_cores(on_node)
        memory.keep_freed_memory()
        memory.cache_few_kernels()
        device = devices.training_device(config.train.device, rank_on_node)
        config = resolve(config, paths.exp, devices.best_precision(device))
        devices.check_precision(device, config.train.precision)
        self.criterion = build_criterion(config.criterion, device)
        torch.manual_seed(config.train.seed)
        spec = ModelSpec.of(config, len(inputs.lang.tokens), inputs.front_end)
        model = spec.build()
        model.set_statistics(inputs.statistics)
        spec.check(model).freeze(config.train.freeze)
        if config.train.compile:
            model.prepare_compiling()
        self._guards = choose_guards(config.guards)
        self.unalignable = (
            inputs.drop_unalignable(model, self.criterion) if self._guards.drops_unalignable else []
        )
        self.setup = Setup(
            config, paths.exp, inputs, model, Objective(config.criterion, self.criterion), device
        )

    def open_experiment(self, init_digest: str | None = None) -> Checkpoint | None:
        """Registers the run, and returns the checkpoint to go on from. Call it with the experiment locked."""
        setup = self.setup
        register_run(setup.exp, setup.config, setup.inputs, init_digest)
        return tidy_experiment(setup.exp)

    def claim_disk(self, checkpoint: Checkpoint | None, workers: int) -> None:
        """Says how much disk the run needs, and stops if it lacks that. Stores what is frozen."""
        check_disk(self.setup, workers, checkpoint.state.progress.step if checkpoint else 0)
        self.keep_frozen(checkpoint)

    def keep_frozen(self, checkpoint: Checkpoint | None) -> None:
        """Writes the file of frozen weights, unless the experiment has a sound one."""
        setup = self.setup
        keep_frozen_weights(setup.exp, frozen_at_start(setup.model, setup.config.optim), checkpoint)

    def initialise_from(self, init: Path) -> tuple[LoadReport, str]:
        """Loads the --init model, and returns the account of that and the digest of its weights."""
        source, setup = SavedModel.load(init), self.setup
        report = initialise_from(source, setup.model, setup.config, setup.inputs.lang)
        return report, tensors_digest(source.weights)

    def fit_batch(self) -> None:
        """Lowers train.batch_seconds to what fits in the device's memory."""
        setup = self.setup
        seconds = fit_batch_seconds(
            setup.config, setup.model, setup.objective, setup.inputs.train, setup.device
        )
        self.setup = replace(setup, config=setup.config.with_training(batch_seconds=seconds))

    def trainer(self, checkpoint: Checkpoint | None, group: WorkerGroup) -> Trainer:
        return Trainer(replace(self.setup, group=group), self._guards, checkpoint)

    def describe(self) -> str:
        """Returns the model's class and size, the precision, the device and the loss, in words."""
        config, weights = self.setup.config, list(self.setup.model.parameters())
        size = f"{sum(weight.numel() for weight in weights) / 1e6:.2f}M parameters"
        if frozen := sum(weight.numel() for weight in weights if not weight.requires_grad):
            size += f" ({frozen / 1e6:.2f}M frozen)"
        loss = self.criterion.title
        if config.criterion.backend == "auto" and isinstance(self.criterion, TorchCtc):
            loss += " (k2 is not installed)"
        return (
            f"{config.model.class_name}, {size}, {config.train.precision} on {self.setup.device.type}, {loss}"
        )


def warm_start(config: Config, paths: TrainingPaths, init: Path | None = None) -> None:
    """Stage 5: trains on one worker, until the model is ready to share."""
    run = _Run(config, paths)
    loaded, init_digest = run.initialise_from(init) if init else (None, None)
    with lock_experiment(paths.exp):
        if config.train.fit_batch and not checkpoint_folders(paths.exp):
            run.fit_batch()
        checkpoint = run.open_experiment(init_digest)
        if checkpoint and checkpoint.state.phase.warm_end:
            if not (paths.exp / FINAL_FOLDER).exists():
                run.keep_frozen(checkpoint)  # only this stage has the --init model to mend them with
            _report_nothing_to_do(paths.exp, checkpoint, "the warm start is already over")
            return
        run.claim_disk(checkpoint, workers=1)
        with closing(run.trainer(checkpoint, WorkerGroup(heartbeat=own_heartbeat()))) as trainer:
            if checkpoint:
                trainer.report(EventKind.RESUME, f"resumed the warm start from {checkpoint.folder}")
            else:
                _announce_warm_start(trainer, run)
                if loaded:
                    trainer.report(EventKind.INIT, f"started from {init}: {loaded.message}", **loaded.details)
            trainer.run()


def train_in_parallel(config: Config, paths: TrainingPaths, workers: int) -> None:
    """Stage 6: the rest of the training, on `workers` processes, and the final model."""
    with join_nodes() as nodes, ExitStack() as held:
        if workers < nodes.count:
            raise InputError(f"{nodes.count} nodes are too many for {workers} workers; raise --num-jobs.")

        def begin() -> bool:
            """Returns whether there is work for several workers."""
            run = _Run(config, paths)
            held.enter_context(lock_experiment(paths.exp))
            checkpoint = run.open_experiment()
            if checkpoint is None or checkpoint.state.phase.warm_end is None:
                raise InputError(
                    f"{paths.exp} has not finished its warm start; run stage 5 first (--stage 5)."
                )
            if (paths.exp / FINAL_FOLDER).exists():
                message = f"training is already over; {paths.exp / FINAL_FOLDER} is its model"
                _report_nothing_to_do(paths.exp, checkpoint, message)
                return False
            run.claim_disk(checkpoint, workers)
            if workers == 1:
                _finish_training(run, checkpoint, WorkerGroup(heartbeat=own_heartbeat()))
            return workers > 1

        if nodes.from_leader(begin):
            memory.return_freed_memory()  # that of the model, which only the workers need
            work, deadline = partial(_work, config, paths), config.parallel.deadline_seconds
            run_with_restarts(work, workers, paths.exp, nodes, deadline, partial(_next_start, paths.exp))


def _next_start(exp: Path) -> Path | None:
    """Returns the checkpoint that the workers are to start from, or None if the run is over."""
    checkpoint = tidy_experiment(exp)
    return checkpoint.folder if checkpoint and not (exp / FINAL_FOLDER).exists() else None


def _work(config: Config, paths: TrainingPaths, heartbeat: Heartbeat, checkpoint: Path) -> None:
    run = _Run(config, paths, *place_on_node())
    require_registered_data(paths.exp, run.setup.inputs)
    with join_group(run.setup.device, heartbeat) as group:
        _finish_training(run, Checkpoint.open(checkpoint), group)


def _report_nothing_to_do(exp: Path, checkpoint: Checkpoint, message: str) -> None:
    write_event(exp, RunEvent.of(checkpoint.state.progress.step, EventKind.RESUME, message))


def _announce_warm_start(trainer: Trainer, run: _Run) -> None:
    train, findings_file = run.setup.config.train, run.setup.exp / FINDINGS_FILE
    message = f"warm start on one worker: {run.describe()}"
    trainer.report(EventKind.PHASE, message, phase="warm", backend=run.criterion.backend)
    if train.fit_batch:
        message = f"batches of {train.batch_seconds:g} s fit in memory, and are used"
        trainer.report(EventKind.BATCH, message, seconds=train.batch_seconds)
    write_findings(findings_file, run.unalignable)
    if utts := [finding.utt for finding in run.unalignable]:
        message = f"this model cannot align {len(utts)} utterances; dropped them, see {findings_file}"
        trainer.report(EventKind.DROP, message, utts=utts)


def _finish_training(run: _Run, checkpoint: Checkpoint, group: WorkerGroup) -> None:
    with closing(run.trainer(checkpoint, group)) as trainer:
        if trainer.state.phase.workers:
            trainer.report(EventKind.RESUME, f"resumed from {checkpoint.folder}")
        trainer.begin_stage_6(run.describe())
        trainer.run()
        write_final_model(trainer)
