"""A model as an ONNX file that is checked against torch."""

import importlib.util
import shlex
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ballast.errors import InputError
from ballast.models.acoustic import AcousticModel
from ballast.models.spec import TRIAL_SECONDS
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


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise InputError(
            f"export needs ONNX; run: {shlex.quote(sys.executable)} -m pip install onnx onnxruntime"
        )


def write_onnx(model: AcousticModel, name: str, path: Path) -> None:
    """Traces the model, of the class `name`. Fails unless ONNX Runtime agrees on other shapes."""
    network, frames = _LogProbs(model).eval(), {0: "batch", 1: "output_frames"}
    axes = {
        "features": {0: "batch", 1: "frames"},
        "lengths": {0: "batch"},
        "log_probs": frames,
        "output_lengths": {0: "batch"},
    }
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `_check` tests what the tracer warns of
        try:
            names = {"input_names": list(axes)[:2], "output_names": list(axes)[2:]}
            compat.export_onnx(network, _example(model, TRIAL_SECONDS), path, dynamic_axes=axes, **names)
            _check(network, path)
        except OSError:
            raise  # such as a full disk, for which the model is not to blame
        except Exception as error:  # neither library has one class for its failures
            cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
            raise InputError(
                f"{name} cannot be exported with free batch and time axes ({cause}); "
                "its forward must not loop or branch on shapes or values in Python."
            ) from None


def open_session(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def _example(model: AcousticModel, seconds: Sequence[float]) -> tuple[Tensor, Tensor]:
    lengths = list(map(model.front_end.frames, seconds))
    return model.typical_input(len(lengths), max(lengths)), torch.tensor(lengths)


def _check(network: _LogProbs, path: Path) -> None:
    session = open_session(path)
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
