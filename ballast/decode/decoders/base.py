"""The contract of a decoder, and the choice of one.

Stage 8 plans and scores without torch, so a decoder's file imports torch only in the methods that decode.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ballast.config.parts import DECODERS, find_part, name_of_part, part_names
from ballast.config.schema import Config, DecodeConfig
from ballast.data.batches.sampler import batches_by_length
from ballast.data.features.feature_set import FeatureSet, load_features
from ballast.decode import transcripts
from ballast.decode.hypotheses import Search
from ballast.decode.plan import DecodePlan
from ballast.errors import InputError, suggest, warn
from ballast.text.lang import Lang
from ballast.text.scoring import Scores

if TYPE_CHECKING:
    import torch

    from ballast.decode.recogniser import Recogniser
    from ballast.models.saved import SavedModel

GREEDY = "greedy"  # the method that needs nothing but the model


@dataclass(frozen=True)
class Request:
    """What is to be decoded, and with what."""

    config: DecodeConfig
    data: Path | None = None  # None for audio that `Transcriber` is given
    graph: Path | None = None
    tuned_on: Path | None = None  # a decode folder whose weights are to be taken


@dataclass(frozen=True)
class Job:
    """One of the parallel jobs that decode a data directory."""

    config: Config
    plan: DecodePlan
    model: "SavedModel"
    device: "torch.device"
    data: Path
    features: FeatureSet
    part: Path  # the file to write
    number: int  # from 1
    count: int


class Decoder(ABC):
    """One way to turn a data directory into scored hypotheses. Stage 8 builds it without arguments."""

    @property
    def name(self) -> str:
        return name_of_part(self)

    @property
    def method(self) -> str:
        """The last word of its folders, `decode_<set>_<method>`. It has no underscore."""
        return self.name

    def is_wanted(self, config: Config, graph: Path) -> bool:
        """Returns whether stage 8 should run this decoder's method."""
        return True

    def obstacle(self, graph: Path | None) -> str | None:
        """Returns a sentence on why it cannot run on this machine, if it cannot."""
        return None

    def takes_over(self, method: str, request: Request) -> bool:
        """Returns whether it should serve this request, in place of the decoder that is named `method`."""
        return False

    def plan(self, plan: DecodePlan, request: Request) -> DecodePlan:
        """Checks its own inputs, and adds to `plan` what its jobs need."""
        return plan

    def needs_tuning(self, plan: DecodePlan) -> bool:
        """Returns whether `tune` should run before the jobs."""
        return False

    def tune(self, job: Job, folder: Path) -> DecodePlan:
        """Returns the plan of the decode folder, with settings that suit its data."""
        return job.plan

    @abstractmethod
    def write_reference(self, folder: Path, data: Path, lang: Lang) -> None:
        """Puts into a new decode folder what its hypotheses will be scored against, if that needs a file."""

    @abstractmethod
    def decode_part(self, job: Job) -> None:
        """Decodes the job's share of the data into `job.part`, which must appear whole or not at all."""

    @abstractmethod
    def score(self, folder: Path, data: Path, plan: DecodePlan, parts: Sequence[Path]) -> Scores:
        """Joins the jobs' parts into the folder's files, and scores them."""

    @abstractmethod
    def read_scores(self, folder: Path, plan: DecodePlan) -> Scores:
        """Returns the scores of a finished folder, without the data."""


class UtteranceDecoder(Decoder):
    """A decoder that is only a search through each utterance's scores. It also serves `Transcriber`."""

    @abstractmethod
    def open_search(self, recogniser: "Recogniser", plan: DecodePlan, config: DecodeConfig) -> Search:
        """Loads what the search needs, and returns it."""

    def write_reference(self, folder: Path, data: Path, lang: Lang) -> None:
        transcripts.write_reference(folder, data, lang)

    def decode_part(self, job: Job) -> None:
        from ballast.decode.recogniser import Recogniser
        from ballast.decode.words import emitted_words, evidence_for

        recogniser, examples, is_ctc = (
            Recogniser(job.model, job.device),
            job.features.examples,
            job.model.is_ctc,
        )
        search, results = self.open_search(recogniser, job.plan, job.config.decode), []
        batch_frames = job.config.train.batch_seconds * job.features.front_end.frames_per_second
        # The jobs share batches, not utterances, so that their number cannot change a result.
        batches = batches_by_length(np.array([example.frames for example in examples]), batch_frames)
        for rows in batches[job.number - 1 :: job.count]:
            scores = recogniser([load_features(examples[row]) for row in rows])
            for row, log_probs, result in zip(rows, scores, search(scores), strict=True):
                evidence = {}
                for text, path in dict(result.best).items() if is_ctc else ():
                    words = emitted_words(text, path, log_probs, recogniser.lang)
                    evidence[text] = [word.text for word in words], evidence_for(words).round(3).tolist()
                results.append(transcripts.Decoded.of(examples[row].id, result, evidence))
        transcripts.write_part(job.part, results)

    def score(self, folder: Path, data: Path, plan: DecodePlan, parts: Sequence[Path]) -> Scores:
        return Scores.of(transcripts.join_parts(folder, data, plan, parts))

    def read_scores(self, folder: Path, plan: DecodePlan) -> Scores:
        return Scores.of(transcripts.read_comparison(folder, plan))


def find_decoder(name: str) -> Decoder:
    if name not in part_names(DECODERS):
        raise InputError(f"there is no decoder called {name}; {suggest(name, part_names(DECODERS))}")
    decoder: Decoder = find_part(DECODERS, name, Decoder)()
    return decoder


def choose_decoder(method: str | None, request: Request) -> Decoder:
    """Returns the decoder for a request. Without a `method`, that follows from whether it names a graph."""
    method = method or ("graph" if request.graph else GREEDY)
    others = (decoder for decoder in _all_decoders() if decoder.takes_over(method, request))
    return next(others, None) or find_decoder(method)


def usable_methods(config: Config, graph: Path) -> list[str]:
    """Returns the methods that stage 8 runs, greedy first.

    It warns of those that are wanted but cannot run.
    """
    methods = []
    for decoder in _all_decoders():
        if decoder.is_wanted(config, graph):
            if obstacle := decoder.obstacle(graph):
                warn(obstacle)
            else:
                methods.append(decoder.method)
    return list(dict.fromkeys([GREEDY, *methods]))


def _all_decoders() -> Iterator[Decoder]:
    return map(find_decoder, part_names(DECODERS))
