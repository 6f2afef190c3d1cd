"""The files of a decode folder whose hypotheses are transcripts, and the choice of the best weights."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.data.features.feature_set import read_feature_set
from ballast.decode.confidence import calibrated, describe_reliability, fit_calibration
from ballast.decode.hypotheses import Fallback, SearchResult
from ballast.decode.plan import DecodePlan, write_plan
from ballast.errors import some_of, warn
from ballast.storage.events import read_records
from ballast.storage.files import finished, write_lines
from ballast.text.lang import Lang
from ballast.text.score_details import GAP, align_units, describe_errors
from ballast.text.scoring import Comparison, compare_transcripts, count_errors

Evidence = dict[str, tuple[list[str], list[list[float]]]]  # text -> its words, and a row for each


@dataclass(frozen=True)
class Decoded:
    """The hypotheses for one utterance. It is one line of the file that a decoding job writes."""

    utt: str
    texts: list[str]  # for each trial
    nbest: list[tuple[str, float]]
    trouble: Fallback | None
    evidence: Evidence = field(default_factory=dict)

    @classmethod
    def of(cls, utt: str, result: SearchResult, evidence: Evidence) -> "Decoded":
        return cls(utt, [best.text for best in result.best], result.nbest, result.fallback, evidence)


def write_reference(folder: Path, data: Path, lang: Lang) -> None:
    """Writes `ref`, normalised as the training text was.

    Passing it through the tokenizer would hide errors.
    """
    texts = read_transcripts(data / "text")
    write_table(folder / "ref", {utt: lang.normalise(text) for utt, text in texts.items()})


def write_part(path: Path, decoded: Iterable[Decoded]) -> None:
    write_lines(path, (json.dumps(asdict(item)) for item in decoded))


def read_comparison(folder: Path, plan: DecodePlan) -> Comparison:
    """Compares the `hyp` of a finished decode folder with its `ref`."""
    references, hypotheses = (read_transcripts(folder / name) for name in ("ref", "hyp"))
    return compare_transcripts(references, hypotheses, plan.score_by)


def join_parts(folder: Path, data: Path, plan: DecodePlan, parts: Sequence[Path]) -> Comparison:
    """Joins the jobs' files into `hyp` and details.txt, and returns the comparison with `ref`.

    Of several trials, it takes the one with the fewest errors, and notes its weights in the plan.
    """
    if failed := read_feature_set(data, stage=2).failed:
        warn(f"{data} has no features for {some_of(failed)}; their words count as deleted.")
    decoded = sorted((Decoded(**line) for part in parts for line in read_records(part)), key=lambda d: d.utt)
    references = read_transcripts(folder / "ref")

    def hypotheses(trial: int) -> dict[str, str]:
        return dict.fromkeys(failed, "") | {item.utt: item.texts[trial] for item in decoded}

    comparison, best = compare_transcripts(references, hypotheses(0), plan.score_by), 0
    comparison.announce()
    if len(plan.trials) > 1:
        errors = _errors_of_trials(comparison, decoded, len(plan.trials))
        best = errors.index(min(errors))
        comparison = compare_transcripts(references, hypotheses(best), plan.score_by)
        rows = sorted(zip(plan.trials, errors, strict=True))
        write_lines(
            folder / "tuning.txt", (f"lm_weight {w:g} word_penalty {p:g} errors {n}" for (w, p), n in rows)
        )
    write_table(folder / "hyp", hypotheses(best))
    speakers = read_table(data / "utt2spk") if (data / "utt2spk").exists() else {}
    write_lines(folder / "details.txt", describe_errors(comparison, speakers))
    _write_search_details(folder, decoded)
    evidence, is_right = _judged_words(comparison, decoded)
    calibration = fit_calibration(evidence, is_right) if plan.is_tuned_here else plan.calibration
    if calibration and len(is_right):
        write_lines(
            folder / "confidence.txt", describe_reliability(calibrated(evidence, calibration), is_right)
        )
    write_plan(
        folder, replace(plan, chosen=plan.trials[best] if plan.trials else None, calibration=calibration)
    )
    return comparison


def _judged_words(comparison: Comparison, decoded: list[Decoded]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the evidence for each word of the hypotheses (N, F), and whether it is right (N,)."""
    rows, is_right = [], []
    for item in decoded:
        words, evidence = item.evidence.get(comparison.hypotheses[item.utt], ([], []))
        units = [comparison.units(word) for word in words]
        pairs = align_units(
            comparison.pairs.get(item.utt, ([], []))[0], [unit for each in units for unit in each]
        )
        matches = iter([said == heard for said, heard in pairs if heard != GAP])
        is_right += [all(list(islice(matches, len(each)))) for each in units]
        rows += evidence
    return np.array(rows), np.array(is_right, bool)


def _errors_of_trials(comparison: Comparison, decoded: list[Decoded], trials: int) -> list[int]:
    totals = [0] * trials
    for item in decoded:
        reference = comparison.pairs[item.utt][0]
        errors = {text: count_errors(reference, comparison.units(text)).errors for text in set(item.texts)}
        totals = [total + errors[text] for total, text in zip(totals, item.texts, strict=True)]
    return totals


def _write_search_details(folder: Path, decoded: list[Decoded]) -> None:
    troubles = Counter(item.trouble for item in decoded if item.trouble)
    if troubles:
        write_table(folder / "no_path.txt", {item.utt: item.trouble for item in decoded if item.trouble})
        warn(
            f"the beam left no path for {troubles.total()} utterances; a wider one found "
            f"{troubles[Fallback.WIDENED]}, and {troubles[Fallback.GREEDY]} were decoded greedily. "
            f"See {finished(folder) / 'no_path.txt'}, and raise decode.beam."
        )
    if any(item.nbest for item in decoded):
        lists = (
            {"utt": d.utt, "nbest": [{"text": t, "score": round(s, 3)} for t, s in d.nbest]} for d in decoded
        )
        write_lines(folder / "nbest.jsonl", (json.dumps(line, ensure_ascii=False) for line in lists))
