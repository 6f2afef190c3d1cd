#!/usr/bin/env python3
"""Compares Ballast's search with plain flashlight on the same posteriors, and measures hotwords.

    bench/decoding.py WORK_DIR EXP [--only search|hotwords]

EXP has been through stage 8 with flashlight, and WORK_DIR/data/graph is its graph. It uses dev, and one core.
"""

import argparse
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import kaldialign
import numpy as np
import torch
from flashlight.lib.text.decoder import CriterionType, LexiconDecoder, LexiconDecoderOptions
from race import processor
from torch import Tensor

from ballast.config.schema import DecodeConfig
from ballast.data.corpus.tables import read_transcripts
from ballast.data.features.feature_set import load_features, read_feature_set
from ballast.decode.graph.beam import BeamSearch
from ballast.decode.graph.hotwords import spell_hotwords
from ballast.decode.graph.spelling import Spelling
from ballast.decode.graph.trie import Guest
from ballast.decode.graph.tuning import climb
from ballast.decode.plan import Weights, read_plan
from ballast.decode.recogniser import Recogniser
from ballast.models.saved import SavedModel
from ballast.storage.files import read_lines
from ballast.text.lang import BLANK_ID
from ballast.text.scoring import count_errors

BEAM, TOKEN_BEAM, RARE, DISTRACTORS = 300, 12, 5, 100
_TUNING_SECONDS, _TUNING_BEAM = 1200, 100  # as in stage 8


class Dev:
    """The posteriors and the words of dev, and Ballast's search as stage 8 tuned it."""

    def __init__(self, work: Path, exp: Path, step: int) -> None:
        recognise = Recogniser(SavedModel.load(exp), torch.device("cpu"))
        examples, self.lang = read_feature_set(work / "data/dev", stage=2).examples[::step], recognise.lang
        start = time.process_time()
        self.scores = [recognise([load_features(example)])[0] for example in examples]
        self.model_seconds = time.process_time() - start
        self.seconds = recognise.front_end.seconds(sum(example.frames for example in examples))
        self.references = [self.lang.normalise(example.text).split() for example in examples]
        self.plan = read_plan(exp / "decode_dev_graph")
        self.config, start = DecodeConfig.model_validate(self.plan.search), time.process_time()
        self.search = BeamSearch(work / "data/graph", self.lang)
        self.loading_seconds = time.process_time() - start

    def ballast(self, scores: Tensor, hotwords: Mapping[Spelling, Guest] | None = None) -> list[str]:
        assert self.plan.chosen and self.plan.prior_weight is not None, "stage 8 has tuned flashlight"
        (result,) = self.search([scores], self.config, [self.plan.chosen], self.plan.prior_weight, hotwords)
        return result.best[0].text.split()

    def plain(self, scores: Tensor, weights: Weights, beam: int = BEAM) -> list[str]:
        """Searches the scores as they are, with the same trie, language model and pruning."""
        scales = weights.lm_weight * math.log(10), -weights.word_penalty, -math.inf, 0
        options = LexiconDecoderOptions(beam, TOKEN_BEAM, self.config.beam, *scales, True, CriterionType.CTC)
        words, space, emissions = self.search.words, self.search.space, scores.numpy()
        if space is not None:  # the last word needs its space
            emissions = np.vstack([emissions, np.zeros_like(emissions[:1])])
        decoder = LexiconDecoder(options, words.trie, words.model, space or BLANK_ID, BLANK_ID, -1, [], False)
        best = decoder.decode(emissions.ctypes.data, *emissions.shape)[0]
        return [words.text_of(label, ()) for label in best.words if label >= 0]


def errors(references: Sequence[list[str]], hypotheses: Sequence[list[str]]) -> int:
    return sum(count_errors(*pair).errors for pair in zip(references, hypotheses, strict=True))


def compare_searches(dev: Dev) -> None:
    step = max(1, round(dev.seconds / _TUNING_SECONDS))

    def errors_at(weights: Weights, _: float) -> int:
        found = [dev.plain(scores, weights, _TUNING_BEAM) for scores in dev.scores[::step]]
        return errors(dev.references[::step], found)

    # Without a prior, it needs a larger bonus for each word than the usual grid has.
    grid = dev.config.model_copy(update={"prior_weights": (0,), "word_penalties": tuple(range(-8, 3))})
    weights = climb(grid, errors_at)[0][0]
    searches: dict[str, Callable[[Tensor], list[str]]] = {
        f"Ballast, at {dev.plan.chosen} and a prior weight of {dev.plan.prior_weight}": dev.ballast,
        f"flashlight, at {weights}": partial(dev.plain, weights=weights),
    }
    found, spent = {name: list[list[str]]() for name in searches}, dict.fromkeys(searches, 0.0)
    for scores in dev.scores:  # by turns, so that both meet the same machine
        for name, search in searches.items():
            start = time.process_time()
            found[name].append(search(scores))
            spent[name] += time.process_time() - start
    print("| Search | WER % | CPU seconds | Times real time, with the model and loading |\n|---|---|---|---|")
    for name in searches:
        rate = 100 * errors(dev.references, found[name]) / sum(map(len, dev.references))
        speed = dev.seconds / (spent[name] + dev.model_seconds + dev.loading_seconds)
        print(f"| {name} | {rate:.2f} | {spent[name]:.1f} | {speed:.0f} |", flush=True)


def measure_hotwords(dev: Dev, counts: Counter[str], boosts: Sequence[float]) -> None:
    """Decodes without hotwords, with each utterance's rare words, and with one list of all of dev's."""
    rare = {word for words in dev.references for word in words if counts[word] <= RARE}
    others, draw = sorted(w for w, n in counts.items() if n <= RARE and w not in rare), random.Random(0)
    own = [[*sorted(rare.intersection(words)), *draw.sample(others, DISTRACTORS)] for words in dev.references]
    whole = [*sorted(rare), *draw.sample(others, DISTRACTORS)]
    print(f"\n{len(rare)} words are rare.\n")
    print("| List | Boost | Rare words missed | Other errors |\n|---|---|---|---|")

    def show(name: str, boost: float | str, found: Sequence[list[str]]) -> None:
        pairs = (
            pair for each in zip(dev.references, found, strict=True) for pair in kaldialign.align(*each, "")
        )
        wrong = Counter(said in rare for said, heard in pairs if said != heard)
        total = sum(word in rare for words in dev.references for word in words)
        print(f"| {name} | {boost} | {wrong[True]} of {total} | {wrong[False]} |", flush=True)

    show("None", "", [dev.ballast(scores) for scores in dev.scores])
    for boost in boosts:
        spell = partial(spell_hotwords, lang=dev.lang, of_tokens=False, boost=boost)
        show(
            "Its own", boost, [dev.ballast(s, spell(words)) for s, words in zip(dev.scores, own, strict=True)]
        )
        with dev.search.words.hosting(spell(whole)):
            show("All of dev's", boost, [dev.ballast(scores) for scores in dev.scores])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path)
    parser.add_argument("exp", type=Path)
    parser.add_argument("--text", type=Path, nargs="*", default=[], help="graph.text, to count words in")
    parser.add_argument("--boosts", type=float, nargs="+", default=[0.0])
    parser.add_argument("--step", type=int, default=1, help="take only every so many utterances")
    parser.add_argument("--only", choices=["search", "hotwords"])
    args = parser.parse_args()
    torch.set_num_threads(1)
    dev = Dev(args.work, args.exp, args.step)
    print(f"{processor()}; {dev.seconds / 3600:.2f} hours\n")
    if args.only != "hotwords":
        compare_searches(dev)
    if args.only != "search":
        lines = [*read_transcripts(args.work / "data/train/text").values()]
        lines += (line for path in args.text for _, line in read_lines(path))
        measure_hotwords(
            dev, Counter(w for line in lines for w in dev.lang.normalise(line).split()), args.boosts
        )


if __name__ == "__main__":
    main()
