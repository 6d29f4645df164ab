"""Chooses what is open, where the camera stands and how the scene is lit."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from segserve_training.scenes.dice import Dice
from segserve_training.scenes.kit import Part, Piece
from segserve_training.scenes.world import World

SIZES = {(640, 480): 10, (480, 640): 3, (640, 426): 2, (640, 360): 1.5, (512, 512): 2.5, (426, 640): 1}
MAX_SIDE = 640
TRIES = 20


@dataclass(frozen=True)
class View:
    """`rotation` is (3, 3), from the camera's optical frame to the world's. The camera looks towards `target`."""

    position: np.ndarray
    rotation: np.ndarray
    focal: float
    size_wh: tuple[int, int]
    target: Part

    @property
    def intrinsics(self) -> list[float]:
        return [self.focal, self.focal, (self.size_wh[0] - 1) / 2, (self.size_wh[1] - 1) / 2]

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        return (points - self.position) @ self.rotation


def choose_view(world: World, dice: Dice, closed: bool = False) -> View:
    """Also sets the world's joints and lights."""
    piece = dice.weighted({piece: len(piece.parts) ** 0.5 for piece in world.pieces})
    target = dice.choice(piece.parts)
    world.set_openings({})
    for _ in range(TRIES):
        view = _propose(world, dice, piece, target)
        if _is_clear(world, view, piece):
            break
    if not closed and dice.chance(0.4):
        share = dice.choice((0.03, 0.1, 0.3))
        opened = [part for part in world.parts if dice.chance(0.7 if part is target else share)]
        world.set_openings({part: part.travel * dice.uniform(0.04, dice.choice((0.35, 0.7, 1))) for part in opened})
    _light(world, dice, view)
    return view


def _propose(world: World, dice: Dice, piece: Piece, target: Part) -> View:
    size_wh, (middle, size) = dice.weighted(SIZES), world.boxes[piece]
    focal = round(max(size_wh) / 2 / math.tan(math.radians(dice.triangular(36, 92, 62)) / 2), 2)
    fitting = focal * max(size[0] / size_wh[0], size[2] / size_wh[1])  # the distance at which it fills the picture
    shot = dice.weighted(
        {"close": 2, "whole": 4.5, "wide": 3.5} if world.indoors else {"close": 1.3, "whole": 7, "wide": 1.7}
    )
    if shot == "close":
        aim = world.locate(target.body)
        if target.handles and dice.chance(0.4):
            aim = (aim + world.locate(target.handles[0].body)) / 2
        distance = focal / min(size_wh) * max(target.width, target.height) * dice.uniform(0.75, 2.2)
    else:
        aim = world.locate(piece.body, (0, piece.depth * 0.2, piece.height / 2))
        distance = fitting * dice.uniform(1.05, 1.6) if shot == "whole" else fitting * 1.3 + dice.uniform(0.3, 1.3)
    distance = min(max(distance, 0.5), 4.5)
    frontal = not world.indoors and dice.chance(0.15)
    azimuth = dice.gauss(0, 0.04) if frontal else float(np.clip(dice.gauss(0, 0.5), -1.15, 1.15))
    if piece.direction == "+z":
        elevation = dice.uniform(0.45, 1.1)
    elif world.indoors:
        elevation = math.asin(np.clip((dice.triangular(0.6, 1.9, 1.45) - middle[2]) / distance, -0.5, 0.75))
    else:
        elevation = dice.uniform(0, 0.2) if frontal else dice.triangular(-0.12, 0.85, 0.2)
    away = np.array([math.sin(azimuth), -math.cos(azimuth), math.tan(elevation)]) * math.cos(elevation)
    position = aim + world.rotation(piece.body) @ away * distance
    position[2] = max(position[2], 0.2)
    forward = (aim - position) / np.linalg.norm(aim - position)
    right = np.cross(forward, (0, 0, 1)) / math.hypot(*forward[:2])
    wander = (0.01 if frontal else 0.09 if world.indoors else 0.05) * min(size_wh) / focal
    turn = [dice.gauss(0, wander), dice.gauss(0, 1.5 * wander), dice.gauss(0, dice.choice((0, 0.02, 0.02, 0.1)))]
    rotation = np.stack([right, np.cross(forward, right), forward], 1) @ Rotation.from_rotvec(turn).as_matrix()
    return View(position, rotation, focal, size_wh, target)


def _is_clear(world: World, view: View, piece: Piece) -> bool:
    """Whether the target's middle can be seen, and nothing is right in front of the lens."""
    hit = np.zeros(1, np.int32)
    mujoco.mj_ray(
        world.model, world.data, view.position, world.locate(view.target.body) - view.position, None, 1, -1, hit
    )
    if hit[0] < 0 or world.owners[hit[0]] not in world.family(piece):
        return False
    rays = (view.rotation @ (x, y, 1) for x, y in ((-0.35, 0), (0.35, 0), (0, 0.3)))
    return not any(
        0 <= mujoco.mj_ray(world.model, world.data, view.position, ray, None, 1, -1, hit) < 0.35 for ray in rays
    )


def _light(world: World, dice: Dice, view: View) -> None:
    """A key light that may cast shadows, a fill light, a lamp and the camera's own light."""
    model, aim = world.model, world.locate(view.target.body)
    heading = math.atan2(*(view.position - aim)[1::-1])
    shares = np.array([dice.uniform(0.15, 1), dice.uniform(0, 0.5), dice.uniform(0, 0.7), dice.scale(0.05, 0.9)])
    ambient = dice.uniform(0.25, 0.6)
    shares *= (dice.uniform(1.1, 1.45) - ambient) / shares.sum()
    for light, (spread, distance) in enumerate(((1.0, 7), (1.8, 7), (0.8, dice.uniform(1, 2.5)))):
        around, up = heading + dice.uniform(-spread, spread), dice.uniform(0.25, 1.15)
        source = np.array([math.cos(around), math.sin(around), math.tan(up)]) * math.cos(up)
        world.data.light_xpos[light], world.data.light_xdir[light] = aim + source * distance, -source
        warmth = dice.gauss(0, 0.06)
        model.light_diffuse[light] = shares[light] * np.array([1 + warmth, 1, 1 - warmth])
        model.light_specular[light] = shares[light] * dice.uniform(0.2, 1)
    model.light_castshadow[0] = dice.chance(0.7)
    model.vis.headlight.ambient, model.vis.headlight.diffuse = [ambient] * 3, [shares[3]] * 3
    model.vis.headlight.specular = [shares[3] * 0.2] * 3
