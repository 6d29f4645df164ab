"""Low-rank changes to a backbone's linear layers (LoRA): a fine-tuned backbone in a few megabytes."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

PREFIX = "adapters."  # of their names in a head's checkpoint


class LowRank(nn.Module):
    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.up @ self.down


def add_adapters(backbone: nn.Module, rank: int) -> nn.ModuleList:
    """Freeze the backbone, and give each linear layer a trainable change, which starts at zero."""
    adapters = nn.ModuleList()
    for layer in _linear_layers(backbone.requires_grad_(False)):
        adapters.append(LowRank(layer.out_features, layer.in_features, rank).to(layer.weight.device))
        parametrize.register_parametrization(layer, "weight", adapters[-1])
    return adapters


@torch.no_grad()
def merge_adapters(backbone: nn.Module, checkpoint: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Add a checkpoint's adapters, if it has any, to the backbone's own weights. Returns its other tensors."""
    if any(name.startswith(PREFIX) for name in checkpoint):
        for number, layer in enumerate(_linear_layers(backbone)):
            up, down = (checkpoint[f"{PREFIX}{number}.{name}"].to(layer.weight) for name in ("up", "down"))
            layer.weight.addmm_(up, down)
    return {name: tensor for name, tensor in checkpoint.items() if not name.startswith(PREFIX)}


def _linear_layers(backbone: nn.Module) -> list[nn.Linear]:
    return [module for module in backbone.modules() if isinstance(module, nn.Linear)]
