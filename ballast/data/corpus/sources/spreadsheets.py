"""Lists with a separator between their cells, such as CSV and TSV files, with or without a header."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ballast.data.corpus.paths import locate
from ballast.data.corpus.sources.columns import Columns
from ballast.data.corpus.sources.reading import Reading
from ballast.data.corpus.sources.rows import SUFFIXES, Row, audio_folders, corpus_from_rows
from ballast.data.corpus.utterances import Corpus
from ballast.errors import InputError, warn
from ballast.storage.files import MAX_LINE_LENGTH, read_lines

_SEPARATORS = "\t,;|"
_NEVER_IN_TEXT = "\t|"  # so their writers leave quotation marks as they are
_HEADER_WITHIN = 20  # lines; titles and notes may stand above it
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u9fff]")
_TITLE = re.compile(r"(#.*|sep=.|[^\t,;|]*)[\s,;|]*")
_ARCHIVE = re.compile(r"\.(tar|tgz|tar\.gz)\b")


class _Layout(NamedTuple):
    """How a list is to be split, and what its columns mean."""

    header_line: int  # or the line above the first row, and the columns are then called 1, 2 and so on
    separator: str
    names: list[str]
    columns: Columns


def read_spreadsheet(path: Path, reading: Reading) -> Corpus:
    """Reads a corpus from such a list, finding its separator and the meanings of its columns."""
    csv.field_size_limit(MAX_LINE_LENGTH)
    layout = _find_layout(path, reading)
    header_line, _, names, columns = layout
    for column in columns.fields.values():
        if names.count(column.name) > 1:
            raise InputError(f"{path}:{header_line} has two columns called {column.name}; rename one.")
    needed = 1 + max(names.index(columns.fields[f].name) for f in ("path", "text") if f in columns.fields)

    def rows() -> Iterator[Row]:
        for number, cells in _split_rows(path, layout):
            if cells == names or not any(cell.strip() for cell in cells):
                continue
            if any(map(str.strip, cells[len(names) :])) or len(cells) < needed:
                raise InputError(
                    f"{path}:{number} has {len(cells)} columns where the "
                    f"{'first row' if names[0] == '1' else 'header'} has {len(names)}; "
                    "complete the row, or put quotes around text that holds the separator."
                )
            yield Row.of(dict(zip(names, cells, strict=False)), columns, f"{path}:{number}")

    return corpus_from_rows(path, rows(), reading)


def _find_layout(path: Path, reading: Reading) -> _Layout:
    told, top = reading.config.columns, list(islice(read_lines(path), _HEADER_WITHIN))
    if not top:
        raise InputError(f"{path} is empty; give it a line for each utterance.")
    for place, (number, line) in enumerate(top):
        if layout := _without_header(path, number, [line for _, line in top[place:]], told):
            layout.columns.require(f"{path}:{number}", needs_text=not reading.as_documents)
            return layout
        if not _TITLE.fullmatch(line) or Columns([line], told).fields:
            break
    candidates = [
        _Layout(number, separator, names := _cells(line, separator), Columns(names, told))
        for number, line in top
        for separator in _SEPARATORS
    ]
    for needs_text in (True, not reading.as_documents):
        for layout in candidates:
            if "path" in layout.columns.fields and (layout.columns.has_text or not needs_text):
                return layout
    if _ARCHIVE.search(top[0][1]):
        raise InputError(f"{path} lists tar archives; unpack them into one folder, and name that.")
    layout = max(
        candidates, key=lambda layout: (len(layout.columns.fields), -layout.header_line, len(layout.names))
    )
    layout.columns.require(f"{path}:{layout.header_line}", needs_text=not reading.as_documents)
    return layout


def _without_header(path: Path, number: int, lines: list[str], told: Mapping[str, str]) -> _Layout | None:
    """Returns the layout of a list whose `lines`, from that `number` on, start by naming audio; or None.

    Its transcripts are taken to be the column with the most words, or of those the last, as in LJSpeech.
    """

    def names_audio(cell: str) -> bool:
        if Path(cell := cell.strip()).suffix.lower() in SUFFIXES:
            return True
        found = (locate(folder, cell, SUFFIXES) for folder in audio_folders(path))
        return bool(cell) and any(file.suffix.lower() in SUFFIXES for file in found)

    *_, last = separators = sorted(_SEPARATORS, key=lambda separator: separator not in _NEVER_IN_TEXT)
    for separator in separators:  # with the last, a line may be a path alone
        first, rows = _cells(lines[0], separator), [_cells(line, separator) for line in lines]
        if (
            (len(first) < 2 and separator != last)
            or Columns(first, {}).has_text
            or not any(is_audio := list(map(names_audio, first)))
        ):
            continue
        names = [str(place) for place in range(1, len(first) + 1)]
        guess = {} if "path" in told.values() else {names[is_audio.index(True)]: "path"}
        free = [place for place, name in enumerate(names) if name not in guess | dict(told)]
        if free and not {"text", "text_path"} & set(told.values()):
            words = {at: sum(_count_words(row[at]) for row in rows if at < len(row)) for at in free}
            guess[names[max(reversed(free), key=words.__getitem__)]] = "text"
        columns = Columns(names, guess | dict(told))
        if columns.unknown:
            used = " and ".join(f"{column.name} as the {field}" for field, column in columns.fields.items())
            warn(
                f"{path} has no header, so of its {len(names)} columns, it takes {used}; see source.columns."
            )
        return _Layout(number - 1, separator, names, columns)
    return None


def _count_words(cell: str) -> int:
    """Counts the words that have a letter. In Chinese, Japanese, Thai and the like, each letter counts."""
    return sum(any(map(str.isalpha, word)) for word in _UNSPACED.sub(r" \g<0> ", cell).split())


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True))


def _split_rows(path: Path, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Yields the first line's number and the cells of each row.

    An open quotation mark may start a cell with line breaks, or a quotation that goes on in the next clip.
    It is the latter if both lines are whole rows.
    """
    separator, width = layout.separator, len(layout.names)
    place = layout.names.index(layout.columns.fields["path"].name)
    lines = ((number, line.rstrip("\n")) for number, line in read_lines(path) if number > layout.header_line)
    ahead = next(lines, None)

    def is_whole_row(line: str) -> bool:
        cells = line.split(separator)
        return len(cells) >= width and (
            separator in _NEVER_IN_TEXT or Path(cells[place].strip('" ')).suffix.lower() in SUFFIXES
        )

    def continued(line: str) -> Iterator[str]:
        nonlocal ahead
        yield line.rstrip() + "\n"
        while ahead and not (is_whole_row(line) and is_whole_row(ahead[1])):
            taken.append(ahead[1])
            ahead = next(lines, None)
            yield taken[-1].rstrip() + "\n"

    while ahead:
        (number, line), ahead = ahead, next(lines, None)
        cells, taken = line.split(separator), list[str]()
        if '"' not in line:
            yield number, cells
            continue
        plain = [m[1].replace('""', '"') if (m := _QUOTED.fullmatch(c.strip())) else c for c in cells]
        try:
            reader = csv.reader(continued(line), delimiter=separator, skipinitialspace=True, strict=True)
            cells = next(reader)
        except csv.Error as error:
            if taken or (len(plain) != width and separator not in _NEVER_IN_TEXT):
                raise InputError(
                    f"{path}:{number} has a stray quotation mark ({error}); "
                    'quote the cell, and write " as "".'
                ) from None
            cells = plain
        yield number, plain if len(cells) < width == len(plain) and not taken else cells
