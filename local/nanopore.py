#!/usr/bin/env python3
"""Nanopore reads in Taiyaki's mapped-signal files: yours, or simulated from an R9.4 pore model."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from ballast.cli.arguments import (
    Parser,
    add_command,
    add_config_options,
    add_source_options,
    config_of,
    given_sources,
    positive,
)
from ballast.data.download import Archive, download_corpus
from ballast.errors import InputError, exit_on_error
from ballast.nanopore.preparation import prepare_reads
from ballast.nanopore.simulator import PoreModel, Settings, simulate_file

TABLE = Path("legacy/legacy_r9.4_180mv_450bps_6mer/template_median68pA.model")
# GitHub packs this archive on request and does not promise the same bytes, so the checksum covers the table.
ARCHIVE = Archive(
    url="https://github.com/nanoporetech/kmer_models/archive/4e56daed7fbb79b538f58e41262d5c54b07356ea.tar.gz",
    checksum="a07659ce345719796801cbcb234332e9f6d66615ccf221345710bfbf2657b540",
    covers=(str(TABLE),),
)
HELD_OUT_READS = {"dev": 20, "test": 100}


def get(args: Namespace) -> None:
    """Download the pore model."""
    download_corpus(replace(ARCHIVE, url=args.url or ARCHIVE.url), args.corpus)


def simulate(args: Namespace) -> None:
    """Write train.hdf5, dev.hdf5 and test.hdf5 into OUT, from the pore model in CORPUS."""
    table = next(filter(Path.is_file, [args.corpus / TABLE.name, args.corpus / TABLE]), None)
    if table is None:
        raise InputError(
            f"there is no {TABLE.name} in {args.corpus}; run stage 0 first, or pass --corpus DIR."
        )
    pore = PoreModel.read(table)
    args.out.mkdir(parents=True, exist_ok=True)
    for name, count in ({"train": args.reads} | HELD_OUT_READS).items():
        simulate_file(args.out / f"{name}.hdf5", pore, min(count, args.reads), Settings())


def prepare(args: Namespace) -> None:
    """Write the data directories train, dev and test under DATA."""
    prepare_reads(given_sources(args), args.data, args.chunk_samples)


def fallback(args: Namespace) -> None:
    """Print the setting that the configuration needs because k2 is missing, if it needs one."""
    from ballast.system.installed import k2_is_installed

    if config_of(args).criterion.class_name == "flipflop" and not k2_is_installed():
        print("criterion.class=ctc")


def main() -> None:
    parser = Parser(description=__doc__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    add_command(commands, "get", get, "corpus").add_argument("--url", help="a mirror of the archive")
    command = add_command(commands, "simulate", simulate, "corpus", "out")
    command.add_argument("--reads", type=positive, required=True, metavar="N", help="for training")
    command = add_command(commands, "prepare", prepare, "data")
    add_source_options(command)
    command.add_argument("--chunk-samples", type=positive, required=True, metavar="N")
    add_config_options(add_command(commands, "fallback", fallback))
    with exit_on_error():
        args = parser.parse_args()
        args.handler(args)


if __name__ == "__main__":
    main()
