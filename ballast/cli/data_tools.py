"""`ballast step` commands behind the data directory tools in utils/, with Kaldi's arguments."""

import argparse
from argparse import Namespace
from pathlib import Path
from typing import Any

from ballast.cli.arguments import add_command, positive, show
from ballast.errors import InputError


def validate(args: Namespace) -> None:
    """Check that the tables of a data directory agree."""
    from ballast.data.corpus import editing

    show(editing.validate(args.data, args.no_text, args.no_feats, args.no_wav))


def fix(args: Namespace) -> None:
    """Sort a data directory in place, and keep the utterances that all its tables list."""
    from ballast.data.corpus import editing

    show(editing.fix(args.data))


def subset(args: Namespace) -> None:
    """Copy COUNT utterances of DATA, or those of a list, to OUT."""
    from ballast.data.corpus import editing

    names = args.utt_list or args.spk_list
    if (names is None) == (args.count is None):
        raise InputError("give either a count or a list, as in 'DATA 100 OUT' or '--utt-list FILE DATA OUT'.")
    how = "utt-list" if args.utt_list else "spk-list" if args.spk_list else args.how or "spread"
    show(editing.subset(args.data, args.out, how, args.count or 0, names))


def combine(args: Namespace) -> None:
    """Join data directories into OUT."""
    from ballast.data.corpus import editing

    show(editing.combine(args.out, args.data))


def split(args: Namespace) -> None:
    """Write DATA/splitN/1 to N, keeping each speaker in one part."""
    from ballast.data.corpus import editing

    show(editing.split(args.data, args.count, args.per_utt))


def add_data_tools(commands: Any) -> None:
    command = add_command(commands, "validate", validate, "data")
    for flag, table in [("--no-text", "text"), ("--no-feats", "feats.scp"), ("--no-wav", "wav.scp")]:
        command.add_argument(flag, action="store_true", help=f"{table} need not be there")
    for flag in ("--no-spk-sort", "--non-print"):  # Kaldi's scripts pass them; neither is needed
        command.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
    add_command(commands, "fix", fix, "data")

    command = add_command(commands, "subset", subset, "data")
    command.add_argument("count", type=positive, nargs="?", metavar="COUNT")
    command.add_argument("out", type=Path, metavar="OUT")
    choice = command.add_mutually_exclusive_group()
    for how, meaning in [
        ("first", "the first COUNT by id"),
        ("last", "the last COUNT"),
        ("shortest", "the shortest COUNT"),
        ("speakers", "whole speakers, with about COUNT utterances in all"),
        ("per-spk", "COUNT of each speaker"),
    ]:
        choice.add_argument(f"--{how}", dest="how", action="store_const", const=how, help=meaning)
    choice.add_argument("--utt-list", type=Path, metavar="FILE", help="the utterances that start its lines")
    choice.add_argument("--spk-list", type=Path, metavar="FILE", help="the speakers that start its lines")

    add_command(commands, "combine", combine, "out").add_argument(
        "data", type=Path, nargs="+", metavar="DATA"
    )
    command = add_command(commands, "split", split, "data")
    command.add_argument("count", type=positive, metavar="N")
    command.add_argument("--per-utt", action="store_true", help="regardless of speakers, into splitNutt")
