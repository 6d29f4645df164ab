"""How the network states an object's rotation: its x and z axes, for a camera that looks straight at it.

An object looks the same wherever a crop puts it, so only that form can be learned from cropped pictures.
"""

import numpy as np
from scipy.spatial.transform import Rotation

USUAL_FOCAL = 0.87  # as a share of the photo's longer side: a view of 60 degrees


def towards(box_xyxy: np.ndarray, size_wh: tuple[int, int], intrinsics: np.ndarray | None = None) -> Rotation:
    """Turns the optical axis to the middle of each (..., 4) box, which is in fractions of the photo."""
    if intrinsics is None:
        intrinsics = np.array([USUAL_FOCAL * max(size_wh)] * 2 + [size_wh[0] / 2, size_wh[1] / 2])
    slopes = ((box_xyxy[..., :2] + box_xyxy[..., 2:]) / 2 * size_wh - intrinsics[2:]) / intrinsics[:2]
    x, y = slopes[..., 0], slopes[..., 1]
    return Rotation.from_euler("YX", np.stack([np.arctan(x), -np.arctan2(y, np.hypot(x, 1))], -1))


def rotation_from_axes(axes: np.ndarray, view: Rotation) -> np.ndarray:
    """The (3, 3) rotation from the object to the camera that is nearest to rough x and z axes (6,)."""
    x, z = axes.astype(float).reshape(2, 3)
    left, _, right = np.linalg.svd(np.stack([x, np.cross(z, x), z], 1))
    return view.as_matrix() @ left @ np.diag([1, 1, np.sign(np.linalg.det(left @ right))]) @ right
