"""The commands that use a trained model, and `ballast score`."""

import argparse
import json
import math
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ballast.cli.arguments import add_command, add_config_options, add_device_option, config_of, show
from ballast.errors import InputError

if TYPE_CHECKING:
    from ballast.decode.recogniser import Recogniser
    from ballast.transcription import Transcript

_SUFFIXES = {"text": ".txt", "json": ".json", "ctm": ".ctm", "srt": ".srt"}
_WORST_SHOWN = 10


def transcribe(args: Namespace) -> None:
    """Print the words of audio files, and of all in a folder.

    As text, each line is a path, a tab and the words; as JSON, an object with times and confidences.
    A file that cannot be read is named, and the rest go on.
    """
    from ballast.storage.files import write_lines
    from ballast.transcription import BadAudio, Transcriber

    if not args.graph and (args.lm_weight, args.word_penalty) != (None, None):
        raise InputError("--lm-weight and --word-penalty need a language model; add --graph data/graph.")
    files, failed = _audio_files(args.audio), False
    targets = (
        {path: args.out / name.with_suffix(_SUFFIXES[args.format]) for path, name in files}
        if args.out
        else {}
    )
    if args.format == "srt" and len(files) > 1 and not args.out:
        raise InputError("subtitles need a file for each recording; add --out DIR.")
    for target, count in Counter(targets.values()).items():
        if count > 1 or target.exists():
            why = "two recordings have that name" if count > 1 else "it exists"
            raise InputError(f"will not write {target}, as {why}; choose another --out, or fewer files.")
    weights = {"lm_weight": args.lm_weight, "word_penalty": args.word_penalty}
    weights |= {"hotwords": _read_hotwords(args), "hotword_boost": args.hotword_boost}
    transcriber, stems = (
        Transcriber(args.model, graph=args.graph, device=args.device, **weights),
        Counter(p.stem for p, _ in files),
    )
    for path, _ in files:
        try:
            transcript = transcriber(path)
        except BadAudio as error:
            print(f"ballast: {error}.", file=sys.stderr)
            failed = True
            continue
        recording = path.stem if stems[path.stem] == 1 else str(path)
        lines = list(_formatted(transcript, args.format, path, recording))
        if args.out:
            targets[path].parent.mkdir(parents=True, exist_ok=True)
            write_lines(targets[path], [transcript.text] if args.format == "text" else lines)
        else:
            print("".join(f"{line}\n" for line in lines), end="", flush=True)
    if failed:
        sys.exit(InputError.exit_status)


def _read_hotwords(args: Namespace) -> list[str]:
    from ballast.storage.files import read_lines

    if not args.hotwords:
        if args.hotword_boost:
            raise InputError("--hotword-boost needs a list; add --hotwords FILE.")
        return []
    if not args.graph:
        raise InputError("--hotwords needs a language model; add --graph data/graph.")
    if not args.hotwords.is_file():
        raise InputError(
            f"{args.hotwords} does not exist; --hotwords takes a file with a name or phrase a line."
        )
    return [line for _, line in read_lines(args.hotwords)]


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

    ranking = align_corpus(open_recogniser(args, "aligning"), args.src, args.out, config_of(args).source)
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
    settings = Settings(config_of(args), Limits(shortest, args.max_seconds), args.min_score)
    searcher = Searcher(open_recogniser(args, "segmenting"), args.model, args.graph)
    show(segment_source(searcher, args.src, args.out, settings))


def posteriors(args: Namespace) -> None:
    """Write a model's log-posteriors for a corpus, as a Kaldi archive."""
    from ballast.decode.corpora import write_posteriors

    count = write_posteriors(
        open_recogniser(args, "writing posteriors"), args.src, args.out, config_of(args).source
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
    """Write a model as ONNX, with its tokens and feature settings, or as a folder for transformers."""
    from ballast.export.onnx import ONNX_FILE, export_model
    from ballast.export.transformers_folder import export_to_transformers

    if args.format == "transformers":
        export_to_transformers(args.model, args.out)
        print(f"Wrote {args.out}, for the automatic-speech-recognition pipeline of transformers.")
        return
    export_model(args.model, args.out)
    print(f"Wrote {args.out / ONNX_FILE}, for which ONNX Runtime agrees with torch.")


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
    command = _with_model(commands, transcribe)
    command.add_argument(
        "audio", type=Path, nargs="+", metavar="AUDIO", help="files or folders; any rate and length"
    )
    command.add_argument("--format", choices=list(_SUFFIXES), default="text")
    command.add_argument("--out", type=Path, metavar="DIR", help="write a file for each recording there")
    command.add_argument(
        "--graph", type=Path, metavar="DIR", help="decode with this graph, such as data/graph"
    )
    for option in ("--lm-weight", "--word-penalty"):
        command.add_argument(option, type=_finite, metavar="X", help="default: as stage 8 chose it on dev")
    command.add_argument(
        "--hotwords", type=Path, metavar="FILE", help="names or phrases to favour, one a line"
    )
    boost = "each point makes them ten times as likely (default: 0)"
    command.add_argument("--hotword-boost", type=_finite, default=0.0, metavar="X", help=boost)
    add_device_option(command)

    command = _with_model(commands, basecall)
    command.add_argument("reads", type=Path, nargs="+", metavar="READS", help="files or folders")
    add_device_option(command)

    for handler in (align, posteriors, segment):
        command = _with_model(commands, handler)
        command.add_argument(
            "src", type=Path, metavar="SRC", help="a data directory, manifest, CSV or folder"
        )
        command.add_argument("--out", type=Path, required=True, metavar="DIR")
        add_device_option(command)
        add_config_options(command)
    command.add_argument("--max-seconds", type=_finite, default=20.0, metavar="S", help="default: 20")
    command.add_argument("--min-seconds", type=_finite, metavar="S", help="default: 1")
    lowest = "leave out the segments below it; scores run from 0 to 1 (default: 0)"
    command.add_argument("--min-score", type=_finite, default=0.0, metavar="X", help=lowest)
    command.add_argument(
        "--graph", type=Path, metavar="DIR", help="transcribe audio without text with this graph"
    )

    command = add_command(commands, "import", import_)
    command.add_argument("source", metavar="SOURCE", help="such as facebook/wav2vec2-base-960h")
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    command.add_argument("--adapter", metavar="LANGUAGE", help="one of MMS's, such as fra")

    command = _with_model(commands, export)
    command.add_argument("--out", type=Path, required=True, metavar="DIR")
    only = "transformers is only for a model that came from there"
    command.add_argument("--format", choices=["onnx", "transformers"], default="onnx", help=only)

    command = add_command(commands, "score", score, "ref", "hyp")
    by = "auto takes characters for scripts without spaces"
    command.add_argument("--by", choices=["auto", "word", "char"], default="auto", help=by)
    details = "add a bootstrap interval, the speakers, the commonest confusions and the aligned errors"
    command.add_argument("--details", action="store_true", help=details)
    command.add_argument("--utt2spk", type=Path, metavar="FILE", help="for the details (default: beside REF)")


def _with_model(commands: Any, handler: Any) -> argparse.ArgumentParser:
    command = add_command(commands, handler.__name__, handler)
    command.add_argument("model", type=Path, metavar="MODEL", help="a model folder, such as exp/ctc/final")
    return command


def _finite(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a finite number")
    return value


def open_recogniser(args: Namespace, work: str) -> "Recogniser":
    from ballast.decode.recogniser import Recogniser
    from ballast.models.saved import SavedModel
    from ballast.system.devices import pick_device

    saved = SavedModel.load(args.model)
    saved.require_ctc(work)
    return Recogniser(saved, pick_device(args.device))


def _audio_files(paths: list[Path]) -> list[tuple[Path, Path]]:
    """Returns each audio file among `paths`, with its name below the folder that was given."""
    from ballast.data.corpus.audio import AUDIO_SUFFIXES, list_files

    files = []
    for path in paths:
        if not path.is_dir():
            files.append((path, Path(path.name)))
        elif found := [file for file in list_files(path) if file.suffix.lower() in AUDIO_SUFFIXES]:
            files += [(file, file.relative_to(path)) for file in found]
        else:
            raise InputError(
                f"{path} holds no audio; it should end in one of {' '.join(sorted(AUDIO_SUFFIXES))}."
            )
    return files


def _formatted(transcript: "Transcript", form: str, path: Path, recording: str) -> Iterator[str]:
    from ballast.decode.formats import ctm_lines, srt_lines

    if form == "text":
        yield f"{path}\t{transcript.text}"
    elif form == "json":
        yield json.dumps({"audio": str(path), **asdict(transcript)}, ensure_ascii=False)
    else:
        yield from ctm_lines(recording, transcript.words) if form == "ctm" else srt_lines(transcript.words)
