"""The shapes that a GPU engine is built for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from segserve.options import MAX_POINTS
from segserve.runtime.manifest import ModelInfo

GPU_PROMPT_BATCH = 32
MAX_BATCH = 4
COMMON_TOKEN_COUNTS = (2, 3)  # one point, or one box
# The least, usual and greatest size of each named axis. A prompt has its points, two box corners and one pad.
AXES = {
    "batch": (1, 1, MAX_BATCH),
    "prompts": (1, GPU_PROMPT_BATCH, GPU_PROMPT_BATCH),
    "tokens": (2, 3, MAX_POINTS + 3),
}


def some_prompts(inputs: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    return {**inputs, "points": inputs["points"][rows], "labels": inputs["labels"][rows]}


def padded(inputs: Mapping[str, Any], size: int) -> dict[str, Any]:
    """A decoder's inputs with their prompts repeated up to `size`: engines are fastest on few, fixed shapes."""
    return some_prompts(inputs, np.arange(size) % len(inputs["labels"]))


def shape_profiles(info: ModelInfo) -> dict[str, str]:
    """TensorRT's "min", "opt" and "max" shapes, each as `name:1x2x3,name:...`; empty if no axis varies."""
    varying = {name: spec.shape for name, spec in info.inputs.items() if any(axis in AXES for axis in spec.shape)}
    return {
        bound: ",".join(
            f"{name}:" + "x".join(str(AXES[axis][place] if isinstance(axis, str) else axis) for axis in shape)
            for name, shape in varying.items()
        )
        for place, bound in enumerate(("min", "opt", "max"))
        if varying
    }
