"""A folder of audio files and their transcripts, which may have times."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ballast.data.corpus.audio import MAX_SECONDS, read_header, read_seconds
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.sources.pairing import language_of, pair, plain_name, recordings_among
from ballast.data.corpus.sources.reading import Reading, gather, name_files, segment_id
from ballast.data.corpus.sources.rows import describe_bad_text
from ballast.data.corpus.sources.timed import TIMED_SUFFIXES, AmbiguousTiers, Cue, matches, read_cues
from ballast.data.corpus.tables import table_entries
from ballast.data.corpus.utterances import Corpus, Segment, Utterance, as_id
from ballast.errors import InputError, some_of
from ballast.storage.files import read_text
from ballast.system.extras import MissingExtra

UNTIMED_SUFFIXES = (".txt", ".lab")
_TABLE_SUFFIX = ".trans.txt"  # LibriSpeech's, with an id and a transcript on each line
_SAMPLE_NUMBERS = re.compile(r"\s*0 (\d{3,12}) ")  # as TIMIT's transcripts start
_STM_CHANNELS = {"1": 0, "A": 0, "2": 1, "B": 1}


class Folder:
    """The recordings among `files`, which lie under `folder`, and their transcripts.

    A file in a subfolder has the subfolder's name as its speaker.
    """

    def __init__(self, folder: Path, files: Sequence[Path], reading: Reading) -> None:
        self._folder, self._reading = folder, reading
        self.names = name_files(recordings_among(files))
        self._tables = [path for path in files if path.name.lower().endswith(_TABLE_SUFFIX)]
        self._stms = [path for path in files if path.suffix.lower() == ".stm"]
        kinds = {*UNTIMED_SUFFIXES, *TIMED_SUFFIXES} - {".stm"}
        self._transcripts = {path for path in files if path.suffix.lower() in kinds} - set(self._tables)
        self._paired = pair(self.names, sorted(self._transcripts))
        self._listed: list[tuple[Utterance, str]] = []
        self._findings: list[Finding] = []
        apart = [
            audio.parent for audio, paths in self._paired.items() if paths and paths[0].parent != audio.parent
        ]
        self._root = Path(os.path.commonpath(apart)) if apart else folder  # of the tree of audio

    @property
    def has_transcripts(self) -> bool:
        return bool(self.names and (self._tables or self._stms or any(self._paired.values())))

    def corpus(self) -> Corpus:
        lines, cues = self._lines_of_tables(), self._cues_of_stms()
        for audio, utt in self.names.items():
            if entries := lines.pop((audio.parent, plain_name(audio.stem)), None):
                self._listed += [(Utterance(utt, audio, text, speaker), at) for text, speaker, at in entries]
            elif self._paired[audio]:
                self._add_from_file(audio, self._choose(audio, self._paired[audio]))
            elif audio in cues:
                self._add_cues(audio, *cues[audio])
            elif self._reading.as_documents:
                self._listed.append((Utterance(utt, audio, "", self._speaker(audio) or utt), str(audio)))
            else:
                self._findings.append(Finding(utt, "no_text", "dropped", f"{audio} has no transcript"))
        for (_, utt), entries in lines.items():
            self._findings.append(Finding(utt, "no_audio", "dropped", f"{entries[0][2]} has no audio"))
        for stray in self._transcripts.difference(*self._paired.values()):
            self._findings.append(Finding(as_id(stray.name), "no_audio", "dropped", f"{stray} has no audio"))
        return gather(self._listed, self._findings, self._reading)

    def _speaker(self, audio: Path) -> str:
        root = self._root if audio.is_relative_to(self._root) else self._folder
        return as_id(audio.relative_to(root).parts[0]) if audio.parent != root else ""

    def _choose(self, audio: Path, paths: list[Path]) -> Path:
        """Chooses among a recording's transcripts. One without times wins, unless the recording is long."""
        tiers, order = self._reading.config.tiers, [*UNTIMED_SUFFIXES, *TIMED_SUFFIXES]
        paths = sorted(paths, key=lambda path: order.index(path.suffix.lower()))
        timed = [path for path in paths if path.suffix.lower() in TIMED_SUFFIXES]
        if paths[0] not in timed:
            may_cut = timed and not self._reading.as_documents
            if not ((timed and tiers) or (may_cut and (read_seconds(audio) or 0) > MAX_SECONDS)):
                return paths[0]
        timed = [path for path in timed if matches(language_of(path), tiers)] or timed
        if language_of(timed[0]) and len(languages := sorted(set(map(language_of, timed)) - {""})) > 1:
            raise AmbiguousTiers(
                f"{audio} has subtitles in several languages ({some_of(languages, 10)}); choose the one "
                f'that is spoken, as in --set "source.tiers=[{languages[0]}]".'
            )
        return timed[0]

    def _add_from_file(self, audio: Path, path: Path) -> None:
        utt = self.names[audio]
        if path.suffix.lower() in TIMED_SUFFIXES:
            if (cues := self._try_cues(path, utt)) is not None:
                self._add_cues(audio, path, cues)
            return
        try:
            text = read_text(path).strip()
        except (InputError, OSError) as error:
            self._note_bad_text(utt, path, error)
            return
        numbers = _SAMPLE_NUMBERS.match(text)
        if (
            numbers
            and (header := read_header(audio))
            and (seconds := read_seconds(audio))
            and abs(int(numbers[1]) / header.rate - seconds) < 0.1
        ):
            text = text[numbers.end() :]
            detail = f"{path} starts with its first and last sample, which are left out"
            self._findings.append(Finding(utt, "sample_numbers", "fixed", detail))
        self._listed.append((Utterance(utt, audio, text, self._speaker(audio) or utt), str(path)))

    def _try_cues(self, path: Path, utt: str) -> list[Cue] | None:
        try:
            return read_cues(path, self._reading.config.tiers)
        except (AmbiguousTiers, MissingExtra):
            raise
        except (InputError, OSError) as error:
            self._note_bad_text(utt, path, error)
            return None

    def _note_bad_text(self, utt: str, path: Path, error: Exception) -> None:
        self._findings.append(Finding(utt, "bad_text", "dropped", describe_bad_text(path, error)))

    def _add_cues(self, audio: Path, path: Path, cues: list[Cue]) -> None:
        name = self.names[audio]
        if not cues:
            self._findings.append(Finding(name, "no_text", "dropped", f"{path} has no text"))
        header = read_header(audio) if any(cue.channel for cue in cues) else None
        seen = Counter[str]()
        for cue in dict.fromkeys(cues):
            channel = _STM_CHANNELS.get(cue.channel.upper()) if header and header.channels > 1 else None
            side = as_id(cue.tier) or ("" if channel is None else f"ch{channel}")
            track = f"{name}-{side}" if side else name
            seen[utt := segment_id(track, cue.start)] += 1
            speaker = as_id(cue.speaker) or (track if side else self._speaker(audio) or name)
            segment = Segment(round(cue.start, 6), round(cue.end, 6), channel, name)
            utt = utt if seen[utt] == 1 else f"{utt}-{seen[utt]}"  # two people start at once
            self._listed.append((Utterance(utt, audio, cue.text, speaker, segment), str(path)))

    def _lines_of_tables(self) -> dict[tuple[Path, str], list[tuple[str, str, str]]]:
        """Returns (text, speaker, place) for each line of a .trans.txt, by its folder and its id."""
        lines = defaultdict(list)
        for table in self._tables:
            speaker = as_id(table.name[: -len(_TABLE_SUFFIX)].partition("-")[0])
            try:
                for utt, text, origin in list(table_entries(table)):
                    lines[table.parent, plain_name(utt)].append((text, speaker or utt, origin))
            except (InputError, OSError) as error:
                self._note_bad_text(as_id(table.name), table, error)
        return lines

    def _cues_of_stms(self) -> dict[Path, tuple[Path, list[Cue]]]:
        """Returns the STM file and the cues of each recording that one names."""
        by_name: dict[str, list[Path]] = defaultdict(list)
        for audio in self.names:
            for name in (audio.stem, audio.name):
                by_name[plain_name(name)].append(audio)
        found: dict[Path, tuple[Path, list[Cue]]] = {}
        lacking: dict[str, Path] = {}
        for path in self._stms:
            for cue in self._try_cues(path, as_id(path.name)) or ():
                namesakes = by_name.get(plain_name(Path(cue.recording).name), [])
                beside = [audio for audio in namesakes if audio.parent == path.parent]
                if len(candidates := beside or namesakes) == 1:
                    found.setdefault(candidates[0], (path, []))[1].append(cue)
                else:
                    lacking[cue.recording] = path
        for name, path in lacking.items():
            detail = f"{path} names {name}, but no one audio file under {self._folder} has that name"
            self._findings.append(Finding(name, "no_audio", "dropped", detail))
        return found
