"""The folder of an export that sherpa-onnx runs as it is."""

from pathlib import Path

import numpy as np

from ballast.decode.graph.compile import Graph
from ballast.decode.plan import Weights
from ballast.models.saved import SavedModel
from ballast.storage.files import write_bytes, write_lines
from ballast.system.extras import import_extra
from ballast.text.lang import BLANK, SPACE, WORD_START, Lang

SHERPA_FOLDER, GRAPH_FILE = "sherpa", "graph.fst"
_SCRIPT = '''#!/usr/bin/env python3
"""Prints the words of audio files. It needs only: pip install sherpa-onnx soundfile"""

import argparse
from pathlib import Path

import sherpa_onnx
import soundfile

here = Path(__file__).parent
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("audio", nargs="+")
parser.add_argument("--int8", action="store_true", help="use model.int8.onnx")
parser.add_argument("--greedy", action="store_true", help="do not use graph.fst")
args = parser.parse_args()
has_graph = (here / "graph.fst").exists() and not args.greedy
graph = {{"ctc_graph": str(here / "graph.fst")}} if has_graph else {{}}
words = (here / "words.txt").read_text(encoding="utf-8").split()[::2] if has_graph and {has_phones} else []
recognizer = sherpa_onnx.OfflineRecognizer.from_zipformer_ctc(
    model=str(here / ("model.int8.onnx" if args.int8 else "model.onnx")),
    tokens=str(here / "tokens.txt"),
    sample_rate={rate},
    feature_dim={bins},
    **graph,
)
for path in args.audio:
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    stream = recognizer.create_stream()
    stream.accept_waveform(rate, samples.mean(axis=1))
    recognizer.decode_stream(stream)
    found = [words[label] for label in stream.result.words] if words else stream.result.text.split()
    print(path, " ".join(found), sep="\\t")
'''


def obstacle_to_sherpa(saved: SavedModel, has_graph: bool) -> str | None:
    """Returns why sherpa-onnx cannot run the model, if it cannot."""
    if not saved.is_ctc or saved.features_given or saved.feature_config.kind != "filterbank":
        return "it runs only CTC models of filterbanks"
    if saved.lang.config.kind == "phone" and not has_graph:
        return "it spells phones as words only through a graph that k2 has compiled (graph.engine=k2)"
    return None


def write_sherpa(folder: Path, saved: SavedModel, networks: list[Path]) -> None:
    """Writes the ONNX files `networks` into `folder` as sherpa-onnx takes them, with tokens and a script."""
    import onnx

    folder.mkdir()
    for path in networks:
        network = onnx.load(str(path))
        # It takes the number of tokens from this axis.
        network.graph.output[0].type.tensor_type.shape.dim[2].dim_value = len(saved.lang.tokens)
        write_bytes(folder / path.name, network.SerializeToString())
    write_lines(folder / "tokens.txt", (f"{token} {label}" for label, token in enumerate(_spelt(saved.lang))))
    features, has_phones = saved.feature_config, saved.lang.config.kind == "phone"
    script = _SCRIPT.format(rate=features.sample_rate, bins=features.num_bins, has_phones=has_phones)
    write_bytes(folder / "transcribe.py", script.encode())
    (folder / "transcribe.py").chmod(0o755)


def _spelt(lang: Lang) -> list[str]:
    """Returns the tokens as sherpa-onnx joins them, which is without spaces, but with one for each mark."""
    if lang.config.kind in ("word", "phone"):
        return [BLANK, *(WORD_START + token for token in lang.tokens[1:])]
    return [WORD_START if token == SPACE else token for token in lang.tokens]


def write_graph(folder: Path, graph: Graph, weights: Weights) -> None:
    """Writes k2's graph for OpenFst, with the weights built in, since sherpa-onnx has no setting for them."""
    kaldifst = import_extra("kaldifst", "exporting a graph", "export")
    sources, targets, labels, scores = graph.arcs.numpy().T
    splits, words = graph.word_splits.tolist(), graph.word_labels.tolist()
    costs = -weights.lm_weight * np.ascontiguousarray(scores).view(
        np.float32
    ) + weights.word_penalty * np.diff(splits)
    fst = kaldifst.StdVectorFst()
    for _ in range(targets.max() + 1):
        fst.add_state()
    fst.start = 0
    fst.set_final(int(targets.max()), 0.0)
    arcs = zip(sources.tolist(), targets.tolist(), labels.tolist(), costs.tolist(), strict=True)
    for place, (source, target, label, cost) in enumerate(arcs):
        # Its inputs are the classes plus 1. So k2's -1, into the final state, becomes an epsilon.
        *earlier, last = words[splits[place] : splits[place + 1]] or [0]
        for word in earlier:
            fst.add_arc(source, kaldifst.StdArc(0, word, 0.0, source := fst.add_state()))
        fst.add_arc(source, kaldifst.StdArc(label + 1, last, cost, target))
    if not fst.write(str(folder / GRAPH_FILE)):
        raise OSError(f"cannot write {folder / GRAPH_FILE}")
    write_lines(folder / "words.txt", (f"{word} {label}" for label, word in enumerate(graph.words)))
