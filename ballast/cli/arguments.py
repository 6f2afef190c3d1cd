"""argparse, with mistakes reported as one sentence."""

import argparse
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ballast.errors import InputError, printable, suggest

if TYPE_CHECKING:
    from ballast.config.schema import Config

Handler = Callable[[argparse.Namespace], None]
_SETS = ("train", "dev", "test")
_MOST_REPEATS = 100


class Parser(argparse.ArgumentParser):
    """An argument parser that raises InputError, and suggests the nearest choice."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today could become ambiguous in the next release.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`.")

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.choices is not None and value not in action.choices:
            raise InputError(f"`{self.prog}` does not know '{value}'; {suggest(value, action.choices)}")


def add_command(commands: Any, name: str, handler: Handler, *paths: str) -> argparse.ArgumentParser:
    """Adds a subcommand. The handler's docstring is its help, and `paths` are its positional arguments."""
    summary = (handler.__doc__ or "").strip()
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary.splitlines()[0], description=summary
    )
    parser.set_defaults(handler=handler)
    for path in paths:
        parser.add_argument(path, type=Path, metavar=path.upper())
    return parser


def add_model_command(commands: Any, handler: Handler) -> argparse.ArgumentParser:
    """Adds a subcommand that is named as its handler, and whose first argument is a model."""
    command = add_command(commands, handler.__name__, handler)
    command.add_argument("model", type=Path, metavar="MODEL", help="a model folder, such as exp/ctc/final")
    return command


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-yaml", default="", metavar="FILE", help="the configuration")
    parser.add_argument("--set", action="append", default=[], metavar="'KEY=VALUE ...'", help="changes to it")


def add_reading_option(parser: argparse.ArgumentParser) -> None:
    meaning = "how to read a corpus, as in 'source.columns={line: text}'"
    parser.add_argument("--set", action="append", default=[], metavar="'KEY=VALUE ...'", help=meaning)


def reading_config_of(args: argparse.Namespace, *more: str) -> "Config":
    """Returns what --set gives to a command that takes only the keys of `source`, and those in `more`."""
    from ballast.config.files import flatten, load_config

    config = load_config(None, " ".join(args.set))
    for key in flatten(config.model_dump(exclude_unset=True, by_alias=True)):
        if not key.startswith(("source.", *more)):
            usable = ", ".join(["source.columns", "source.tiers", *more])
            raise InputError(
                f"--set {key} has no effect here, as the model brings its settings; it takes {usable}."
            )
    return config


def add_device_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")


def add_source_options(parser: argparse.ArgumentParser) -> None:
    for name in _SETS:
        parser.add_argument(
            f"--{name}", action="append", metavar="SRC", required=name == "train", help="may be repeated"
        )


def given_sources(args: argparse.Namespace) -> dict[str, list[Path]]:
    """Returns the sources that --train, --dev and --test name, without the sets that have none."""
    sources = {name: [Path(source) for source in getattr(args, name) or () if source] for name in _SETS}
    if not sources["train"]:
        raise InputError("--train is empty; name your corpus with --train SRC.")
    return {name: list(dict.fromkeys(paths)) for name, paths in sources.items() if paths}


def given_weights(args: argparse.Namespace) -> dict[Path, float]:
    """Returns the weight of each source of --train, scaled so that the least is 1; or none at all."""
    sources, words = given_sources(args)["train"], args.train_weights.replace(",", " ").split()
    if not words:
        return {}
    weights = [float(word) for word in words if re.fullmatch(r"\d*\.?\d+", word) and float(word) > 0]
    if not len(weights) == len(words) == len(sources):
        raise InputError(
            f"--train-weights takes a positive number for each of the {len(sources)} sources of --train, "
            f"as in '1 2.5', and not '{args.train_weights}'."
        )
    if max(weights) > _MOST_REPEATS * min(weights):
        raise InputError(f"one of --train-weights is over {_MOST_REPEATS} times another; bring them closer.")
    return {source: weight / min(weights) for source, weight in zip(sources, weights, strict=True)}


def show(line: str) -> None:
    """Prints a line that may hold a user's ids or text, without its control codes."""
    print(printable(line), flush=True)


def config_of(args: argparse.Namespace) -> "Config":
    """Returns the configuration that --config-yaml and --set give."""
    from ballast.config.files import load_config

    return load_config(Path(args.config_yaml) if args.config_yaml else None, " ".join(args.set))


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 1 or more")
    return int(text)


def finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a finite number")
    return value
