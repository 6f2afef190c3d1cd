"""Atomic writing of files and folders, reading of text, and the format versions of what Ballast stores."""

import errno
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ballast.errors import OUT_OF_SPACE, InputError

FORMAT_VERSIONS = {
    "download": 1,
    "data": 1,
    "features": 1,
    "feature-jobs": 1,
    "audit-jobs": 1,
    "checksums": 1,
    "index": 1,
    "lang": 3,
    "experiment": 1,
    "checkpoint": 4,
    "model": 1,
    "graph": 2,
    "decode": 4,
    "alignment": 1,
    "posteriors": 1,
    "export": 1,
    "transformers": 1,
    "incident": 2,
    "drill": 1,
    "jobs": 1,
}
INFO_FILE = "ballast.json"
UNFINISHED_SUFFIX = ".unfinished"
MAX_LINE_LENGTH = 1_000_000
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_LONE_RETURN = re.compile(rb"\r(?![\r\n])")

LineReader = Callable[[Path], Iterator[tuple[int, str]]]  # `read_lines`, or one that reads a part of a corpus


def read_text(path: Path, longest: int = MAX_LINE_LENGTH) -> str:
    """Reads UTF-8, with or without a BOM, and with any line ending. A line may have `longest` characters."""
    return "".join(line for _, line in _numbered_lines(path, longest))


def read_lines(path: Path, longest: int = MAX_LINE_LENGTH) -> Iterator[tuple[int, str]]:
    """Yields the lines that are not blank, with their numbers, one at a time."""
    return ((number, line) for number, line in _numbered_lines(path, longest) if line.strip())


def _numbered_lines(path: Path, longest: int) -> Iterator[tuple[int, str]]:
    with gzip.GzipFile(path) if path.suffix == ".gz" else path.open("rb") as binary:
        try:
            # Only where most lines end in a carriage return alone does one end a line. Else it is a stray.
            head = binary.peek(1 << 16)
            newline = None if len(_LONE_RETURN.findall(head)) > head.count(b"\n") else "\n"
            # Bytes that are not UTF-8 arrive as surrogates, so that the message can give their line.
            with io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape", newline) as file:
                for number, line in enumerate(iter(lambda: file.readline(longest + 1), ""), start=1):
                    if _NOT_TEXT.search(line):
                        raise InputError(f"{path}:{number} is not UTF-8 text; save the file as UTF-8.")
                    if len(line) > longest:
                        raise InputError(
                            f"{path}:{number} is longer than {longest:,} characters; shorten it."
                        )
                    if "\r" in line:
                        line = line.rstrip("\r\n").replace("\r", " ") + "\n"
                    yield number, line.lstrip("\ufeff")  # joining files leaves a BOM in the middle
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{path} is not a whole gzip file; copy it again.") from None


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Wraps code that writes to `path`, so that an error for lack of space names it.

    The system names the file only in errors of `open`, and a disk fills during `write` or `close`.
    """
    try:
        yield
    except OSError as error:
        if error.errno in (*OUT_OF_SPACE, errno.EFBIG):
            error.filename = str(finished(Path(error.filename or path)))
        raise


@contextmanager
def open_to_write(path: Path, mode: str = "wb") -> Iterator[IO[Any]]:
    """Opens a file for writing or appending, with text as UTF-8. A full disk is reported with its path."""
    with writing(path), path.open(mode, encoding=None if "b" in mode else "utf-8") as file:
        yield file


@contextmanager
def replace_file(path: Path, mode: str = "wb") -> Iterator[IO[Any]]:
    """Yields an open file that becomes `path` if the block succeeds, and so is never seen half written."""
    draft = unfinished(path)
    try:
        with open_to_write(draft, mode) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)  # or it would keep a full disk full
        raise


def write_bytes(path: Path, content: bytes) -> None:
    """Writes a file atomically."""
    with replace_file(path) as file:
        file.write(content)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Writes lines atomically, as UTF-8, adding a newline to each."""
    with replace_file(path) as file:
        file.writelines(f"{line}\n".encode(errors="backslashreplace") for line in lines)


def write_info(path: Path, kind: str, **fields: Any) -> None:
    """Writes a JSON file with `fields`, the `kind` of what is stored, and that kind's format version."""
    info = {"format": kind, "version": FORMAT_VERSIONS[kind], **fields}
    write_lines(path, [json.dumps(info, indent=1, ensure_ascii=False)])


def read_info(path: Path, kind: str, fix: str) -> dict[str, Any]:
    """Reads what `write_info` wrote. `fix` tells the user how to get the file if it is missing or damaged."""
    if not path.is_file():
        raise InputError(f"{path if path.parent.is_dir() else path.parent} does not exist; {fix}.")
    try:
        info = json.loads(path.read_bytes())
        found_kind, version = info["format"], int(info["version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; {fix}.") from None
    if found_kind != kind:
        raise InputError(f"{path.parent} is a {found_kind} folder, not a {kind} folder; {fix}.")
    if version > FORMAT_VERSIONS[kind]:
        raise NewerFormat(f"{path} has format version {version}, from a newer Ballast; upgrade Ballast.")
    return info


class NewerFormat(InputError):
    """An error for a file that a newer Ballast wrote.

    The file is sound, so it must not be treated as damaged and replaced.
    """


def unfinished(path: Path) -> Path:
    """Returns the hidden path at which `path` is built before it is renamed into place."""
    return path.with_name(f".{path.name}{UNFINISHED_SUFFIX}")


def finished(path: Path) -> Path:
    """Returns the path that a draft, or a file in one, has once it is renamed into place."""
    return Path(*map(_finished_name, path.parts))


def _finished_name(name: str) -> str:
    is_draft = name.startswith(".") and name.endswith(UNFINISHED_SUFFIX)
    return _finished_name(name[1:].removesuffix(UNFINISHED_SUFFIX)) if is_draft else name


def remove_folder(path: Path) -> None:
    """Deletes a folder, or a link to one, if it exists.

    The folder is renamed first, so that a half-deleted one never keeps its name.
    """
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        doomed = path.with_name(f".{path.name}.old{UNFINISHED_SUFFIX}")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.rename(doomed))


def kind_of(folder: Path) -> str | None:
    """Returns what Ballast has stored in a folder, or None if it has no sound record of Ballast's."""
    try:
        return str(json.loads((folder / INFO_FILE).read_bytes())["format"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def check_kind(path: Path, kind: str) -> None:
    """Raises `InputError` if `path` is a Ballast folder of a kind other than `kind`.

    This guards an --out that the user types, which could by a slip name a model or an experiment.
    """
    if (path / INFO_FILE).exists():
        read_info(path / INFO_FILE, kind, "choose another folder to write to")


def check_replaceable(path: Path) -> None:
    """Raises `InputError` if `path` is a folder with contents that Ballast did not write."""
    if path.exists() and not (path / INFO_FILE).exists() and any(path.iterdir()):
        raise InputError(f"{path} was not written by Ballast, so it is left alone; move it away first.")


def check_apart(source: Path, destination: Path) -> None:
    """Raises `InputError` if `source` is `destination` or lies inside it."""
    if source.resolve().is_relative_to(destination.resolve()):
        raise InputError(
            f"writing {destination} would replace {source}, which is its input; choose another folder."
        )


@contextmanager
def replace_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `path` if the block succeeds. The block writes `INFO_FILE`."""
    check_replaceable(path)
    draft = unfinished(path)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        with writing(path):
            draft.mkdir(parents=True)
            yield draft
        remove_folder(path)
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def digest_of(items: Iterable[object]) -> str:
    """Returns a SHA-256 of the items, each formatted as one line of text."""
    digest = hashlib.sha256()
    for item in items:
        digest.update(f"{item}\n".encode(errors="backslashreplace"))
    return digest.hexdigest()


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
