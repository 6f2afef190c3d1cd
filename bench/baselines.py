#!/usr/bin/env python3
"""The two loops that Ballast is compared with, on its model, its optimizer and its schedule."""

import argparse
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ballast.config.files import load_config
from ballast.config.schema import Config
from ballast.data.batches.loader import BatchRequest, Loader
from ballast.data.batches.sampler import Sampler
from ballast.data.features.feature_set import load_features
from ballast.data.features.index import Index
from ballast.guards.step.clipping import FIXED_CLIP
from ballast.models.spec import ModelSpec
from ballast.storage.events import EVENTS_FILE, append_record
from ballast.system import devices, installed
from ballast.train.inputs import Inputs, TrainingPaths
from ballast.train.optim.groups import Optimization
from ballast.train.optim.schedule import learning_rate

BUCKETS, BEAM = 30, 10.0  # icefall's defaults
MOST_LOADERS = 8


class Plain:
    """The model, optimizer and data that both baseline loops use."""

    def __init__(self, config: Config, paths: TrainingPaths) -> None:
        self.config, self.folder, self.inputs = config, paths.exp, Inputs(config, paths)
        self.device = devices.pick_device(config.train.device)
        self.precision = config.train.precision.replace("auto", devices.best_precision(self.device))
        devices.share_cores(1)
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

    def end_epoch(self, loss: Tensor) -> None:
        """Writes the `dev` event by which the race times an epoch. Exits if the loss is not finite."""
        if not loss.isfinite():
            raise SystemExit("the baseline's loss is not finite")
        append_record(self.folder / EVENTS_FILE, {"kind": "dev", "audio": self.audio, "loss": loss.item()})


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


def stock(run: Plain, _epochs: int) -> None:
    """Trains with the usual parts: lhotse's sampler, dataset and SpecAugment, and k2's CTC if installed.

    It computes a dev loss and writes a checkpoint after each epoch.
    """
    from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset, SpecAugment

    # Sampler.__init__ does nothing, but in torch 1.13 it demands an argument that a current lhotse omits.
    torch.utils.data.Sampler.__init__ = lambda *_: None  # type: ignore[method-assign]
    config, inputs = run.config, run.inputs
    # One speed of each utterance, so that its epochs, and its share of dev checks, are as long as Ballast's.
    train = _as_cuts(inputs.train, run.sampler.epoch(0).order.tolist(), run.folder / "train")
    dev = _as_cuts(inputs.dev, range(len(inputs.dev)), run.folder / "dev")
    seconds = sum(cut.duration for cut in train)
    masks = SpecAugment(
        time_warp_factor=None,  # Ballast does not warp time either
        num_feature_masks=config.augment.freq_masks,
        features_mask_size=max(1, round(config.augment.freq_mask_share * inputs.train.config.num_bins)),
        num_frame_masks=max(1, round(config.augment.time_masks_per_second * seconds / len(train))),
        frames_mask_size=config.augment.time_mask_frames,
    )
    # Each bucket leaves a part of a batch, so a small corpus is better off with fewer.
    buckets = max(2, min(BUCKETS, int(seconds / config.train.batch_seconds / 4)))
    samplers = [
        DynamicBucketingSampler(
            train, max_duration=config.train.batch_seconds, num_buckets=buckets, shuffle=True
        ),
        DynamicBucketingSampler(dev, max_duration=config.train.batch_seconds, num_buckets=min(len(dev), 3)),
    ]
    workers = min(MOST_LOADERS, (os.cpu_count() or 1) - 1) if run.device.type == "cuda" else 0
    train_loader, dev_loader = (
        torch.utils.data.DataLoader(
            K2SpeechRecognitionDataset(input_transforms=transforms),
            sampler=sampler,
            batch_size=None,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=workers > 0,
        )
        for sampler, transforms in zip(samplers, ([masks], []), strict=True)
    )
    for epoch in range(config.train.epochs):
        samplers[0].set_epoch(epoch)
        run.model.train()
        for loss, frames in _stock_losses(run, train_loader):
            run.update(loss, min(config.train.epochs, run.audio / seconds), frames)
            loss.item()
        run.model.eval()
        with torch.no_grad():
            dev_loss = torch.stack([loss for loss, _ in _stock_losses(run, dev_loader)]).mean()
        state = {"model": run.model.state_dict(), "optimizer": run.optimizer.state_dict()}
        torch.save(state, run.folder / "epoch.pt")
        run.end_epoch(dev_loss)


def _stock_losses(run: Plain, loader: Any) -> Iterator[tuple[Tensor, Tensor]]:
    k2 = devices.import_k2(run.device) if installed.k2_is_installed() else None
    for batch in loader:
        frames = batch["supervisions"]["num_frames"].long()  # longest first, as k2 needs them
        targets = [list(map(int, text.split())) for text in batch["supervisions"]["text"]]
        logits, lengths = run.logits(batch["inputs"].to(run.device, non_blocking=True), frames)
        if k2:
            segments = torch.stack([torch.arange(len(lengths)), 0 * lengths, lengths], dim=1).int()
            scores = k2.DenseFsaVec(logits.log_softmax(-1), segments)
            loss = k2.ctc_loss(k2.ctc_graph(targets, device=run.device), scores, output_beam=BEAM)
        else:
            loss = torch_ctc(logits, lengths, targets)
        yield loss / sum(map(len, targets)), frames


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
    loops = {"bare": bare, "stock": stock}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=loops)
    parser.add_argument("folders", type=Path, nargs=4, help="train, dev, lang, and one to write to")
    parser.add_argument("--config-yaml", type=Path, required=True)
    parser.add_argument("--set", default="")
    parser.add_argument("--epochs", type=int, required=True, help="how many will be timed")
    args = parser.parse_args()
    loops[args.loop](
        Plain(load_config(args.config_yaml, args.set), TrainingPaths(*args.folders)), args.epochs
    )


if __name__ == "__main__":
    main()
