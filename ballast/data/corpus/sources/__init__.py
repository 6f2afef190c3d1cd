"""Reads a corpus in any of the forms that users have. Nothing here writes to it."""

from collections import Counter
from pathlib import Path

from ballast.data.corpus.audio import AUDIO_SUFFIXES, list_files
from ballast.data.corpus.directory import read_data_dir, read_recordings
from ballast.data.corpus.sources.folders import Folder
from ballast.data.corpus.sources.json_lists import is_json
from ballast.data.corpus.sources.manifests import find_manifest, read_manifest
from ballast.data.corpus.sources.pairing import plain_name
from ballast.data.corpus.sources.parquet import read_parquet
from ballast.data.corpus.sources.reading import Reading
from ballast.data.corpus.sources.spreadsheets import read_spreadsheet
from ballast.data.corpus.sources.timed import TIMED_SUFFIXES
from ballast.data.corpus.utterances import Corpus
from ballast.errors import InputError, some_of

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LIST_SUFFIXES = (".csv", ".tsv", ".psv", ".list", ".parquet", *_JSON_SUFFIXES)
_USUAL_LISTS = ("metadata.csv", "metadata.jsonl", "validated.tsv")  # LJSpeech, Hugging Face, Common Voice
_ADVICE = {
    (".xlsx", ".xls", ".ods", ".numbers"): "is a workbook; save its sheet as 'CSV UTF-8', and name that",
    (".tar", ".tgz", ".zip", ".7z", ".rar"): "is an archive; unpack it, and name its folder",
    (".doc", ".docx", ".odt", ".pdf", ".rtf"): "is a document; save it as plain UTF-8 text beside its audio",
    (".arrow",): "is a cache of Hugging Face's; write the data set with its to_parquet(), and name that",
}


def read_source(source: Path, reading: Reading | None = None) -> Corpus:
    """Reads a corpus from a Kaldi data directory, a folder of audio, a list, or one recording."""
    corpus = _read_any(source, reading or Reading())
    if not corpus.utterances:
        why = f" ({corpus.findings[0].detail})" if corpus.findings else ""
        raise InputError(f"{source} has no utterance with a transcript{why}; check that it is complete.")
    return corpus


def is_list(path: Path) -> bool:
    """Returns whether a file is named as a list of utterances is."""
    return _suffix_of(path) in (*LIST_SUFFIXES, ".txt")


def _read_any(source: Path, reading: Reading) -> Corpus:
    if not source.exists():
        raise InputError(f"{source} does not exist; check the path.")
    if source.is_dir():
        return _read_folder(source, reading)
    suffix = _suffix_of(source)
    if suffix == ".parquet":
        return read_parquet([source], reading)
    if suffix in _JSON_SUFFIXES or (suffix in (".list", ".txt") and is_json(source)):
        return read_manifest(source, reading)
    if is_list(source):
        return read_spreadsheet(source, reading)
    if suffix in AUDIO_SUFFIXES or suffix in TIMED_SUFFIXES:
        return _read_with_namesakes(source.absolute(), reading)
    if advice := _advice_for(source):
        raise InputError(f"{source} {advice}.")
    raise InputError(
        f"cannot tell what {source} is; name a Kaldi data directory, a folder of audio, a recording, "
        f"or a list that ends in {' '.join(LIST_SUFFIXES)}."
    )


def _read_folder(source: Path, reading: Reading) -> Corpus:
    if any((source / name).is_file() for name in ("text", "wav.scp", "feats.scp")):
        return _read_kaldi(source, reading)
    if manifest := find_manifest(source):
        return read_manifest(manifest, reading)
    files = list_files(folder := source.absolute())
    recordings = Folder(folder, files, reading)
    if recordings.has_transcripts:
        return recordings.corpus()
    lists = [path for path in files if path.parent == folder and _suffix_of(path) in LIST_SUFFIXES]
    if usual := [path for path in lists if path.name in _USUAL_LISTS]:
        return _read_any(usual[0], reading)
    if shards := [path for path in files if path.suffix.lower() == ".parquet"]:
        # Hugging Face names them SPLIT-00000-of-00002.parquet, or keeps a folder for each split.
        if len({(path.parent, path.stem.rstrip("0123456789").partition("-")[0]) for path in shards}) > 1:
            names = some_of((str(path.relative_to(folder)) for path in shards), 4)
            raise InputError(f"{source} has several data sets ({names}); name a file, or a folder with one.")
        return read_parquet(shards, reading)
    if recordings.names and reading.as_documents and not any(map(_advice_for, files)):
        return recordings.corpus()
    kinds = Counter(path.suffix.lower() or "without a suffix" for path in files).most_common()
    found = some_of((f"{count} {suffix}" for suffix, count in kinds), 5) or "nothing"
    if lists:
        hint = f"name a list such as {lists[0]}"
    elif advised := next(filter(_advice_for, files), None):
        hint = f"{advised.name} {_advice_for(advised)}"
    else:
        hint = "put a .txt of the same name beside each audio file"
    lacking = "transcript for its audio" if recordings.names else "audio file"
    raise InputError(f"{source} has no {lacking} (its files: {found}); {hint}.")


def _read_kaldi(source: Path, reading: Reading) -> Corpus:
    if not (source / "text").is_file():
        if reading.as_documents:
            return read_recordings(source)
        raise InputError(f"{source} is a Kaldi data directory without `text`; add the transcripts.")
    corpus = read_data_dir(source)
    if not (reading.as_documents and (source / "wav.scp").is_file()):
        return corpus
    lacking = {finding.utt for finding in corpus.findings if finding.reason == "no_text"}
    more = [utterance for utterance in read_recordings(source).utterances if utterance.id in lacking]
    findings = [finding for finding in corpus.findings if finding.reason != "no_text"]
    return Corpus(sorted(corpus.utterances + more, key=lambda utterance: utterance.id), findings)


def _read_with_namesakes(path: Path, reading: Reading) -> Corpus:
    """Reads one recording with its transcript, or one timed transcript with its audio."""
    is_audio, stem = path.suffix.lower() in AUDIO_SUFFIXES, plain_name(path.name)
    beside = list_files(path.parent) if path.suffix.lower() == ".stm" else sorted(path.parent.iterdir())
    others = [
        other
        for other in beside
        if (other.suffix.lower() in AUDIO_SUFFIXES) != is_audio
        and (
            path.suffix.lower() == ".stm"
            or plain_name(other.name).partition(".")[0] == stem.partition(".")[0]
        )
    ]
    corpus = Folder(path.parent, [path, *others], reading).corpus()
    beside_the_point = "no_audio" if is_audio else "no_text"  # the others are no part of the source
    findings = [item for item in corpus.findings if item.reason != beside_the_point]
    return Corpus([item for item in corpus.utterances if is_audio or item.segment], findings)


def _suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _advice_for(path: Path) -> str:
    return next((advice for suffixes, advice in _ADVICE.items() if _suffix_of(path) in suffixes), "")
