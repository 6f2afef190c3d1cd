"""Runs the drills that were asked for, and reports them."""

from collections.abc import Sequence
from pathlib import Path

from ballast.data.features.feature_set import read_feature_set
from ballast.drills import display
from ballast.drills.divergence import creeping_gradients, late_blowup
from ballast.drills.encoder_rate import encoder_rate
from ballast.drills.fine_tune import fine_tune
from ballast.drills.infinite_loss import infinite_loss
from ballast.drills.poison import poisoned_average
from ballast.drills.setup import DrillSetup
from ballast.errors import InputError
from ballast.pretrained.settings import SETTINGS_FILE
from ballast.storage.files import INFO_FILE, replace_folder, write_info, write_lines
from ballast.train.inputs import Inputs, TrainingPaths

_DRILLS = {
    "late-blowup": late_blowup,
    "poisoned-average": poisoned_average,
    "infinite-loss": infinite_loss,
    "creeping-gradients": creeping_gradients,
    "fine-tune": fine_tune,
    "encoder-rate": encoder_rate,
}


def run_drills(
    names: Sequence[str],
    work: Path,
    yaml: Path | None,
    overrides: str,
    score_on: str,
    jobs: int,
    init: Path | None = None,
) -> bool:
    """Runs the named drills in a recipe's work folder, prints the results, and returns whether all passed."""
    data, root = work / "data", work / "exp/drills"
    if not (data / "train_clean").is_dir():
        raise InputError(
            f"there is no {data / 'train_clean'}; run a recipe with --stop-stage 4, and name its --work-dir."
        )
    own = [work / "exp/ctc/config.yaml", work / "exp/ctc" / SETTINGS_FILE, work / "conf/default.yaml"]
    yaml = yaml or next(filter(Path.exists, own), None)
    if yaml is None:
        raise InputError(f"{work} has no configuration of its own; give the recipe's with --config-yaml.")
    setups = {name: DrillSetup(data, root / name, yaml, overrides, score_on, jobs, init) for name in names}
    # Bad input should show now, and not after an earlier result has been cleared and a model trained.
    Inputs(
        setups[names[0]].config(),
        TrainingPaths(data / "train_clean", data / "dev_clean", data / "lang", root),
    )
    read_feature_set(data / score_on, stage=2)

    results = {}
    for name, setup in setups.items():
        with replace_folder(setup.folder) as draft:
            write_info(draft / INFO_FILE, "drill")
        results[name] = _DRILLS[name](setup)
        print(*display.account(name, results[name]), "", sep="\n", flush=True)
    write_lines(root / "drills.svg", [display.plot(results)])
    print(
        *display.table(results),
        f"WERs are on {data / score_on}. The plot is {root / 'drills.svg'}",
        sep="\n",
    )
    return not any(result.shortfalls for result in results.values())
