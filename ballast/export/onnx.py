"""A model as ONNX, with its tokens and the settings of its features."""

import importlib.util
import shlex
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ballast import compat
from ballast.data.front_ends.filterbank import Filterbank
from ballast.decode.recogniser import is_ctc, subsampling_of
from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel
from ballast.storage.files import INFO_FILE, check_apart, check_kind, replace_folder, write_info

ONNX_FILE = "model.onnx"
_TRACED, _CHECKED = [203, 150], [[331, 97, 260], [120]]  # frames of the utterances of a batch


class _LogProbs(nn.Module):
    def __init__(self, model: AcousticModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, lengths = self.model(features, lengths)
        return logits.log_softmax(dim=2), lengths


def export_model(folder: Path, out: Path) -> None:
    """Writes nothing unless ONNX Runtime then agrees with torch, on other shapes than were traced."""
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError(
            f"export needs ONNX; run: {shlex.quote(sys.executable)} -m pip install onnx onnxruntime"
        )
    check_kind(out, "export")
    check_apart(folder, out)
    saved = SavedModel.load(folder)
    model, name = saved.build(), saved.model_config.class_name
    network, frames = _LogProbs(model).eval(), {0: "batch", 1: "output_frames"}
    axes = {
        "features": {0: "batch", 1: "frames"},
        "lengths": {0: "batch"},
        "log_probs": frames,
        "output_lengths": {0: "batch"},
    }
    with replace_folder(out) as draft, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the check below answers the tracer's doubts
        try:
            names = {"input_names": list(axes)[:2], "output_names": list(axes)[2:]}
            compat.export_onnx(
                network, _example(model, _TRACED), draft / ONNX_FILE, dynamic_axes=axes, **names
            )
            _check(network, draft / ONNX_FILE)
        except Exception as error:  # neither library has one class for its failures
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise InputError(
                f"{name} cannot be exported with free batch and time axes ({cause}); "
                "its forward must not loop or branch on shapes or values in Python."
            ) from None
        saved.lang.save(draft)  # which writes an INFO_FILE of its own, replaced below
        features = None if saved.features_given else Filterbank(saved.feature_config).settings()
        text = {"tokens": saved.lang.config.kind, "text": saved.lang.text.to_dict()}
        outputs = {
            "subsampling": subsampling_of(model),
            "criterion": saved.criterion,
            "blank": 0 if is_ctc(saved) else None,
        }
        write_info(draft / INFO_FILE, "export", features=features, **outputs, **text)


def _example(model: AcousticModel, lengths: list[int]) -> tuple[Tensor, Tensor]:
    shape = (len(lengths), max(lengths), len(model.feature_mean))
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return model.feature_mean + model.feature_std * noise, torch.tensor(lengths)


def _check(network: _LogProbs, path: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    for lengths in _CHECKED:
        inputs = _example(network.model, lengths)
        expected, frames = (tensor.numpy() for tensor in network(*inputs))
        found, found_frames = session.run(None, {"features": inputs[0].numpy(), "lengths": inputs[1].numpy()})
        is_alike = found.shape == expected.shape and np.array_equal(frames, found_frames)
        if not is_alike or not all(
            np.allclose(ours[:count], theirs[:count], rtol=1e-2, atol=1e-2)
            for ours, theirs, count in zip(expected, found, frames, strict=True)
        ):
            raise ValueError(f"ONNX Runtime differs from torch for {lengths} frames")
