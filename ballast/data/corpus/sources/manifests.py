"""Manifests in JSON, and among them lhotse's, whose recordings and supervisions are objects of their own.

lhotse's are read as plain JSON, so that a problem comes with its line and one bad cut stops nothing.
"""

from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from ballast.data.corpus.directory import command_from_here
from ballast.data.corpus.findings import Finding
from ballast.data.corpus.paths import choose_base, locate
from ballast.data.corpus.sources.columns import Columns
from ballast.data.corpus.sources.json_lists import Record, Records, corpus_from_records, read_records
from ballast.data.corpus.sources.reading import Reading, gather
from ballast.data.corpus.utterances import Corpus, Segment, Utterance, as_id
from ballast.errors import InputError, some_of


class _Unsupported(Exception):
    """An error for a cut whose audio lhotse would have to make on the fly. The message says how."""


def find_manifest(folder: Path) -> Path | None:
    """Returns the folder's lhotse supervisions manifest, or else its cuts manifest, or None."""
    for kind in ("supervisions", "cuts"):
        if found := sorted(folder.glob(f"*{kind}*.jsonl*")) or sorted(folder.glob(f"*{kind}*.json*")):
            if len(found) > 1:
                raise InputError(
                    f"{folder} has several manifests ({some_of(p.name for p in found)}); name one."
                )
            return found[0]
    return None


def read_manifest(path: Path, reading: Reading) -> Corpus:
    """Reads a corpus from a manifest, whose format is recognised from the keys of its first object."""
    rest = read_records(path)
    head = list(islice(rest, 1))
    first, records = head[0][0] if head else {}, chain(head, rest)
    if "sources" in first:
        supervisions = _sibling(path, "recordings", "supervisions")
        return _read_lhotse(supervisions, read_records(supervisions), records, reading)
    if "recording_id" in first and "path" not in Columns(list(first), reading.config.columns).fields:
        return _read_lhotse(
            path, records, read_records(_sibling(path, "supervisions", "recordings")), reading
        )
    if "supervisions" in first or "tracks" in first:
        return _read_lhotse(path, records, None, reading)
    return corpus_from_records(path, records, reading)


def _sibling(path: Path, kind: str, other_kind: str) -> Path:
    sibling = path.with_name(path.name.replace(kind, other_kind))
    if sibling == path or not sibling.is_file():
        raise InputError(
            f"{path} holds lhotse {kind}; put a file of the same name, with '{other_kind}', beside it."
        )
    return sibling


def _read_lhotse(path: Path, records: Records, recordings: Records | None, reading: Reading) -> Corpus:
    """Reads lhotse manifests, making one utterance of each supervision.

    `records`, which are those of `path`, are supervisions if `recordings` is given, and otherwise cuts.
    """
    by_id = {record.get("id"): record for record, _ in recordings or ()}
    listed, findings = [], []
    for record, origin in records:
        try:
            if recordings is not None:
                listed.append((_supervised(record, by_id.get(record["recording_id"]), 0.0), origin))
                continue
            if "recording" not in record:
                raise _Unsupported(f"is a {record.get('type', 'cut')} without a recording of its own")
            if not record["supervisions"]:
                findings.append(
                    Finding(as_id(record["id"]), "no_text", "dropped", f"{origin} has no supervision")
                )
            listed += [
                (_supervised(s, record["recording"], record["start"]), origin) for s in record["supervisions"]
            ]
        except _Unsupported as error:
            findings.append(Finding(as_id(record.get("id")), "unsupported", "dropped", f"{origin} {error}"))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"{origin} is not as lhotse writes it ({error!r}); export it again.") from None
    paths = (str(item.audio) for item, _ in listed if isinstance(item.audio, Path))
    base = choose_base(paths, [Path.cwd(), path.parent, *list(path.absolute().parents)[1:3]])
    located = (
        (replace(item, audio=locate(base, str(item.audio))) if isinstance(item.audio, Path) else item, origin)
        for item, origin in listed
    )
    return gather(located, findings, reading)


def _supervised(supervision: Record, recording: Record | None, offset: float) -> Utterance:
    utt = as_id(supervision["id"])
    utterance = Utterance(
        utt, None, str(supervision.get("text") or ""), as_id(supervision.get("speaker") or utt)
    )
    if recording is None:
        return utterance
    if changes := [
        change["name"] for change in recording.get("transforms") or [] if change["name"] != "Resample"
    ]:
        raise _Unsupported(f"needs the transform {changes[0]}")
    wanted = supervision.get("channel", 0)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    source = next((s for s in recording["sources"] if set(wanted) <= set(s["channels"])), None)
    if source is None or source["type"] not in ("file", "command"):
        raise _Unsupported("has audio that is not one file or command")
    audio = (
        Path(source["source"]) if source["type"] == "file" else command_from_here(source["source"].strip())
    )
    channel = source["channels"].index(wanted[0]) if len(wanted) == 1 < len(source["channels"]) else None
    start, duration = round(float(offset + supervision["start"]), 6), float(supervision["duration"])
    if start == 0 and channel is None and abs(duration - recording["duration"]) < 0.001:
        return replace(utterance, audio=audio, stated_seconds=duration)
    segment = Segment(start, round(start + duration, 6), channel, as_id(recording["id"]))
    return replace(utterance, audio=audio, segment=segment)
