"""The criterion that the configuration names."""

import torch

from ballast.config.classes import import_class
from ballast.config.schema import CriterionConfig
from ballast.criteria.base import Criterion
from ballast.criteria.ctc import Ctc, K2Ctc, TorchCtc
from ballast.criteria.flipflop import FlipFlop
from ballast.errors import InputError
from ballast.system.installed import k2_is_installed

BUILT_IN: dict[str, type[Criterion]] = {"ctc": Ctc, "flipflop": FlipFlop}  # type: ignore[type-abstract]


def find_criterion_class(name: str) -> type[Criterion]:
    """Returns the built-in criterion class of that name, or imports a user's."""
    return import_class("criterion.class", name, BUILT_IN, Criterion)  # type: ignore[type-abstract]


def build_criterion(config: CriterionConfig, device: torch.device) -> Criterion:
    """Builds the configured criterion for `device`.

    For CTC, the backend `auto` means k2 wherever it is installed. A broken k2 is an error, not a reason to
    fall back to torch.
    """
    if config.class_name == "ctc":
        wants_k2 = config.backend == "k2" or (config.backend == "auto" and k2_is_installed())
        return K2Ctc(device) if wants_k2 else TorchCtc(device)
    found = find_criterion_class(config.class_name)
    if missing := sorted(found.__abstractmethods__):
        raise InputError(f"{config.class_name} lacks {', '.join(missing)}; a criterion needs that.")
    if config.backend not in ("auto", found.backend):
        raise InputError(
            f"criterion.class={config.class_name} is computed by {found.backend} only; "
            "set criterion.backend=auto, or criterion.class=ctc."
        )
    return found(device)
