"""The training loop that our small networks share. It resumes after a kill, and uses a GPU if there is one."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from segserve.batch import console, track
from segserve.errors import BadInput, ModelError
from segserve.files import replacing
from segserve_training.workers import in_workers

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SAVE_EVERY_S = 20


def fast_precision() -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    native = torch.cuda.is_bf16_supported(False) if DEVICE.type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=native)


@dataclass(frozen=True)
class Plan:
    """`identity` is anything else that must be the same for a saved run to be continued."""

    examples: int
    epochs: float
    batch_size: int
    seed: int
    state_path: Path
    identity: str

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.examples // self.batch_size)

    @property
    def steps(self) -> int:
        return max(1, round(self.epochs * self.steps_per_epoch))

    def batch(self, step: int) -> list[int]:
        epoch, place = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, epoch]).permutation(self.examples)
        return order.take(range(place * self.batch_size, (place + 1) * self.batch_size), mode="wrap").tolist()


def train(
    model: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    losses: Callable[[Any], dict[str, Tensor]],
    plan: Plan,
    should_stop: Callable[[dict[str, Any]], bool] = lambda _: False,
    prepare: Callable[[list[int], np.random.Generator], Any] | None = None,
) -> dict[str, Any]:
    """Minimise the sum of `losses`, with a short warm-up and a linear decay.

    `losses` gets the indices of a batch's examples, or what `prepare` makes of them, on workers if there are any.
    `should_stop` is asked after each epoch. It may keep notes in its argument; they survive a kill, and are returned.
    """
    rates = [group["lr"] for optimiser in optimisers for group in optimiser.param_groups]
    first, notes = _restore(model, optimisers, plan)
    recent: list[list[float]] = []
    saved = time.monotonic()
    steps = range(first, plan.steps)
    batches = in_workers(partial(_prepared, prepare, plan), steps) if prepare else map(plan.batch, steps)
    for step, batch in zip(track(steps, "Training"), batches, strict=True):
        factor = min((step + 1) / min(50, plan.steps / 10 + 1), 1, (plan.steps - step) / (0.7 * plan.steps))
        for group, rate in zip((g for optimiser in optimisers for g in optimiser.param_groups), rates, strict=True):
            group["lr"] = rate * factor
        torch.manual_seed(plan.seed * 1_000_003 + step)
        model.train().zero_grad()
        parts = losses(batch)
        values = torch.stack(list(parts.values()))
        if not values.isfinite().all():
            raise ModelError(f"the loss is not finite at step {step}")
        values.sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 10)
        for optimiser in optimisers:
            optimiser.step()
        recent.append(values.tolist())
        if (step + 1) % plan.steps_per_epoch == 0 or step + 1 == plan.steps:
            means = ", ".join(f"{name} {mean:.3f}" for name, mean in zip(parts, np.mean(recent, 0), strict=True))
            console.print(f"Step {step + 1} of {plan.steps}: {means}")
            recent.clear()
            if should_stop(notes):
                break
        if time.monotonic() - saved > SAVE_EVERY_S:
            state = {"plan": repr(plan), "step": step + 1, "notes": notes, "model": model.state_dict()}
            with replacing(plan.state_path) as draft, draft.open("wb") as file:
                torch.save(state | {"optimisers": [optimiser.state_dict() for optimiser in optimisers]}, file)
            saved = time.monotonic()
    model.eval()
    return notes


def _prepared(prepare: Callable[[list[int], np.random.Generator], Any], plan: Plan, step: int) -> Any:
    return prepare(plan.batch(step), np.random.default_rng([plan.seed, 1, step]))


def _restore(model: nn.Module, optimisers: Sequence[torch.optim.Optimizer], plan: Plan) -> tuple[int, dict[str, Any]]:
    if not plan.state_path.exists():
        return 0, {}
    state = torch.load(plan.state_path, DEVICE, weights_only=True)
    if state["plan"] != repr(plan):
        raise BadInput(f"{plan.state_path} is an unfinished run with other data or options: delete it, or change --out")
    model.load_state_dict(state["model"])
    for optimiser, saved in zip(optimisers, state["optimisers"], strict=True):
        optimiser.load_state_dict(saved)
    console.print(f"Resuming at step {state['step']}")
    return state["step"], state["notes"]
