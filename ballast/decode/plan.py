"""The plan of a decode folder, which the jobs of stage 8 follow and the report reads."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ballast.storage.files import INFO_FILE, read_info, write_info
from ballast.storage.origins import Origin
from ballast.storage.records import from_json

WER_FILE = "wer"


class Weights(NamedTuple):
    """The language model's weight and the word penalty of a search.

    A path's score is its log probability + `lm_weight` x that of the LM - `word_penalty` x its words.
    """

    lm_weight: float = 0.5
    word_penalty: float = 0.0


@dataclass(frozen=True)
class DecodePlan:
    """The decoder, the graph and the weights with which a decode folder is made."""

    decoder: str  # the name of its file in decoders/
    score_by: str = "auto"
    graph: str | None = None
    language_model: str | None = None  # a description, for the report
    trials: list[Weights] = field(default_factory=list)  # the search uses the first; the others rescore
    chosen: Weights | None = None  # the best of the trials, once they are scored
    simulated: bool = False  # the error rate of simulated data says nothing about real data
    graph_variant: str | None = None  # by which the graph is found if another experiment's takes its name
    search: dict[str, Any] | None = None  # the configuration's `decode`
    made_from: Origin | None = None
    prior_weight: float | None = None  # of flashlight's search, once it has been tuned
    calibration: list[float] | None = None  # of the words' confidences
    is_tuned_here: bool = True  # and not on another set, whose calibration it then has


def write_plan(folder: Path, plan: DecodePlan) -> None:
    write_info(folder / INFO_FILE, "decode", **asdict(plan))


def read_plan(folder: Path) -> DecodePlan:
    fields = read_info(folder / INFO_FILE, "decode", "run stage 8 again")
    if fields["version"] == 1:  # which had no name for the decoder
        fields["decoder"] = (
            "basecall" if fields.get("reads") else "graph" if fields.get("graph") else "greedy"
        )
    return from_json(DecodePlan, fields)


def part_path(folder: Path, job: int, jobs: int) -> Path:
    """Returns the file that a job writes. `job` counts from 1."""
    return folder / f"hyp.{job}-of-{jobs}"
