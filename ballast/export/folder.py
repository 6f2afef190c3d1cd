"""The folder that `ballast export` writes: ONNX, with its tokens and the settings of its features."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from ballast.data.corpus.utterances import Utterance
from ballast.decode.graph.compile import Graph
from ballast.decode.graph.folder import TENSORS_FILE
from ballast.decode.plan import Weights
from ballast.decode.recogniser import Recogniser
from ballast.decode.results import dev_plan
from ballast.decode.searcher import graph_for
from ballast.errors import InputError
from ballast.export import sherpa
from ballast.export.int8 import INT8_FILE, describe_change, quantise
from ballast.export.onnx import ONNX_FILE, require_onnx, write_onnx
from ballast.models.saved import SavedModel
from ballast.storage.files import (
    INFO_FILE,
    check_apart,
    check_kind,
    read_info,
    remove_folder,
    replace_folder,
    write_info,
)
from ballast.storage.tensors import tensors_digest
from ballast.system.extras import MissingExtra


def export_model(
    folder: Path, out: Path, graph: Path | None = None, int8_on: Sequence[Utterance] | None = None
) -> list[str]:
    """Exports the model in `folder` to `out`, and returns some lines on what it wrote.

    `graph` goes along for sherpa-onnx; by default, that with which stage 8 decoded dev. With `int8_on`, it
    also writes a quantised model, and tries it on those utterances.
    """
    require_onnx()
    check_kind(out, "export")
    check_apart(folder, out)
    saved, lines = (
        SavedModel.load(folder),
        [f"Wrote {out / ONNX_FILE}, for which ONNX Runtime agrees with torch."],
    )
    model = saved.build()
    with replace_folder(out) as draft:
        write_onnx(model, saved.model_config.class_name, draft / ONNX_FILE)
        if int8_on is not None:
            quantise(draft / ONNX_FILE, draft / INT8_FILE)
            recognise = Recogniser(saved, torch.device("cpu"))
            lines.append(describe_change(recognise, draft / ONNX_FILE, draft / INT8_FILE, int8_on))
        lines.append(_add_sherpa(draft, out, saved, folder, graph))
        saved.lang.save(draft)  # which writes an INFO_FILE of its own, replaced below
        write_info(
            draft / INFO_FILE,
            "export",
            features=saved.front_end.export_settings(),
            subsampling=model.subsampling,
            criterion=saved.criterion,
            blank=0 if saved.is_ctc else None,
            tokens=saved.lang.config.kind,
            text=saved.lang.text.to_dict(),
            weights=tensors_digest(saved.weights),
        )
    return lines


def _add_sherpa(draft: Path, out: Path, saved: SavedModel, folder: Path, named: Path | None) -> str:
    plan, compiled, why_no_graph = dev_plan(folder, "graph"), None, ""
    try:
        # Stage 8 records the graph's path from the work directory, where stage 9 runs too.
        if graph := named or (Path(plan.graph) if plan and plan.graph else None):
            graph = graph_for(plan, saved.lang, graph)
            if graph.is_dir() and not (graph / TENSORS_FILE).exists():
                raise InputError(f"k2 has not compiled {graph}; see graph.engine in docs/decoding.md.")
            compiled = Graph.load(graph, saved.lang)
    except InputError as error:
        if named:
            raise
        why_no_graph = f", as {error}" if graph and graph.is_dir() else "; add --graph DIR."
    if obstacle := sherpa.obstacle_to_sherpa(saved, has_graph=compiled is not None):
        return f"There is no folder for sherpa-onnx, as {obstacle}."
    sherpa.write_sherpa(draft / sherpa.SHERPA_FOLDER, saved, sorted(draft.glob("*.onnx")))
    try:
        if compiled:
            weights = plan.chosen if plan and plan.chosen else Weights()
            sherpa.write_graph(draft / sherpa.SHERPA_FOLDER, compiled, weights)
    except MissingExtra as error:
        if named:
            raise
        why_no_graph = f", as {error}"
    script = shlex.quote(str(out / sherpa.SHERPA_FOLDER / "transcribe.py"))
    usage = f"For sherpa-onnx: pip install sherpa-onnx soundfile; python3 {script} a.wav"
    return f"{usage}\nIt has no language model{why_no_graph}" if why_no_graph else usage


def remove_stale_export(folder: Path, out: Path) -> bool:
    """Deletes the export in `out` if it is of other weights than the model's. Returns whether it did."""
    try:
        exported = read_info(out / INFO_FILE, "export", "").get("weights")
        is_stale = exported is not None and exported != tensors_digest(SavedModel.load(folder).weights)
    except InputError:  # there is no export, or no model to compare it with
        return False
    if is_stale:
        remove_folder(out)
    return is_stale
