"""Stage 0: says what is installed, and proves that the loss runs on it, and on a GPU the model too."""

import math
import platform
from collections.abc import Iterator

import torch

import ballast
from ballast.config.schema import Config
from ballast.criteria.choice import build_criterion
from ballast.criteria.ctc import Ctc
from ballast.data.batches.batch import Batch
from ballast.data.front_ends.base import FrontEnd
from ballast.errors import InputError
from ballast.guards.step.stepper import Oversight, PlainStepper
from ballast.models.acoustic import AcousticModel
from ballast.models.spec import ModelSpec
from ballast.system import devices, installed, memory
from ballast.train.optim.groups import Optimization
from ballast.train.optim.objective import Objective, StepLoss

_REINSTALL = "if torch does not suit this GPU, install it again with BALLAST_CUDA_ARCH (docs/install.md)"


def check_environment(config: Config) -> Iterator[str]:
    """Yields the report line by line, so that what is known is shown before any failure."""
    yield f"Ballast {ballast.__version__}, Python {platform.python_version()}, torch {torch.__version__}"
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    yield f"GPUs: {', '.join(gpus) or 'none'}"
    yield f"k2: {_k2_version()}"
    if not installed.flashlight_is_installed():
        yield f"Large language models and hotwords need {installed.FLASHLIGHT}"
    device = devices.training_device(config.train.device)
    devices.check_precision(device, config.train.precision)
    criterion = build_criterion(config.criterion, device)
    if isinstance(criterion, Ctc):
        _try_ctc(criterion, device)
    tried = "tried " if isinstance(criterion, Ctc) else ""
    yield f"Loss: {criterion.title}, {tried}on {device.type}"

    # A mistake in the model's settings should not wait until the features have been made.
    spec = ModelSpec.of(config, vocab_size=10)
    model = spec.check(spec.build())
    if device.type != "cpu":
        precision = devices.choose_precision(config.train.precision, device)
        _try_step(config, model, spec.front_end, Objective(config.criterion, criterion), device, precision)
        yield f"Model: {config.model.class_name} took a step in {precision} on {device.type}"


def _try_step(
    config: Config,
    model: AcousticModel,
    front_end: FrontEnd,
    objective: Objective,
    device: torch.device,
    precision: str,
) -> None:
    """Trains on two utterances of noise, which runs the kernels that a wrong build of torch lacks."""
    lengths = torch.tensor([front_end.frames(2), front_end.frames(1)])
    try:
        model.freeze(config.train.freeze)
        optimization = Optimization(model.to(device).train(), config.optim)
        optimization.start_groups(1.0)
        views = torch.randn(objective.views, 2, int(lengths[0]), front_end.dim).to(device).unbind()
        batches = [Batch(["long", "short"], views, lengths, [[2, 3], [4]], seed=0)]
        stepper = PlainStepper(model, optimization.optimizer, precision)
        step = stepper.step(StepLoss(model, objective, batches), batches, Oversight())
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0]
        fix = "use a smaller model" if memory.is_out_of_memory(error) else _REINSTALL
        raise InputError(f"a step of {config.model.class_name} fails on {device} ({cause}); {fix}.") from None
    if not math.isfinite(step.grad_norm):
        raise InputError(
            f"the first step of {config.model.class_name} is not finite in {precision} on {device}; "
            "try train.precision=fp32."
        )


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
