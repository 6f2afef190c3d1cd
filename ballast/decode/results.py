"""Scores what the decoding jobs wrote, chooses the weights on dev, and keeps the experiment's RESULTS."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path

from ballast.config.schema import DecodeConfig
from ballast.data.corpus.tables import read_table, read_transcripts, write_table
from ballast.data.features.feature_set import read_feature_set
from ballast.errors import InputError, some_of, warn
from ballast.nanopore.read_list import SIMULATED_FILE, has_reads
from ballast.nanopore.scoring import ReadComparison, join_calls
from ballast.storage.events import read_records
from ballast.storage.files import INFO_FILE, read_info, replace_folder, write_info, write_lines
from ballast.text.lang import Lang
from ballast.text.score_details import describe_errors
from ballast.text.scoring import Comparison, compare_transcripts, count_errors

WER_FILE = "wer"
TUNING_FOLDER = "decode_dev_graph"


@dataclass(frozen=True)
class Plan:
    """What a decode folder is made with."""

    score_by: str
    graph: str | None = None
    language_model: str | None = None
    # (LM weight, word penalty). The search uses the first; the others rescore its lattices.
    trials: list[tuple[float, float]] = field(default_factory=list)
    chosen: tuple[float, float] | None = None
    reads: bool = False  # whole nanopore reads are called, in place of the data's utterances
    simulated: bool = False


@dataclass(frozen=True)
class Decoded:
    """A line of a job's part."""

    utt: str
    texts: list[str]  # for each trial
    nbest: list[tuple[str, float]]
    trouble: str | None


def part_path(folder: Path, job: int, jobs: int) -> Path:
    return folder / f"hyp.{job}-of-{jobs}"


def read_plan(folder: Path) -> Plan:
    info = read_info(folder / INFO_FILE, "decode", "run stage 8 again")
    return Plan(**{key: value for key, value in info.items() if key not in ("format", "version")})


def read_comparison(folder: Path) -> Comparison:
    if read_plan(folder).reads:
        return ReadComparison.load(folder)
    references, hypotheses = (read_transcripts(folder / name) for name in ("ref", "hyp"))
    return compare_transcripts(references, hypotheses, read_plan(folder).score_by)


def trials_for(config: DecodeConfig, tuned_on: Path | None) -> list[tuple[float, float]]:
    """The middle of the grid comes first, and so also wins ties."""
    if tuned_on:
        if (chosen := read_plan(tuned_on).chosen) is None:
            raise InputError(
                f"{tuned_on} has chosen no weights; decode dev with the graph first (--stage 8)."
            )
        return [chosen]
    axes = [sorted(set(values)) for values in (config.lm_weights, config.word_penalties)]

    def distance(trial: tuple[float, float]) -> int:
        return sum(abs(axis.index(value) - len(axis) // 2) for axis, value in zip(axes, trial, strict=True))

    return sorted(product(axes[0], axes[1]), key=distance)


def start_decoding(
    model: Path,
    data: Path,
    folder: Path,
    graph: Path | None = None,
    trials: list[tuple[float, float]] | None = None,
) -> None:
    """Checks the inputs, and only then takes the old result away."""
    if not model.is_dir():
        raise InputError(f"there is no model in {model}; finish training first (--stage 5).")
    read_feature_set(data, stage=2)
    lang = Lang.load(model / "lang", "copy the whole model folder again")
    plan = Plan(lang.text.score_by, reads=has_reads(data), simulated=(data / SIMULATED_FILE).exists())
    if graph and plan.reads:
        raise InputError(f"the reads of {data} cannot be called with a graph; set graph.enabled=false.")
    if graph:
        source = read_info(graph / INFO_FILE, "graph", "run stage 7 first (--stage 7)")["language_model"]
        plan = Plan(plan.score_by, str(graph), source, trials or [])
    with replace_folder(folder) as draft:
        if not plan.reads:
            # Normalised as the training text was. Passing it through the tokenizer too would hide errors.
            texts = read_transcripts(data / "text")
            write_table(draft / "ref", {utt: lang.normalise(text) for utt, text in texts.items()})
        write_info(draft / INFO_FILE, "decode", **asdict(plan))
    write_results(folder.parent)


def finish_decoding(data: Path, folder: Path, jobs: int) -> str:
    """Joins what the jobs wrote, and scores it. Returns the line of RESULTS, and for reads their identity."""
    plan, parts = read_plan(folder), [part_path(folder, job, jobs) for job in range(1, jobs + 1)]
    if missing := [part.name for part in parts if not part.exists()]:
        raise InputError(f"{folder} lacks {some_of(missing)}; run stage 8 again.")
    if plan.reads:
        calls = join_calls(folder, parts, plan.simulated)
        total, remark = calls.total, f"\n{calls.describe_identity(plan.simulated)}"
    else:
        total, remark = _join_hypotheses(data, folder, plan, parts).total, ""
    write_lines(folder / WER_FILE, [str(total)])
    for part in parts:
        part.unlink()
    write_results(folder.parent)
    return f"{total} {folder}{remark}"


def _join_hypotheses(data: Path, folder: Path, plan: Plan, parts: list[Path]) -> Comparison:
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
    if plan.graph:
        _finish_search(folder, replace(plan, chosen=plan.trials[best]), decoded)
    return comparison


def scored_folders(exp: Path) -> list[Path]:
    """The method that is best on dev comes last, and within a method dev comes first."""
    folders = [path.parent for path in exp.glob(f"decode_*/{WER_FILE}")]
    on_dev = {
        folder.name.removeprefix("decode_dev_"): float(
            (folder / WER_FILE).read_text(encoding="utf-8").split()[1]
        )
        for folder in folders
    }

    def place(folder: Path) -> tuple[float, bool, bool, Path]:
        method = folder.name.rpartition("_")[2]  # of two that are equal, the simpler is the better
        return -on_dev.get(method, 1e9), method == "greedy", not folder.name.startswith("decode_dev"), folder

    return sorted(folders, key=place)


def write_results(exp: Path) -> None:
    if folders := scored_folders(exp):
        lines = (f"{(folder / WER_FILE).read_text(encoding='utf-8').strip()} {folder}" for folder in folders)
        write_lines(exp / "RESULTS", lines)
    else:
        (exp / "RESULTS").unlink(missing_ok=True)


def _errors_of_trials(comparison: Comparison, decoded: list[Decoded], trials: int) -> list[int]:
    totals = [0] * trials
    for item in decoded:
        reference = comparison.pairs[item.utt][0]
        errors = {text: count_errors(reference, comparison.units(text)).errors for text in set(item.texts)}
        totals = [total + errors[text] for total, text in zip(totals, item.texts, strict=True)]
    return totals


def _finish_search(folder: Path, plan: Plan, decoded: list[Decoded]) -> None:
    troubles = Counter(item.trouble for item in decoded if item.trouble)
    if troubles:
        write_table(folder / "no_path.txt", {item.utt: item.trouble for item in decoded if item.trouble})
        warn(
            f"the beam left no path for {troubles.total()} utterances; a wider one found "
            f"{troubles['widened']}, and {troubles['greedy']} were decoded greedily. "
            f"See {folder / 'no_path.txt'}, and raise decode.beam."
        )
    if any(item.nbest for item in decoded):
        lists = (
            {"utt": d.utt, "nbest": [{"text": t, "score": round(s, 3)} for t, s in d.nbest]} for d in decoded
        )
        write_lines(folder / "nbest.jsonl", (json.dumps(line, ensure_ascii=False) for line in lists))
    write_info(folder / INFO_FILE, "decode", **asdict(plan))
