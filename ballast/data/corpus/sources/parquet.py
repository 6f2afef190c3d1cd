"""Parquet files, as Hugging Face stores its data sets: with paths, or with the audio inside."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ballast.data.corpus.sources.json_lists import Record, corpus_from_records
from ballast.data.corpus.sources.reading import Reading
from ballast.data.corpus.utterances import Corpus
from ballast.errors import InputError
from ballast.storage.files import digest_of, open_to_write
from ballast.system.extras import import_extra

_ROWS_AT_ONCE = 64


def read_parquet(files: Sequence[Path], reading: Reading) -> Corpus:
    """Reads a corpus from the shards of one data set, and unpacks the audio that they hold."""
    records = (record for file in files for record in _records(file, reading.unpack_to))
    return corpus_from_records(files[0], records, reading)


def _records(path: Path, unpack_to: Path | None) -> Iterator[tuple[Record, str]]:
    parquet = import_extra("pyarrow.parquet", str(path))
    try:
        batches = parquet.ParquetFile(path, buffer_size=1 << 20).iter_batches(
            _ROWS_AT_ONCE, use_threads=False
        )
        for number, record in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            for key, value in list(record.items()):
                held = {"bytes": value} if isinstance(value, bytes) and key == "audio" else value
                if isinstance(held, dict) and held.get("bytes"):
                    # Paths beside it are those of the machine on which the data set was made.
                    record = {k: v for k, v in record.items() if k not in (key, "path", "file")}
                    record["audio_filepath"] = str(_unpack(held, path, number, unpack_to))
                    break
            yield record, f"row {number} of {path}"
    except import_extra("pyarrow", str(path)).ArrowException as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}); copy it again.") from None


def _unpack(audio: dict[str, Any], shard: Path, number: int, unpack_to: Path | None) -> Path:
    if unpack_to is None:
        raise InputError(f"{shard} holds its audio inside; `ballast audit` unpacks it into a data directory.")
    name = PurePosixPath(str(audio.get("path") or "").replace("\\", "/")).name[-100:].replace("\0", "")
    name = name if name.strip(".") else f"{shard.stem}-{number}.wav"
    folder = unpack_to.absolute() / f"{shard.stem}-{digest_of([shard.resolve()])[:8]}"
    path = folder / str(number) / name  # rows may share a name
    # Stage 2 takes a file with a new date for new audio.
    if not path.is_file() or path.read_bytes() != audio["bytes"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_to_write(path) as file:
            file.write(audio["bytes"])
    return path
