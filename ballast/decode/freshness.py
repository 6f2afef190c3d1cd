"""What a decode folder is made from, and whether its error rate still holds for those files."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ballast.data.features.freshness import derived_origin, feature_changes
from ballast.decode.graph.folder import SEARCHED_FILES
from ballast.decode.plan import read_plan
from ballast.storage.origins import Change, Origin, follow, sources_of
from ballast.storage.variants import key_of


def decode_origin(folder: Path, model: Path, data: Path, graph: Path | None) -> Origin:
    """Returns the record for `folder`. Its paths are relative, since an experiment may lie at any depth."""
    origin = derived_origin(folder, data, stage=8, always_relative=True)
    files = [model / "model.safetensors", data / "reads.scp"]
    files += [graph / name for name in SEARCHED_FILES] if graph else []
    return replace(origin, sources=origin.sources + sources_of(folder, 8, files, always_relative=True))


def result_changes(folder: Path) -> Iterator[Change]:
    """Yields what has changed under a decode folder, all the way back to the recordings."""
    plan = read_plan(folder)
    if (origin := plan.made_from) is None:
        return
    if origin.data:
        yield from feature_changes(follow(folder, origin.data))
    for change in origin.changes(folder):
        # Another experiment's graph may have taken the name of this one's, which is no change to it.
        if change.source.name not in SEARCHED_FILES or key_of(change.source.parent) == plan.graph_variant:
            yield change
