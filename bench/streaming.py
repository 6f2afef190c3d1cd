#!/usr/bin/env python3
"""Measures live transcription on one core: its errors beside those offline, its speed and its memory.

Each utterance of CORPUS is a stream of its own, and then all are joined into one.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
import torch
from published import word_error_rate
from race import processor

from ballast.data.corpus.audio import Audio, read_audio
from ballast.data.corpus.sources import read_source
from ballast.models.saved import SavedModel
from ballast.transcription import Stream, Transcriber

_BLOCK_SECONDS = 0.1


def feed(stream: Stream, audio: Audio) -> Iterator[str]:
    """Yields the final texts."""
    for block in np.array_split(audio.samples, max(1, round(audio.seconds / _BLOCK_SECONDS))):
        yield from (update.text for update in stream.feed(block) if update.is_final)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("corpus", type=Path, metavar="CORPUS")
    parser.add_argument("--graph", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only each Nth utterance")
    parser.add_argument("--joined", action="store_true", help="measure the one long stream")
    for option in ("delay", "context", "pause"):
        parser.add_argument(f"--{option}", type=float)
    args = parser.parse_args()
    torch.set_num_threads(1)
    settings = {key: value for key in ("delay", "context", "pause") if (value := getattr(args, key))}
    transcriber, lang = (
        Transcriber(args.model, graph=args.graph, device="cpu"),
        SavedModel.load(args.model).lang,
    )
    utterances = read_source(args.corpus).utterances[:: args.every]
    said = [lang.normalise(utterance.text).split() for utterance in utterances]
    offline, live, memory, seconds, spent = list[list[str]](), list[list[str]](), [], 0.0, [0.0, 0.0]
    stream = None
    for utterance in utterances:
        audio, start = read_audio(Path(str(utterance.audio)), utterance.segment), time.process_time()
        offline.append(transcriber(audio.samples, audio.rate).text.split())
        middle, stream = time.process_time(), stream or transcriber.stream(audio.rate, **settings)
        texts = list(feed(stream, audio))
        if not args.joined or utterance is utterances[-1]:
            texts, stream = [*texts, *(update.text for update in stream.finish())], None
        live.append(" ".join(texts).split())
        seconds, spent = (
            seconds + audio.seconds,
            [spent[0] + middle - start, spent[1] + time.process_time() - middle],
        )
        memory.append(psutil.Process().memory_info().rss / 1e6)

    def as_scored(texts: Sequence[list[str]]) -> Sequence[list[str]]:
        return [[word for words in texts for word in words]] if args.joined else texts

    print(f"{processor()}; {seconds / 60:.0f} minutes\n\n| | WER, % | Times real time |\n|---|---|---|")
    for name, found, cost in zip(("Offline", "Live"), (offline, live), spent, strict=True):
        print(f"| {name} | {word_error_rate(as_scored(said), as_scored(found)):.2f} | {seconds / cost:.1f} |")
    print("\nMB held after each quarter:", *(f"{memory[n * len(memory) // 4 - 1]:.0f}" for n in range(1, 5)))


if __name__ == "__main__":
    main()
