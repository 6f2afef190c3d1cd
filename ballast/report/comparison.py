"""`ballast compare`: how experiments differ in their settings, and whether their error rates really do."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ballast.config.files import flatten, load_config
from ballast.config.resuming import CONFIG_FILE
from ballast.decode.results import read_scores, scored_folders, stale_results
from ballast.errors import InputError
from ballast.text.score_details import paired_bootstrap
from ballast.text.scoring import Comparison, Scores

_LEVEL = 0.05
_NOTE = """
Each change is from {base}, in points, with its 95% interval from a paired bootstrap over utterances.
That covers the luck of the set, but not that of training: to see this, compare two values of train.seed."""


def compare_experiments(exps: Sequence[Path]) -> Iterator[str]:
    """Yields the lines of the comparison. The other experiments are held against the first."""
    for exp in exps:
        if not (exp / CONFIG_FILE).is_file():
            raise InputError(f"{exp} has no {CONFIG_FILE}; name experiments, such as exp/ctc.")
    configs = [flatten(load_config(exp / CONFIG_FILE).to_dict()) for exp in exps]
    keys = dict.fromkeys(key for config in configs for key, value in config.items() if value != {})
    rows = [[key, *(_shown(config.get(key, "-")) for config in configs)] for key in keys]
    if differing := [row for row in rows if len(set(row[1:])) > 1]:
        yield from _aligned([["Setting", *map(str, exps)], *differing])
    else:
        yield "The settings are the same."
    results = [{folder.name: read_scores(folder) for folder in scored_folders(exp)} for exp in exps]
    stale = {folder for exp in exps for folder in stale_results(exp)}
    table = [["Set", "Experiment", "WER, %", "Change", "95% interval", ""]]
    names = sorted(
        {name for each in results for name in each},
        key=lambda name: (not name.startswith("decode_dev"), name),
    )
    for name in names:
        for place, (exp, each) in enumerate(zip(exps, results, strict=True)):
            cells = _against(each.get(name), results[0].get(name) if place else None)
            cells[-1] += " (stale: its model, data or graph has changed since)" * (exp / name in stale)
            table.append(["" if place else name.removeprefix("decode_").replace("_", " "), str(exp), *cells])
    yield ""
    yield from [*_aligned(table), _NOTE.format(base=exps[0])] if names else ["Nothing has been decoded yet."]


def _against(scores: Scores | None, base: Scores | None) -> list[str]:
    if scores is None:
        return ["-", "", "", "not decoded"]
    rate = f"{scores.total.rate:.2f}"
    if base is None:
        return [rate, "", "", ""]
    if _references(scores) != _references(base):
        return [rate, "", "", "not comparable, as its references differ"]
    change, low, high, p = paired_bootstrap(base.counts, scores.counts)
    verdict = "may be chance" if p >= _LEVEL else "better" if change < 0 else "worse"
    return [
        rate,
        f"{change:+.2f}",
        f"{low:+.2f} to {high:+.2f}",
        f"{verdict} (p {'< 0.001' if p < 0.001 else f'= {p:.3f}'})",
    ]


def _references(scores: Scores) -> object:
    """Returns what was scored against. Case alone changes no error."""
    if isinstance(scores.worst, Comparison):
        return {utt: [unit.casefold() for unit in pair[0]] for utt, pair in scores.worst.pairs.items()}
    return {utt: counts.words for utt, counts in scores.counts.items()}


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
