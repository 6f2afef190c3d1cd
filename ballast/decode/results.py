"""An experiment's results: its scored decode folders, and the file RESULTS that lists them."""

from pathlib import Path

from ballast.config.files import load_config
from ballast.config.schema import DecodeConfig
from ballast.decode.decoders.base import GREEDY, find_decoder
from ballast.decode.freshness import result_changes
from ballast.decode.plan import WER_FILE, DecodePlan, read_plan
from ballast.errors import warn
from ballast.storage.files import INFO_FILE, remove_folder, write_lines
from ballast.storage.origins import Change, earliest, follow
from ballast.text.scoring import Scores

_STALE_FOLDER = "stale"


def read_scores(folder: Path) -> Scores:
    plan = read_plan(folder)
    return find_decoder(plan.decoder).read_scores(folder, plan)


def dev_plan(model: Path, method: str) -> DecodePlan | None:
    """Returns the plan with which stage 8 decoded dev, if it has, and `model` is still in its experiment."""
    folders = (exp / f"decode_dev_{method}" for exp in _experiments_of(model))
    return next((read_plan(folder) for folder in folders if (folder / WER_FILE).exists()), None)


def dev_data(model: Path) -> Path | None:
    """Returns the data directory that stage 8 decoded as dev, if it and `model` are still in their places."""
    for folder in (exp / f"decode_dev_{GREEDY}" for exp in _experiments_of(model)):
        origin = read_plan(folder).made_from if (folder / WER_FILE).exists() else None
        if origin and origin.data and (data := follow(folder, origin.data)).is_dir():
            return data
    return None


def search_settings(model: Path, plan: DecodePlan | None) -> DecodeConfig:
    """Returns the `decode` settings of dev's `plan`; else those of training; else the defaults."""
    if plan and plan.search:
        return DecodeConfig.model_validate(plan.search)
    files = (exp / "config.yaml" for exp in _experiments_of(model) if _is_experiment(exp))
    return next((load_config(path).decode for path in files), DecodeConfig())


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


def stale_results(exp: Path) -> dict[Path, Change]:
    """Returns the finished decode folders whose model, data or graph has changed since, with the change."""
    return {folder: change for folder in scored_folders(exp) if (change := earliest(result_changes(folder)))}


def set_stale_results_aside(exp: Path) -> None:
    """Moves the stale decode folders into a subfolder, and so out of RESULTS."""
    for folder, change in stale_results(exp).items():
        remove_folder(target := exp / _STALE_FOLDER / folder.name)
        target.parent.mkdir(exist_ok=True)
        folder.rename(target)
        warn(f"{change}, and stage 8 did not decode {folder.name} again; moved it to {target}.")
    write_results(exp)


def _experiments_of(model: Path) -> tuple[Path, Path]:
    """Returns the folders that may be the experiment: `model` names either that, or a model in it."""
    return model, model.resolve().parent


def _is_experiment(folder: Path) -> bool:
    return (folder / INFO_FILE).exists() and (folder / "config.yaml").exists()
