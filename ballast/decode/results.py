"""An experiment's results: its scored decode folders, and the file RESULTS that lists them."""

from pathlib import Path

from ballast.decode.decoders.base import GREEDY, find_decoder
from ballast.decode.plan import WER_FILE, Weights, read_plan
from ballast.storage.files import write_lines
from ballast.text.scoring import Scores


def read_scores(folder: Path) -> Scores:
    plan = read_plan(folder)
    return find_decoder(plan.decoder).read_scores(folder, plan)


def tuned_weights(model: Path, method: str) -> Weights:
    """Returns the weights that stage 8 chose on dev, or the defaults if `model` has left its experiment."""
    for exp in (model, model.resolve().parent):
        folder = exp / f"decode_dev_{method}"
        if (folder / WER_FILE).exists() and (chosen := read_plan(folder).chosen):
            return chosen
    return Weights()


def scored_folders(exp: Path) -> list[Path]:
    """Returns the finished decode folders. The method that is best on dev is last, and each has dev first."""
    folders = [path.parent for path in exp.glob(f"decode_*/{WER_FILE}")]
    on_dev = {
        folder.name.removeprefix("decode_dev_"): float(
            (folder / WER_FILE).read_text(encoding="utf-8").split()[1]
        )
        for folder in folders
    }

    def place(folder: Path) -> tuple[float, bool, bool, Path]:
        method = folder.name.rpartition("_")[2]  # in a tie on dev, greedy counts as the better
        return -on_dev.get(method, 1e9), method == GREEDY, not folder.name.startswith("decode_dev"), folder

    return sorted(folders, key=place)


def write_results(exp: Path) -> None:
    """Rewrites RESULTS with a line for each scored decode folder, or deletes it if there is none."""
    if folders := scored_folders(exp):
        lines = (f"{(folder / WER_FILE).read_text(encoding='utf-8').strip()} {folder}" for folder in folders)
        write_lines(exp / "RESULTS", lines)
    else:
        (exp / "RESULTS").unlink(missing_ok=True)
