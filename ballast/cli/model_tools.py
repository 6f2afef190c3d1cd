"""The commands that use a trained model, and `ballast score`."""

import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ballast.cli.arguments import (
    add_command,
    add_device_option,
    add_model_command,
    add_reading_option,
    finite,
    reading_config_of,
    show,
)
from ballast.errors import InputError

if TYPE_CHECKING:
    from ballast.decode.recogniser import Recogniser

_WORST_SHOWN = 10
_COMPARED = 1200  # utterances, at most


def basecall(args: Namespace) -> None:
    """Print the bases of nanopore reads as FASTQ.

    READS is a mapped-signal HDF5 file of Taiyaki's, or a folder of them. The whole signal is called, and the
    reference is not used. A read that is damaged is named, and the rest go on.
    """
    from ballast.models.saved import SavedModel
    from ballast.nanopore.basecalling import ReadCaller
    from ballast.nanopore.mapped_signal import list_read_files, open_reads
    from ballast.nanopore.reads import DamagedRead
    from ballast.system.devices import pick_device

    call, failed = ReadCaller(SavedModel.load(args.model), pick_device(args.device)), False
    for path in [path for source in args.reads for path in list_read_files(source)]:
        with open_reads(path) as file:
            for name in dict.fromkeys(file.ids):
                try:
                    print(call(file.signal(name)).fastq(name, file.simulated), end="", flush=True)
                except DamagedRead as damage:
                    print(f"ballast: left out {name} of {path}: {damage}.", file=sys.stderr)
                    failed = True
    if failed:
        sys.exit(InputError.exit_status)


def align(args: Namespace) -> None:
    """Find the times of known transcripts, and rank them by how badly they fit their audio.

    SRC is a corpus in any form that `ballast audit` takes. DIR gets `ctm` and ranking.jsonl, worst first.
    """
    from ballast.decode.alignment import RANKING_FILE, align_corpus

    ranking = align_corpus(
        open_recogniser(args, "aligning"), args.src, args.out, reading_config_of(args).source
    )
    aligned = sum(item.mismatch is not None for item in ranking)
    print(f"Aligned {aligned} of {len(ranking)} utterances. The worst of {args.out / RANKING_FILE}:")
    for item in ranking[:_WORST_SHOWN]:
        score = "-" if item.mismatch is None else f"{item.mismatch:.2f}"
        problem = f"; {item.problem}" if item.problem else ""
        show(f"{score:>6} {item.utt}: labelled '{item.text[:80]}', heard '{item.heard[:80]}'{problem}")
    if not aligned:
        sys.exit(InputError.exit_status)


def segment(args: Namespace) -> None:
    """Cut long recordings into utterances, by their untimed text or else by what the model hears.

    SRC is a recording, or a corpus in any form that `ballast audit` takes. The text may lack passages, and
    have others that are not spoken. DIR gets a Kaldi data directory, findings.jsonl and report.html.
    """
    from ballast.data.corpus.audio import MAX_SECONDS
    from ballast.decode.searcher import Searcher
    from ballast.segmentation.command import Settings, segment_source
    from ballast.segmentation.cutting import Limits

    shortest = min(Limits().shortest, args.max_seconds / 2) if args.min_seconds is None else args.min_seconds
    if not 0 <= shortest < args.max_seconds <= MAX_SECONDS:
        raise InputError(f"--min-seconds must be less than --max-seconds, and both from 0 to {MAX_SECONDS}.")
    if not 0 <= args.min_score <= 1:
        raise InputError(f"--min-score is {args.min_score:g}; scores run from 0 to 1.")
    settings = Settings(
        reading_config_of(args, "text.language"), Limits(shortest, args.max_seconds), args.min_score
    )
    searcher = Searcher.load(args.model, args.device, args.graph)
    show(segment_source(searcher, args.src, args.out, settings))


def posteriors(args: Namespace) -> None:
    """Write a model's log-posteriors for a corpus, as a Kaldi archive."""
    from ballast.decode.corpora import write_posteriors

    count = write_posteriors(
        open_recogniser(args, "writing posteriors"), args.src, args.out, reading_config_of(args).source
    )
    print(f"Wrote {count} matrices; {args.out / 'posteriors.scp'} lists them.")


def import_(args: Namespace) -> None:
    """Make a Ballast model of a published one: wav2vec2, XLS-R, MMS, HuBERT, WavLM, w2v-BERT or Parakeet.

    SOURCE is a name on the Hugging Face hub, perhaps with @REVISION, or a folder in its format.
    No code of the source is run.
    """
    from ballast.pretrained.importing import import_model

    print(import_model(args.source, args.out, args.adapter))


def export(args: Namespace) -> None:
    """Write a model as ONNX, also for sherpa-onnx, or as a folder for transformers."""
    from ballast.config.schema import SourceConfig
    from ballast.decode.corpora import open_corpus
    from ballast.decode.results import dev_data
    from ballast.export.folder import export_model
    from ballast.export.transformers_folder import export_to_transformers

    if args.compare_on and not args.int8:
        raise InputError("--compare-on tries the quantised model; add --int8.")
    if args.format == "transformers":
        if args.int8 or args.graph:
            raise InputError("--int8 and --graph are for ONNX; leave them out, or --format.")
        export_to_transformers(args.model, args.out)
        print(f"Wrote {args.out}, for the automatic-speech-recognition pipeline of transformers.")
        return
    source = args.int8 and (args.compare_on or dev_data(args.model))
    with ExitStack() as stack:
        utterances = stack.enter_context(open_corpus(source, SourceConfig(), False)) if source else []
        sample = utterances[:: 1 + len(utterances) // _COMPARED] if args.int8 else None
        print(*export_model(args.model, args.out, args.graph, sample), sep="\n")


def score(args: Namespace) -> None:
    """Print the word error rate of HYP against REF.

    Both are Kaldi text files, with an utterance id and its words on each line.
    A bare id is an empty transcript, and a missing hypothesis counts as deletions.
    """
    from ballast.data.corpus.tables import read_table, read_transcripts
    from ballast.text.score_details import describe_errors
    from ballast.text.scoring import compare_transcripts

    comparison = compare_transcripts(read_transcripts(args.ref), read_transcripts(args.hyp), args.by)
    beside = args.ref.with_name("utt2spk")
    table = args.utt2spk or (beside if args.details and beside.is_file() else None)
    speakers = read_table(table) if table else {}
    comparison.announce()
    print(comparison.total, args.hyp)
    if args.details or args.utt2spk:
        show("\n".join(describe_errors(comparison, speakers)))


def add_model_tools(commands: Any) -> None:
    command = add_model_command(commands, basecall)
    command.add_argument("reads", type=Path, nargs="+", metavar="READS", help="files or folders")
    add_device_option(command)

    for handler in (align, posteriors, segment):
        command = add_model_command(commands, handler)
        command.add_argument(
            "src", type=Path, metavar="SRC", help="a data directory, a list, a folder or a recording"
        )
        command.add_argument("--out", type=Path, required=True, metavar="DIR")
        add_device_option(command)
        add_reading_option(command)
    command.add_argument("--max-seconds", type=finite, default=20.0, metavar="S", help="default: 20")
    command.add_argument("--min-seconds", type=finite, metavar="S", help="default: 1")
    lowest = "leave out the segments below it; scores run from 0 to 1 (default: 0)"
    command.add_argument("--min-score", type=finite, default=0.0, metavar="X", help=lowest)
    command.add_argument(
        "--graph", type=Path, metavar="DIR", help="transcribe audio without text with this graph"
    )

    command = add_command(commands, "import", import_)
    command.add_argument("source", metavar="SOURCE", help="such as facebook/wav2vec2-base-960h")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--adapter", metavar="LANGUAGE", help="one of MMS's, such as fra")

    command = add_model_command(commands, export)
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    only = "transformers is only for a model that came from there"
    command.add_argument("--format", choices=["onnx", "transformers"], default="onnx", help=only)
    graph = "the language model for sherpa-onnx (default: that of stage 8, seen from the work directory)"
    command.add_argument("--graph", type=Path, metavar="DIR", help=graph)
    command.add_argument(
        "--int8", action="store_true", help="also write a quantised model, and compare the two"
    )
    command.add_argument("--compare-on", type=Path, metavar="SRC", help="the corpus for that (default: dev)")

    command = add_command(commands, "score", score, "ref", "hyp")
    by = "auto takes characters for scripts without spaces"
    command.add_argument("--by", choices=["auto", "word", "char"], default="auto", help=by)
    details = "add a bootstrap interval, the speakers, the commonest confusions and the aligned errors"
    command.add_argument("--details", action="store_true", help=details)
    command.add_argument("--utt2spk", type=Path, metavar="FILE", help="for the details (default: beside REF)")


def open_recogniser(args: Namespace, work: str) -> "Recogniser":
    from ballast.decode.recogniser import Recogniser
    from ballast.models.saved import SavedModel
    from ballast.system.devices import pick_device

    saved = SavedModel.load(args.model)
    saved.require_ctc(work)
    return Recogniser(saved, pick_device(args.device))
