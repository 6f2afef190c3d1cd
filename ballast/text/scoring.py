"""Word error rates, counted as Kaldi's compute-wer counts them."""

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import kaldialign

from ballast.errors import InputError, some_of, warn
from ballast.text.normalisation import is_unspaced


@dataclass(frozen=True)
class ErrorCounts:
    """The number of reference words (or other units), and of the errors of each kind made on them."""

    words: int = 0
    insertions: int = 0
    deletions: int = 0
    substitutions: int = 0

    @property
    def errors(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def rate(self) -> float:
        """The error rate in per cent."""
        return 100 * self.errors / self.words

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(
            self.words + other.words,
            self.insertions + other.insertions,
            self.deletions + other.deletions,
            self.substitutions + other.substitutions,
        )

    def __str__(self) -> str:
        return (
            f"%WER {self.rate:.2f} [ {self.errors} / {self.words}, "
            f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub ]"
        )


def count_errors(reference: Sequence[Hashable], hypothesis: Sequence[Hashable]) -> ErrorCounts:
    if not reference:  # kaldialign would divide by its length
        return ErrorCounts(insertions=len(hypothesis))
    edits = kaldialign.edit_distance(reference, hypothesis)
    return ErrorCounts(len(reference), edits["ins"], edits["del"], edits["sub"])


@dataclass(frozen=True)
class Comparison:
    """Reference and hypothesis transcripts by utterance id. A missing hypothesis counts as empty."""

    references: Mapping[str, str]
    hypotheses: Mapping[str, str]
    by_character: bool  # and then spaces do not count

    def units(self, text: str) -> list[str]:
        """Splits a transcript into the words or characters that are scored."""
        return list("".join(text.split())) if self.by_character else text.split()

    @cached_property
    def pairs(self) -> dict[str, tuple[list[str], list[str]]]:
        """The reference units and the hypothesis units of each utterance."""
        references = sorted(self.references.items())
        return {utt: (self.units(text), self.units(self.hypotheses.get(utt, ""))) for utt, text in references}

    @cached_property
    def counts(self) -> dict[str, ErrorCounts]:
        return {utt: count_errors(*pair) for utt, pair in self.pairs.items()}

    @property
    def total(self) -> ErrorCounts:
        return sum(self.counts.values(), ErrorCounts())

    def announce(self) -> None:
        """Warns of ids that only one side has, and says so if characters were scored instead of words."""
        if missing := sorted(self.references.keys() - self.hypotheses.keys()):
            warn(f"no hypothesis for {some_of(missing)}; their words count as deleted.")
        if unknown := sorted(self.hypotheses.keys() - self.references.keys()):
            warn(f"no reference for {some_of(unknown)}; they are not scored.")
        if self.by_character:
            print("Scored by character: the %WER line counts characters.", file=sys.stderr)


class Table(NamedTuple):
    """A table for the report. A heading that starts with # marks a column of numbers."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Scores:
    """The errors of a decoded set, in the one form that RESULTS and the report take from any decoder."""

    counts: Mapping[str, ErrorCounts]  # by utterance
    unit: str  # what was counted, such as "words"
    remark: str  # a sentence on what the error rate leaves out, or ""
    worst: Comparison | Table  # the transcripts to show the worst of, or a table in their place

    @classmethod
    def of(cls, comparison: Comparison) -> "Scores":
        return cls(comparison.counts, "characters" if comparison.by_character else "words", "", comparison)

    @property
    def total(self) -> ErrorCounts:
        return sum(self.counts.values(), ErrorCounts())


def compare_transcripts(
    references: Mapping[str, str], hypotheses: Mapping[str, str], by: str = "auto"
) -> Comparison:
    """Checks that the hypotheses can be scored against the references, and returns their comparison.

    `by` is word, char or auto. With auto, scripts that put no spaces between words are scored by character.
    """
    if not any(references.values()):
        raise InputError("the reference has no words, so there is no error rate; each line is 'id WORDS'.")
    if hypotheses and not references.keys() & hypotheses.keys():
        raise InputError(
            f"no hypothesis has an id of the reference ({min(hypotheses)} against {min(references)}); "
            "start each line of both files with the same utterance id."
        )
    return Comparison(
        references, hypotheses, by == "char" or (by == "auto" and is_unspaced(references.values()))
    )
