"""Stage 0: says what is installed, and proves that the loss runs on it."""

import math
import platform
from collections.abc import Iterator

import torch

import ballast
from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.criteria.ctc import Ctc
from ballast.errors import InputError
from ballast.models.spec import ModelSpec
from ballast.system import devices, installed


def check_environment(config: Config) -> Iterator[str]:
    """Yields the report line by line, so that what is known is shown before any failure."""
    yield f"Ballast {ballast.__version__}, Python {platform.python_version()}, torch {torch.__version__}"
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    yield f"GPUs: {', '.join(gpus) or 'none'}"
    yield f"k2: {_k2_version()}"
    if not installed.flashlight_is_installed():
        yield f"Large language models and hotwords need {installed.FLASHLIGHT}"
    device = devices.pick_device(config.train.device)
    devices.check_precision(device, config.train.precision)
    criterion = build_criterion(config.criterion, device)
    if isinstance(criterion, Ctc):
        _try_ctc(criterion, device)
    tried = "tried " if isinstance(criterion, Ctc) else ""
    yield f"Loss: {criterion.title}, {tried}on {device.type}"

    # A mistake in the model's settings should not wait until the features have been made.
    spec = ModelSpec.of(config, vocab_size=10)
    spec.check(spec.build())


def _try_ctc(criterion: Ctc, device: torch.device) -> None:
    # Three of the nine paths through two frames of three equally likely classes spell the target.
    logits = torch.zeros(1, 2, 3, device=device, requires_grad=True)
    fix = installed.k2_fix_command()
    try:
        loss = criterion(logits, torch.tensor([2]), [[1]]).sum()
        loss.backward()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{criterion.title} fails on {device} ({cause}); run: {fix}") from None
    if not math.isclose(loss.item(), math.log(3), rel_tol=1e-4):
        raise InputError(f"{criterion.title} gave {loss.item()} in place of ln 3; run: {fix}")


def _k2_version() -> str:
    if not installed.k2_is_installed():
        return "not installed, so torch's CTC loss takes the place of its FSA-based one"
    return installed.versions().get("k2", "installed, as a build without package metadata")
