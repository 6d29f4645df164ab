"""Procedural furniture with real joints, rendered by MuJoCo with exact labels (docs/scenes.md)."""

import contextlib
import os
import sys
from ctypes.util import find_library

# MuJoCo reads this once, when it is imported, and its own default needs a display.
if sys.platform == "linux" and not os.environ.get("DISPLAY") and not os.environ.get("MUJOCO_GL"):
    os.environ["MUJOCO_GL"] = "osmesa" if find_library("OSMesa") else "egl"

# torch's kernel compiler and Mesa each bring an LLVM, and the process crashes if Mesa's is loaded first.
with contextlib.suppress(ImportError):
    import triton  # noqa: F401

from segserve_training.scenes.writing import write_scenes

__all__ = ["write_scenes"]
