"""How close an engine's outputs are to the original torch model's. Export and start-up judge by the same rules."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segserve.errors import ModelError
from segserve.masks.boxes import box_iou
from segserve.masks.crops import signed_logits
from segserve.runtime.manifest import SAM_GRAPHS

# Runs one graph by name. Resident tensors pass through it untouched.
RunGraph = Callable[[str, dict[str, Any]], Awaitable[dict[str, Any]]]
# Inputs, and the original's outputs under "expected.<name>".
Case = Mapping[str, np.ndarray]

EXPECTED = "expected."
# A figure named *_iou must reach its bound; any other must stay under it.
SERVING_BOUNDS = {"mask_iou": 0.97, "box_iou": 0.9, "confidence_error": 0.03, "relative_error": 0.08}
# In float32 nothing but a fault explains a difference.
EXACT_BOUNDS = {"mask_iou": 0.998, "box_iou": 0.99, "confidence_error": 2e-3, "relative_error": 2e-3}
COMPARED_DETECTIONS = 10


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
    if "boxes" in expected:
        return _compare_detections(outputs, expected)
    if len(unit) == 1:
        return {"relative_error": float(np.max([_relative_error(outputs[k], v) for k, v in expected.items()]))}
    ious, errors = [], []
    for group in sorted(key.removeprefix("points") for key in case if key.startswith("points")):
        decoded = await run(unit[1], {"points": case[f"points{group}"], "labels": case[f"labels{group}"], **outputs})
        ours, theirs = signed_logits(decoded["logits"]) >= 0, expected[f"masks{group}"]
        ious.append((((ours & theirs).sum((2, 3)) + 1) / ((ours | theirs).sum((2, 3)) + 1)).ravel())
        errors.append(np.abs(decoded["confidence"] - expected[f"confidence{group}"]).ravel())
    return {"mask_iou": float(np.concatenate(ious).mean()), "confidence_error": float(np.concatenate(errors).mean())}


def require(unit: tuple[str, ...], figures: Mapping[str, float], bounds: Mapping[str, float] = SERVING_BOUNDS) -> None:
    """Raise unless the figures are within bounds. NaN is not."""
    for name, value in figures.items():
        if not (value >= bounds[name] if name.endswith("_iou") else value <= bounds[name]):
            raise ModelError(f"{' + '.join(unit)} does not match the original model: {name} is {value:.3g}")


def worst(results: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {
        key: float((np.min if key.endswith("_iou") else np.max)([row[key] for row in results])) for key in results[0]
    }


def _compare_detections(ours: Mapping[str, np.ndarray], theirs: Case) -> dict[str, float]:
    """Detections with nearly equal scores change places, so the original's best are matched by their boxes."""
    best = np.flatnonzero(theirs["scores"] > 0)[:COMPARED_DETECTIONS]
    overlaps = box_iou(theirs["boxes"][best, None], ours["boxes"])
    twins = overlaps.argmax(1)
    errors = [np.abs(ours[key][twins] - theirs[key][best]).mean() for key in ("scores", "masks")]
    return {"box_iou": float(overlaps.max(1).mean()), "confidence_error": float(np.max(errors))}


def _relative_error(ours: np.ndarray, theirs: np.ndarray) -> float:
    if ours.shape != theirs.shape:
        return np.inf
    theirs = theirs.astype(np.float32)
    return float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-12))
