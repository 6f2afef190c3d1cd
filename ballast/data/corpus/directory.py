"""Kaldi data directories of audio, or of features alone, and their transcripts."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from ballast.data.corpus.findings import FINDINGS_FILE, Finding, read_findings, write_findings
from ballast.data.corpus.paths import choose_base, locate
from ballast.data.corpus.tables import table_entries, write_table
from ballast.data.corpus.utterances import (
    Command,
    Corpus,
    Segment,
    Utterance,
    as_id,
    empty_text,
    fits_wav_scp,
    settle_duplicates,
)
from ballast.errors import InputError
from ballast.storage.files import (
    INFO_FILE,
    LineReader,
    digest_of,
    read_info,
    read_lines,
    replace_folder,
    write_info,
)

_STRETCH = re.compile(r"(.+\.\w+),(\d+\.?\d*),(\d+\.?\d*)")  # WeNet's path,start,end in wav.scp


def write_data_dir(
    folder: Path, utterances: Iterable[Utterance], findings: Iterable[Finding] = (), corpus: str = ""
) -> None:
    """Writes utterances and findings as a data directory, replacing one that Ballast wrote before.

    `corpus` is the name that titles its reports.
    """
    utterances = list(utterances)
    if not utterances:
        raise InputError(f"there are no utterances for {folder}; check that the corpus is complete.")
    with replace_folder(folder) as draft:
        write_utterances(draft, utterances)
        write_findings(draft / FINDINGS_FILE, findings)
        write_info(draft / INFO_FILE, "data", listing_findings=True, corpus=corpus)


def write_utterances(folder: Path, utterances: Iterable[Utterance]) -> None:
    """Writes the Kaldi tables that describe `utterances` into an existing folder."""
    by_id: dict[str, Utterance] = {}
    for utterance in utterances:
        for name in (utterance.id, utterance.speaker):
            if name.split() != [name]:
                raise InputError(f"'{name}' cannot be an id; use a name without spaces.")
        if utterance.id in by_id:
            raise InputError(f"two utterances have the id {utterance.id}; rename one.")
        by_id[utterance.id] = utterance
    write_table(folder / "text", {utt: " ".join(item.text.split()) for utt, item in by_id.items()})
    write_speakers(folder, {utt: item.speaker for utt, item in by_id.items()})
    if features := {utt: item.features for utt, item in by_id.items() if item.features}:
        write_table(folder / "feats.scp", features)
    else:
        _write_audio(folder, [item for item in by_id.values() if item.audio and fits_wav_scp(item.audio)])
    if stated := {utt: item.stated_seconds for utt, item in by_id.items() if item.stated_seconds is not None}:
        write_table(folder / "utt2dur", stated)


def write_speakers(folder: Path, utt2spk: Mapping[str, str]) -> None:
    """Writes utt2spk and spk2utt."""
    spk2utt = defaultdict(list)
    for utt in sorted(utt2spk):
        spk2utt[utt2spk[utt]].append(utt)
    write_table(folder / "utt2spk", utt2spk)
    write_table(folder / "spk2utt", {speaker: " ".join(utts) for speaker, utts in spk2utt.items()})


def require_file(folder: Path, name: str) -> Path:
    """Returns the path of a file that stage 1 writes, or raises `InputError` if it is missing."""
    if not (folder / name).is_file():
        raise InputError(f"{folder / name} does not exist; run stage 1 first (--stage 1).")
    return folder / name


def read_recordings(folder: Path) -> Corpus:
    """Reads the audio of a Kaldi data directory as a corpus with empty transcripts."""
    require_file(folder, "wav.scp")
    reader = _Reader(folder, read_lines)
    audio, speakers = reader.audio(), reader.table("utt2spk")
    return Corpus(
        [
            Utterance(utt, source, "", as_id(speakers.get(utt, utt)), segment)
            for utt, (source, segment) in sorted(audio.items())
        ],
        sorted(reader.findings),
    )


def read_data_dir(folder: Path, lines: LineReader = read_lines) -> Corpus:
    """Reads a Kaldi data directory as a corpus.

    Every id of `text` becomes an utterance, even without audio, so that a test set can count it.
    """
    require_file(folder, "text")
    has_audio = (folder / "wav.scp").exists()
    if not has_audio and not (folder / "feats.scp").exists():
        raise InputError(f"{folder} has neither wav.scp nor feats.scp; add one.")
    reader = _Reader(folder, lines)
    texts, speakers = reader.texts(), reader.table("utt2spk")
    audio = reader.audio() if has_audio else {}
    features = {} if has_audio else reader.features()
    stated = (
        reader.table("utt2dur")
        if (folder / "segments").exists()
        else reader.table("reco2dur") or reader.table("utt2dur")
    )
    utterances = []
    for utt in sorted(texts):
        source, segment = audio.get(utt, (None, None))
        speaker = as_id(speakers.get(utt, utt))
        seconds = parse_seconds(stated[utt], f"the duration of {utt} in {folder}") if utt in stated else None
        utterances.append(Utterance(utt, source, texts[utt], speaker, segment, features.get(utt), seconds))
    findings = {(finding.utt, finding.reason): finding for finding in reader.findings}
    for utt in (audio.keys() | features.keys()) - texts.keys():
        if (utt, "duplicate_id") not in findings:
            findings[utt, "no_text"] = Finding(utt, "no_text", "dropped", f"{folder}/text has no line for it")
    info = read_info(folder / INFO_FILE, "data", "run stage 1 again") if (folder / INFO_FILE).exists() else {}
    for finding in read_findings(folder / FINDINGS_FILE, lines) if info.get("listing_findings") else []:
        # Stage 1's findings point at the user's own files, so they replace findings about this copy.
        key = finding.utt, finding.reason
        is_settled = finding.action == "fixed" or (
            finding.action == "kept" and finding.reason != "empty_text"
        )
        if key in findings or finding.utt not in texts or is_settled:
            findings[key] = finding
    return Corpus(utterances, sorted(findings.values()))


def parse_seconds(value: object, what: str) -> float:
    """Parses a finite number of seconds. `what` names the value in the error message."""
    try:
        if math.isfinite(seconds := float(str(value))):
            return seconds
    except ValueError:
        pass
    raise InputError(f"{what} is '{value}'; write seconds as a number such as 1.25.")


def command_from_here(line: str) -> Command:
    """Returns a wav.scp command that runs in the current directory, unless it starts with its own `cd /...`.

    As in Kaldi, its relative paths start where the user is, but later stages run in another directory.
    """
    return Command(line if re.match(r"cd '?/", line) else f"cd {shlex.quote(str(Path.cwd()))} && {line}")


class _Reader:
    """A reader of the tables of one data directory, which collects findings as it goes."""

    def __init__(self, folder: Path, lines: LineReader) -> None:
        self.findings: list[Finding] = []
        self._folder, self._lines = folder, lines
        # Kaldi's relative paths start at the recipe, two levels above a data directory.
        self._bases = [Path.cwd(), folder, *list(folder.absolute().parents)[:2]]

    def table(self, name: str) -> dict[str, str]:
        path = self._folder / name
        return (
            self._settle(entry for entry in table_entries(path, self._lines) if entry[1])
            if path.exists()
            else {}
        )

    def texts(self) -> dict[str, str]:
        entries = [
            (utt, " ".join(text.split()), at)
            for utt, text, at in table_entries(self._folder / "text", self._lines)
        ]
        if not (entries or any(read_lines(self._folder / "text"))):  # a part may be empty
            raise InputError(f"{self._folder}/text is empty; give it one line per utterance.")
        texts = self._settle(entries)
        self.findings += [empty_text(utt, origin) for utt, _, origin in entries if texts.get(utt) == ""]
        return texts

    def features(self) -> dict[str, str]:
        table = self.table("feats.scp")
        base = choose_base((location.split(":")[0] for location in table.values()), self._bases)
        return {utt: at if at.startswith("/") else str(base / at) for utt, at in table.items()}

    def audio(self) -> dict[str, tuple[Path | Command | None, Segment | None]]:
        table = self.table("wav.scp")
        has_segments, stretches = (self._folder / "segments").exists(), dict[str, Segment]()
        for key, value in table.items():
            if not has_segments and "," in value and (stretch := _STRETCH.fullmatch(value)):
                table[key], stretches[key] = stretch[1], Segment(float(stretch[2]), float(stretch[3]))
        base = choose_base((value for value in table.values() if not value.endswith("|")), self._bases)
        recordings = {
            key: command_from_here(value[:-1].strip()) if value.endswith("|") else locate(base, value)
            for key, value in table.items()
        }
        if not has_segments:
            return {utt: (source, stretches.get(utt)) for utt, source in recordings.items()}
        segments, findings = settle_duplicates(
            (utt, _parse_segment(value, origin), origin)
            for utt, value, origin in table_entries(self._folder / "segments", self._lines)
        )
        self.findings += findings
        return {utt: (recordings.get(segment.recording or ""), segment) for utt, segment in segments.items()}

    def _settle(self, entries: Iterable[tuple[str, str, str]]) -> dict[str, str]:
        values, findings = settle_duplicates(entries)
        self.findings += findings
        return values


def _parse_segment(value: str, origin: str) -> Segment:
    fields = value.split()
    if len(fields) not in (3, 4) or not all(field.isdecimal() for field in fields[3:]):
        raise InputError(f"{origin} should be 'utterance recording start end [channel]'; correct it.")
    start, end = (parse_seconds(field, f"a time at {origin}") for field in fields[1:3])
    return Segment(start, None if end == -1 else end, int(fields[3]) if fields[3:] else None, fields[0])


def _write_audio(folder: Path, utterances: list[Utterance]) -> None:
    has_segments = any(utterance.segment for utterance in utterances)
    recordings: dict[str, str] = {}
    segments = {}
    for utterance in sorted(utterances, key=lambda utterance: utterance.id):
        audio, segment = utterance.audio, utterance.segment or Segment()
        source = str(audio.absolute() if isinstance(audio, Path) else audio)
        recording = (segment.recording or f"rec-{digest_of([source])[:12]}") if has_segments else utterance.id
        if recordings.setdefault(recording, source) != source:
            recording = f"{recording}-{digest_of([source])[:12]}"
            recordings[recording] = source
        channel = "" if segment.channel is None else segment.channel
        segments[utterance.id] = (
            f"{recording} {segment.start} {-1 if segment.end is None else segment.end} {channel}"
        )
    write_table(folder / "wav.scp", recordings)
    if has_segments:
        write_table(folder / "segments", segments)
