#!/usr/bin/env python3
"""Measures an imported model: its words and CPU time beside those of transformers, and the audit with it.

SOURCE is a published model with a CTC head. CORPUS is anything that `ballast audit` reads, with a file for
each utterance, and with transcripts that are right. It uses one core.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import soundfile
import torch
from race import processor

from ballast.audit.standalone import Listener, audit_source
from ballast.config.schema import Config
from ballast.data.corpus.directory import write_data_dir
from ballast.data.corpus.findings import FINDINGS_FILE, read_findings
from ballast.data.corpus.sources import read_source
from ballast.data.corpus.utterances import Utterance
from ballast.decode.corpora import hear
from ballast.decode.recogniser import Recogniser
from ballast.models.published.library import import_transformers
from ballast.models.saved import SavedModel
from ballast.pretrained.importing import import_model
from ballast.text.lang import UNKNOWN
from ballast.text.scoring import ErrorCounts, count_errors
from ballast.transcription import Transcriber

_SPOILT_SHARE = 0.02
_FLAGS = ("wrong_transcript", "token_rate")


def library_transcriber(source: str) -> Callable[[Path], str]:
    """Returns greedy decoding as the documentation of transformers has it."""
    transformers = import_transformers()
    prepare = transformers.AutoProcessor.from_pretrained(source)
    model = transformers.AutoModelForCTC.from_pretrained(source, torch_dtype=torch.float32).eval()

    @torch.no_grad()
    def transcribe(path: Path) -> str:
        samples, rate = soundfile.read(path, dtype="float32")
        logits = model(**prepare(samples, sampling_rate=rate, return_tensors="pt")).logits
        return str(prepare.batch_decode(logits.argmax(-1))[0]).replace(prepare.tokenizer.unk_token, UNKNOWN)

    return transcribe


def word_error_rate(said: Sequence[list[str]], found: Sequence[list[str]]) -> float:
    return sum((count_errors(*pair) for pair in zip(said, found, strict=True)), ErrorCounts()).rate


def compare_words(
    source: str, model: Path, utterances: Sequence[Utterance], graph: Path | None
) -> Iterator[str]:
    ours, lang = Transcriber(model, device="cpu"), SavedModel.load(model).lang
    sides = {"Ballast": lambda path: ours(path).text, "transformers": library_transcriber(source)}
    if graph:
        search = Transcriber(model, graph=graph, device="cpu")
        sides["Ballast, with the language model"] = lambda path: search(path).text
    found, spent = {name: list[list[str]]() for name in sides}, dict.fromkeys(sides, 0.0)
    # By turns, so that both meet the same machine. Whichever goes first compiles the kernels of that length.
    for place, utterance in enumerate(utterances):
        for name, transcribe in list(sides.items())[:: -1 if place % 2 else 1]:
            start = time.process_time()
            found[name].append(transcribe(Path(str(utterance.audio))).split())
            spent[name] += time.process_time() - start
    said = [lang.normalise(utterance.text).split() for utterance in utterances]
    yield "| | WER, % | CPU seconds |\n|---|---|---|"
    for name in sides:
        yield f"| {name} | {word_error_rate(said, found[name]):.2f} | {spent[name]:.1f} |"
    same = sum(one == other for one, other in zip(found["Ballast"], found["transformers"], strict=True))
    yield f"\nThe greedy words are the same in {same} of {len(utterances)} utterances.\n"


def spoil(utterances: Sequence[Utterance], draw: random.Random) -> dict[str, tuple[str, str]]:
    """Returns the kind of fault and the new text for 2% of the utterances, by id.

    Swaps are between transcripts of nearly the same length, which only listening can tell apart.
    """
    ordered = sorted(utterances, key=lambda utterance: len(utterance.text))
    pairs = list(zip(ordered[::2], ordered[1::2], strict=False))
    chosen = draw.sample(pairs, 2 * max(1, round(_SPOILT_SHARE * len(utterances) / 4)))
    faults: dict[str, tuple[str, str]] = {}
    for one, other in chosen[::2]:
        faults |= {one.id: ("Swapped", other.text), other.id: ("Swapped", one.text)}
    for utterance in (utterance for pair in chosen[1::2] for utterance in pair):
        words = utterance.text.split()
        faults[utterance.id] = "Cut in half", " ".join(words[: max(1, len(words) // 2)])
    return faults


def find_faults(model: Path, utterances: Sequence[Utterance], draws: int, scratch: Path) -> Iterator[str]:
    recognise = Recogniser(SavedModel.load(model), torch.device("cpu"))
    heard = hear(recognise, utterances)  # once, as the audio is the same in every draw
    listener = Listener(recognise.lang, lambda kept: {item.id: heard[item.id] for item in kept})
    totals, flagged = Counter[str](), Counter[str]()
    for seed in range(draws):
        faults = {item.id: ("Right", item.text) for item in utterances}
        faults |= spoil(utterances, random.Random(seed))
        write_data_dir(scratch / "spoilt", (replace(item, text=faults[item.id][1]) for item in utterances))
        audit_source(scratch / "spoilt", scratch / "checked", Config(), 2, None, 1, listener)
        findings = read_findings(scratch / "checked" / FINDINGS_FILE)
        totals.update(kind for kind, _ in faults.values())
        flagged.update(faults[utt][0] for utt in {item.utt for item in findings if item.reason in _FLAGS})
    yield "| Transcripts | In all draws | Flagged |\n|---|---|---|"
    yield from (f"| {kind} | {total} | {flagged[kind]} |" for kind, total in sorted(totals.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("corpus", type=Path, metavar="CORPUS")
    parser.add_argument("--utterances", type=int, default=300, help="whose words are compared")
    parser.add_argument("--graph", type=Path, help="for the imported model's tokens; adds a row with it")
    parser.add_argument("--draws", type=int, default=5, help="of the transcripts to spoil")
    parser.add_argument("--only", choices=["words", "audit"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    utterances = read_source(args.corpus).utterances
    print(f"{processor()}, torch {torch.__version__}, transformers {import_transformers().__version__}\n")
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        import_model(args.source, model := Path(scratch, "model"))
        if args.only != "audit":
            sample = random.Random(0).sample(utterances, min(args.utterances, len(utterances)))
            print(*compare_words(args.source, model, sample, args.graph), sep="\n", flush=True)
        if args.only != "words":
            print(*find_faults(model, utterances, args.draws, Path(scratch)), sep="\n")


if __name__ == "__main__":
    main()
