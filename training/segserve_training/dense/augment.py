"""Random views of photos: crops, mirrors, mosaics and changes of colour, with their objects moved along."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from segserve_training.dense.objects import BOX_SIDE, MASK_SIDE, Objects, joined

WHOLE = np.array([0.0, 0.0, 1.0, 1.0])
MIN_VISIBLE = 0.15  # of an object's area
MIN_SIDE = 0.004  # of the picture


@dataclass(frozen=True)
class Piece:
    """A photo's (H, W, 3) uint8 pixels, and its objects."""

    pixels: np.ndarray
    objects: Objects[np.ndarray]


def mirrored(objects: Objects[np.ndarray]) -> Objects[np.ndarray]:
    """Labels that depend on left and right are the caller's to change."""

    def flip(xy: np.ndarray) -> np.ndarray:
        return np.where(np.arange(xy.shape[1]) % 2, xy, 1 - xy)

    centres = flip(objects.centres_xy)
    boxes, frames = (flip(xyxy[:, [2, 1, 0, 3]]) for xyxy in (objects.boxes_xyxy, objects.frames_xyxy))
    return replace(objects, boxes_xyxy=boxes, centres_xy=centres, frames_xyxy=frames, masks=objects.masks[:, :, ::-1])


def random_view(pieces: Sequence[Piece], side: int, rng: np.random.Generator, min_crop: float = 0.5) -> Piece:
    """A square picture: a random crop of one photo, or a mosaic of crops of four. `min_crop` is a share of the side."""
    tiles = quarters(side, rng) if len(pieces) == 4 else np.array([[0, 0, side, side]])
    picture, groups = np.empty((side, side, 3), np.uint8), []
    for piece, tile in zip(pieces, tiles, strict=True):
        size_wh, tile_wh = np.array(piece.pixels.shape[1::-1]), tile[2:] - tile[:2]
        shape = tile_wh / tile_wh.max() * np.exp(rng.uniform(-0.15, 0.15, 2))
        crop_wh = (size_wh * shape * rng.uniform(min_crop, 1.25)).clip(1, size_wh).astype(int)
        x0, y0 = rng.integers(size_wh - crop_wh + 1)
        x1, y1 = x0 + crop_wh[0], y0 + crop_wh[1]
        smoothing = cv2.INTER_AREA if (crop_wh > 1.5 * tile_wh).all() else cv2.INTER_LINEAR
        pixels = cv2.resize(piece.pixels[y0:y1, x0:x1], tile_wh.tolist(), interpolation=smoothing)
        picture[tile[1] : tile[3], tile[0] : tile[2]] = recoloured(pixels, rng)
        groups.append(moved(piece.objects, np.array([x0, y0, x1, y1]) / np.tile(size_wh, 2), tile / side))
    return Piece(picture, joined(groups))


def quarters(side: int, rng: np.random.Generator) -> np.ndarray:
    """(4, 4) the boxes of a mosaic's tiles, in whole units."""
    x, y = (rng.uniform(0.3, 0.7, 2) * side).astype(int)
    return np.array([[0, 0, x, y], [x, 0, side, y], [0, y, x, side], [x, y, side, side]])


def recoloured(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another saturation, contrast, brightness and white balance; now and then grey or blurred."""
    saturation = 0 if rng.random() < 0.04 else rng.uniform(0.6, 1.4)
    contrast, gains = rng.uniform(0.7, 1.3), rng.uniform(0.7, 1.25) * rng.uniform(0.92, 1.08, (3, 1))
    mixing = (saturation * np.eye(3) + (1 - saturation) / 3) * contrast
    pixels = cv2.transform(pixels, np.hstack([mixing, np.full((3, 1), 115 * (1 - contrast))]) * gains)
    return cv2.GaussianBlur(pixels, (5, 5), rng.uniform(0.4, 1.2)) if rng.random() < 0.08 else pixels


def moved(objects: Objects[np.ndarray], window_xyxy: np.ndarray, tile_xyxy: np.ndarray = WHOLE) -> Objects[np.ndarray]:
    """What remains of the objects when this window of their photo is drawn on this tile of a picture."""
    scale = (tile_xyxy[2:] - tile_xyxy[:2]) / (window_xyxy[2:] - window_xyxy[:2])
    shift = tile_xyxy[:2] - window_xyxy[:2] * scale
    frames = objects.frames_xyxy.reshape(-1, 2, 2) * scale + shift
    centres, masks = objects.centres_xy * scale + shift, objects.masks.copy()
    boxes = frames.clip(tile_xyxy[:2], tile_xyxy[2:])
    visible = np.diff(boxes, axis=1).prod((1, 2)) / np.diff(frames, axis=1).prod((1, 2))
    cut = np.flatnonzero((visible > 0) & (visible < 0.999) & masks.any((1, 2)))

    # The box of what is left of a mask can be much smaller than what is left of its box.
    cell = np.diff(frames[cut], axis=1) / BOX_SIDE
    middles = frames[cut].mean(1, keepdims=True) + (np.arange(MASK_SIDE)[:, None] + 0.5 - MASK_SIDE / 2) * cell
    shown = (middles > tile_xyxy[:2]) & (middles < tile_xyxy[2:])
    masks[cut] *= shown[:, None, :, 0] & shown[:, :, None, 1]
    profiles = np.stack([masks[cut].sum(1), masks[cut].sum(2)], 2)
    left = profiles.sum(1)
    visible[cut] = left[:, 0] / objects.masks[cut].sum((1, 2))
    centres[cut] = (profiles * middles).sum(1) / left.clip(min=1)
    ends = [np.where(profiles, middles - cell, 2).min(1), np.where(profiles, middles + cell, -1).max(1)]
    boxes[cut] = np.stack(ends, 1).clip(boxes[cut, :1], boxes[cut, 1:])

    kept = (visible > MIN_VISIBLE * (objects.weights > 0)) & (np.diff(boxes, axis=1).min((1, 2)) > MIN_SIDE)
    centres = centres.clip(boxes[:, 0], boxes[:, 1])
    boxes, centres, frames = (a.astype(np.float32) for a in (boxes.reshape(-1, 4), centres, frames.reshape(-1, 4)))
    return Objects(boxes, centres, frames, masks, objects.weights, objects.labels).map(lambda values: values[kept])
