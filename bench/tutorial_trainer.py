#!/usr/bin/env python3
"""Fine-tunes wav2vec2 for a given time with transformers' Trainer, set up as that library's tutorial has it.

bench/fine_tuning.py runs it. Unlike the tutorial, it keeps the model's output layer, as Ballast does, and its
schedule follows the clock. It needs the package accelerate.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import soundfile
import torch

from ballast.data.corpus.sources import read_source
from ballast.models.published.library import import_transformers

_BATCH, _WARMUP_SHARE, _WEIGHT_DECAY = 8, 0.1, 0.005


def fine_tune(source: str, train: Path, out: Path, rate: float, seconds: float) -> None:
    """Trains on a data directory whose audio has the model's rate, and saves the result in `out`."""
    transformers = import_transformers()
    transformers.set_seed(0)
    prepare = transformers.AutoProcessor.from_pretrained(source)
    model, loading = transformers.AutoModelForCTC.from_pretrained(
        source, ctc_loss_reduction="mean", output_loading_info=True
    )
    model.freeze_feature_encoder()
    if "wav2vec2.masked_spec_embed" in loading["missing_keys"]:  # which the library leaves as garbage
        torch.nn.init.uniform_(model.wav2vec2.masked_spec_embed)
    examples = []
    for utterance in read_source(train).utterances:
        samples, sample_rate = soundfile.read(str(utterance.audio), dtype="float32")
        values = prepare(samples, sampling_rate=sample_rate).input_values[0]
        labels = prepare.tokenizer(utterance.text.upper()).input_ids
        examples.append({"input_values": values, "labels": labels})

    def collate(batch: list[dict[str, Any]]) -> Any:
        audio = prepare.feature_extractor.pad(
            [{"input_values": example["input_values"]} for example in batch], return_tensors="pt"
        )
        rows = [torch.tensor(example["labels"]) for example in batch]
        return {**audio, "labels": torch.nn.utils.rnn.pad_sequence(rows, True, -100)}

    def schedule(_: int) -> float:
        done = (time.monotonic() - start) / seconds
        return max(0.0, min(done / _WARMUP_SHARE, (1 - done) / (1 - _WARMUP_SHARE)))

    def stop_in_time(_args: Any, _state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = time.monotonic() - start >= seconds

    start, timer = time.monotonic(), transformers.TrainerCallback()
    timer.on_step_end = stop_in_time
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=_WEIGHT_DECAY)
    settings = transformers.TrainingArguments(
        str(out),
        per_device_train_batch_size=_BATCH,
        group_by_length=True,
        gradient_checkpointing=True,
        max_steps=10**9,
        logging_steps=20,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    optimizers = optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, schedule)
    trainer = transformers.Trainer(
        model,
        settings,
        collate,
        examples,
        processing_class=prepare.feature_extractor,
        callbacks=[timer],
        optimizers=optimizers,
    )
    trainer.train()
    trainer.save_state()
    model.save_pretrained(out)
    prepare.save_pretrained(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--seconds", type=float, required=True)
    args = parser.parse_args()
    fine_tune(args.source, args.train, args.out, args.rate, args.seconds)


if __name__ == "__main__":
    main()
