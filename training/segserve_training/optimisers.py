"""Muon for the hidden convolutions, which it trains in fewer steps than Adam does; AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

from segserve_training.loop import fast_precision

MOMENTUM = 0.95
ADAM_RMS = 0.2  # of a typical AdamW update; matching it lets both optimisers share a learning rate
ADAPTER_RATE = 3e-4
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def muon_and_adam(model: nn.Module, rate: float, decay: float) -> list[torch.optim.Optimizer]:
    hidden = [m.weight for m in model.modules() if isinstance(m, nn.Conv2d) and m.bias is None and m.in_channels > 3]
    others = [parameter for parameter in model.parameters() if not any(parameter is weight for weight in hidden)]
    adam = torch.optim.AdamW(others, lr=rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    return [Muon(hidden, {"lr": rate, "weight_decay": decay}), adam]


def adam_for_adapters(adapters: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(adapters.parameters(), lr=ADAPTER_RATE, betas=(0.9, 0.98), weight_decay=0.01, fused=True)


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum. torch's own takes no convolutions, and computes in bfloat16 even where that is slow."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                update = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).flatten(1)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                rate = group["lr"] * ADAM_RMS * max(update.shape) ** 0.5
                weight.sub_(_orthogonal(update).reshape(weight.shape), alpha=rate)


def _orthogonal(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    with fast_precision():
        for _ in range(5):
            gram = matrix @ matrix.T
            matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix
