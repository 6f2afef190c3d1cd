"""The steps with which a recipe takes a published model for --init."""

import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from ballast.cli.arguments import add_command, add_config_options


def init_model(args: Namespace) -> None:
    """Print the Ballast model that --init SOURCE stands for. A published one is imported into STORE, once."""
    print(model_for(args.source, args.store))


def model_for(source: str, store: Path) -> Path:
    """Returns the folder of a Ballast model, or that in `store` into which a published one is imported."""
    from ballast.storage.files import INFO_FILE, digest_of, kind_of

    folder, name = Path(source), source
    if (folder / "config.yaml").exists() or kind_of(folder) not in (None, "transformers"):
        return folder.absolute()
    if folder.is_dir():  # whose files may change
        files = sorted(
            (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.glob("*.*")
        )
        name = f"{folder.resolve().name}-{digest_of(files)[:8]}"
    model = store.absolute() / re.sub(r"[^\w.@-]", "--", name)
    if not (model / INFO_FILE).exists():
        from ballast.pretrained.importing import import_model

        print(import_model(source, model), file=sys.stderr)
    return model


def init_config(args: Namespace) -> None:
    """Print the configuration with which to fine-tune INIT on TRAIN: by default, that of --config-yaml."""
    from ballast.config.resuming import CONFIG_FILE
    from ballast.pretrained.settings import SETTINGS_FILE, write_settings
    from ballast.train.state.layout import checkpoint_folders

    exp, init = args.exp.absolute(), args.init
    if (exp / SETTINGS_FILE).exists() and checkpoint_folders(exp):
        print(exp / CONFIG_FILE)  # what was chosen then, on whatever machine
        return
    init = init / "final" if (init / CONFIG_FILE).exists() else init
    print(write_settings(init, args.train, exp, " ".join(args.set), args.gpu == "true") or args.config_yaml)


def add_fine_tuning_steps(commands: Any) -> None:
    command = add_command(commands, "init-model", init_model)
    command.add_argument("source", metavar="SOURCE")
    command.add_argument("store", type=Path, metavar="STORE")
    command = add_command(commands, "init-config", init_config, "init", "train", "exp")
    add_config_options(command)
    command.add_argument("--gpu", choices=["true", "false"], default="false", help="whether training has one")
