"""What pipelines may ask of the models, wherever those run."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from segserve.masks.crops import MaskCrop
from segserve.runtime.manifest import ModelInfo, Quality


@dataclass(frozen=True)
class SamRequest:
    """Prompts for one image.

    Attributes:
        key: names the image and its owner in the embedding cache.
        prompts: one (T, 3) list of [x, y, label] each, as `sam_inputs.prompt_tokens` makes them.
        extent_wh: the fraction of the network's input that the photo fills.
        image: (S, S, 3) uint8, or None to rely on the cache.
        min_confidence: drop masks under this predicted IoU, and empty ones. None keeps every mask.
        nms_iou: drop duplicates, and sort by `SamMask.quality`. None keeps prompt order.
        max_side: drop masks that are longer than this fraction of the network's input. Small ones cost far less.
    """

    key: str
    quality: Quality
    prompts: list[list[list[float]]]
    extent_wh: tuple[float, float]
    image: np.ndarray | None = None
    masks_per_prompt: int = 1
    min_confidence: float | None = None
    nms_iou: float | None = None
    max_side: float = 1


@dataclass(frozen=True)
class SamMask:
    """`prompt` is an index into the request's prompts, `confidence` SAM's predicted IoU."""

    crop: MaskCrop
    prompt: int
    confidence: float
    stability: float

    @property
    def quality(self) -> float:
        return self.confidence * self.stability


class Runtime(Protocol):
    """One release of the models, in one place."""

    @property
    def models(self) -> Mapping[str, ModelInfo]: ...

    async def infer(self, model: str, image: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        """Run a network on one (H, W, 3) uint8 image. The outputs have no batch axis."""

    async def sam(self, request: SamRequest) -> list[SamMask]:
        """Raises `ImageNotCached` if the request has no image and the cache has no embedding."""


class Backend(AbstractAsyncContextManager[Any], Protocol):
    """Chooses the runtime for each job. A job stays on one, so it never mixes releases."""

    @property
    def ready(self) -> bool:
        """Whether the models have really answered."""

    @property
    def replicas(self) -> int:
        """How many runtimes can take work."""

    def describe(self) -> dict[str, Any]:
        """The body of `/v1/models`."""

    async def run[T](self, image_id: str, job: Callable[[Runtime], Awaitable[T]]) -> T: ...


def describe_models(models: Mapping[str, ModelInfo], engines: Mapping[str, str]) -> dict[str, Any]:
    """Each model's source and parity, with the engine and precision (`engines` has "openvino-bf16") in use."""
    return {
        name: info.model_dump(include={"source", "version", "checkpoint", "family", "parity"})
        | dict(zip(("engine", "precision"), engines[name].split("-"), strict=True))
        for name, info in models.items()
    }
