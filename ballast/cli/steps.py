"""`ballast step ...`: the pieces that the scripts in steps/ call, directly or as jobs."""

import argparse
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from ballast.cli.arguments import add_command, positive

if TYPE_CHECKING:
    from ballast.config.schema import Config


def _config(args: Namespace) -> "Config":
    from ballast.config.files import load_config

    return load_config(Path(args.config_yaml) if args.config_yaml else None, args.set)


def show_config(args: Namespace) -> None:
    """Check the configuration, and print it with all defaults filled in."""
    from ballast.config.files import format_config

    print(format_config(_config(args)), end="")


def check(args: Namespace) -> None:
    """Report Python, torch, k2 and the GPUs, and try the loss."""
    from ballast.environment import check_environment

    for line in check_environment(_config(args)):
        print(line, flush=True)


def validate(args: Namespace) -> None:
    """Check a data directory of audio and transcripts."""
    from ballast.data.preparer import summarise_data_dir

    print(summarise_data_dir(args.data))


def features_start(args: Namespace) -> None:
    """Print how many feature jobs to run: 0 if the features are up to date."""
    from ballast.data.extraction import Extraction

    config = _config(args).features
    print(Extraction(args.data, args.store).plan(config if args.perturb else config.unperturbed(), args.jobs))


def features_job(args: Namespace) -> None:
    """Compute one job's features."""
    from ballast.data.extraction import Extraction

    Extraction(args.data, args.store).run_job(args.job)


def features_finish(args: Namespace) -> None:
    """Write feats.scp from what the jobs stored."""
    from ballast.data.extraction import Extraction
    from ballast.data.features import hours

    examples = Extraction(args.data, args.store).collect(args.perturbed).examples
    others = f"; all speeds are in {args.perturbed}" if args.perturbed else ""
    print(f"{args.data}: features for {len(examples)} utterances ({hours(examples):.2f} h){others}.")


def lang(args: Namespace) -> None:
    """Learn the tokens from the transcripts of DATA."""
    from ballast.data.directory import require_file
    from ballast.data.tables import read_transcripts
    from ballast.storage import replace_folder
    from ballast.text.lang import Lang

    config = _config(args).tokens
    texts = read_transcripts(require_file(args.data, "text"))
    learned = Lang.train(config, [texts[utt] for utt in sorted(texts)])
    with replace_folder(args.lang) as draft:
        learned.save(draft)
    size = len(learned.tokens)
    shrunk = config.kind in ("bpe", "unigram") and size < config.vocab_size
    notice = f"; the text cannot fill tokens.vocab_size={config.vocab_size}" if shrunk else ""
    print(f"{args.lang}: {size} {config.kind} tokens, counting <blk> and <unk>{notice}.")


def filter_(args: Namespace) -> None:
    """Copy what can be trained on from DATA to OUT, and list the rest."""
    from ballast.audit.filtering import filter_data

    print(filter_data(_config(args), args.data, args.lang, args.out))


def train(args: Namespace) -> None:
    """Train one phase, or resume it."""
    from ballast.train.inputs import TrainingPaths
    from ballast.train.phases import train_in_parallel, warm_start

    paths = TrainingPaths(args.train, args.dev, args.lang, args.exp)
    if args.phase == "warm":
        warm_start(_config(args), paths, Path(args.init) if args.init else None)
    else:
        train_in_parallel(_config(args), paths, args.workers)


def watch(args: Namespace) -> None:
    """Run COMMAND, and show the progress of the training in EXP meanwhile."""
    from ballast.cli.progress import run_with_progress

    sys.exit(run_with_progress(args.exp, args.command))


def decode_start(args: Namespace) -> None:
    """Check the inputs of decoding, and empty OUT."""
    from ballast.decode.results import start_decoding

    start_decoding(args.model, args.data, args.out)


def decode_job(args: Namespace) -> None:
    """Decode one job's utterances."""
    from ballast.decode.jobs import decode_part

    decode_part(_config(args), args.model, args.data, args.out, args.job, args.jobs)


def decode_finish(args: Namespace) -> None:
    """Score the jobs' hypotheses, and update RESULTS beside OUT."""
    from ballast.decode.results import finish_decoding

    print(finish_decoding(args.data, args.out, args.jobs))


def add_steps(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="STEP", required=True)
    steps = {
        name: add_command(commands, name, handler, *paths.split())
        for name, handler, paths in [
            ("config", show_config, ""),
            ("check", check, ""),
            ("validate", validate, "data"),
            ("features-start", features_start, "data store"),
            ("features-job", features_job, "data store"),
            ("features-finish", features_finish, "data store"),
            ("lang", lang, "data lang"),
            ("filter", filter_, "data lang out"),
            ("train", train, "train dev lang exp"),
            ("watch", watch, "exp"),
            ("decode-start", decode_start, "model data out"),
            ("decode-job", decode_job, "model data out"),
            ("decode-finish", decode_finish, "data out"),
        ]
    }
    for name in ("config", "check", "features-start", "lang", "filter", "train", "decode-job"):
        steps[name].add_argument("--config-yaml", default="", metavar="FILE")
        steps[name].add_argument("--set", default="", metavar="'KEY=VALUE ...'")
    for name in ("features-start", "decode-job", "decode-finish"):
        steps[name].add_argument("--jobs", type=positive, default=1, help="how many jobs share the work")
    for name in ("features-job", "decode-job"):
        steps[name].add_argument("--job", type=positive, default=1, help="which job this is, from 1")
    steps["features-start"].add_argument("--perturb", action="store_true", help="at all of features.speeds")
    steps["features-finish"].add_argument("--perturbed", type=Path, metavar="DIR", help="gets all speeds")
    steps["train"].add_argument("--phase", choices=["warm", "parallel"], required=True)
    steps["train"].add_argument("--workers", type=positive, default=1, help="for the parallel phase")
    steps["train"].add_argument(
        "--init", default="", metavar="DIR", help="a model to start the warm phase from"
    )
    steps["watch"].add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND")
