"""`ballast transcribe`."""

import json
import shutil
import sys
import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ballast.cli.arguments import (
    add_device_option,
    add_model_command,
    add_reading_option,
    finite,
    positive,
    reading_config_of,
)
from ballast.errors import InputError, printable

if TYPE_CHECKING:
    from ballast.config.schema import SourceConfig
    from ballast.data.corpus.utterances import Command, Segment
    from ballast.decode.live import Update
    from ballast.decode.loudness import Samples
    from ballast.decode.searcher import Searcher
    from ballast.decode.words import Transcript

_SUFFIXES = {
    "text": ".txt",
    "json": ".json",
    "ctm": ".ctm",
    "srt": ".srt",
    "vtt": ".vtt",
    "textgrid": ".TextGrid",
}
_ONE_TO_A_FILE = ("srt", "vtt", "textgrid")
_STDIN = Path("-")
_BLOCK_SECONDS = 0.05  # of a live stream, that are read at a time


class _Recording(NamedTuple):
    """Some audio to transcribe, and its names in the output."""

    label: str  # its path as it was given, or its id
    name: Path  # of its file below --out, without a suffix
    audio: "Path | Command | None"
    segment: "Segment | None" = None


def transcribe(args: Namespace) -> None:
    """Print the words of audio files, of folders, lists and data directories, or of standard input (-).

    As text, each line is a path or an id, a tab and the words; as JSON, an object with times and confidences.
    A file that cannot be read is named, and the rest go on.
    """
    from ballast.data.corpus.bad_audio import BadAudio
    from ballast.storage.files import write_lines

    _check_options(args)
    config = reading_config_of(args).source
    with ExitStack() as scratch:
        recordings = [each for path in args.audio for each in _recordings(path, config, scratch)]
        targets = _targets(recordings, args)
        searcher, stems, failed = _open_searcher(args), Counter(r.name.name for r in recordings), False
        for recording, target in zip(recordings, targets, strict=True):
            name = recording.name.name if stems[recording.name.name] == 1 else recording.label
            try:
                with ExitStack() as stack:
                    audio = _open_audio(recording, args, stack)
                    if args.stream:
                        _follow(searcher, audio, args, recording.label, name)
                        continue
                    transcript, seconds = searcher.transcribe(audio), audio.seconds
            except BadAudio as error:
                is_named = recording.label in str(error)
                print(
                    printable(f"ballast: {'' if is_named else f'{recording.label}: '}{error}."),
                    file=sys.stderr,
                )
                failed = True
                continue
            lines = list(_formatted(transcript, args.format, recording.label, name, seconds))
            if target:
                target.parent.mkdir(parents=True, exist_ok=True)
                write_lines(target, [transcript.text] if args.format == "text" else lines)
            else:
                _put("".join(f"{line}\n" for line in lines))
    if failed:
        sys.exit(InputError.exit_status)


def _check_options(args: Namespace) -> None:
    live = {name: getattr(args, name) for name in ("delay", "context", "pause")}
    for is_wrong, message in [
        (
            not args.graph and (args.lm_weight, args.word_penalty) != (None, None),
            "--lm-weight and --word-penalty need a language model; add --graph data/graph.",
        ),
        (args.hotwords and not args.graph, "--hotwords needs a language model; add --graph data/graph."),
        (args.hotword_boost and not args.hotwords, "--hotword-boost needs a list; add --hotwords FILE."),
        (
            args.hotwords and not args.hotwords.is_file(),
            f"{args.hotwords} does not exist; --hotwords takes a file with a name or phrase a line.",
        ),
        (set(live.values()) != {None} and not args.stream, "--delay, --context and --pause need --stream."),
        (
            args.stream and (args.out or args.format in _ONE_TO_A_FILE),
            "--stream prints text, json or ctm as it goes; choose one of those, without --out.",
        ),
        (
            args.rate and _STDIN not in args.audio,
            "--rate is for raw samples on standard input; give - as AUDIO.",
        ),
        (args.audio.count(_STDIN) > 1, "standard input can be read only once; give - once."),
    ]:
        if is_wrong:
            raise InputError(message)


def _open_searcher(args: Namespace) -> "Searcher":
    from ballast.decode.searcher import Searcher
    from ballast.storage.files import read_lines

    hotwords = [line for _, line in read_lines(args.hotwords)] if args.hotwords else []
    settings = args.graph, args.lm_weight, args.word_penalty, hotwords, args.hotword_boost
    return Searcher.load(args.model, args.device, *settings)


def _recordings(path: Path, config: "SourceConfig", scratch: ExitStack) -> list[_Recording]:
    """Returns the recordings that one argument names. A folder that has audio files stands for those."""
    from ballast.data.corpus.audio import AUDIO_SUFFIXES, list_files
    from ballast.data.corpus.sources import is_list
    from ballast.decode.corpora import open_corpus

    if path == _STDIN:
        return [_Recording("-", Path("stdin"), _STDIN)]
    if path.is_dir() and (
        files := [file for file in list_files(path) if file.suffix.lower() in AUDIO_SUFFIXES]
    ):
        return [_Recording(str(file), file.relative_to(path).with_suffix(""), file) for file in files]
    if path.is_dir() and not any(child.name == "wav.scp" or is_list(child) for child in path.iterdir()):
        raise InputError(
            f"{path} holds no audio; it should end in one of {' '.join(sorted(AUDIO_SUFFIXES))}."
        )
    if not (path.is_dir() or is_list(path) or path.name == "wav.scp"):
        return [_Recording(str(path), Path(path.stem), path)]
    source = path.parent if path.name == "wav.scp" else path
    utterances = scratch.enter_context(open_corpus(source, config, needs_text=False))
    return [
        _Recording(u.id, Path(u.id.replace("/", "_").lstrip(".") or "_"), u.audio, u.segment)
        for u in utterances
    ]


def _targets(recordings: list[_Recording], args: Namespace) -> list[Path | None]:
    if not args.out:
        if args.format in _ONE_TO_A_FILE and len(recordings) > 1:
            what = "TextGrids" if args.format == "textgrid" else "subtitles"
            raise InputError(f"{what} need a file for each recording; add --out DIR.")
        return [None] * len(recordings)
    targets = [args.out / f"{recording.name}{_SUFFIXES[args.format]}" for recording in recordings]
    for target, times in Counter(targets).items():
        if times > 1 or target.exists():
            why = "two recordings have that name" if times > 1 else "it exists"
            raise InputError(f"will not write {target}, as {why}; choose another --out, or fewer files.")
    return targets


def _open_audio(recording: _Recording, args: Namespace, stack: ExitStack) -> Any:
    from ballast.data.corpus.audio import AudioStream
    from ballast.data.corpus.bad_audio import BadAudio
    from ballast.data.corpus.pipes import PipeStream

    if recording.audio is None:
        raise BadAudio("no_audio", "no audio is listed for it")
    if recording.audio != _STDIN:
        return stack.enter_context(AudioStream(recording.audio, recording.segment))
    if args.stream or args.rate:
        return stack.enter_context(PipeStream(sys.stdin.fileno(), args.rate))
    copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115 (most formats must be sought in)
    shutil.copyfileobj(sys.stdin.buffer, copy)
    copy.flush()
    return stack.enter_context(AudioStream(Path(copy.name), is_piped=True))


def _follow(searcher: "Searcher", audio: "Samples", args: Namespace, label: str, name: str) -> None:
    """Transcribes live. As text, partial words are shown only on a terminal, where the next replace them."""
    from ballast.decode.live import Stream

    given = {key: value for key in ("delay", "context", "pause") if (value := getattr(args, key)) is not None}
    stream = Stream(searcher, audio.rate, **given)

    def report(updates: "list[Update]") -> None:
        for update in updates:
            if args.format == "text" and sys.stdout.isatty():
                fitting = (
                    update.text if update.is_final else update.text[1 - shutil.get_terminal_size().columns :]
                )
                print(f"\r\x1b[K{printable(fitting)}", end="\n" if update.is_final else "", flush=True)
            elif args.format == "json" or (update.is_final and update.text):
                _put("".join(f"{line}\n" for line in _formatted(update, args.format, label, name)))

    try:
        while len(samples := audio.read(round(_BLOCK_SECONDS * audio.rate))):
            report(stream.feed(samples))
    finally:  # Ctrl-C is the usual end of a microphone's stream, and must not lose its last words
        report(stream.finish())


def _put(text: str) -> None:
    print(printable(text) if sys.stdout.isatty() else text, end="", flush=True)


def _formatted(
    found: "Transcript | Update", form: str, label: str, name: str, seconds: float = 0
) -> Iterator[str]:
    from ballast.decode import formats

    if form == "text":
        yield f"{label}\t{found.text}"
    elif form == "json":
        yield json.dumps({"audio": label, **asdict(found)}, ensure_ascii=False)
    elif form == "ctm":
        yield from formats.ctm_lines(name, found.words)
    elif form == "textgrid":
        yield from formats.textgrid_lines(found.words, seconds)
    else:
        yield from formats.srt_lines(found.words) if form == "srt" else formats.vtt_lines(found.words)


def add_transcribe(commands: Any) -> None:
    command = add_model_command(commands, transcribe)
    audio = "files of any rate and length, folders, lists, data directories, or -"
    command.add_argument("audio", type=Path, nargs="+", metavar="AUDIO", help=audio)
    command.add_argument("--format", choices=list(_SUFFIXES), default="text")
    command.add_argument("--out", type=Path, metavar="DIR", help="write a file for each recording there")
    command.add_argument(
        "--graph", type=Path, metavar="DIR", help="decode with this graph, such as data/graph"
    )
    for option in ("--lm-weight", "--word-penalty"):
        command.add_argument(option, type=finite, metavar="X", help="default: as stage 8 chose it on dev")
    command.add_argument(
        "--hotwords", type=Path, metavar="FILE", help="names or phrases to favour, one a line"
    )
    boost = "each point makes them ten times as likely (default: 0)"
    command.add_argument("--hotword-boost", type=finite, default=0.0, metavar="X", help=boost)
    command.add_argument(
        "--rate", type=positive, metavar="HZ", help="standard input is raw 16-bit mono at this rate"
    )
    command.add_argument("--stream", action="store_true", help="print words while the audio arrives")
    for option, meaning in [
        ("--delay", "after which a sound's words come, at most (default: 1)"),
        ("--context", "of earlier audio that the model hears each time (default: 6)"),
        ("--pause", "without a word, which make the words before final (default: 0.8)"),
    ]:
        command.add_argument(option, type=finite, metavar="S", help=f"the seconds {meaning}")
    add_device_option(command)
    add_reading_option(command)
