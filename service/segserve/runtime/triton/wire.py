"""The messages between the gateway and the composite model: a JSON header and raw arrays, as one byte tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from segserve.masks.crops import MaskCrop
from segserve.runtime.protocol import SamMask

COMPOSITE, REQUEST, REPLY = "segserve", "request", "reply"
PROTOCOL = 2  # a gateway uses only replicas that speak its own

Message = tuple[dict[str, Any], list[np.ndarray]]


def pack(header: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> np.ndarray:
    text = to_json([header, [(array.dtype.str, array.shape) for array in arrays]])
    text += b" " * (-len(text) % 8)  # keeps the first array aligned
    parts = [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)]
    return np.concatenate(parts + [array.reshape(-1).view(np.uint8) for array in map(np.ascontiguousarray, arrays)])


def unpack(data: np.ndarray) -> Message:
    end = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header, layouts = from_json(data[8:end].tobytes())
    arrays = []
    for dtype, shape in layouts:
        start, end = end, end + np.dtype(dtype).itemsize * math.prod(shape)
        arrays.append(data[start:end].view(dtype).reshape(shape))
    return header, arrays


def masks_to_message(masks: Sequence[SamMask]) -> Message:
    rows = [(m.crop.origin_xy, m.crop.extent_wh, m.prompt, m.confidence, m.stability) for m in masks]
    return {"masks": rows}, [mask.crop.logits for mask in masks]


def masks_from_message(header: dict[str, Any], arrays: list[np.ndarray]) -> list[SamMask]:
    return [
        SamMask(MaskCrop(logits, tuple(origin), tuple(extent)), *rest)
        for (origin, extent, *rest), logits in zip(header["masks"], arrays, strict=True)
    ]
