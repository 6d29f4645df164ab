"""Arrays to and from the Python backend's tensors. Only Triton's stub process can import this."""

from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils


def to_array(tensor: Any) -> np.ndarray:
    """A copy that outlives the request. Under NumPy 2, `as_numpy` gives wrong values without an error."""
    return np.array(np.from_dlpack(tensor))


def to_tensor(name: str, array: np.ndarray) -> Any:
    """Under NumPy 2 only DLPack works, and only from a writable array in C order."""
    return pb_utils.Tensor.from_dlpack(name, np.require(array, requirements=["C", "W"]))
