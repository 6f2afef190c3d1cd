"""A model as ONNX, with its tokens and the settings of its features."""

import importlib.util
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.saved import SavedModel
from ballast.models.spec import TRIAL_SECONDS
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
from ballast.system import compat

ONNX_FILE = "model.onnx"
_CHECKED_SECONDS = [(3.31, 0.97, 2.6), (1.2,)]  # utterance lengths of batches unlike the traced one


class _LogProbs(nn.Module):
    """The network that is exported: the model, followed by a log-softmax."""

    def __init__(self, model: AcousticModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        logits, lengths, _ = self.model(features, lengths)
        return logits.log_softmax(dim=2), lengths


def export_model(folder: Path, out: Path) -> None:
    """Exports the model in `folder` to `out` as ONNX, with its tokens and the settings of its features.

    It writes nothing unless ONNX Runtime agrees with torch, on other shapes than were traced.
    """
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
        warnings.simplefilter("ignore")  # `_check` tests what the tracer warns of
        try:
            names = {"input_names": list(axes)[:2], "output_names": list(axes)[2:]}
            compat.export_onnx(
                network, _example(model, TRIAL_SECONDS), draft / ONNX_FILE, dynamic_axes=axes, **names
            )
            _check(network, draft / ONNX_FILE)
        except OSError:
            raise  # such as a full disk, for which the model is not to blame
        except Exception as error:  # neither library has one class for its failures
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise InputError(
                f"{name} cannot be exported with free batch and time axes ({cause}); "
                "its forward must not loop or branch on shapes or values in Python."
            ) from None
        saved.lang.save(draft)  # which writes an INFO_FILE of its own, replaced below
        features = saved.front_end.export_settings()
        text = {"tokens": saved.lang.config.kind, "text": saved.lang.text.to_dict()}
        outputs = {
            "subsampling": model.subsampling,
            "criterion": saved.criterion,
            "blank": 0 if saved.is_ctc else None,
        }
        write_info(
            draft / INFO_FILE,
            "export",
            features=features,
            **outputs,
            **text,
            weights=tensors_digest(saved.weights),
        )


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


def _example(model: AcousticModel, seconds: Sequence[float]) -> tuple[Tensor, Tensor]:
    lengths = list(map(model.front_end.frames, seconds))
    return model.typical_input(len(lengths), max(lengths)), torch.tensor(lengths)


def _check(network: _LogProbs, path: Path) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    for seconds in _CHECKED_SECONDS:
        inputs = _example(network.model, seconds)
        expected, frames = (tensor.numpy() for tensor in network(*inputs))
        found, found_frames = session.run(None, {"features": inputs[0].numpy(), "lengths": inputs[1].numpy()})
        is_alike = found.shape == expected.shape and np.array_equal(frames, found_frames)
        if not is_alike or not all(
            np.allclose(ours[:count], theirs[:count], rtol=1e-2, atol=1e-2)
            for ours, theirs, count in zip(expected, found, frames, strict=True)
        ):
            raise ValueError(f"ONNX Runtime differs from torch for {inputs[1].tolist()} frames")
