"""Draws points from a heat map, as SOS does."""

import numpy as np


def sample_points(heat: np.ndarray, count: int, floor: float, radius: int, seed: int) -> np.ndarray:
    """Draw up to `count` pixels in proportion to `heat`, zeroing a square of `radius` around each.

    Args:
        heat: (H, W) from 0 to 1; values under `floor` count as zero.
    Returns:
        (N, 2) pixel centres as x and y fractions of the map. N < count when the map runs out.
    """
    height, width = heat.shape
    weights = np.where(heat >= floor, heat, 0)
    random = np.random.default_rng(seed)
    points: list[tuple[int, int]] = []
    while len(points) < count:
        # Refusing draws that land on zeroed pixels equals summing the map again after every point.
        totals = np.cumsum(weights, dtype=np.float64)
        if totals[-1] <= 0:
            break
        for pixel in np.searchsorted(totals, random.random(8 * count) * totals[-1], side="right").tolist():
            y, x = divmod(pixel, width)
            if len(points) < count and weights[y, x] > 0:
                points.append((x, y))
                weights[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1] = 0
    return (np.reshape(points, (-1, 2)) + 0.5) / (width, height)
