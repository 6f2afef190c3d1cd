"""The commands that users type. Each imports what it needs, so that --help does not wait for torch."""

import atexit
import gc
import importlib.util
import io
import shlex
import sys
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import ballast
from ballast.cli.arguments import (
    Parser,
    add_command,
    add_config_options,
    add_device_option,
    config_of,
    positive,
    show,
)
from ballast.cli.fine_tuning import model_for
from ballast.cli.model_tools import add_model_tools, open_recogniser
from ballast.cli.steps import HOLD_A_CORPUS, add_steps, train
from ballast.cli.transcribing import add_transcribe
from ballast.errors import InputError, exit_on_error
from ballast.system.parent_watch import follow_recipe
from ballast.system.signals import interrupt_on_signals

_DRILLS = ("late-blowup", "poisoned-average", "infinite-loss", "creeping-gradients", "fine-tune")
_INIT_DRILL = "encoder-rate"


def new(args: Namespace) -> None:
    """Write a working recipe into DIR."""
    from ballast.cli.recipes import new_recipe

    started_as = Path(sys.argv[0]).absolute()
    command = started_as if started_as.name == "ballast" else Path(sys.executable).with_name("ballast")
    new_recipe(args.dir, args.recipe, command)
    print(f"Wrote the {args.recipe} recipe. Start it with: {shlex.quote(str(args.dir / 'run.sh'))}")
    if args.recipe == "demo" and importlib.util.find_spec("espeakng_loader") is None:
        print(f"Its speech needs espeak-ng: {shlex.quote(sys.executable)} -m pip install espeakng-loader")


def audit(args: Namespace) -> None:
    """Name every utterance of a corpus that would harm CTC training.

    SRC is a Kaldi data directory, a list in CSV, TSV, JSON or Parquet, or a folder of audio or video with
    transcripts or subtitles. It is never changed. Commands in wav.scp are run, as in Kaldi.
    DIR gets a Kaldi data directory of what was kept, findings.jsonl and report.html.
    """
    from ballast.audit.standalone import Listener, audit_source

    config, listener = config_of(args), None
    if args.model:
        from ballast.decode.corpora import hear

        recognise = open_recogniser(args, "listening")
        listener = Listener(recognise.lang, partial(hear, recognise))
    show(audit_source(args.src, args.out, config, args.subsampling, args.lang, args.nj, listener))


def report(args: Namespace) -> None:
    """Write EXP/report.html: results, curves, events and settings. It also works during a run."""
    from ballast.report.experiment import write_report

    print(f"Wrote {write_report(args.exp)}")


def compare(args: Namespace) -> None:
    """Show how experiments differ in their settings and error rates, and whether that is more than chance."""
    from ballast.report.comparison import compare_experiments

    show("\n".join(compare_experiments([args.exp, *args.others])))


def status(args: Namespace) -> None:
    """Show an experiment's state, or why it died, and its progress, time left, jobs and recent events."""
    from ballast.report.status import describe_experiment

    above = ""
    for heading, line in describe_experiment(args.exp):
        label = "" if heading == above else f"{heading}:"
        show(f"{label:<11}{line}")
        above = heading


def replay(args: Namespace) -> None:
    """Repeat the step of an incident, and say what went wrong first.

    INCIDENT is a folder in exp/ctc/incidents. It needs neither the data nor the rest of the experiment.
    """
    from ballast.system.devices import pick_device
    from ballast.train.recovery.replay import Replay

    for heading, finding in Replay(args.incident, pick_device(args.device)).report():
        show(f"{heading + ':':<19}{finding}")


def drill(args: Namespace) -> None:
    """Cause the failures that ruin training, with the guards off and then on.

    It trains on a recipe's data, prepared up to stage 4, and writes only to exp/drills.
    The status is 0 if each drill's unguarded run fails and its guarded run recovers, and otherwise 1.
    """
    from ballast.drills.session import run_drills

    yaml = Path(args.config_yaml) if args.config_yaml else None
    name = args.name or (args.init and _INIT_DRILL)
    if (name == _INIT_DRILL) != bool(args.init):
        raise InputError(
            f"{_INIT_DRILL}, and no other drill, takes --init: the model that the recipe was given."
        )
    init = model_for(args.init, args.work_dir / "pretrained") if args.init else None
    names = [name] if name else list(_DRILLS)
    if not run_drills(names, args.work_dir, yaml, " ".join(args.set), args.score_on, args.nj, init):
        sys.exit(1)


def build_parser() -> Parser:
    parser = Parser(
        prog="ballast", description="A Kaldi-style recipe toolkit for CTC training that finishes."
    )
    parser.add_argument("--version", action="version", version=f"ballast {ballast.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    command = add_command(commands, "new", new, "dir")
    command.add_argument("--from", dest="recipe", default="demo", help="the recipe to copy (default: demo)")

    command = add_command(commands, "audit", audit, "src")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    subsampling = "the model makes ceil(T/N) frames of T, at 100 a second (default: 4)"
    command.add_argument("--subsampling", type=positive, default=4, metavar="N", help=subsampling)
    lang = "a lang directory or SentencePiece model to count tokens with (default: characters)"
    command.add_argument("--lang", type=Path, metavar="DIR", help=lang)
    command.add_argument("--nj", type=positive, default=1, metavar="N", help="processes that read audio")
    model = "also listen with this model, and flag the transcripts that do not fit their audio"
    command.add_argument("--model", type=Path, metavar="MODEL", help=model)
    add_device_option(command)
    add_config_options(command)

    add_transcribe(commands)
    add_model_tools(commands)
    add_command(commands, "report", report, "exp")
    command = add_command(commands, "compare", compare, "exp")
    command.add_argument("others", type=Path, nargs="+", metavar="EXP", help="to hold against the first")
    add_command(commands, "status", status, "exp")

    add_device_option(add_command(commands, "replay", replay, "incident"))

    command = add_command(commands, "drill", drill)
    names = f"{', '.join(_DRILLS)} (default: all of them), or {_INIT_DRILL}"
    command.add_argument("name", nargs="?", choices=[*_DRILLS, _INIT_DRILL], metavar="NAME", help=names)
    command.add_argument("--init", metavar="MODEL", help=f"run {_INIT_DRILL} on this published model")
    command.add_argument(
        "--work-dir", type=Path, default=Path(), metavar="DIR", help="holds data/ (default: here)"
    )
    command.add_argument("--score-on", default="dev", metavar="SET", help="a folder in data/ (default: dev)")
    command.add_argument("--nj", type=positive, default=1, metavar="N", help="runs at a time")
    add_config_options(command)
    add_steps(commands.add_parser("step", help="The pieces that the scripts in steps/ call."))
    return parser


def _train_and_endure(args: Namespace) -> None:
    """Runs `ballast step train` so that a single worker is restarted too, and a failure is recorded."""
    from ballast.parallel.nodes import own_place
    from ballast.parallel.sole_worker import CAN_FORK
    from ballast.train.deaths import recording_death
    from ballast.train.restarts import run_alone_with_restarts

    rank, count, *_ = own_place()
    with nullcontext() if rank else recording_death(args.exp):
        if CAN_FORK and (args.phase == "warm" or args.workers == count == 1):
            deadline = config_of(args).parallel.deadline_seconds
            run_alone_with_restarts(lambda: train(args), args.exp, deadline)
        else:
            train(args)


def main() -> None:
    atexit.register(gc.freeze)  # or Python spends most of a second collecting torch as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):  # transcripts are UTF-8 whatever a batch job's locale is
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    with exit_on_error():
        interrupt_on_signals()
        follow_recipe()
        args = build_parser().parse_args()
        if args.handler in HOLD_A_CORPUS:
            # Python would otherwise search a corpus's millions of objects for garbage again and again.
            gc.set_threshold(1_000_000)
        if args.handler is train:
            _train_and_endure(args)
        else:
            args.handler(args)
