"""Renders any world through one GL context a process, since making one costs more than many pictures."""

import atexit
import math
import os
from dataclasses import dataclass
from functools import cache

import cv2
import mujoco
import numpy as np

from segserve.errors import SegserveError
from segserve_training.scenes import textures
from segserve_training.scenes.palette import BACKDROP
from segserve_training.scenes.views import MAX_SIDE, View
from segserve_training.scenes.world import FAR, NEAR, World, model_mjcf

MAX_GEOMS = 10_000
BACKDROP_DISTANCE = 30.0


@dataclass(frozen=True)
class Render:
    """(H, W, 3) uint8 RGB; (H, W) float32 metres along z, 0 where there is nothing; and (H, W) `World.owners`."""

    colour: np.ndarray
    depth_m: np.ndarray
    owners: np.ndarray


class Stage:
    """Colour is anti-aliased. Masks and depth come from a second buffer that is not, so no pixel mixes two things."""

    def __init__(self) -> None:
        try:
            self._gl = mujoco.GLContext(MAX_SIDE, MAX_SIDE)
            self._gl.make_current()
            self._textures, self._colour = _buffer(textures.SIDE, samples=4, shadows=2048, quads=3)
            _, self._labels = _buffer(1, samples=0, shadows=0, quads=1)
        except Exception as error:  # each backend has errors of its own
            backend = os.environ.get("MUJOCO_GL", "glfw")
            advice = "install libosmesa6 and set MUJOCO_GL=osmesa, or set MUJOCO_GL=egl for a GPU"
            raise SegserveError(f"MuJoCo cannot render with {backend} ({error}): {advice}") from error
        self._labels.readDepthMap = mujoco.mjtDepthMap.mjDEPTH_ZEROFAR
        self._scene, self._options = mujoco.MjvScene(self._textures, MAX_GEOMS), mujoco.MjvOption()
        self._camera = mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        self._loaded: dict[str, np.ndarray] = {}
        atexit.register(self._free)  # at the interpreter's end, PyOpenGL is already gone

    def render(self, world: World, view: View, backdrop: np.ndarray) -> Render:
        self._gl.make_current()
        for name, pixels in (world.palette.pixels | {BACKDROP: backdrop}).items():
            if self._loaded.get(name) is not pixels:
                texture = self._textures.texture(name).id
                start = self._textures.tex_adr[texture]
                self._textures.tex_data[start : start + pixels.size] = pixels.ravel()
                mujoco.mjr_uploadTexture(self._textures, self._colour, texture)
                self._loaded[name] = pixels
        _aim(world, view)
        width, height = view.size_wh
        colour, codes = np.empty((2, height, width, 3), np.uint8)
        nearness = np.empty((height, width), np.float32)
        self._draw(world, self._colour, colour, None)
        alphas = world.model.geom_rgba[:, 3].copy()
        world.model.geom_rgba[:, 3] = 1  # glass belongs to its door, and has a depth
        self._draw(world, self._labels, codes, nearness)
        world.model.geom_rgba[:, 3] = alphas

        geoms = np.ndarray((height, width), "<u2", codes, strides=codes.strides[:2])[::-1]  # from 1, in red and green
        depth_m = NEAR * FAR / (NEAR + nearness[::-1] * (FAR - NEAR))
        depth_m[geoms <= 1] = 0
        return Render(cv2.flip(colour, 0), depth_m, np.insert(world.owners, 0, 0).take(geoms))

    def _draw(self, world: World, buffer: mujoco.MjrContext, colour: np.ndarray, depth: np.ndarray | None) -> None:
        scene, flags, labels = self._scene, mujoco.mjtRndFlag, buffer is self._labels
        mujoco.mjv_updateScene(
            world.model, world.data, self._options, None, self._camera, mujoco.mjtCatBit.mjCAT_ALL, scene
        )
        if scene.ngeom != world.model.ngeom:
            raise RuntimeError(f"MuJoCo shows {scene.ngeom} of {world.model.ngeom} geoms, so the labels would be wrong")
        scene.flags[flags.mjRND_SEGMENT] = scene.flags[flags.mjRND_IDCOLOR] = labels
        scene.flags[flags.mjRND_SHADOW], scene.flags[flags.mjRND_REFLECTION] = not labels, False
        viewport = mujoco.MjrRect(0, 0, colour.shape[1], colour.shape[0])
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, buffer)
        mujoco.mjr_render(viewport, scene, buffer)
        mujoco.mjr_readPixels(colour, depth, viewport, buffer)

    def _free(self) -> None:
        for resource in (self._colour, self._labels, self._gl):
            resource.free()


@cache
def stage() -> Stage:
    return Stage()


def _buffer(texture_side: int, samples: int, shadows: int, quads: int) -> tuple[mujoco.MjModel, mujoco.MjrContext]:
    visual = f"""<global offwidth="{MAX_SIDE}" offheight="{MAX_SIDE}"/>
        <quality offsamples="{samples}" shadowsize="{shadows}" numquads="{quads}" numslices="24" numstacks="6"/>"""
    model = mujoco.MjModel.from_xml_string(model_mjcf("", texture_side, visual))
    return model, mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)


def _aim(world: World, view: View) -> None:
    """Places MuJoCo's camera, which has y up and looks along -z, and the backdrop in front of it."""
    model, data = world.model, world.data
    data.cam_xpos[0], data.cam_xmat[0] = view.position, (view.rotation * (1, -1, -1)).ravel()
    model.cam_fovy[0] = math.degrees(2 * math.atan(view.size_wh[1] / 2 / view.focal))
    model.vis.global_.ipd = model.cam_ipd[0] = 0
    data.geom_xpos[0], data.geom_xmat[0] = view.position + view.rotation[:, 2] * BACKDROP_DISTANCE, data.cam_xmat[0]
    model.geom_size[0, :2] = BACKDROP_DISTANCE * MAX_SIDE / 2 / view.focal
