"""Pictures of results."""

import colorsys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from segserve.errors import BadInput
from segserve.geometry.camera import Camera
from segserve.images import ImageSource, fit, read_upright, resize
from segserve.masks.rle import decode_rle

if TYPE_CHECKING:
    from segserve.part_results import Part, Parts

TINT = 0.45
HANDLE_COLOUR, HINGE_COLOUR, PATH_COLOUR = (255, 230, 0), (255, 40, 40), (40, 255, 90)
SIDE_CORNERS = {"top": [0, 1], "right": [1, 2], "bottom": [2, 3], "left": [3, 0]}


def overlay(image: ImageSource, rles: Sequence[Any], max_side: int | None = None) -> Image.Image:
    """Tint and outline masks. Small ones are painted last, so that large ones cannot hide them."""
    photo, size_wh = _canvas(image, max_side)
    height, width = photo.shape[:2]
    canvas, thickness = photo.copy(), max(1, round(max(width, height) / 600))
    columns, rows = (
        ((np.arange(n) + 0.5) * full / n).astype(int) for n, full in zip((width, height), size_wh, strict=True)
    )
    for number in sorted(range(len(rles)), key=lambda number: -int(coco_mask.area(rles[number]))):
        if tuple(rles[number]["size"]) != size_wh[::-1]:
            raise BadInput(f"this photo is {size_wh[0]} x {size_wh[1]}, so the masks belong to another", "image")
        x, y, w, h = coco_mask.toBbox(rles[number])
        (x0, x1), (y0, y1) = np.searchsorted(columns, [x, x + w]), np.searchsorted(rows, [y, y + h])
        if x0 == x1 or y0 == y1:
            continue
        inside = np.ascontiguousarray(decode_rle(rles[number]).T[columns[x0:x1]][:, rows[y0:y1]].T).view(np.uint8)
        colour = [255 * part for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.85, 1)]
        mix = np.column_stack([np.eye(3) * (1 - TINT), np.multiply(colour, TINT)])
        cv2.copyTo(cv2.transform(photo[y0:y1, x0:x1], mix), inside, canvas[y0:y1, x0:x1])
        outlines, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(int(x0), int(y0)))
        cv2.drawContours(canvas, outlines, -1, colour, thickness, cv2.LINE_AA)
    return Image.fromarray(canvas)


def parts_overlay(image: ImageSource, result: "Parts", max_side: int | None) -> Image.Image:
    canvas = np.array(overlay(image, [part.to_rle() for part in result.parts], max_side))
    size_wh, canvas_wh = (result.image.width, result.image.height), np.array(canvas.shape[1::-1])
    camera = Camera.of(result.intrinsics, size_wh) if result.intrinsics else None
    thickness = max(1, round(canvas_wh.max() / 400))

    def line(places: np.ndarray, colour: tuple[int, int, int], closed: bool = False) -> None:
        points = [(places.clip(-4, 5) * canvas_wh).astype(np.int32)]
        cv2.polylines(canvas, points, closed, (0, 0, 0), thickness + 2, cv2.LINE_AA)
        cv2.polylines(canvas, points, closed, colour, thickness, cv2.LINE_AA)

    for part in reversed(result.parts):
        if part.motion.hinge and (part.motion.origin or not part.corners):  # else the hinge is out of view
            if camera and part.corners:
                points, ends = np.array(part.corners), SIDE_CORNERS[part.motion.hinge]
                corners = camera.project(points + part.motion.origin - points[ends].mean(0))
            else:
                corners = _mask_corners(part) / size_wh
            line(corners[SIDE_CORNERS[part.motion.hinge]], HINGE_COLOUR)
        for handle in part.handles:
            line(_box_corners(handle.bbox) / size_wh, HANDLE_COLOUR, closed=True)
        if camera and part.path:
            places = camera.project(np.array(part.path)[:, :3])
            line(places, PATH_COLOUR)
            cv2.circle(canvas, (places[0] * canvas_wh).astype(int).tolist(), 2 * thickness, PATH_COLOUR, -1)
    for part in result.parts:
        (x, y), scale = np.add(part.bbox[:2], 0.0) / size_wh * canvas_wh, canvas_wh.max() / 1600
        text, left, top = f"{part.category} {part.score:.2f}", int(x) + 3, int(y) + 3
        (width, height), descent = cv2.getTextSize(text, 0, scale, 1)
        canvas[top : top + height + descent, left : left + width + 2] //= 3
        cv2.putText(canvas, text, (left + 1, top + height), 0, scale, (255, 255, 255), 1, cv2.LINE_AA)
    return Image.fromarray(canvas)


def _box_corners(bbox_xywh: Sequence[float]) -> np.ndarray:
    """Clockwise from the top left."""
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * bbox_xywh[2:] + bbox_xywh[:2]


def _mask_corners(part: "Part") -> np.ndarray:
    """The mask's pixels that reach farthest towards the corners of its box."""
    x, y, width, height = part.bbox
    step = max(width, height) // 512 + 1
    pixels = np.argwhere(part.to_array()[y : y + height : step, x : x + width : step])[:, ::-1] * step
    if not len(pixels):
        return _box_corners(part.bbox)
    return pixels[(pixels @ _box_corners((-1 / width, -1 / height, 2 / width, 2 / height)).T).argmax(0)] + (x, y)


def heat_overlay(image: ImageSource, heat: np.ndarray, points_xy: np.ndarray, max_side: int | None) -> Image.Image:
    """Blend in an (h, w) uint8 heat map, and mark points given as fractions of the photo."""
    photo, _ = _canvas(image, max_side)
    size_wh = photo.shape[1::-1]
    colours = cv2.cvtColor(cv2.applyColorMap(cv2.resize(heat, size_wh), cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    canvas, radius = cv2.addWeighted(photo, 0.4, colours, 0.6, 0), max(2, max(size_wh) // 200)
    for x, y in (points_xy * size_wh).astype(int).tolist():
        cv2.circle(canvas, (x, y), radius, (0, 255, 255), -1, cv2.LINE_AA)
    return Image.fromarray(canvas)


def cutouts(image: ImageSource, rles: Sequence[Any]) -> Iterator[Image.Image]:
    """Each mask's pixels at full size, cropped to its box, on a transparent ground."""
    photo = np.asarray(read_upright(image)[0])
    for rle in rles:
        x, y, width, height = coco_mask.toBbox(rle).astype(int)
        window = np.s_[y : y + height, x : x + width]
        inside = decode_rle(rle)[window][..., None]
        # Hidden pixels are blanked, so that a shared cut-out does not carry its surroundings.
        yield Image.fromarray(cv2.cvtColor(photo[window], cv2.COLOR_RGB2RGBA) * inside)


def _canvas(image: ImageSource, max_side: int | None) -> tuple[np.ndarray, tuple[int, int]]:
    upright, size_wh = read_upright(image, needed_side=max_side)
    return resize(np.asarray(upright), fit(size_wh, min(max_side or max(size_wh), max(size_wh)))), size_wh
