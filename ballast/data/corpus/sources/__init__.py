"""Reads a corpus in any of the forms that users have. Nothing here writes to it."""

from pathlib import Path

from ballast.data.corpus.directory import read_data_dir
from ballast.data.corpus.sources.folders import read_folder
from ballast.data.corpus.sources.manifests import find_manifest, read_json_lines
from ballast.data.corpus.sources.spreadsheets import read_spreadsheet
from ballast.data.corpus.utterances import Corpus
from ballast.errors import InputError


def read_source(source: Path) -> Corpus:
    """Reads a corpus from a Kaldi data directory, a folder of audio, a manifest or a spreadsheet."""
    corpus = _read_any(source)
    if not corpus.utterances:
        why = f" ({corpus.findings[0].detail})" if corpus.findings else ""
        raise InputError(f"{source} has no utterance with a transcript{why}; check that it is complete.")
    return corpus


def _read_any(source: Path) -> Corpus:
    if not source.exists():
        raise InputError(f"{source} does not exist; check the path.")
    if source.is_dir():
        if any((source / name).is_file() for name in ("text", "wav.scp", "feats.scp")):
            if not (source / "text").is_file():
                raise InputError(f"{source} is a Kaldi data directory without `text`; add the transcripts.")
            return read_data_dir(source)
        manifest = find_manifest(source)
        return read_json_lines(manifest) if manifest else read_folder(source)
    suffix = Path(source.name.lower().removesuffix(".gz")).suffix
    if suffix in (".csv", ".tsv"):
        return read_spreadsheet(source)
    if suffix in (".json", ".jsonl", ".ndjson", ".list"):
        return read_json_lines(source)
    raise InputError(
        f"cannot tell what {source} is; name a Kaldi data directory, a folder of audio, "
        "or a .jsonl, .json, .list, .csv or .tsv file."
    )
