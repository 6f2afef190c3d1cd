"""What the report and the last line need to know of an audit, in a size that does not grow with the corpus.

Each part of a large corpus is summed up alone, and the summaries are added.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from ballast.audit.alignment import OutputFrames
from ballast.audit.result import AuditResult
from ballast.data.corpus.findings import Action, Finding, describe_reasons
from ballast.data.corpus.utterances import Utterance
from ballast.text.lang import UNKNOWN_ID

CASES = 20
ACTIONS: dict[Action, str] = {"dropped": "dropped", "kept": "flagged", "fixed": "fixed"}  # gravest first
_POINTS = 1500  # of the kept examples, and as many of the others
Item = TypeVar("Item")


class Point(NamedTuple):
    """An example in the plot of the frames that it needs against those that it has."""

    utt: str
    has: int
    needs: int
    is_kept: bool


@dataclass(frozen=True)
class Case:
    """A finding that the report may show."""

    finding: Finding
    oddness: float  # how far the logarithm of its token rate is from the median
    utterance: Utterance | None


@dataclass
class Group:
    """All findings with one action and one reason."""

    first: Finding
    findings: int = 0
    utterances: int = 0  # that they concern; a dropped one counts in one group, and only if no speed is kept
    seconds: float = 0.0  # of those, at their own speed
    cases: list[Case] = field(default_factory=list)  # the oddest first

    def add(self, other: "Group") -> None:
        self.first = min(self.first, other.first)
        self.findings += other.findings
        self.utterances += other.utterances
        self.seconds += other.seconds
        self.cases = _oddest(self.cases + other.cases)


@dataclass
class Distribution:
    """How many of the kept and of the dropped utterances have each value, to three digits."""

    kept: Counter[float] = field(default_factory=Counter)
    dropped: Counter[float] = field(default_factory=Counter)

    @classmethod
    def of(cls, values: Mapping[str, float], kept: set[str]) -> "Distribution":
        distribution = cls()
        for utt, value in values.items():
            (distribution.kept if utt in kept else distribution.dropped)[float(f"{value:.3g}")] += 1
        return distribution

    def __add__(self, other: "Distribution") -> "Distribution":
        return Distribution(self.kept + other.kept, self.dropped + other.dropped)


@dataclass
class Summary:
    """The counts of an audit. An *example* is an utterance at one speed."""

    utterances: int = 0  # that the source listed
    examples: int = 0  # that could be read
    perturbed: int = 0  # of those
    kept_utterances: int = 0
    kept_examples: int = 0
    kept_seconds: float = 0.0  # of the utterances, at their own speed
    tokens: int = 0
    unknown_tokens: int = 0
    seconds: Distribution = field(default_factory=Distribution)
    token_rates: Distribution = field(default_factory=Distribution)
    levels: Distribution = field(default_factory=Distribution)
    groups: list[Group] = field(default_factory=list)  # gravest first
    points: list[Point] = field(default_factory=list)

    @classmethod
    def of(
        cls, result: AuditResult, originals: Mapping[str, Utterance], output_frames: OutputFrames
    ) -> "Summary":
        """Sums up the audit of a corpus, or of a part."""
        kept, measurements = {example.original for example in result.kept}, result.measurements
        perturbed = {example.id for example in result.examples if example.speed != 1}
        listed = {example.id for example in result.examples} | {finding.utt for finding in result.findings}
        seconds = {utt: item.seconds for utt, item in measurements.items() if item.seconds}
        rates = {
            utt: len(ids) / seconds[utt] for utt, ids in result.targets.items() if ids and utt in seconds
        }
        levels = {utt: item.level for utt, item in measurements.items() if item.level is not None}
        return cls(
            utterances=len(listed - perturbed),
            examples=len(result.examples),
            perturbed=len(perturbed),
            kept_utterances=len(kept),
            kept_examples=len(result.kept),
            kept_seconds=sum(e.frames for e in result.examples if e.id in kept) / result.frames_per_second,
            tokens=sum(map(len, result.targets.values())),
            unknown_tokens=sum(target.count(UNKNOWN_ID) for target in result.targets.values()),
            seconds=Distribution.of(seconds, kept),
            token_rates=Distribution.of(rates, kept),
            levels=Distribution.of(levels, kept),
            groups=_groups(result, originals),
            points=_points(result, output_frames),
        )

    @classmethod
    def of_parts(cls, parts: Sequence["Summary"]) -> "Summary":
        whole, groups = cls(), dict[tuple[str, str], Group]()
        for name, nothing in vars(cls()).items():
            setattr(whole, name, sum((getattr(part, name) for part in parts), nothing))
        for group in whole.groups:
            groups.setdefault((group.first.action, group.first.reason), Group(group.first)).add(group)
        whole.groups = sorted(groups.values(), key=lambda group: _gravity(group.first))
        whole.points = [
            point
            for is_kept in (True, False)
            for point in _thinned([point for point in whole.points if point.is_kept == is_kept])
        ]
        return whole

    def with_action(self, action: Action) -> list[Group]:
        return [group for group in self.groups if group.first.action == action]

    def __str__(self) -> str:
        """Returns one line that counts the utterances kept, dropped, fixed and flagged."""
        speeds = (
            f", {self.kept_examples} with all speeds" if self.kept_examples > self.kept_utterances else ""
        )
        hours = self.kept_seconds / 3600
        clauses = [f"kept {self.kept_utterances} of {self.utterances} utterances ({hours:.2f} h){speeds}"]
        actions: tuple[Action, ...] = ("dropped", "fixed", "kept")
        for action in actions:
            counts = {group.first.reason: group.findings for group in self.with_action(action)}
            if counts or action == "dropped":
                clauses.append(f"{ACTIONS[action]} {describe_reasons(counts) or 'none'}")
        return "; ".join(clauses)


def _gravity(finding: Finding) -> tuple[int, bool, Finding]:
    return list(ACTIONS).index(finding.action), finding.reason != "unalignable", finding


def _groups(result: AuditResult, originals: Mapping[str, Utterance]) -> list[Group]:
    if not result.findings:
        return []
    seconds = {utt: measurement.seconds for utt, measurement in result.measurements.items()}
    seconds |= {example.id: example.frames / result.frames_per_second for example in result.examples}
    rates = {
        e.id: math.log((len(result.targets[e.original]) + 0.5) / max(1, e.frames)) for e in result.examples
    }
    usual = float(np.median(list(rates.values()))) if rates else 0.0
    original_of = {example.id: example.original for example in result.examples}
    groups: dict[tuple[str, str], Group] = {}
    not_to_lose = {example.original for example in result.kept}
    for finding in sorted(result.findings, key=_gravity):
        group = groups.setdefault((finding.action, finding.reason), Group(finding))
        group.findings += 1
        utt = original_of.get(finding.utt, finding.utt)
        if finding.action != "dropped" or utt not in not_to_lose:
            group.utterances += 1
            group.seconds += seconds.get(utt, 0)
        if finding.action == "dropped":  # each is lost once, whatever else is wrong with it
            not_to_lose.add(utt)
        if finding.action != "fixed":
            utterance = originals.get(utt)
            group.cases.append(Case(finding, abs(rates.get(finding.utt, usual) - usual), utterance))
    for group in groups.values():
        group.cases = _oddest(group.cases)
    return list(groups.values())


def _oddest(cases: Iterable[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: (-case.oddness, case.finding))[:CASES]


def _points(result: AuditResult, output_frames: OutputFrames) -> list[Point]:
    kept = {example.id for example in result.kept}
    shown = _thinned(result.kept) + _thinned([e for e in result.examples if e.id not in kept])
    available = output_frames([example.frames for example in shown])
    return [
        Point(example.id, has, result.min_frames(result.targets[example.original]), example.id in kept)
        for example, has in zip(shown, available, strict=True)
    ]


def _thinned(items: list[Item]) -> list[Item]:
    return items[:: max(1, math.ceil(len(items) / _POINTS))]
