"""A panel's plane from noisy depth. The fit is in inverse depth, where planes are linear and sensors' noise is even."""

from dataclasses import dataclass

import numpy as np

MIN_POINTS = 20
MIN_MEASURED = 0.08  # of the places that were sampled
MIN_SUPPORT = 0.15  # of the measured points; an open drawer's mask is mostly its box
FACING = 0.6  # the least cosine between a normal and the expected one
HELD = 0.8
MAX_NOISE_M = 0.04
MAX_DOUBT = np.radians(6)
MIN_FACING = np.cos(np.radians(84))
MIN_TOLERANCE_M = 0.006
INDEPENDENT = 100  # neighbouring pixels share their errors, so more points than this add no certainty
IN_FRONT_COST = 0.6  # glass shows what is behind a panel, but little can be in front of it and in its mask
_TRIPLES = np.random.default_rng(0).random((64, 3))


class Unmeasurable(Exception):
    """The message is the reason that the reply gives in `unknown`."""


@dataclass(frozen=True)
class Plane:
    """The points p with `normal` . p = `level`. `doubt` is the normal's standard error, in radians."""

    normal: np.ndarray
    level: float
    noise_m: float
    doubt: float

    def heights(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.level

    def holds(self, samples: np.ndarray) -> bool:
        """Whether nearly all of (N, 3) samples that have depth lie on it."""
        heights = np.abs(self.heights(samples[np.isfinite(samples[:, 2])]))
        tolerance = max(2.5 * self.noise_m, MIN_TOLERANCE_M)
        return _enough(heights, samples) and float((heights < tolerance).mean()) > HELD

    def meet(self, rays: np.ndarray, height: float = 0) -> np.ndarray:
        """Where (N, 3) rays meet the plane, or one that is `height` above it. The normal must face the camera."""
        return rays * ((self.level + height) / np.minimum(rays @ self.normal, -0.02))[:, None]


def fit_plane(samples: np.ndarray, facing: np.ndarray | None = None) -> Plane:
    """The plane, facing the camera, that most of (N, 3) samples lie on. Missing ones are NaN.

    Args:
        facing: roughly the expected normal, which tells a drawer's front from its sides.
    """
    points = samples[np.isfinite(samples[:, 2])]
    if not _enough(points, samples):
        raise Unmeasurable(f"depth is too sparse for a plane: {len(points)} of {len(samples)} samples have a value")
    nearness = 1 / points[:, 2]
    rays = points * nearness[:, None]
    inliers = _consensus(rays, nearness, facing)
    for _ in range(3):
        if inliers.sum() < max(MIN_POINTS / 2, MIN_SUPPORT * len(points)):
            raise Unmeasurable("depth is too noisy for a plane: no flat surface holds enough of the part")
        chosen = rays[inliers]
        spread = np.linalg.inv(chosen.T @ chosen + 1e-12 * np.eye(3))
        slopes = spread @ (nearness[inliers] @ chosen)
        errors = np.abs(rays @ slopes - nearness)
        sigma = 1.25 * errors[inliers].mean()
        metres = points[inliers, 2].mean() / np.linalg.norm(slopes)  # from an error in nearness to a height
        inliers = errors < max(2.8 * sigma, MIN_TOLERANCE_M / metres)
    steepness = float(np.linalg.norm(slopes))
    normal, noise_m = -slopes / steepness, float(sigma * metres)
    variance = max(np.trace(spread) - normal @ spread @ normal, 0) * max(1, len(chosen) / INDEPENDENT)
    doubt = float(max(sigma, 0.0005 / metres) * np.sqrt(variance) / steepness)
    if noise_m > MAX_NOISE_M:
        raise Unmeasurable(f"depth is too noisy for a plane: it scatters by {100 * noise_m:.0f} cm")
    if doubt > MAX_DOUBT:
        raise Unmeasurable("depth is too sparse or noisy for a plane on a part of this size")
    if 1 / steepness < MIN_FACING * np.linalg.norm(points[inliers].mean(0)):
        raise Unmeasurable("the panel is seen edge-on")
    return Plane(normal, -1 / steepness, noise_m, doubt)


def _enough(measured: np.ndarray, samples: np.ndarray) -> bool:
    return len(measured) >= max(MIN_POINTS, MIN_MEASURED * len(samples))


def _consensus(rays: np.ndarray, nearness: np.ndarray, facing: np.ndarray | None) -> np.ndarray:
    """The inliers of the best plane through three points. The tightest plane of all says how noisy they are."""
    triples = (_TRIPLES * len(rays)).astype(int)
    triples = triples[np.abs(np.linalg.det(rays[triples])) > 1e-7]
    if not len(triples):
        raise Unmeasurable("depth is too sparse for a plane: its values lie on one line")
    slopes = np.linalg.solve(rays[triples], nearness[triples, None])[..., 0]
    errors = nearness - slopes @ rays.T
    sizes, third = np.abs(errors), len(rays) // 3
    sigma = np.partition(sizes, third, axis=1)[:, third].min() / 0.43
    tolerance = max(2.5 * sigma, MIN_TOLERANCE_M * nearness.mean() ** 2)
    support = np.maximum(1 - (sizes / tolerance) ** 2 / 2, 0).sum(1)
    if facing is not None:
        support[-slopes @ facing < FACING * np.linalg.norm(slopes, axis=1)] *= 0.2
    best = (support - IN_FRONT_COST * (errors > 2 * tolerance).sum(1)).argmax()
    return sizes[best] < tolerance
