"""How close an engine's outputs are to the original torch model's. Export and start-up judge by the same rules."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from segserve.errors import ModelError
from segserve.runtime.manifest import SAM_GRAPHS

# Runs one graph by name. Resident tensors pass through it untouched.
RunGraph = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]
# Inputs, and the original's outputs under "expected.<name>".
Case = Mapping[str, np.ndarray]

EXPECTED = "expected."
MIN_MASK_IOU = 0.97
MAX_ERRORS = {"confidence_error": 0.03, "relative_error": 0.08}


def units(names: Iterable[str]) -> list[tuple[str, ...]]:
    """Group graphs as they are checked and loaded: a SAM encoder with its decoder, any other alone."""
    pairs = {name: pair for pair in SAM_GRAPHS.values() for name in pair}
    return list(dict.fromkeys(pairs.get(name, (name,)) for name in names))


def load_case(path: Path) -> Case:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


async def measure(unit: tuple[str, ...], case: Case, run: RunGraph) -> dict[str, float]:
    """Run a unit on a case, and compare."""
    outputs = await run(unit[0], {"image": case["image"]})
    expected = {key.removeprefix(EXPECTED): value for key, value in case.items() if key.startswith(EXPECTED)}
    if len(unit) == 1:
        return {"relative_error": float(np.max([_relative_error(outputs[k], v) for k, v in expected.items()]))}
    ious, errors = [], []
    for group in sorted(key.removeprefix("points") for key in case if key.startswith("points")):
        decoded = await run(unit[1], {"points": case[f"points{group}"], "labels": case[f"labels{group}"], **outputs})
        ours, theirs = decoded["logits"] >= 0, expected[f"masks{group}"]
        ious.append((((ours & theirs).sum((2, 3)) + 1) / ((ours | theirs).sum((2, 3)) + 1)).ravel())
        errors.append(np.abs(decoded["confidence"] - expected[f"confidence{group}"]).ravel())
    return {"mask_iou": float(np.concatenate(ious).mean()), "confidence_error": float(np.concatenate(errors).mean())}


def require(unit: tuple[str, ...], figures: Mapping[str, float]) -> None:
    """Raise unless the figures are within bounds. NaN is not."""
    for name, value in figures.items():
        if not (value >= MIN_MASK_IOU if name == "mask_iou" else value <= MAX_ERRORS[name]):
            raise ModelError(f"{' + '.join(unit)} does not match the original model: {name} is {value:.3g}")


def _relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        return np.inf
    theirs = theirs.astype(np.float32)
    return float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-12))
