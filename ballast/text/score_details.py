"""Details of an error rate: its confidence interval, per-speaker rates, confusions and aligned errors."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import kaldialign
import numpy as np

from ballast.text.scoring import Comparison, ErrorCounts

GAP = ""  # stands opposite an insertion or a deletion
_RESAMPLES, _CONFUSIONS = 2000, 20
_LARGEST_TABLE = 4_000_000  # cells


def align_units(reference: list[str], hypothesis: list[str]) -> list[tuple[str, str]]:
    """Returns the aligned (reference, hypothesis) pairs, with `GAP` opposite an insertion or a deletion."""
    if len(reference) < 2 or len(reference) * len(hypothesis) <= _LARGEST_TABLE:
        return kaldialign.align(reference, hypothesis, GAP)
    # kaldialign holds a table of both lengths, so Hirschberg's method first halves the task.
    half = len(reference) // 2
    before = _distances(reference[:half], hypothesis)
    after = _distances(reference[half:][::-1], hypothesis[::-1])[::-1]
    cut = int((before + after).argmin())
    return align_units(reference[:half], hypothesis[:cut]) + align_units(reference[half:], hypothesis[cut:])


def _distances(reference: list[str], hypothesis: list[str]) -> np.ndarray:
    """Returns the edit distance from `reference` to each prefix of `hypothesis`."""
    codes = {unit: code for code, unit in enumerate(dict.fromkeys(hypothesis))}
    coded = np.array([codes[unit] for unit in hypothesis], np.int32)
    row = np.zeros(len(hypothesis) + 1, np.int32)  # less each prefix's length, which makes insertions free
    for unit in reference:
        matched = row[:-1] - (coded == codes.get(unit, -1))
        row += 1
        np.minimum(row[1:], matched, out=row[1:])
        np.minimum.accumulate(row, out=row)
    return row + np.arange(len(row))


def interval(utterances: Mapping[str, ErrorCounts]) -> tuple[float, float]:
    """Returns the 95% bootstrap confidence interval of the error rate, in per cent.

    The utterances are resampled, as in Bisani and Ney (2004).
    """
    rates = _resampled_rates([(each.errors, each.words) for each in utterances.values()])
    low, high = np.percentile(rates, [2.5, 97.5])
    return float(low), float(high)


def paired_bootstrap(
    base: Mapping[str, ErrorCounts], other: Mapping[str, ErrorCounts]
) -> tuple[float, float, float, float]:
    """Returns the change of the error rate on the same utterances, its 95% interval, and its two-sided p."""
    counts = [(other[utt].errors - each.errors, each.words) for utt, each in base.items()]
    changes, (errors, words) = _resampled_rates(counts), np.sum(counts, axis=0)
    low, high = np.percentile(changes, [2.5, 97.5])
    p = min(1.0, 2 * min(np.mean(changes <= 0), np.mean(changes >= 0)))
    return float(100 * errors / words), float(low), float(high), float(p)


def _resampled_rates(errors_and_words: list[tuple[int, int]]) -> np.ndarray:
    counts, random = np.array(errors_and_words), np.random.default_rng(0)
    totals = np.array(
        [counts[random.integers(len(counts), size=len(counts))].sum(0) for _ in range(_RESAMPLES)]
    )
    return 100 * totals[:, 0] / totals[:, 1].clip(min=1)


def by_speaker(comparison: Comparison, speakers: Mapping[str, str]) -> dict[str, ErrorCounts]:
    """Returns the error counts of each speaker, with the highest error rate first.

    Speakers without a reference word have no rate, and are left out.
    """
    totals = defaultdict[str, ErrorCounts](ErrorCounts)
    for utt, counts in comparison.counts.items():
        totals[speakers.get(utt, "(unknown)")] += counts
    rated = [item for item in sorted(totals.items(), key=lambda item: item[0]) if item[1].words]
    return dict(sorted(rated, key=lambda item: -item[1].rate))


def confusions(comparison: Comparison) -> list[tuple[str, str, int]]:
    """Returns the commonest errors as (reference unit, hypothesis unit, count)."""
    pairs = Counter(
        p for utt in worst_first(comparison) for p in align_units(*comparison.pairs[utt]) if p[0] != p[1]
    )
    return [
        (*pair, count) for pair, count in sorted(pairs.items(), key=lambda i: (-i[1], i[0]))[:_CONFUSIONS]
    ]


def worst_first(comparison: Comparison) -> list[str]:
    """Returns the ids of the utterances that have errors, those with the most errors first."""
    wrong = sorted((-counts.errors, utt) for utt, counts in comparison.counts.items() if counts.errors)
    return [utt for _, utt in wrong]


def describe_errors(comparison: Comparison, speakers: Mapping[str, str]) -> Iterator[str]:
    """Yields the lines of an error report: the interval, speakers, commonest errors and alignments.

    No line starts with %WER, so that best_wer.sh cannot take a speaker's figure for the set's.
    """
    yield "95% interval: {:.2f} to {:.2f}".format(*interval(comparison.counts))
    if speakers:
        yield "\nSpeakers:"
        for speaker, counts in by_speaker(comparison, speakers).items():
            yield f"  {speaker} {str(counts).removeprefix('%WER ')}"
    if commonest := confusions(comparison):
        yield "\nCommonest errors:"
        yield from (f"  {count:5} {said or '*'} -> {heard or '*'}" for said, heard, count in commonest)
    for utt in worst_first(comparison):
        columns = [
            (
                said or "*",
                heard or "*",
                "" if said == heard else "S" if said and heard else "D" if said else "I",
            )
            for said, heard in align_units(*comparison.pairs[utt])
        ]
        yield f"\n{utt}"
        for row, label in enumerate(("ref", "hyp", "")):
            yield f"  {label:3} {' '.join(c[row].ljust(max(map(len, c))) for c in columns)}".rstrip()
