"""An index of a data directory for training: a few arrays, so that millions of utterances load quickly."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np

from ballast.config.schema import FeatureConfig
from ballast.data.corpus.utterances import Command, Segment, Utterance
from ballast.data.features.feature_set import (
    Example,
    FeatureSet,
    OnTheFly,
)
from ballast.data.front_ends.base import FrontEnd, front_end_for
from ballast.storage.files import digest_of

PLAIN_COLUMNS = ("frames", "utterance_of", "target_of")
_BLOCK = 10_000


@dataclass(frozen=True)
class Ragged:
    """Rows of unequal length, concatenated in one array. Row i is `values[edges[i]:edges[i + 1]]`."""

    values: np.ndarray
    edges: np.ndarray  # (rows + 1,)

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Ragged":
        """Packs rows of non-negative integers into the smallest type that holds them."""
        values, edges = array("I"), array("q", [0])
        for row in rows:
            values.extend(row)
            edges.append(len(values))
        wide = np.asarray(values)
        return cls(wide.astype(np.min_scalar_type(wide.max(initial=0))), np.asarray(edges))

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> "Ragged":
        """Packs strings as rows of UTF-8 bytes."""
        encoded = [text.encode() for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    @classmethod
    def joined(cls, parts: Iterable["Ragged"]) -> "Ragged":
        """Returns the rows of all `parts`, one after another."""
        values, lengths = zip(*((part.values, np.diff(part.edges)) for part in parts), strict=True)
        return cls(np.concatenate(values), np.concatenate([[0], *lengths]).cumsum())

    def take(self, rows: np.ndarray) -> "Ragged":
        """Returns these rows, in this order."""
        lengths = np.diff(self.edges)[rows]
        edges = np.concatenate([[0], lengths]).cumsum()
        values = np.empty(edges[-1], self.values.dtype)
        for first in range(0, len(rows), _BLOCK):  # in blocks, since each value needs a place of 8 bytes
            last = min(first + _BLOCK, len(rows))
            shifts = np.repeat(self.edges[rows[first:last]] - edges[first:last], lengths[first:last])
            values[edges[first] : edges[last]] = self.values[shifts + np.arange(edges[first], edges[last])]
        return Ragged(values, edges)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.edges[row] : self.edges[row + 1]]

    def __iter__(self) -> Iterator[list[int]]:
        for start in range(0, len(self), _BLOCK):  # in blocks, since numpy is slow to slice
            edges = self.edges[start : start + _BLOCK + 1]
            values, ends = self.values[edges[0] : edges[-1]].tolist(), (edges - edges[0]).tolist()
            yield from map(values.__getitem__, map(slice, ends, ends[1:]))

    def text(self, row: int) -> str:
        """Returns a row that `of_texts` packed, as a string."""
        return self[row].tobytes().decode()

    def texts(self) -> Iterator[str]:
        return map(self.text, range(len(self)))


@dataclass(frozen=True)
class Index:
    """The ids, feature locations, lengths and targets of a data directory, with a row for each example.

    Rows are sorted by id. The speed-perturbed copies of an utterance share its original id and its target.
    """

    config: FeatureConfig
    given: bool
    ids: Ragged
    sources: Ragged  # an entry of feats.scp, or the audio as JSON
    originals: Ragged
    targets: Ragged
    frames: np.ndarray
    utterance_of: np.ndarray  # into `originals`
    target_of: np.ndarray  # into `targets`
    rows: np.ndarray | None = None  # of a subset: into `ids` and `sources`
    known_digest: str | None = None

    @classmethod
    def build(cls, features: FeatureSet, target: Callable[[Example], list[int]]) -> "Index":
        """Builds the index of a feature set. `target` gives the token ids of an example's transcript."""
        examples = features.examples
        originals = {utt: n for n, utt in enumerate(sorted({example.original for example in examples}))}
        by_text = {example.text: example for example in examples}
        texts = {text: number for number, text in enumerate(by_text)}
        return cls(
            features.config,
            features.given,
            Ragged.of_texts(example.id for example in examples),
            Ragged.of_texts(_describe(example.location) for example in examples),
            Ragged.of_texts(originals),
            Ragged.of(map(target, by_text.values())),
            np.array([example.frames for example in examples], np.int64),
            np.array([originals[example.original] for example in examples], np.int32),
            np.array([texts[example.text] for example in examples], np.int32),
        )

    @property
    def front_end(self) -> FrontEnd:
        return front_end_for(self.config, self.given)

    def __len__(self) -> int:
        return len(self.frames)

    def id(self, row: int) -> str:
        return self.ids.text(self._stored_row(row))

    def original(self, row: int) -> str:
        """Returns the id of the row's utterance before speed perturbation."""
        return self.originals.text(self.utterance_of[row])

    def target(self, row: int) -> list[int]:
        return self.targets[self.target_of[row]].tolist()

    def example(self, row: int) -> Example:
        """Returns a row as an `Example`, with speaker and text left empty, as training does not use them."""
        original, source = self.original(row), self.sources.text(self._stored_row(row))
        location = _on_the_fly(original, source, self.config) if self.config.storage == "none" else source
        return Example(self.id(row), original, "", "", location, int(self.frames[row]))

    def subset(self, rows: np.ndarray) -> "Index":
        columns = {name: getattr(self, name)[rows] for name in PLAIN_COLUMNS}
        return replace(
            self, **columns, rows=rows if self.rows is None else self.rows[rows], known_digest=None
        )

    def digest(self) -> str:
        """Returns a hash of the ids, lengths and targets.

        Experiments store it, so the way it is computed must never change.
        """
        rows = ((self.id(row), frames, self.target(row)) for row, frames in enumerate(self.frames.tolist()))
        return self.known_digest or digest_of(rows)

    def _stored_row(self, row: int) -> int:
        return row if self.rows is None else self.rows[row]


def _describe(location: str | OnTheFly) -> str:
    if isinstance(location, str):
        return location
    audio, segment = location.utterance.audio, location.utterance.segment
    source = {"command": audio.line} if isinstance(audio, Command) else {"path": str(audio)}
    return json.dumps(source | {"segment": segment and astuple(segment)})


def _on_the_fly(utt: str, description: str, config: FeatureConfig) -> OnTheFly:
    source = json.loads(description)
    audio = Command(source["command"]) if "command" in source else Path(source["path"])
    return OnTheFly(Utterance(utt, audio, "", "", source["segment"] and Segment(*source["segment"])), config)
