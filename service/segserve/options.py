"""The fields of each request besides the image. HTTP, Python and the CLI all validate with these."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from segserve.runtime.manifest import Quality

MAX_PROMPTS = 1024  # the default of SEGSERVE_MAX_PROMPTS
MAX_POINTS = 64  # in one prompt
MAX_SAMPLES = 4096
MAX_MASKS = 4096

PriorName = Literal["auto", "dino", "unet", "vocus2", "contour", "superpixel", "deepgaze", "cam", "grid", "dist"]
MaskFormat = Literal["rle", "polygon", "png"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Intrinsics = tuple[float, float, float, float]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True)


class Prompt(Options):
    """What to segment: points, a box, or both. Coordinates are pixels of the upright image."""

    points: list[tuple[float, float]] | None = Field(None, max_length=MAX_POINTS)
    """[[x, y], ...]"""
    labels: list[Literal[0, 1]] | None = Field(None, max_length=MAX_POINTS)
    """For each point, 1 if it is on the object (the default) and 0 if it is not."""
    box: tuple[float, float, float, float] | None = None
    """[x0, y0, x1, y1]"""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.points and self.box is None:
            raise ValueError("a prompt needs `points` or a `box`")
        if self.labels is not None and len(self.labels) != len(self.points or []):
            raise ValueError(f"there are {len(self.points or [])} `points` but {len(self.labels)} `labels`")
        if self.box is not None and (self.box[0] >= self.box[2] or self.box[1] >= self.box[3]):
            raise ValueError(f"`box` {list(self.box)} is inverted or empty: give [x0, y0, x1, y1], x0 < x1, y0 < y1")
        return self


class QualityOptions(Options):
    quality: Quality = "best"
    """`best` runs SAM at 1024 pixels and the `dino` prior at 448; `fast` at half of each."""


class PriorOptions(QualityOptions):
    prior: PriorName = "auto"
    """Where to look for objects."""
    samples: int | None = Field(None, ge=1, le=MAX_SAMPLES)
    """How many points to prompt with (the paper's S). The default depends on the prior."""
    prune_radius: int | None = Field(None, ge=0, le=640)
    """No two points are this close, in pixels of a 640-pixel image (the paper's N). Depends on the prior."""
    floor: Fraction | None = None
    """No point is drawn where the prior, scaled to a maximum of 1, is under this. Depends on the prior."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Seeds the sampling; the same request always gives the same answer."""


class MaskOptions(Options):
    mask_format: MaskFormat = "rle"
    """`rle` is compressed COCO RLE, `polygon` COCO polygons, `png` a base64 PNG of the whole image."""


class RankingOptions(MaskOptions):
    min_score: Fraction | None = None
    """Drop masks whose `score` is lower. The default shows whole objects; 0 also has `auto` search for all else."""
    max_masks: int = Field(100, ge=1, le=MAX_MASKS)


class SegmentOptions(RankingOptions, PriorOptions):
    masks_per_prompt: int = Field(3, ge=1, le=3)
    """How many of SAM's masks to consider for each point."""
    min_confidence: Fraction = 0.5
    """Drop masks for which SAM predicts a lower IoU (the paper's tau)."""
    min_area: int = Field(0, ge=0)
    """Drop masks with fewer pixels."""
    nms_iou: Fraction = 0.7
    """Drop a mask whose IoU with a better one is higher."""


class PromptOptions(MaskOptions, QualityOptions):
    prompts: list[Prompt] = Field(min_length=1, fail_fast=True)
    masks_per_prompt: int = Field(1, ge=1, le=3)
    """1 gives SAM's single answer; 2 or 3 give its alternatives (part, whole), best first."""


class InstancesOptions(RankingOptions):
    pass


class Stamp(Options):
    """A time, as in a ROS header."""

    sec: int = Field(ge=-(2**63), lt=2**63)
    nanosec: int = Field(0, ge=0, lt=10**9)


class PartsOptions(MaskOptions):
    depth_scale: float | None = Field(None, gt=0)
    """Metres for each unit of `depth`. The default is 0.001 for integers and 1 for floats."""
    intrinsics: Intrinsics | None = None
    """[fx, fy, cx, cy] in pixels of the upright colour image. `depth` needs them."""
    frame_id: str | None = Field(None, max_length=256)
    """The name of the camera's optical frame, which the reply repeats."""
    stamp: Stamp | None = None
    """When the photo was taken, which the reply repeats."""
    min_score: Fraction = 0.3
    """Drop parts whose `score` is lower."""

    @field_validator("intrinsics", mode="before")
    @classmethod
    def _four_numbers(cls, value: object) -> object:
        if isinstance(value, list | tuple) and len(value) != 4:
            raise ValueError(f"give the 4 numbers [fx, fy, cx, cy], not {len(value)}")
        return value
