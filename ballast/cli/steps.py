"""`ballast step ...`: the pieces that the scripts in steps/ call, directly or as jobs."""

import argparse
import sys
from argparse import Namespace
from itertools import chain
from pathlib import Path

from ballast.cli.arguments import (
    add_command,
    add_config_options,
    add_source_options,
    config_of,
    given_sources,
    given_weights,
    positive,
)
from ballast.cli.data_tools import add_data_tools
from ballast.cli.fine_tuning import add_fine_tuning_steps
from ballast.errors import InputError, some_of, warn


def show_config(args: Namespace) -> None:
    """Check the configuration, and print it with all defaults filled in."""
    from ballast.config.files import format_config

    print(format_config(config_of(args)), end="")


def config_file(args: Namespace) -> None:
    """Print the file to run with: the recipe's default, or EXP's own if EXP was begun with other defaults."""
    from ballast.config.resuming import CONFIG_FILE, outdated_by
    from ballast.train.state.layout import checkpoint_folders

    chosen = args.config_yaml
    if checkpoint_folders(args.exp) and (changes := outdated_by(args.exp, Path(chosen), " ".join(args.set))):
        warn(
            f"{args.exp} keeps the settings that it was begun with ({some_of(changes)}); "
            "for the present ones, choose another --exp."
        )
        chosen = args.exp / CONFIG_FILE
    print(chosen)


def check(args: Namespace) -> None:
    """Report Python, torch, k2 and the GPUs, and try the loss and the model."""
    from ballast.train.environment import check_environment

    for line in check_environment(config_of(args)):
        print(line, flush=True)


def import_(args: Namespace) -> None:
    """Write the data directories train, dev and test under DATA, from corpora in any supported form."""
    from ballast.data.corpus.joining import join_corpora, weighted
    from ballast.data.corpus.preparer import write_sets
    from ballast.data.corpus.sources import read_source
    from ballast.data.corpus.sources.reading import Reading
    from ballast.storage.files import check_apart

    sources = given_sources(args)
    for source in chain(*sources.values()):
        for written in ("train", "dev", "test", "train_sp", "train_clean", "dev_clean"):
            check_apart(source, args.data / written)
    weights, reading = given_weights(args), Reading(config_of(args).source, args.data / "audio")
    corpora = {name: {path: read_source(path, reading) for path in paths} for name, paths in sources.items()}
    sets = {name: join_corpora(parts) for name, parts in corpora.items()}
    title = " + ".join(path.resolve().name for path in sources["train"])
    write_sets(args.data, sets, title, lambda train: weighted(train, corpora["train"], weights))


def overlap(args: Namespace) -> None:
    """Warn if data directories that have been through stage 2 share audio or speakers."""
    from ballast.data.corpus.splitting import find_overlaps

    for message in find_overlaps(args.data):
        warn(message)


def features_start(args: Namespace) -> None:
    """Print how many feature jobs to run: 0 if the features are up to date."""
    from ballast.data.features.extraction import Extraction

    config, jobs = config_of(args).features, 0
    for data, store in _feature_folders(args):
        wanted = config if args.perturb and data == args.data else config.unperturbed()
        jobs = max(jobs, Extraction(data, store).plan(wanted, args.jobs))
    print(jobs)


def features_job(args: Namespace) -> None:
    """Compute one job's features."""
    from ballast.data.features.extraction import Extraction

    for data, store in _feature_folders(args):
        Extraction(data, store).run_job(args.job)


def features_finish(args: Namespace) -> None:
    """Write feats.scp from what the jobs stored. Several directories are also checked for overlap."""
    from ballast.data.features.extraction import Extraction

    for data, store in _feature_folders(args):
        perturbed = args.perturbed if data == args.data else None
        features = Extraction(data, store).collect(perturbed)
        size = f"{len(features.examples)} utterances ({features.hours:.2f} h)"
        others = f"; all speeds are in {perturbed}" if perturbed else ""
        print(f"{data}: features for {size}{others}.", flush=True)
    if args.more:
        overlap(Namespace(data=[data for data, _ in _feature_folders(args)]))


def _feature_folders(args: Namespace) -> list[tuple[Path, Path]]:
    if len(args.more) % 2:
        raise InputError(f"{args.more[-1]} has no STORE; give the folders in pairs.")
    return [(args.data, args.store), *zip(args.more[::2], args.more[1::2], strict=True)]


def lang(args: Namespace) -> None:
    """Learn the tokens from the transcripts of DATA."""
    from ballast.data.corpus.directory import require_file
    from ballast.data.corpus.tables import table_entries
    from ballast.storage.variants import replace_variant
    from ballast.text.lang import Lang
    from ballast.text.lang_origin import label_earlier_lang, lang_origin, rules_for

    config = config_of(args)
    origin = lang_origin(args.lang, config, args.data)
    texts = sorted(text for _, text, _ in table_entries(require_file(args.data, "text")))
    learned = Lang.build(config.tokens, texts, config.text, args.data.parent, rules_for(args.lang, config))
    label_earlier_lang(args.lang)
    with replace_variant(args.lang, origin) as draft:
        learned.save(draft)
    size, tokens = len(learned.tokens), learned.config
    shrunk = tokens.kind in ("bpe", "unigram") and not tokens.source and size < tokens.vocab_size
    notice = f"; the text cannot fill tokens.vocab_size={tokens.vocab_size}" if shrunk else ""
    print(f"{args.lang}: {size} {tokens.kind} tokens, counting <blk> and <unk>{notice}.")


def filter_(args: Namespace) -> None:
    """Copy what can be trained on from DATA to OUT, and list the rest."""
    from ballast.audit.filtering import Filtering, filter_data

    inputs = config_of(args), args.data, args.lang, args.out, args.dev
    if args.only is None:
        print(filter_data(*inputs), flush=True)
    elif args.only == "split":
        Filtering(*inputs).split(args.jobs)
    elif args.only == "measure":
        Filtering(*inputs).measure(args.job, args.jobs)
    elif args.only == "judge":
        Filtering(*inputs).judge(args.job, args.jobs)
    else:
        print(Filtering(*inputs).join(), flush=True)
    if args.with_dev:
        print(filter_data(config_of(args), args.with_dev[0], args.lang, args.with_dev[1], is_dev=True))


def filter_jobs(args: Namespace) -> None:
    """Print how many of --jobs jobs the audit of DATA can use."""
    from ballast.audit.sizing import count_parts

    print(min(args.jobs, count_parts(args.data, args.jobs)))


def train(args: Namespace) -> None:
    """Train one phase, or resume it."""
    from ballast.train.inputs import TrainingPaths
    from ballast.train.phases import train_in_parallel, warm_start

    paths = TrainingPaths(args.train, args.dev, args.lang, args.exp)
    if args.phase == "warm":
        warm_start(config_of(args), paths, Path(args.init) if args.init else None)
    else:
        train_in_parallel(config_of(args), paths, args.workers)


def watch(args: Namespace) -> None:
    """Run COMMAND, and show the progress of the training in EXP meanwhile."""
    from ballast.cli.progress import TrainingDisplay, run_with_progress

    sys.exit(run_with_progress(TrainingDisplay(args.exp), args.command))


def watch_features(args: Namespace) -> None:
    """Run COMMAND, and show how many utterances have their features in STORE meanwhile."""
    from ballast.cli.progress import FeatureDisplay, run_with_progress

    sys.exit(run_with_progress(FeatureDisplay(args.store, args.every), args.command))


def jobs(args: Namespace) -> None:
    """Record the Slurm jobs of a detached run. Refuses while earlier ones are in the queue."""
    from ballast.report.status import record_jobs

    record_jobs(args.exp, {stage: job for stage, _, job in (pair.partition("=") for pair in args.jobs)})


def graph(args: Namespace) -> None:
    """Build the decoding graph from the transcripts of DATA and graph.text, or from graph.arpa."""
    from ballast.decode.graph.language import make_graph
    from ballast.text.lang_origin import find_lang

    config = config_of(args)
    print(make_graph(config.graph, args.data, find_lang(args.lang, config), args.graph))


def methods(args: Namespace) -> None:
    """Print the decoding methods that stage 8 is to run, given the graph folder GRAPH."""
    from ballast.decode.stage import choose_methods

    print(*choose_methods(config_of(args), args.graph, args.model))


def has_graph(args: Namespace) -> None:
    """Exit with 0 if GRAPH can be used for decoding here, and otherwise with 1."""
    from ballast.decode.stage import choose_methods

    if "graph" not in choose_methods(config_of(args), args.graph, model=None):
        sys.exit(1)


def decode_start(args: Namespace) -> None:
    """Check the inputs of decoding, and plan it. A result in OUT stays until the new one is finished."""
    from ballast.decode.decoders.base import Request
    from ballast.decode.stage import start_decoding

    config = config_of(args)
    is_configured = args.config_yaml or "".join(args.set).strip()
    request = Request(config.decode, args.data, args.graph, args.tuned_on)
    start_decoding(args.model, request, args.out, args.method, config.graph if is_configured else None)


def decode_needs_tuning(args: Namespace) -> None:
    """Print true if decode-tune should run for the planned folder OUT, and else false."""
    from ballast.decode.stage import needs_tuning

    print(str(needs_tuning(args.out)).lower())


def decode_tune(args: Namespace) -> None:
    """Search a sample of DATA with many weights, and plan to decode with the best."""
    from ballast.decode.stage import tune_decoding

    tune_decoding(config_of(args), args.model, args.data, args.out)


def decode_job(args: Namespace) -> None:
    """Decode one job's utterances."""
    from ballast.decode.stage import decode_part

    decode_part(config_of(args), args.model, args.data, args.out, args.job, args.jobs)


def decode_finish(args: Namespace) -> None:
    """Score the jobs' hypotheses, and update RESULTS beside OUT."""
    from ballast.decode.stage import finish_decoding

    print(finish_decoding(args.data, args.out, args.jobs))


def tidy_results(args: Namespace) -> None:
    """Move the stale decode folders of EXP to EXP/stale, and out of RESULTS."""
    from ballast.decode.results import set_stale_results_aside

    set_stale_results_aside(args.exp)


def check_results(args: Namespace) -> None:
    """Fail if the model, the data or the graph of a line of EXP/RESULTS has changed since it was scored."""
    from ballast.decode.results import stale_results
    from ballast.storage.origins import refuse_stale

    refuse_stale(stale_results(args.exp).values())


def export(args: Namespace) -> None:
    """Write MODEL as ONNX. One that cannot be exported is no reason to fail a recipe that has trained it."""
    from ballast.cli import model_tools
    from ballast.export.folder import remove_stale_export

    try:
        model_tools.export(args)
    except InputError as error:
        warn(str(error))
        if remove_stale_export(args.model, args.out):
            warn(f"removed {args.out}, which held an earlier model.")


HOLD_A_CORPUS = (import_, features_start, features_finish, lang, filter_)


def add_steps(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(metavar="STEP", required=True)
    steps = {
        name: add_command(commands, name, handler, *paths.split())
        for name, handler, paths in [
            ("config", show_config, ""),
            ("config-file", config_file, "exp"),
            ("check", check, ""),
            ("import", import_, "data"),
            ("overlap", overlap, ""),
            ("features-start", features_start, "data store"),
            ("features-job", features_job, "data store"),
            ("features-finish", features_finish, "data store"),
            ("lang", lang, "data lang"),
            ("filter", filter_, "data lang out"),
            ("filter-jobs", filter_jobs, "data"),
            ("train", train, "train dev lang exp"),
            ("watch", watch, "exp"),
            ("watch-features", watch_features, "store"),
            ("jobs", jobs, "exp"),
            ("graph", graph, "data lang graph"),
            ("methods", methods, "graph"),
            ("has-graph", has_graph, "graph"),  # recipes that `ballast new` has copied call it
            ("decode-start", decode_start, "model data out"),
            ("decode-needs-tuning", decode_needs_tuning, "out"),
            ("decode-tune", decode_tune, "model data out"),
            ("decode-job", decode_job, "model data out"),
            ("decode-finish", decode_finish, "data out"),
            ("tidy-results", tidy_results, "exp"),
            ("check-results", check_results, "exp"),
            ("export", export, "model out"),
        ]
    }
    for name in ("config", "config-file", "check", "import", "features-start", "lang", "filter", "train"):
        add_config_options(steps[name])
    for name in ("graph", "methods", "has-graph", "decode-start", "decode-tune", "decode-job"):
        add_config_options(steps[name])
    steps["methods"].add_argument("--model", type=Path, metavar="DIR", help="the model to be decoded")
    steps["decode-start"].add_argument("--graph", type=Path, metavar="DIR", help="the folder of stage 7")
    steps["decode-start"].add_argument("--method", help="default: graph with --graph, and else greedy")
    tuned_on = "take the weights that this decode folder chose (default: choose them on DATA)"
    steps["decode-start"].add_argument("--tuned-on", type=Path, metavar="DIR", help=tuned_on)
    for name in ("features-start", "filter", "filter-jobs", "decode-job", "decode-finish"):
        steps[name].add_argument("--jobs", type=positive, default=1, help="how many jobs share the work")
    for name in ("features-job", "filter", "decode-job"):
        steps[name].add_argument("--job", type=positive, default=1, help="which job this is, from 1")
    steps["features-start"].add_argument("--perturb", action="store_true", help="at all of features.speeds")
    steps["features-finish"].add_argument("--perturbed", type=Path, metavar="DIR", help="gets all speeds")
    steps["train"].add_argument("--phase", choices=["warm", "parallel"], required=True)
    steps["train"].add_argument("--workers", type=positive, default=1, help="for the parallel phase")
    steps["train"].add_argument(
        "--init", default="", metavar="DIR", help="a model to start the warm phase from"
    )
    add_source_options(steps["import"])
    weights = "how often an epoch shows each source of --train, as in '1 3'"
    steps["import"].add_argument("--train-weights", default="", metavar="'W ...'", help=weights)
    steps["overlap"].add_argument("data", type=Path, nargs="+", metavar="DATA")
    passes = ["split", "measure", "judge", "join"]
    steps["filter"].add_argument("--only", choices=passes, help="run one pass; jobs share the middle two")
    steps["filter"].add_argument("--dev", action="store_true", help="never stop for a systematic cause")
    steps["filter"].add_argument(
        "--with-dev", type=Path, nargs=2, metavar=("DATA", "OUT"), help="a dev set too"
    )
    for name in ("features-start", "features-job", "features-finish"):
        steps[name].add_argument(
            "more", type=Path, nargs="*", metavar="DATA STORE", help="are never perturbed"
        )
    steps["export"].set_defaults(format="onnx", graph=None, int8=False, compare_on=None)
    steps["jobs"].add_argument("jobs", nargs="*", metavar="STAGE=ID")
    add_data_tools(commands)
    add_fine_tuning_steps(commands)
    steps["watch-features"].add_argument(
        "--every", type=float, default=30, help="seconds between a log's lines"
    )
    for name in ("watch", "watch-features"):
        steps[name].add_argument("command", nargs=argparse.REMAINDER, metavar="COMMAND")
