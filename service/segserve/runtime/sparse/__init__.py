"""SAM's decoder for CPUs: tokens from a sample of the embedding's cells, then logits only along the masks' outlines."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from segserve.masks.crops import signed_logits
from segserve.runtime.choice import SAM2_MARGIN, SAM2_MAX_UNSURE, Wish
from segserve.runtime.engines import Session
from segserve.runtime.sparse.sampling import cells_to_read, sample_cells
from segserve.runtime.sparse.tracing import BATCH, Canvas

BAND = 0.238  # the logit at two steps from zero
PLAINLY, MIN_WITNESSES = 1.5, 12  # times SAM 2's bar, and sampled cells in that band


class SparseDecoder:
    """Has the whole decoder's inputs and outputs, but masks that were not wished for may be empty."""

    def __init__(self, reader: Session, painter: Session, side: int) -> None:
        self._reader, self._painter, self._side = reader, painter, side

    def __call__(self, inputs: Mapping[str, Any], wish: Wish) -> dict[str, np.ndarray]:
        prompts, side = list(zip(inputs["points"], inputs["labels"], strict=True)), self._side
        count = max(cells_to_read(*prompt, wish) for prompt in prompts)
        cells, log_areas = map(np.stack, zip(*(sample_cells(*prompt, side, count) for prompt in prompts), strict=True))
        read = self._reader({**inputs, "cells": cells, "log_areas": log_areas})
        confidence, sketches = read.pop("confidence"), signed_logits(read.pop("sketch"))
        maps = {name: inputs[name] for name in ("pixels", "medium", "fine") if name in inputs}
        logits, unsure = np.zeros((len(prompts), 4, 4 * side, 4 * side), np.uint8), np.zeros(len(prompts))
        for n, prompt in enumerate(prompts):
            paint = partial(self._paint, maps | {name: values[n : n + 1] for name, values in read.items()})
            canvas, grids = Canvas(paint, side, cells[n], sketches[n], *prompt), {}
            if wish.hinges_on_first and any(wish.choices(confidence[n], share) for share in (0, 1)):
                if not (share := plainly_unsure(sketches[n, 0], np.exp(log_areas[n]))):
                    grids = canvas.trace([0])
                    share = unsure_share(grids[0])
                unsure[n] = share
            grids |= canvas.trace([k for k in wish.choices(confidence[n], unsure[n]) if k not in grids], wish.max_side)
            for k, grid in grids.items():
                logits[n, k] = grid.view(np.uint8) ^ np.uint8(128)
        return {"logits": logits, "confidence": confidence, "unsure": unsure}

    def _paint(self, inputs: dict[str, Any], cells: np.ndarray) -> np.ndarray:
        batches = [self._painter(inputs | {"cells": batch})["logits"][0] for batch in cells.reshape(-1, 1, BATCH)]
        return signed_logits(np.concatenate(batches, 1)).reshape(4, len(cells), 16)


def unsure_share(steps: np.ndarray, area: Callable[[np.ndarray], Any] = np.count_nonzero) -> float:
    """SAM 2 counts logits within its margin of zero. A wider band, counted at less weight, is less noisy."""
    close = area(_is_near_zero(steps)) * SAM2_MARGIN / BAND
    return float(close / max(area(steps >= 0) + close / 2, 1))


def plainly_unsure(sketch: np.ndarray, areas: np.ndarray) -> float | None:
    """The share, if the sketch alone shows that it is too high. Such soft masks cost the most to trace."""
    share = unsure_share(sketch, areas.dot)
    return share if share > PLAINLY * SAM2_MAX_UNSURE and _is_near_zero(sketch).sum() >= MIN_WITNESSES else None


def _is_near_zero(steps: np.ndarray) -> np.ndarray:
    return (steps + np.int8(2)).view(np.uint8) < 4
