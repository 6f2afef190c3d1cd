"""Splits a data directory by utterance into parts that fit in memory, and joins parts again.

Neither holds more than a line of each table at a time, but for the recordings of a `segments` file.
"""

import heapq
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

from ballast.storage.files import open_to_write, read_lines, write_lines

_TABLES = ("text", "utt2spk", "utt2uniq", "utt2num_frames", "utt2dur", "reco2dur", "feats.scp", "segments")
_RECORDS = ("findings.jsonl", "measurements.jsonl")
_SPEED_PREFIXES = re.compile(r"(sp[\d.]+-)*")


@dataclass(frozen=True)
class Split:
    """The data directory `source` in `count` parts, which are kept in `folder` and counted from 0.

    All speeds of an utterance are in one part. A part's lines keep their numbers, and are asked for by their
    paths in `source`, so that a message about a part points at the user's own file.
    """

    source: Path
    folder: Path
    count: int

    def part_of(self, utt: str) -> int:
        unperturbed = _SPEED_PREFIXES.sub("", utt, count=1) if utt.startswith("sp") else utt
        return zlib.crc32(unperturbed.encode()) % self.count

    def write(self, subfolders: Sequence[str] = ()) -> None:
        """Deals out the tables of `source` and of these folders in it. A single part needs no copy."""
        for place in (self.source, *(self.source / name for name in subfolders)) if self.count > 1 else ():
            for name in _TABLES:
                self._deal(place / name, lambda line: [self.part_of(_key(line))])
            for name in _RECORDS:
                self._deal(place / name, lambda line: [self.part_of(json.loads(line)["utt"])])
            self._deal_recordings(place)

    def lines(self, part: int, path: Path) -> Iterator[tuple[int, str]]:
        """Does what `read_lines` does, for the lines of one part."""
        if self.count == 1 or not path.exists():
            yield from read_lines(path)
            return
        for entry in own_lines(self._copy_of(path, part)):
            number, _, line = entry.partition(" ")
            yield int(number), line

    def _deal_recordings(self, place: Path) -> None:
        """Gives each part the lines of wav.scp that its utterances need."""
        users: defaultdict[str, int] = defaultdict(int)  # a bit for each part
        for _, line in read_lines(place / "segments") if (place / "segments").exists() else ():
            utt, *rest = line.split()
            users["".join(rest[:1])] |= 1 << self.part_of(utt)

        def parts(line: str) -> Iterator[int]:
            bits = users.get(key := _key(line), 0) | 1 << self.part_of(key)
            while bits:
                yield (part := bits.bit_length() - 1)
                bits ^= 1 << part

        self._deal(place / "wav.scp", parts)

    def _deal(self, path: Path, parts: Callable[[str], Iterable[int]]) -> None:
        if not path.exists():
            return
        with ExitStack() as stack:
            copies = [self._copy_of(path, part) for part in range(self.count)]
            for copy in copies:
                copy.parent.mkdir(parents=True, exist_ok=True)
            files = [stack.enter_context(open_to_write(copy, "w")) for copy in copies]
            for number, line in read_lines(path):
                for part in parts(line):
                    files[part].write(f"{number} {line.strip()}\n")

    def _copy_of(self, path: Path, part: int) -> Path:
        return self.folder / str(part) / path.relative_to(self.source)


def own_lines(path: Path) -> Iterator[str]:
    """Yields the lines of a file that Ballast has just written, and which thus need no checks."""
    with path.open(encoding="utf-8", newline="\n") as file:
        yield from (line.removesuffix("\n") for line in file)


def join_tables(parts: Sequence[Path], folder: Path) -> None:
    """Writes into `folder` each Kaldi table of the data directories `parts`, which share no utterance."""
    for name in (*_TABLES, "wav.scp", "spk2utt"):
        if tables := [own_lines(part / name) for part in parts if (part / name).exists()]:
            lines: Iterable[str] = heapq.merge(*tables, key=_key)
            if name == "wav.scp":  # parts share recordings
                lines = (line for line, _ in groupby(lines))
            elif name == "spk2utt":
                lines = (_of_speaker(speaker, theirs) for speaker, theirs in groupby(lines, _key))
            write_lines(folder / name, lines)


def _of_speaker(speaker: str, lines: Iterable[str]) -> str:
    return " ".join([speaker, *sorted(chain.from_iterable(line.split()[1:] for line in lines))])


def _key(line: str) -> str:
    return "".join(line.split(maxsplit=1)[:1])
