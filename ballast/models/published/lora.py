"""Low-rank adaptation (LoRA; Hu et al., 2021), which trains a small change to each frozen matrix."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LoraLinear(nn.Module):
    """A linear layer plus a product of two thin matrices, which starts at zero.

    The layer's own weights keep their names, so that they load from a model without LoRA.
    """

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.lora_down = nn.Parameter(torch.randn(rank, layer.in_features) * layer.in_features**-0.5)
        self.lora_up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, frames: Tensor) -> Tensor:
        change = F.linear(F.linear(frames, self.lora_down), self.lora_up)
        return F.linear(frames, self.weight, self.bias) + change


def add_lora(blocks: nn.Module, rank: int) -> None:
    """Gives every linear layer within `blocks` a low-rank change."""
    for parent in list(blocks.modules()):
        if type(parent).__name__ != "WavLMAttention":  # it reads its layers' weights, and never calls them
            for name, child in list(parent.named_children()):
                if isinstance(child, nn.Linear):
                    setattr(parent, name, LoraLinear(child, rank))


def merge_lora(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Returns the weights of the same model without LoRA."""
    merged = dict(weights)
    for layer in [name.removesuffix("lora_up") for name in weights if name.endswith(".lora_up")]:
        change = merged.pop(f"{layer}lora_up") @ merged.pop(f"{layer}lora_down")
        merged[f"{layer}weight"] = merged[f"{layer}weight"] + change
    return merged
