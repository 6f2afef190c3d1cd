"""Trains and scores the runs of a drill, each in a process of its own, since some of them die."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from ballast.config.files import load_config
from ballast.config.schema import Config
from ballast.decode.decoders.base import Request
from ballast.decode.results import read_scores
from ballast.decode.stage import decode_part, finish_decoding, start_decoding
from ballast.errors import BallastError, InputError
from ballast.models.saved import FINAL_FOLDER
from ballast.storage.events import EVENTS_FILE, METRICS_FILE, EventKind, Record, describe_event, read_records
from ballast.storage.files import read_text, write_lines
from ballast.system import compat, devices
from ballast.train.inputs import TrainingPaths
from ballast.train.phases import train_in_parallel, warm_start

_DECODE_FOLDER, _ERROR_FILE = "decode", "error.txt"


@dataclass(frozen=True)
class RunSpec:
    """The settings of one training run of a drill. `name` is that of its folder."""

    name: str
    overrides: str = ""
    train: Path | None = None  # in place of data/train_clean
    init: Path | None = None
    workers: int = 1


@dataclass(frozen=True)
class Run:
    """The outcome of one training run of a drill: its exit status, its WER and its logs."""

    exp: Path
    status: int
    wer: float | None  # None if it did not finish
    events: list[Record]
    metrics: list[Record]

    @property
    def steps(self) -> int:
        return max((event["step"] for event in self.events), default=0)

    def of_kind(self, kind: EventKind) -> list[Record]:
        return [event for event in self.events if event["kind"] == kind]

    def rollbacks(self) -> list[str]:
        """Returns the messages with which the guards went back or gave up."""
        events = self.of_kind(EventKind.ROLLBACK) + self.of_kind(EventKind.GIVE_UP)
        return [describe_event(event) for event in events]

    def __str__(self) -> str:
        return f"died by step {self.steps}" if self.wer is None else f"{self.wer:.2f}% WER"


@dataclass(frozen=True)
class DrillSetup:
    """A recipe's prepared data and its configuration, and a folder for one drill."""

    data: Path
    folder: Path
    yaml: Path
    overrides: str
    score_on: str
    jobs: int
    init: Path | None = None  # the model from which `three_runs` start

    def config(self, overrides: str = "") -> Config:
        return load_config(self.yaml, f"{self.overrides} {overrides}")

    def train(self, plans: Sequence[RunSpec]) -> list[Run]:
        """Trains and scores each run, `jobs` at a time, and returns the outcomes in the same order."""
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                return list(pool.map(self._run, plans))
            finally:
                pool.shutdown(cancel_futures=True, wait=False)  # so that Ctrl-C starts no further run

    def three_runs(self, clean: str, fault: str) -> list[Run]:
        """Trains with the overrides `clean`, and then with `fault` too, with the guards off and on."""
        return self.train(
            [
                RunSpec("clean", f"{clean} guards.enabled=true", init=self.init),
                RunSpec("off", f"{clean} {fault} guards.enabled=false", init=self.init),
                RunSpec("on", f"{clean} {fault} guards.enabled=true", init=self.init),
            ]
        )

    def _run(self, plan: RunSpec) -> Run:
        exp = self.folder / plan.name
        exp.mkdir()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, *compat.LATE_IMPORTS])  # saves each run seconds of imports
        process = context.Process(target=self._train_and_score, args=(plan,))
        process.start()
        process.join()
        if process.exitcode == InputError.exit_status:
            raise InputError(read_text(exp / _ERROR_FILE).strip())
        wer = None
        if process.exitcode == 0:
            wer = read_scores(exp / _DECODE_FOLDER).total.rate
        run = Run(
            exp, process.exitcode or 0, wer, read_records(exp / EVENTS_FILE), read_records(exp / METRICS_FILE)
        )
        print(f"{exp}: {run}", file=sys.stderr, flush=True)
        return run

    def _train_and_score(self, plan: RunSpec) -> None:
        overrides = f"{plan.overrides} parallel.warm_share=1" if plan.workers == 1 else plan.overrides
        config = self.config(overrides)
        exp, data = self.folder / plan.name, self.data
        paths = TrainingPaths(plan.train or data / "train_clean", data / "dev_clean", data / "lang", exp)
        devices.share_cores(self.jobs * plan.workers)
        os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))  # or a run takes all cores
        with (exp / "output.log").open("wb") as log:
            for stream in (1, 2):  # stdout and stderr, which the workers inherit
                os.dup2(log.fileno(), stream)
            try:
                warm_start(config, paths, plan.init)
                train_in_parallel(config, paths, plan.workers)
                folders = (data / self.score_on, exp / _DECODE_FOLDER)
                start_decoding(exp / FINAL_FOLDER, Request(config.decode, folders[0]), folders[1])
                decode_part(config, exp / FINAL_FOLDER, *folders, job=1, jobs=1)
                finish_decoding(*folders, jobs=1)
            except BallastError as error:
                write_lines(exp / _ERROR_FILE, [str(error)])
                sys.exit(error.exit_status)
