"""The methods that `Client`, `AsyncClient` and `Segmenter` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from segserve import ros
from segserve.errors import BadInput
from segserve.images import ImageSource
from segserve.options import (
    InstancesOptions,
    Options,
    PartsOptions,
    PriorOptions,
    Prompt,
    PromptOptions,
    SegmentOptions,
)
from segserve.part_results import Parts
from segserve.results import PriorResult, Segmentation


@dataclass(frozen=True)
class Route:
    name: str
    summary: str
    options: type[Options]
    result: type[Segmentation] | type[PriorResult] | type[Parts]
    files: tuple[str, ...] = ("image",)

    @property
    def path(self) -> str:
        return f"/v1/{self.name}"

    def validate(self, fields: Mapping[str, Any]) -> Options:
        try:
            return self.options.model_validate(fields)
        except ValidationError as error:
            raise BadInput.from_validation(error) from None


SEGMENT = Route("segment", "A mask for every object", SegmentOptions, Segmentation)
PROMPT = Route("prompt", "Masks for your points and boxes", PromptOptions, Segmentation)
PRIOR = Route("prior", "A prior's heat map and points", PriorOptions, PriorResult)
INSTANCES = Route("instances", "Masks from the OWIS network alone, without SAM", InstancesOptions, Segmentation)
PARTS = Route("parts", "Doors and drawers, and how they open", PartsOptions, Parts, ("image", "depth"))
ROUTES = (SEGMENT, PROMPT, PRIOR, INSTANCES, PARTS)


class Api[MasksT, PriorT, PartsT]:
    """An image is a path, a file's bytes, a PIL image, an (H, W, 3) uint8 RGB array or a ROS `Image`.

    Keyword options are the fields of the HTTP route with the same name (docs/api.md).
    """

    def segment(self, image: ImageSource, **options: Any) -> MasksT:
        """A mask for every object, best first."""
        return self._call(SEGMENT, SEGMENT.validate(options), image)

    def prompt(
        self,
        image: ImageSource | None = None,
        prompts: Sequence[Prompt | Mapping[str, Any]] = (),
        *,
        image_id: str | None = None,
        **options: Any,
    ) -> MasksT:
        """Masks for points and boxes, in prompt order. `image_id` is `image.id` of an earlier result."""
        return self._call(PROMPT, PROMPT.validate({"prompts": prompts, **options}), image, image_id)

    def prior(self, image: ImageSource, **options: Any) -> PriorT:
        """A prior's heat map, and the points that `segment` would prompt with."""
        return self._call(PRIOR, PRIOR.validate(options), image)

    def instances(self, image: ImageSource, **options: Any) -> MasksT:
        """Coarser masks from the OWIS network alone, in a fraction of the time."""
        return self._call(INSTANCES, INSTANCES.validate(options), image)

    def parts(
        self, image: ImageSource, depth: ImageSource | None = None, intrinsics: Any = None, **options: Any
    ) -> PartsT:
        """Doors and drawers, best first, and how they open (docs/robots.md).

        Args:
            image: if it is a ROS message, its header gives `frame_id` and `stamp`.
            depth: registered to the photo; an array is (H, W) uint16 millimetres or float metres.
            intrinsics: [fx, fy, cx, cy], a 3 x 3 matrix or a ROS `CameraInfo`, of the colour camera.
        """
        fields = ros.header_fields(image, intrinsics, depth) | options
        if ros.is_camera_info(intrinsics):
            intrinsics = ros.intrinsics_of(intrinsics, image)
        elif np.asarray(intrinsics, object).shape == (3, 3):
            intrinsics = np.ravel(intrinsics)[[0, 4, 2, 5]]
        return self._call(PARTS, PARTS.validate({"intrinsics": intrinsics, **fields}), image, depth=depth)

    def _call(
        self,
        route: Route,
        options: Options,
        image: ImageSource | None,
        image_id: str | None = None,
        depth: ImageSource | None = None,
    ) -> Any:
        raise NotImplementedError
