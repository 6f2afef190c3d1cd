"""Kaldi's text tables: a key, white space, and the rest of the line."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ballast.errors import InputError
from ballast.storage.files import LineReader, read_lines, write_lines


def table_entries(path: Path, lines: LineReader = read_lines) -> Iterator[tuple[str, str, str]]:
    """Yields (key, value, 'file:line') for each line of a table that is not blank."""
    for number, line in lines(path):
        key, *rest = line.strip().split(maxsplit=1)
        yield key, "".join(rest), f"{path}:{number}"


def read_table(path: Path, lines: LineReader = read_lines, *, allow_empty: bool = False) -> dict[str, str]:
    """Reads a table into a dict.

    A repeated key is an error. So is a key without a value, unless `allow_empty` is set.
    """
    table: dict[str, str] = {}
    for key, value, origin in table_entries(path, lines):
        if key in table:
            raise InputError(f"{origin} repeats the id {key}; give each line its own id.")
        if not value and not allow_empty:
            raise InputError(f"{origin} has the id {key} and no value; complete or remove the line.")
        table[key] = value
    return table


def read_transcripts(path: Path, lines: LineReader = read_lines) -> dict[str, str]:
    """Reads a Kaldi `text` file, leaving single spaces between words. A bare id is an empty transcript."""
    return {utt: " ".join(text.split()) for utt, text in read_table(path, lines, allow_empty=True).items()}


def write_table(path: Path, table: Mapping[str, object]) -> None:
    """Writes a table, sorted by key as Kaldi requires."""
    # The order of code points is the order of UTF-8 bytes, which is the C locale's order that Kaldi needs.
    write_lines(path, (f"{key} {table[key]}".rstrip() for key in sorted(table)))
