"""Quantises an exported model to 8 bits, and measures what that changes."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from ballast.data.corpus.bad_audio import BadAudio
from ballast.data.corpus.utterances import Utterance
from ballast.decode.recogniser import Recogniser
from ballast.export.onnx import open_session
from ballast.text.scoring import compare_transcripts

INT8_FILE = "model.int8.onnx"
_NOISE_SECONDS, _SMALLEST_FILTER = 20, 32


def quantise(source: Path, target: Path) -> None:
    """Stores the weights as int8. Matrix products also compute in it, but convolutions would be slower so."""
    import onnx
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)  # it advises on steps that only other kinds of quantising need
    try:
        kinds = ["MatMul", "LSTM"]
        quantize_dynamic(
            source, target, kinds, per_channel=True, reduce_range=True, weight_type=QuantType.QInt8
        )
    finally:
        logging.disable(logging.NOTSET)
    network = onnx.load(str(target))
    kernels = {node.input[1] for node in network.graph.node if node.op_type == "Conv"}
    for stored in [each for each in network.graph.initializer if each.name in kernels]:
        kernel, name = onnx.numpy_helper.to_array(stored), stored.name
        if kernel[0].size >= _SMALLEST_FILTER:
            scales = (
                np.abs(kernel).max(axis=tuple(range(1, kernel.ndim)), keepdims=True).clip(min=1e-12) / 127
            )
            stored.CopyFrom(
                onnx.numpy_helper.from_array((kernel / scales).round().astype(np.int8), f"{name}.int8")
            )
            network.graph.initializer.append(onnx.numpy_helper.from_array(scales, f"{name}.scales"))
            # ONNX Runtime works these out once, as it loads the model.
            cast = onnx.helper.make_node("Cast", [stored.name], [f"{name}.steps"], to=onnx.TensorProto.FLOAT)
            network.graph.node.insert(
                0, onnx.helper.make_node("Mul", [*cast.output, f"{name}.scales"], [name])
            )
            network.graph.node.insert(0, cast)
    onnx.save(network, str(target))


def describe_change(recognise: Recogniser, whole: Path, small: Path, utterances: Sequence[Utterance]) -> str:
    """Runs both files on the utterances, or on noise if none can be read, and says how they differ."""
    sessions, lang = [open_session(whole), open_session(small)], recognise.lang
    differing, texts = list[np.ndarray](), [dict[str, str](), dict[str, str]()]

    def run(utt: str, features: np.ndarray) -> None:
        inputs = {"features": features[None].astype(np.float32), "lengths": np.array([len(features)])}
        outputs = [
            scores[0, : lengths[0]] for scores, lengths in (each.run(None, inputs) for each in sessions)
        ]
        differing.append(outputs[0].argmax(axis=1) != outputs[1].argmax(axis=1))
        for found, scores in zip(texts, outputs, strict=True):
            found[utt] = recognise.best_path(torch.from_numpy(scores)).text

    for utterance in utterances:
        with suppress(BadAudio):
            if (features := recognise.features_of(utterance)).shape[0] >= recognise.front_end.frames(0.1):
                run(utterance.id, features)
    references = {item.id: lang.normalise(item.text) for item in utterances if item.id in texts[0]}
    if not references:
        run(
            "noise", recognise.saved.build().typical_input(recognise.front_end.frames(_NOISE_SECONDS)).numpy()
        )
    size = f"{INT8_FILE} has {small.stat().st_size / whole.stat().st_size:.0%} of the size"
    where = f"{len(references)} utterances" if references else "noise (for speech, add --compare-on SRC)"
    share = np.concatenate(differing).mean()
    change = f"{size}. On {where}, it changes the best token of {share:.2%} of the frames"
    if not any(references.values()):
        return f"{change}."
    before, after = (compare_transcripts(references, found, lang.text.score_by).total.rate for found in texts)
    return f"{change}, and the greedy WER from {before:.2f} to {after:.2f}."
