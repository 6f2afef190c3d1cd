"""Lists in JSON: an object on each line, as NeMo and WeNet write them, or one array or object of them."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ballast.data.corpus.sources.columns import Columns
from ballast.data.corpus.sources.reading import Reading
from ballast.data.corpus.sources.rows import Row, corpus_from_rows
from ballast.data.corpus.utterances import Corpus
from ballast.errors import InputError
from ballast.storage.files import read_lines, read_text

Record = dict[str, Any]
Records = Iterable[tuple[Record, str]]  # each with its place in a file
MAX_DOCUMENT_LENGTH = 500_000_000  # characters; unlike JSON lines, a document is parsed in one piece


def is_json(path: Path) -> bool:
    """Returns whether a text file starts as JSON does."""
    return _first_line(path).lstrip().startswith(("{", "["))


def read_records(path: Path) -> Iterator[tuple[Record, str]]:
    """Yields each object of a JSON list, with its place in the file."""
    try:
        first = json.loads(_first_line(path))
        is_document = not isinstance(first, dict) or _holds_records(first)
    except (ValueError, RecursionError):
        is_document = True
    found: Iterable[tuple[Any, str]] = (
        (_parse(line, path, number), f"{path}:{number}") for number, line in read_lines(path)
    )
    for record, origin in _of_document(path) if is_document else found:
        if not isinstance(record, dict):
            raise InputError(f"{origin} is not a JSON object; give each utterance one.")
        yield record, origin


def corpus_from_records(source: Path, records: Records, reading: Reading) -> Corpus:
    """Builds a corpus from objects whose keys are the names of columns."""
    columns_of = cache(lambda names: Columns(names, reading.config.columns))

    def row_of(record: Record, origin: str) -> Row:
        columns = columns_of(tuple(record))
        inner: Record | None = record[columns.fields["path"].name] if "path" in columns.fields else None
        if isinstance(inner, dict):
            # As Hugging Face has {"path": ...}, and SpeechBrain {"file": ..., "start": ..., "stop": ...}.
            names = {"start": "start_samples", "stop": "stop_samples", "file": "path"}
            record = {key: value for key, value in record.items() if value is not inner}
            record |= {names.get(key, key): value for key, value in inner.items() if key != "array"}
            columns = columns_of(tuple(record))
        columns.require(origin, needs_text=not reading.as_documents)
        for field in ("path", "text", "id"):
            if field in columns.fields and isinstance(record[columns.fields[field].name], list | dict):
                raise InputError(f"the {field} at {origin} is a list or an object; give a single value.")
        return Row.of(record, columns, origin)

    return corpus_from_rows(source, (row_of(*pair) for pair in records), reading)


def _first_line(path: Path) -> str:
    return next(read_lines(path, MAX_DOCUMENT_LENGTH), (0, ""))[1]


def _holds_records(value: dict[str, Any]) -> bool:
    """Returns whether an object holds the utterances, and is not itself one."""
    return "id" not in value and all(isinstance(item, dict | list) for item in value.values())


def _of_document(path: Path) -> Iterator[tuple[Any, str]]:
    whole = _parse(read_text(path, MAX_DOCUMENT_LENGTH) or "[]", path, 1)
    if isinstance(whole, dict) and len(whole) == 1 and isinstance(inner := next(iter(whole.values())), list):
        whole = inner
    if isinstance(whole, list):
        yield from ((record, f"entry {number} of {path}") for number, record in enumerate(whole, 1))
    elif isinstance(whole, dict) and _holds_records(whole):
        for key, record in whole.items():
            yield {"id": key} | record if isinstance(record, dict) else record, f"entry {key} of {path}"
    else:
        yield whole, f"{path}:1"


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(f"{path}:{line} is not JSON ({getattr(error, 'msg', error)}); correct it.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Record:
    """Builds an object. Where its keys are ids, a repeated one would silently lose an utterance."""
    if len(record := dict(pairs)) < len(pairs):
        for key, value in pairs:
            if isinstance(value, dict) and value != record[key]:
                raise ValueError(f"it has two entries called {key}")
    return record
