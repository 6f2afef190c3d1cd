"""Downloads and unpacks a corpus archive, with resume, a checksum and a progress bar."""

import shutil
import ssl
import tarfile
import time
import zlib
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from tqdm import tqdm

from ballast.errors import InputError, warn
from ballast.storage.files import INFO_FILE, digest_of, file_digest, open_to_write, replace_folder, write_info

_TIMEOUT_SECONDS = 60
_PAUSES = (2, 10, 30, 60)  # seconds, after each attempt in a row that got no further
_PASSING_REFUSALS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_MD5_LENGTH = 32


@dataclass(frozen=True)
class Archive:
    """A tar file with a single top folder.

    `checksum` is the file's SHA-256, or its MD5 where the publisher gives that. For an archive that its
    server packs anew on request, give `covers`, glob patterns under the top folder; `checksum` is then
    `content_digest` of those files. `nested` is a glob pattern of archives inside, to unpack in turn.
    """

    url: str
    checksum: str
    covers: tuple[str, ...] = ()
    nested: str | None = None


def download_corpus(archive: Archive, folder: Path) -> None:
    """Unpacks the archive's top folder as `folder`, unless that has been done."""
    if (folder / INFO_FILE).exists():
        print(f"{folder} is already downloaded.")
        return
    partial = folder.with_name(f"{folder.name}.tar.part")
    with replace_folder(folder) as draft:
        print(f"Downloading {archive.url}", flush=True)
        _fetch(archive.url, partial)
        if not _unpack_if_sound(archive, partial, draft):
            partial.unlink()
            raise InputError(
                f"the download from {archive.url} failed its checksum and was deleted; "
                "run again, or pass a copy of the corpus with --corpus DIR."
            )
        write_info(draft / INFO_FILE, "download", url=archive.url, checksum=archive.checksum)
    partial.unlink()


def content_digest(folder: Path, patterns: tuple[str, ...]) -> str:
    """Returns a SHA-256 of the names and contents of the files in `folder` that match `patterns`."""
    names = sorted(path.relative_to(folder).as_posix() for glob in patterns for path in folder.glob(glob))
    return digest_of(f"{file_digest(folder / name)}  {name}" for name in names)


def _fetch(url: str, partial: Path) -> None:
    partial.touch()
    furthest, pauses = partial.stat().st_size, iter(_PAUSES)
    while True:
        try:
            return _fetch_rest(url, partial)
        except (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError, ValueError) as error:
            reason = getattr(error, "reason", None) or error
            if (size := partial.stat().st_size) > furthest:
                furthest, pauses = size, iter(_PAUSES)
            elif _can_pass(error) and (pause := next(pauses, None)):
                warn(f"cannot download {url} ({reason}); trying again in {pause} s.")
                time.sleep(pause)
            else:
                raise InputError(
                    f"cannot download {url} ({reason}); "
                    "run again to resume, or pass a copy of the corpus with --corpus DIR."
                ) from None


def _can_pass(error: Exception) -> bool:
    """Returns whether waiting could help, which it cannot with a wrong address or certificate."""
    if isinstance(error, HTTPError):
        return error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _PASSING_REFUSALS
    reason = error.reason if isinstance(error, URLError) else error
    # urllib gives a text as the reason for an unknown scheme. A certificate's error is a ValueError.
    return not isinstance(reason, str | ValueError | FileNotFoundError)


def _fetch_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size
    request = Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch; the checksum judges what we have
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        have = 0  # the server cannot resume, and sends everything
    length = response.headers.get("Content-Length")
    total = have + int(length) if length else None
    bar = tqdm(total=total, initial=have, unit="B", unit_scale=True, disable=None)
    with response, bar, open_to_write(partial, "ab" if have else "wb") as file:
        while block := response.read(1 << 16):
            file.write(block)
            bar.update(len(block))
    if total is not None and partial.stat().st_size < total:
        raise ConnectionError("the connection closed early")


def _unpack_if_sound(archive: Archive, path: Path, folder: Path) -> bool:
    algorithm = "md5" if len(archive.checksum) == _MD5_LENGTH else "sha256"
    if not archive.covers and file_digest(path, algorithm) != archive.checksum:
        return False
    try:
        _unpack(path, folder, skip_levels=1)
        for inner in list(folder.glob(archive.nested)) if archive.nested else []:
            _unpack(inner, inner.parent, skip_levels=0)
            inner.unlink()
    except (tarfile.TarError, EOFError, zlib.error):
        return False
    return not archive.covers or content_digest(folder, archive.covers) == archive.checksum


def _unpack(path: Path, folder: Path, skip_levels: int) -> None:
    with tarfile.open(path) as tar:
        for member in tar:
            parts = PurePosixPath(member.name.lstrip("/")).parts[skip_levels:]
            # Plain files only, and none outside the folder: this may not have been verified yet.
            if member.isfile() and parts and ".." not in parts and (source := tar.extractfile(member)):
                target = folder.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with open_to_write(target) as file:
                    shutil.copyfileobj(source, file)
