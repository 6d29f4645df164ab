"""One scene as a compiled MuJoCo model."""

from collections.abc import Sequence
from itertools import product

import mujoco
import numpy as np

from segserve_training.scenes import settings
from segserve_training.scenes.bodies import Body, Point
from segserve_training.scenes.dice import Dice
from segserve_training.scenes.handles import Handle
from segserve_training.scenes.kit import Kit, Part, Piece
from segserve_training.scenes.palette import BACKDROP, assets_mjcf

# The odds of each setting, and the chance that it has a simulator's looks.
SETTINGS = {
    (settings.kitchen, 0.15): 32,
    (settings.room, 0.15): 22,
    (settings.hall, 0.15): 10,
    (settings.studio, 0.55): 36,
}
NEAR, FAR = 0.05, 40.0
SHADOW_REACH = 4.5
CORNERS = np.array(list(product((-1, 1), repeat=3)))


def model_mjcf(bodies: str = "", texture_side: int = 1, visual: str = "") -> str:
    """The backdrop is geom 0. Nothing collides: the joints alone hold the parts."""
    return f"""<mujoco><compiler angle="radian" eulerseq="zxy" inertiafromgeom="false" balanceinertia="true"/>
        <option timestep="0.004"><flag contact="disable"/></option><size memory="2M"/><statistic extent="1"/>
        <visual><map znear="{NEAR}" zfar="{FAR}" shadowclip="{SHADOW_REACH}"/>{visual}</visual>
        <default><geom contype="0" conaffinity="0"/></default>{assets_mjcf(texture_side)}
        <worldbody><camera/><light directional="true"/><light directional="true" castshadow="false"/>
        <light castshadow="false" cutoff="90" exponent="0"/>
        <geom type="box" size="1 1 0.01" pos="0 0 -100" material="{BACKDROP}"/>{bodies}</worldbody></mujoco>"""


class World:
    """`things` are the pieces, parts and handles, parents first; `owners` gives each geom's number in it, from 1."""

    def __init__(self, dice: Dice, styles: str, photos: Sequence[str] = ()) -> None:
        setting, toy = dice.weighted(SETTINGS)
        self.indoors = setting is not settings.studio
        self.pieces: list[Piece] = []
        while not self.pieces:
            kit = Kit(dice, styles, photos, dice.chance(toy))
            setting(kit)
            self.pieces = [piece for piece in kit.pieces if piece.parts]  # the others are open shelves
        self.palette = kit.palette
        self.parts = [part for piece in self.pieces for part in piece.parts]
        self.model = mujoco.MjModel.from_xml_string(model_mjcf(kit.root.mjcf()))
        self.data = mujoco.MjData(self.model)
        self.things: list[Piece | Part | Handle] = [*self.pieces, *self.parts]
        self.things += [handle for part in self.parts for handle in part.handles]
        self.numbers = {id(thing): number for number, thing in enumerate(self.things, 1)}
        owners = np.zeros(self.model.nbody, np.uint16)
        owners[[self.model.body(thing.body.name).id for thing in self.things]] = range(1, len(self.things) + 1)
        for body, parent in enumerate(self.model.body_parentid):
            owners[body] = owners[body] or owners[parent]
        self.owners = owners[self.model.geom_bodyid]
        self.set_openings({})
        self.boxes = {piece: self._closed_box(piece) for piece in self.pieces}

    def family(self, thing: Piece | Part | Handle) -> list[int]:
        """Its number, and those of all that it carries."""
        members = thing.parts if isinstance(thing, Piece) else thing.handles if isinstance(thing, Part) else []
        return [self.numbers[id(thing)], *(number for member in members for number in self.family(member))]

    def set_openings(self, openings: dict[Part, float]) -> None:
        """The other parts close."""
        mujoco.mj_resetData(self.model, self.data)
        for part, opening in openings.items():
            self.data.joint(part.body.name).qpos = opening
        mujoco.mj_kinematics(self.model, self.data)

    def rotation(self, body: Body) -> np.ndarray:
        """(3, 3), from the body's frame to the world's."""
        return self.data.body(body.name).xmat.reshape(3, 3).copy()

    def locate(self, body: Body, points: Point | np.ndarray = (0, 0, 0)) -> np.ndarray:
        """(..., 3) points of the body, in the world's frame."""
        return self.data.body(body.name).xpos + np.asarray(points) @ self.rotation(body).T

    def _closed_box(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Its middle in the world, and its size along its own axes."""
        geoms = np.isin(self.owners, self.family(piece))
        offsets = CORNERS * self.model.geom_aabb[geoms, None, 3:]
        corners = self.data.geom_xpos[geoms, None] + offsets @ self.data.geom_xmat[geoms].reshape(-1, 3, 3).mT
        local = (corners.reshape(-1, 3) - self.locate(piece.body)) @ self.rotation(piece.body)
        return self.locate(piece.body, (local.min(0) + local.max(0)) / 2), np.ptp(local, axis=0)
