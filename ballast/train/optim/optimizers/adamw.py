"""AdamW."""

from typing import Any

import torch

from ballast.config.schema import OptimConfig
from ballast.system import compat


class AdamW(torch.optim.AdamW):
    """torch's AdamW with a β2 of 0.98, fused where torch can."""

    def __init__(self, groups: list[dict[str, Any]], config: OptimConfig) -> None:
        super().__init__(groups, config.lr, betas=(config.momentum, 0.98), **compat.fused_if_possible(groups))
