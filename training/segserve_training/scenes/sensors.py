"""What a camera and a depth sensor make of a perfect render."""

from functools import cache

import cv2
import numpy as np

from segserve_training.scenes.dice import Dice
from segserve_training.scenes.views import MAX_SIDE

MAX_RANGE_M = 8.0
EDGE_JUMP = 0.03  # of the distance
DISPARITY_STEP = 0.0029  # per metre: an eighth of a pixel, for a 75 mm baseline and a focal length of 580


def photograph(colour: np.ndarray, depth_m: np.ndarray, dice: Dice) -> bytes:
    """A JPEG file, with shade in the corners, uneven light, a colour cast, blur and noise."""
    size_wh = colour.shape[1::-1]
    small = cv2.resize(depth_m, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST)
    solid = (small > 0).astype(np.float32)
    gain = np.ones_like(small)
    for width, reach_m in ((5, 0.02), (31, 0.15)):  # what lies behind its surroundings gets less light
        nearby = cv2.blur(small, (width, width)) / (cv2.blur(solid, (width, width)) + 1e-6)
        behind = ((small - nearby) / reach_m).clip(0)
        gain -= behind / (1 + behind * behind) * dice.uniform(0, 0.45)  # but what is far behind gets no halo
    cells = dice.randint(2, 6)
    patches = dice.arrays().normal(0, dice.uniform(0.02, 0.16), (cells, cells)).astype(np.float32)
    gain *= 1 + solid * cv2.resize(patches, small.shape[::-1], interpolation=cv2.INTER_CUBIC)
    pixels = cv2.multiply(colour, cv2.cvtColor(cv2.resize(gain, size_wh), cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U)
    if dice.chance(0.7):
        warmth, tint, black = dice.gauss(0.02, 0.05), dice.gauss(0, 0.015), dice.uniform(-0.04, 0.06)
        gains = np.array([1 + warmth, 1 + tint, 1 - warmth]) * dice.uniform(0.85, 1.2)
        curve = black + (1 - black) * np.linspace(0, 1, 256)[:, None] ** dice.scale(0.75, 1.35) * gains
        pixels = cv2.LUT(pixels, (curve.clip(0, 1) * 255).astype(np.uint8)[:, None])
        if dice.chance(0.15):  # the camera moves
            streak = cv2.line(np.zeros((5, 5), np.float32), (0, (row := dice.randint(0, 4))), (4, 4 - row), 1.0)
            pixels = cv2.filter2D(pixels, -1, streak / streak.sum())
        else:
            pixels = cv2.GaussianBlur(pixels, (5, 5), dice.scale(0.3, 1.1))
        grain = _grain(dice, size_wh[1], size_wh[0] * 3).reshape(pixels.shape)
        pixels = cv2.addWeighted(pixels, 1, grain, dice.scale(0.7, 7), 0, dtype=cv2.CV_8U)
    quality = [cv2.IMWRITE_JPEG_QUALITY, dice.randint(55, 95)]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), quality)[1].tobytes()


def sense_depth(depth_m: np.ndarray, dice: Dice) -> np.ndarray:
    """(H, W) uint16 millimetres as from a structured-light or stereo sensor; 0 is missing."""
    height, width = depth_m.shape

    def blotches(side: int) -> np.ndarray:
        return cv2.resize(_grain(dice, height // side + 1, width // side + 1), (width, height))

    depth = np.where(depth_m > 0, depth_m, np.float32(2 * MAX_RANGE_M))
    near, far = cv2.erode(depth, None), cv2.dilate(depth, None)
    edges, luck = far - near > EDGE_JUMP * near, blotches(2)
    depth = np.where(edges & (luck > 0.6), cv2.blur(depth, (3, 3)), depth)  # flying pixels
    disparity = 1 / depth + dice.uniform(0.0007, 0.0016) * (blotches(4) + 0.5 * _grain(dice, height, width))
    step = DISPARITY_STEP * dice.uniform(0.3, 1)
    depth = 1 / (np.rint(disparity / step) * step)
    lost = (edges & (luck < 0)) | (blotches(24) + 0.25 * luck > dice.uniform(1.5, 2.4))
    lost |= (depth > MAX_RANGE_M) | (depth_m == 0)
    return np.where(lost, 0, np.rint(depth * 1000)).astype(np.uint16)


def _grain(dice: Dice, rows: int, columns: int) -> np.ndarray:
    """Standard normal values, cut from a pool because drawing new ones costs more than the rest of a picture."""
    start = dice.randrange(len(_pool()) - rows * columns)
    return _pool()[start : start + rows * columns].reshape(rows, columns)


@cache
def _pool() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(4 * MAX_SIDE**2, np.float32)
