"""Procedural patterns: (SIDE, SIDE) float32 from 0 to 1, which repeat without a seam and cover a square metre."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from segserve.errors import BadInput
from segserve_training.scenes.bodies import Colour
from segserve_training.scenes.dice import Dice

SIDE = 512
_RAMP = np.arange(SIDE, dtype=np.float32) / SIDE


def noise(dice: Dice, columns: int, rows: int) -> np.ndarray:
    """Smooth, with this many cells; both are powers of two."""
    cells = np.pad(dice.arrays().random((rows, columns), np.float32), 1, "wrap")
    width, height = SIDE // columns, SIDE // rows
    large = cv2.resize(cells, (SIDE + 2 * width, SIDE + 2 * height), interpolation=cv2.INTER_LINEAR)
    return large[height:-height, width:-width]


def wood(dice: Dice) -> np.ndarray:
    rings = noise(dice, dice.choice((2, 4)), dice.choice((8, 16))) * dice.uniform(1, 6)
    rings += _RAMP[:, None] * dice.randint(5, 30)
    share = dice.uniform(0.1, 0.45)
    return share * (rings - np.floor(rings)) + 0.35 * noise(dice, 8, 256) + (0.65 - share) * noise(dice, 2, 16)


def stone(dice: Dice) -> np.ndarray:
    share, grains = dice.random(), dice.choice((64, 128, 256))
    veins = np.sqrt(np.abs(noise(dice, 4, 4) + 0.4 * noise(dice, 16, 16) - 0.7))
    return share * veins + (1 - share) * noise(dice, grains, grains)


def plaster(dice: Dice) -> np.ndarray:
    return 0.6 * noise(dice, 4, 4) + 0.4 * noise(dice, 128, 128)


def tiles(dice: Dice, columns: int = 0, rows: int = 0) -> np.ndarray:
    columns = columns or dice.choice((2, 3, 4, 6, 8, 10, 20))
    rows = rows or columns * dice.choice((1, 1, 2))
    shades = 1 - dice.uniform(0.05, 0.7) * dice.arrays().random((rows, columns), np.float32)
    pattern = cv2.resize(shades, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST)
    joint, staggered = dice.uniform(0.003, 0.008), rows != columns
    pattern[_RAMP * rows % 1 < joint * rows] = 0
    pattern[:, _RAMP * columns % 1 < joint * columns] = 0
    if staggered:
        odd = (_RAMP * rows).astype(int) % 2 == 1
        pattern[odd] = np.roll(pattern[odd], SIDE // columns // 2, 1)
    return pattern


def planks(dice: Dice) -> np.ndarray:
    return tiles(dice, 1, dice.choice((6, 8, 12))) * (0.5 + 0.5 * wood(dice))


def checks(dice: Dice) -> np.ndarray:
    odd = (_RAMP * dice.choice((2, 2, 4, 8))).astype(np.uint8) % 2
    return (odd[:, None] ^ odd).astype(np.float32)


def stripes(dice: Dice) -> np.ndarray:
    return noise(dice, *dice.sample((1, dice.choice((16, 64, 128))), 2))


def ornament(dice: Dice) -> np.ndarray:
    """Wallpaper, or a carved or printed front."""
    side = dice.choice((16, 32, 64))
    quarter = cv2.resize(dice.arrays().random((5, 5), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
    motif = np.pad(((quarter - 0.45) * 8).clip(0, 1), (0, side), "symmetric")
    return np.tile(motif, (SIDE // side // 2,) * 2)


def brushed(dice: Dice) -> np.ndarray:
    """The streaks in which steel mirrors a room."""
    return 0.9 * noise(dice, dice.choice((1, 2)), dice.choice((4, 8))) + 0.1 * noise(dice, 4, 256)


def sky(dice: Dice) -> np.ndarray:
    return np.tile(_RAMP[:: dice.sign(), None], SIDE)


Pattern = Callable[[Dice], np.ndarray]


def coloured(pattern: np.ndarray, low: Colour, high: Colour) -> np.ndarray:
    """(SIDE, SIDE, 3) uint8 RGB."""
    table = (np.linspace(low, high, 256).clip(0, 1) * 255).astype(np.uint8)
    return cv2.applyColorMap(cv2.convertScaleAbs(pattern, alpha=255), table[:, None])


def picture(dice: Dice, photos: Sequence[str]) -> np.ndarray:
    """A piece of one of the photos or, without any, a collage."""
    if photos:
        path = dice.choice(photos)
        if (photo := cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)) is None:
            raise BadInput(f"{path} is not a photo that OpenCV can read", "backgrounds")
        side = max(1, int(min(photo.shape[:2]) * dice.uniform(0.5, 1)))
        top, left = (dice.randint(0, length - side) for length in photo.shape[:2])
        return cv2.cvtColor(cv2.resize(photo[top : top + side, left : left + side], (SIDE, SIDE)), cv2.COLOR_BGR2RGB)
    arrays = dice.arrays()
    canvas = cv2.resize(arrays.integers(30, 256, (3, 3, 3), np.uint8), (SIDE, SIDE))
    for _ in range(dice.randint(3, 25)):
        corners = arrays.integers(0, SIDE, 2) + arrays.integers(-90, 90, (dice.randint(3, 6), 2))
        cv2.fillPoly(canvas, [corners.astype(np.int32)], arrays.integers(0, 256, 3).tolist())
    return canvas
