"""CSV and TSV files with a column of paths and a column of transcripts."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ballast.data.corpus.sources.rows import corpus_from_rows, match_fields
from ballast.data.corpus.utterances import Corpus
from ballast.errors import InputError
from ballast.storage.files import MAX_LINE_LENGTH, read_lines

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 20  # lines; titles and notes may stand above it
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_spreadsheet(path: Path) -> Corpus:
    """Reads a corpus from a CSV or TSV file, finding its header line and its separator."""
    csv.field_size_limit(MAX_LINE_LENGTH)
    header_line, separator, header = _find_header(path)
    columns = {field: header.index(name) for field, name in match_fields(header).items()}
    for index in columns.values():
        if header.count(header[index]) > 1:
            raise InputError(f"{path}:{header_line} has two columns called {header[index]}; rename one.")

    def rows() -> Iterator[tuple[dict[str, str], str]]:
        for number, cells in _split_rows(path, separator, len(header), after=header_line):
            if cells == header or not any(cell.strip() for cell in cells):
                continue
            if any(map(str.strip, cells[len(header) :])) or len(cells) <= max(
                columns["path"], columns["text"]
            ):
                raise InputError(
                    f"{path}:{number} has {len(cells)} columns where the header has {len(header)}; "
                    "complete the row, or put quotes around text that holds the separator."
                )
            yield {field: cells[at] for field, at in columns.items() if at < len(cells)}, f"{path}:{number}"

    return corpus_from_rows(path, rows())


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    for number, line in islice(read_lines(path), _HEADER_WITHIN):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            if {"path", "text"} <= match_fields(cells).keys():
                return number, separator, cells
    raise InputError(
        f"{path} has no header with a path and a text column; start it with the line 'path,text'."
    )


def _split_rows(path: Path, separator: str, width: int, after: int) -> Iterator[tuple[int, list[str]]]:
    lines = ((number, line) for number, line in read_lines(path) if number > after)
    if separator == "\t":
        # Common Voice writes quotation marks as they are, and an unclosed one must not swallow rows.
        # Spreadsheets quote whole cells.
        for number, line in lines:
            cells = line.rstrip("\n").split("\t")
            if len(cells) < width and cells[-1].startswith('"') and cells[-1].count('"') % 2:
                raise InputError(f"{path}:{number} has a line break inside a cell; put the row on one line.")
            yield (
                number,
                [m[1].replace('""', '"') if (m := _QUOTED.fullmatch(cell)) else cell for cell in cells],
            )
        return
    row_lines: list[int] = []

    def remembering_numbers() -> Iterator[str]:
        for number, line in lines:
            row_lines.append(number)
            yield line.rstrip() + "\n"

    try:
        for cells in csv.reader(
            remembering_numbers(), delimiter=separator, skipinitialspace=True, strict=True
        ):
            yield row_lines[0], cells
            row_lines.clear()
    except csv.Error as error:
        raise InputError(
            f'{path}:{row_lines[0]} has a stray quotation mark ({error}); quote the cell, and write " as "".'
        ) from None
