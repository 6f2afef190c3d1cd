"""Kaldi's text tables: a key, white space, and the rest of the line."""

from collections.abc import Mapping
from pathlib import Path

from ballast.errors import InputError
from ballast.storage import read_text, write_lines


def read_table(path: Path, *, allow_empty: bool = False) -> dict[str, str]:
    """Blank lines are passed over. A bare key is an error unless `allow_empty`; so is a repeated key."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        fields = line.strip().split(maxsplit=1)
        if not fields:
            continue
        key = fields[0]
        if key in table:
            raise InputError(f"{path}:{number} repeats the id {key}; give each line its own id.")
        if len(fields) == 1 and not allow_empty:
            raise InputError(f"{path}:{number} has the id {key} and no value; complete or remove the line.")
        table[key] = "".join(fields[1:])
    return table


def read_transcripts(path: Path) -> dict[str, str]:
    """A Kaldi `text` file, with single spaces between words. A bare id is an empty transcript."""
    return {utt: " ".join(text.split()) for utt, text in read_table(path, allow_empty=True).items()}


def write_table(path: Path, table: Mapping[str, object]) -> None:
    # The order of code points is the order of UTF-8 bytes, which is the C locale's order that Kaldi needs.
    write_lines(path, (f"{key} {table[key]}".rstrip() for key in sorted(table)))
