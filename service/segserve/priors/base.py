"""What a prior is: a way to look at a photo and say where objects may be."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from segserve.errors import BadInput
from segserve.images import Photo, fit, resize
from segserve.runtime.manifest import ModelInfo, Quality
from segserve.runtime.protocol import Runtime
from segserve.settings import Settings
from segserve.threads import in_thread
from segserve.timing import stage

MAP_SIDE = 640  # the paper's lengths are pixels of a COCO photo, so every map has this long side
BLANK_LEVELS = 10
QUICK_BYTES = 2 << 20  # to resize


@dataclass
class Scene:
    """One photo, and the runtime that works on it. `models` collects the labels of the models that took part."""

    photo: Photo
    runtime: Runtime
    settings: Settings
    models: dict[str, str] = field(default_factory=dict)
    quality: Quality = "best"

    @property
    def map_wh(self) -> tuple[int, int]:
        return fit(self.photo.size_wh, MAP_SIDE)

    @cached_property
    def small(self) -> np.ndarray:
        """(h, w, 3) uint8 RGB at the map's size."""
        return resize(self.photo.pixels, self.map_wh)

    @cached_property
    def is_blank(self) -> bool:
        """Whether the photo is one colour, give or take noise. SAM finds shapes even there."""
        if np.ptp(cv2.blur(self.photo.pixels[::16, ::16, 1], (5, 5))) > 2 * BLANK_LEVELS:  # nearly every photo
            return False
        smooth = cv2.blur(self.small, (5, 5))
        return all(np.ptp(channel) <= BLANK_LEVELS for channel in cv2.split(smooth))

    def model(self, name: str) -> ModelInfo:
        if name not in self.runtime.models:
            command = f"segserve export --{name} CHECKPOINT"
            raise BadInput(f"this needs the {name} model: add it with `{command}`, then restart", "prior")
        self.models[name] = self.runtime.models[name].label
        return self.runtime.models[name]

    async def infer(self, name: str, *outputs: str, graph: str | None = None) -> list[np.ndarray]:
        """Run a network on the photo, stretched to its input. `graph` names another size of it."""
        info = self.model(name)
        size_wh = (self.runtime.models[graph] if graph else info).image_wh
        with stage(name):
            image = await in_thread(resize, self.photo.pixels, size_wh, unless=self.photo.pixels.size <= QUICK_BYTES)
            results = await self.runtime.infer(graph or name, image, outputs)
        return [results[output] for output in outputs]

    def to_map(self, values: np.ndarray) -> np.ndarray:
        """Stretch an (h, w) array to the map's size, and scale it to a maximum of 1."""
        heat = np.maximum(cv2.resize(values.astype(np.float32), self.map_wh), 0)
        peak = heat.max()
        return heat / peak if peak > 1e-6 else np.zeros_like(heat)


@dataclass(frozen=True)
class Guess:
    """A prior's answer.

    Attributes:
        heat: (h, w) float32 from 0 to 1, at the map's size.
        points_xy: (N, 2) fractions of the photo, if the prior names its points itself instead of having them drawn.
    """

    heat: np.ndarray
    points_xy: np.ndarray | None = None


class Prior:
    """Subclasses implement `look`, and may change the sampling defaults."""

    samples = 50
    floor = 0.3
    prune_radius = 10

    async def look(self, scene: Scene, samples: int) -> Guess:
        raise NotImplementedError
