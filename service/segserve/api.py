"""The methods that `Client`, `AsyncClient` and `Segmenter` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from segserve.errors import BadInput
from segserve.images import ImageSource
from segserve.options import InstancesOptions, Options, PriorOptions, Prompt, PromptOptions, SegmentOptions
from segserve.results import PriorResult, Segmentation

MasksT = TypeVar("MasksT")
PriorT = TypeVar("PriorT")


@dataclass(frozen=True)
class Route:
    name: str
    summary: str
    options: type[Options]
    result: type[Segmentation] | type[PriorResult]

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
ROUTES = (SEGMENT, PROMPT, PRIOR, INSTANCES)


class Api(Generic[MasksT, PriorT]):
    """An image is a path, a file's bytes, a PIL image or an (H, W, 3) uint8 RGB array.

    Keyword options are the fields of the HTTP route with the same name (docs/api.md).
    """

    def segment(self, image: ImageSource, **options: Any) -> MasksT:
        """A mask for every object, best first."""
        return self._call(SEGMENT, SEGMENT.validate(options), image, None)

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
        return self._call(PRIOR, PRIOR.validate(options), image, None)

    def instances(self, image: ImageSource, **options: Any) -> MasksT:
        """Coarser masks from the OWIS network alone, in a fraction of the time."""
        return self._call(INSTANCES, INSTANCES.validate(options), image, None)

    def _call(self, route: Route, options: Options, image: ImageSource | None, image_id: str | None) -> Any:
        raise NotImplementedError
