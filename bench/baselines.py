#!/usr/bin/env python3
"""The loops that Ballast is compared with, on the model, optimizer and schedule of a configuration."""

import argparse
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.config.files import load_config
from ballast.config.schema import Config
from ballast.criteria.ctc import Ctc
from ballast.data.batches.loader import BatchRequest, Loader
from ballast.data.batches.sampler import Sampler
from ballast.data.features.feature_set import load_features
from ballast.data.features.index import Index
from ballast.guards.step.clipping import FIXED_CLIP
from ballast.models.spec import ModelSpec
from ballast.storage.events import EVENTS_FILE, append_record
from ballast.system import devices, installed
from ballast.text.scoring import count_errors
from ballast.train.evaluation import sample_of
from ballast.train.inputs import Inputs, TrainingPaths
from ballast.train.optim.groups import Optimization
from ballast.train.optim.schedule import learning_rate

BUCKETS, BEAM = 30, 10.0  # icefall's defaults
MOST_LOADERS = 8


class Plain:
    """The model, optimizer and data that all baseline loops use."""

    def __init__(self, config: Config, paths: TrainingPaths) -> None:
        self.config, self.folder, self.inputs = config, paths.exp, Inputs(config, paths)
        self.device = devices.pick_device(config.train.device)
        self.precision = devices.choose_precision(config.train.precision, self.device)
        devices.share_cores(1)
        devices.flush_denormals()
        torch.manual_seed(config.train.seed)
        data = self.inputs.train
        self.model = ModelSpec.of(config, len(self.inputs.lang.tokens), data.front_end).build()
        self.model.set_statistics(self.inputs.statistics)
        self.optimizer = Optimization(self.model.to(self.device), config.optim).optimizer
        batch_frames = config.train.batch_seconds * data.front_end.frames_per_second
        self.sampler = Sampler(data.frames, data.utterance_of, batch_frames, config.train.seed)
        self.audio = 0.0

    def logits(self, features: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the model's fp32 logits and their lengths. Both `frames` and those are on the host."""
        with devices.autocast(self.device, self.precision):
            logits = self.model(features, devices.to_device(frames, self.device)).logits
        return logits.float(), self.model.output_lengths(frames)

    def update(self, loss: Tensor, epochs_seen: float, frames: Tensor) -> None:
        """Takes an optimizer step at the scheduled rate, with a fixed clip, and counts the audio."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate(self.config.optim, epochs_seen / self.config.train.epochs)
        self.optimizer.zero_grad(set_to_none=True)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), FIXED_CLIP)
        self.optimizer.step()
        self.audio += self.inputs.front_end.seconds(int(frames.sum()))

    def end_epoch(self, loss: Tensor, **more: float) -> None:
        """Writes the `dev` event by which the race times an epoch. Exits if the loss is not finite."""
        if not loss.isfinite():
            raise SystemExit("the baseline's loss is not finite")
        event = {"kind": "dev", "audio": self.audio, "loss": loss.item()}
        append_record(self.folder / EVENTS_FILE, event | more)


def torch_ctc(logits: Tensor, lengths: Tensor, targets: list[list[int]]) -> Tensor:
    labels = devices.to_device(torch.tensor([label for target in targets for label in target]), logits.device)
    sizes = torch.tensor([len(target) for target in targets])
    return F.ctc_loss(logits.log_softmax(-1).transpose(0, 1), labels, lengths, sizes, reduction="sum")


def bare(run: Plain, epochs: int) -> None:
    """Trains with a minimal loop, on Ballast's batches held in memory and with its augmentation.

    It has no guard, no dev check and no checkpoint.
    """
    loader = Loader(run.config, run.inputs.train, run.inputs.noise, 1, run.device)
    # A GPU's epochs are too large to hold several of, so there the first is used again.
    plans = [run.sampler.epoch(epoch) for epoch in range(epochs if run.device.type == "cpu" else 1)]
    held = [
        [
            loader.read(BatchRequest(plan[at].position, tuple(plan[at].indices.tolist())))
            for at in range(len(plan))
        ]
        for plan in plans
    ]
    for epoch in range(run.config.train.epochs):
        batches = held[epoch % len(held)]
        for done, read in enumerate(batches, start=1):
            batch = loader.finish(read, loader.draw(read))
            loss = torch_ctc(*run.logits(batch.views[0], batch.lengths), batch.targets)
            run.update(loss / sum(map(len, batch.targets)), epoch + done / len(batches), batch.lengths)
        run.end_epoch(loss)


class Stock:
    """The usual parts: lhotse's sampler, dataset and SpecAugment, and k2's CTC unless torch's is chosen."""

    def __init__(self, run: Plain, rows: Iterable[int]) -> None:
        """Trains on these rows of the training set, and checks as much of dev as Ballast does."""
        from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, SpecAugment

        # Sampler.__init__ does nothing, but in torch 1.13 it demands an argument that a current lhotse omits.
        torch.utils.data.Sampler.__init__ = lambda *_: None  # type: ignore[method-assign]
        self._run, config, inputs = run, run.config, run.inputs
        uses_k2 = config.criterion.backend != "torch" and installed.k2_is_installed()
        self._k2 = devices.import_k2(run.device) if uses_k2 else None
        checked = sample_of(inputs.dev, config.train.dev_seconds) if config.train.dev_seconds else inputs.dev
        train = _as_cuts(inputs.train, rows, run.folder / "train")
        dev = _as_cuts(checked, range(len(checked)), run.folder / "dev")
        self.epoch_seconds = seconds = sum(cut.duration for cut in train)
        masks = SpecAugment(
            time_warp_factor=None,  # Ballast does not warp time either
            num_feature_masks=config.augment.freq_masks,
            features_mask_size=max(1, round(config.augment.freq_mask_share * inputs.train.config.num_bins)),
            num_frame_masks=max(1, round(config.augment.time_masks_per_second * seconds / len(train))),
            frames_mask_size=config.augment.time_mask_frames,
        )
        # Each bucket leaves a part of a batch, so a small corpus is better off with fewer.
        batch = config.train.batch_seconds
        buckets = max(2, min(BUCKETS, int(seconds / batch / 4)))
        self._sampler = DynamicBucketingSampler(train, max_duration=batch, num_buckets=buckets, shuffle=True)
        dev_sampler = DynamicBucketingSampler(dev, max_duration=batch, num_buckets=min(len(dev), 3))
        workers = min(MOST_LOADERS, (os.cpu_count() or 1) - 1) if run.device.type == "cuda" else 0
        self._train, self._dev = (
            torch.utils.data.DataLoader(
                K2SpeechRecognitionDataset(input_transforms=transforms),
                sampler=sampler,
                batch_size=None,
                num_workers=workers,
                persistent_workers=workers > 0,
                pin_memory=workers > 0,
            )
            for sampler, transforms in ((self._sampler, [masks]), (dev_sampler, []))
        )

    def losses(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yields the loss per token and the frames (B,) of each training batch of an epoch."""
        self._sampler.set_epoch(epoch)
        self._run.model.train()
        for batch in self._train:
            frames, logits, lengths, targets = self._forward(batch)
            yield self._loss(logits, lengths, targets) / sum(map(len, targets)), frames

    @torch.no_grad()
    def end_epoch(self) -> None:
        """Scores dev, and writes a checkpoint."""
        run, losses, errors, tokens = self._run, [], 0, 0
        run.model.eval()
        for _, logits, lengths, targets in map(self._forward, self._dev):
            losses.append(self._loss(logits, lengths, targets))
            paths = Ctc.best_path(logits, lengths)
            errors += sum(count_errors(*pair).errors for pair in zip(targets, paths, strict=True))
            tokens += sum(map(len, targets))
        state = {"model": run.model.state_dict(), "optimizer": run.optimizer.state_dict()}
        torch.save(state, run.folder / "epoch.pt")
        run.end_epoch(torch.stack(losses).sum() / tokens, error=100 * errors / tokens)

    def _forward(self, batch: Any) -> tuple[Tensor, Tensor, Tensor, list[list[int]]]:
        frames = batch["supervisions"]["num_frames"].long()  # longest first, as k2 needs them
        targets = [list(map(int, text.split())) for text in batch["supervisions"]["text"]]
        features = batch["inputs"].to(self._run.device, non_blocking=True)
        return frames, *self._run.logits(features, frames), targets

    def _loss(self, logits: Tensor, lengths: Tensor, targets: list[list[int]]) -> Tensor:
        if not (k2 := self._k2):
            return torch_ctc(logits, lengths, targets)
        segments = torch.stack([torch.arange(len(lengths)), 0 * lengths, lengths], dim=1).int()
        scores = k2.DenseFsaVec(logits.log_softmax(-1), segments)
        return k2.ctc_loss(k2.ctc_graph(targets, device=logits.device), scores, output_beam=BEAM)


def stock(run: Plain) -> None:
    """Trains with the usual parts for the configured epochs."""
    # One speed of each utterance, so that its epochs, and its share of dev checks, are as long as Ballast's.
    parts, epochs = Stock(run, run.sampler.epoch(0).order.tolist()), run.config.train.epochs
    for epoch in range(epochs):
        for loss, frames in parts.losses(epoch):
            run.update(loss, min(epochs, run.audio / parts.epoch_seconds), frames)
            loss.item()
        parts.end_epoch()


def timed(run: Plain, seconds: float) -> None:
    """Trains with the usual parts on all speeds, with a schedule that ends after that many seconds."""
    parts = Stock(run, range(len(run.inputs.train)))
    start, share = time.monotonic(), 0.0  # storing the features is not counted against it
    for epoch in itertools.count():
        for loss, frames in parts.losses(epoch):
            if (share := (time.monotonic() - start) / seconds) >= 1:
                break
            run.update(loss, share * run.config.train.epochs, frames)
        parts.end_epoch()
        if share >= 1:
            return


def _as_cuts(data: Index, rows: Iterable[int], folder: Path) -> Any:
    """Returns these rows of `data` as a lhotse CutSet.

    The features are in uncompressed files, as Ballast's are, and the texts are tokenised already.
    """
    from lhotse import CutSet, Features, MonoCut, NumpyFilesWriter, SupervisionSegment

    writer, stored, cuts = NumpyFilesWriter(folder), {}, []
    for row in rows:
        example = data.example(row)
        if example.location not in stored:
            stored[example.location] = writer.write(f"{row:09}", np.asarray(load_features(example)))
        seconds, text = data.front_end.seconds(example.frames), " ".join(map(str, data.target(row)))
        features = Features(
            type="fbank",
            num_frames=example.frames,
            num_features=data.config.num_bins,
            frame_shift=data.front_end.seconds(1),
            sampling_rate=data.config.sample_rate,
            start=0,
            channels=0,
            recording_id=example.id,
            duration=seconds,
            storage_type=writer.name,
            storage_path=str(folder),
            storage_key=stored[example.location],
        )
        supervision = SupervisionSegment(example.id, example.id, 0, seconds, text=text)
        cuts.append(MonoCut(example.id, 0, seconds, 0, [supervision], features))
    return CutSet.from_cuts(cuts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=["bare", "stock", "timed"])
    parser.add_argument("folders", type=Path, nargs=4, help="train, dev, lang, and one to write to")
    parser.add_argument("--config-yaml", type=Path, required=True)
    parser.add_argument("--set", default="")
    parser.add_argument("--epochs", type=int, default=1, help="how many of bare's will be timed")
    parser.add_argument("--seconds", type=float, default=60, help="for which timed trains")
    args = parser.parse_args()
    run = Plain(load_config(args.config_yaml, args.set), TrainingPaths(*args.folders))
    if args.loop == "bare":
        bare(run, args.epochs)
    elif args.loop == "stock":
        stock(run)
    else:
        timed(run, args.seconds)


if __name__ == "__main__":
    main()
