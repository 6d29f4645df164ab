"""Parts as the predictions that OPD's and OPDMulti's evaluators read."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segserve.part_results import Part, Parts

CATEGORY_IDS = {"drawer": 1, "door": 2, "lid": 3}
MOTION_TYPES = {"rotation": 0, "translation": 1}


def category(result: "Parts", part: "Part") -> str:
    """OPD calls a door on top of its object a lid."""
    return "lid" if part.category == "door" and result.objects[part.object].direction == "+z" else part.category


def predictions(result: "Parts", image_id: int) -> list[dict[str, Any]]:
    return [
        {
            "image_id": image_id,
            "category_id": CATEGORY_IDS[category(result, part)],
            "bbox": list(part.bbox),
            "score": part.score,
            "segmentation": part.to_rle(),
            "mtype": MOTION_TYPES[part.motion.type],
            "maxis": part.motion.axis and list(part.motion.axis),
            "morigin": part.motion.origin and list(part.motion.origin),
        }
        for part in result.parts
    ]
