"""Stages 5 and 6: from the files on disk to a running trainer, on one process or several."""

from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch

from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.criteria.ctc import TorchCtc
from ballast.data.corpus.findings import FINDINGS_FILE, write_findings
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import FINAL_FOLDER, SavedModel
from ballast.parallel.group import WorkerGroup, choose_backend, join_group, node_count, place_on_node
from ballast.parallel.nodes import join_nodes
from ballast.parallel.watchdog import Heartbeat
from ballast.storage.events import event
from ballast.storage.locking import lock_experiment
from ballast.storage.tensors import tensors_digest
from ballast.system import devices, memory
from ballast.train.combination import write_final_model
from ballast.train.finetuning import initialise_from
from ballast.train.inputs import Inputs, TrainingPaths
from ballast.train.loop import Trainer
from ballast.train.optim.batch_probe import fit_batch_seconds
from ballast.train.reporting import write_event
from ballast.train.restarts import run_with_restarts
from ballast.train.state.checkpoints import Checkpoint, RunState, checkpoint_folders
from ballast.train.state.experiment import register_run, resolve, tidy_experiment
from ballast.train.worker import Worker


class _Run:
    """A model and its data, ready for either phase. Building it changes nothing on disk."""

    def __init__(self, config: Config, paths: TrainingPaths, rank_on_node: int = 0, on_node: int = 1) -> None:
        self.inputs = Inputs(config, paths)
        # Features that another tool made bring their own number of bins.
        config = config.model_copy(update={"features": self.inputs.feature_config})
        devices.share_cores(on_node)
        memory.keep_freed_memory()
        memory.cache_few_kernels()
        self.device = devices.pick_device(config.train.device, rank_on_node)
        config = resolve(config, paths.exp, devices.best_precision(self.device))
        self.config, self.exp = config, paths.exp
        devices.check_precision(self.device, config.train.precision)
        self.criterion = build_criterion(config.criterion, self.device)
        torch.manual_seed(config.train.seed)
        outputs = self.criterion.output_size(len(self.inputs.lang.tokens))
        self.model = AcousticModel(config.model, config.features.num_bins, outputs)
        self.model.set_statistics(self.inputs.statistics)
        self.model.check_interface()
        self.model.freeze(config.train.freeze)
        if config.train.compile:
            self.model.prepare_compiling()
        self.unalignable = (
            self.inputs.drop_unalignable(self.model, self.criterion) if config.guards.enabled else []
        )

    def open_experiment(self, init: SavedModel | None = None) -> Checkpoint | None:
        """Call with the experiment locked."""
        register_run(self.exp, self.config, self.inputs, tensors_digest(init.weights) if init else None)
        return tidy_experiment(self.exp)

    def fit_batch(self) -> None:
        seconds = fit_batch_seconds(self.config, self.model, self.criterion, self.inputs.train, self.device)
        self.config = self.config.with_training(batch_seconds=seconds)

    def trainer(self, checkpoint: Checkpoint | None, group: WorkerGroup) -> Trainer:
        worker = Worker(self.config, self.exp, self.model, self.inputs, self.device, group.rank, group.size)
        if checkpoint:
            worker.restore(checkpoint, group.rank)
        return Trainer(
            self.config, self.exp, self.inputs, worker, group, checkpoint.state if checkpoint else RunState()
        )

    def describe(self) -> str:
        size = sum(parameter.numel() for parameter in self.model.parameters()) / 1e6
        frozen = sum(weight.numel() for weight in self.model.parameters() if not weight.requires_grad) / 1e6
        of_which = f" ({frozen:.2f}M frozen)" if frozen else ""
        fallback = " (k2 is not installed)" * (
            self.config.criterion.backend == "auto" and isinstance(self.criterion, TorchCtc)
        )
        return (
            f"{self.config.model.class_name}, {size:.2f}M parameters{of_which}, "
            f"{self.config.train.precision} on {self.device.type}, {self.criterion.title}{fallback}"
        )


def warm_start(config: Config, paths: TrainingPaths, init: Path | None = None) -> None:
    """Stage 5: one worker, until the model is ready to share."""
    run = _Run(config, paths)
    source = SavedModel.load(init) if init else None
    loaded = initialise_from(source, run.model, run.config, run.inputs.lang) if source else None
    with lock_experiment(paths.exp):
        if config.train.fit_batch and not checkpoint_folders(paths.exp):
            run.fit_batch()
        checkpoint = run.open_experiment(source)
        if checkpoint and checkpoint.state.warm_end:
            write_event(paths.exp, event(checkpoint.state.step, "resume", "the warm start is already over"))
            return
        with closing(run.trainer(checkpoint, WorkerGroup())) as trainer:
            if checkpoint:
                trainer.report("resume", f"resumed the warm start from {checkpoint.folder}")
            else:
                _announce_warm_start(trainer, run)
                if loaded:
                    trainer.report(
                        "init", **asdict(loaded) | {"message": f"started from {init}: {loaded.message}"}
                    )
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
            if checkpoint is None or checkpoint.state.warm_end is None:
                raise InputError(
                    f"{paths.exp} has not finished its warm start; run stage 5 first (--stage 5)."
                )
            if is_over := (paths.exp / FINAL_FOLDER).exists():
                message = f"training is already over; {paths.exp / FINAL_FOLDER} is its model"
                write_event(paths.exp, event(checkpoint.state.step, "resume", message))
            elif workers == 1:
                _finish_training(run, checkpoint, WorkerGroup())
            return workers > 1 and not is_over

        if nodes.from_leader(begin):
            deadline = config.parallel.deadline_seconds
            run_with_restarts(partial(_work, config, paths), workers, paths.exp, nodes, deadline)


def _work(config: Config, paths: TrainingPaths, heartbeat: Heartbeat, checkpoint: Path) -> None:
    run = _Run(config, paths, *place_on_node())
    with join_group(run.device, heartbeat) as group:
        _finish_training(run, Checkpoint.open(checkpoint), group)


def _announce_warm_start(trainer: Trainer, run: _Run) -> None:
    trainer.report(
        "phase", f"warm start on one worker: {run.describe()}", phase="warm", backend=run.criterion.backend
    )
    if run.config.train.fit_batch:
        seconds = run.config.train.batch_seconds
        trainer.report("batch", f"batches of {seconds:g} s fit in memory, and are used", seconds=seconds)
    write_findings(run.exp / FINDINGS_FILE, run.unalignable)
    if utts := [finding.utt for finding in run.unalignable]:
        message = (
            f"this model cannot align {len(utts)} utterances; dropped them, see {run.exp / FINDINGS_FILE}"
        )
        trainer.report("drop", message, utts=utts)


def _finish_training(run: _Run, checkpoint: Checkpoint, group: WorkerGroup) -> None:
    with closing(run.trainer(checkpoint, group)) as trainer:
        state = trainer.state
        if state.workers:
            trainer.report("resume", f"resumed from {checkpoint.folder}")
        if state.workers != group.size:
            state.workers = group.size
            share = state.warm_epochs / run.config.train.epochs
            how = "one worker"
            if group.size > 1:
                what = (
                    "their gradients" if trainer.worker.shares_gradients else f"every {trainer.period} steps"
                )
                where = f" on {node_count()} nodes" * (node_count() > 1)
                how = f"{group.size} workers{where} that average {what} over {choose_backend(run.device)}"
            message = f"{how}, after a warm start of {share:.0%} of the training: {run.describe()}"
            details = {"workers": group.size, "period": trainer.period, "warm_share": share}
            trainer.report("phase", message, phase="parallel", backend=run.criterion.backend, **details)
        trainer.run()
        write_final_model(trainer)
