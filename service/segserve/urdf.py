"""Parts as a URDF: one joint each from the camera's frame, at 0 when the part is closed."""

import warnings
from typing import TYPE_CHECKING, Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from scipy.spatial.transform import Rotation

if TYPE_CHECKING:
    from segserve.part_results import Part, Parts

# A photo shows none of these, but simulators need them.
THICKNESS_M = 0.02
DENSITY_KG_M3 = 600
EFFORT, VELOCITY = 100, 1


def document(result: "Parts", name: str) -> str:
    robot, root = Element("robot", name=name), result.frame_id or "camera"
    _add(_add(robot, "mujoco"), "compiler", fusestatic="false")  # MuJoCo would drop the handles' frames
    _add(robot, "link", name=root)
    for number, part in enumerate(result.parts):
        _add_part(robot, root, f"part_{number}", part)
    indent(robot)
    return tostring(robot, "unicode") + "\n"


def _add_part(robot: Element, root: str, name: str, part: "Part") -> None:
    """The link's axes are the camera's when the joint is at the part's present opening."""
    motion = part.motion
    if not (motion.axis and motion.origin and motion.range and part.corners):
        return
    origin, closing = np.array(motion.origin), -np.multiply(motion.axis, motion.opening or 0)
    if motion.type == "rotation":
        joint = _add_joint(robot, root, name, "revolute", origin, Rotation.from_rotvec(closing))
    else:
        joint = _add_joint(robot, root, name, "prismatic", origin + closing, Rotation.identity())
    _add(joint, "axis", xyz=motion.axis)
    _add(joint, "limit", lower=motion.range[0], upper=motion.range[1], effort=EFFORT, velocity=VELOCITY)
    _add_panel(_add(robot, "link", name=name), np.array(part.corners) - origin)
    if part.path:
        grasp = np.array(part.path[0])
        _add_joint(robot, name, f"{name}_handle", "fixed", grasp[:3] - origin, Rotation.from_quat(grasp[3:]))
        _add(robot, "link", name=f"{name}_handle")


def _add_joint(robot: Element, parent: str, child: str, kind: str, position: np.ndarray, turn: Rotation) -> Element:
    joint = _add(robot, "joint", name=f"{child}_joint", type=kind)
    _add(joint, "parent", link=parent)
    _add(joint, "child", link=child)
    _add_origin(joint, position, turn)
    return joint


def _add_panel(link: Element, corners: np.ndarray) -> None:
    across, upward = corners[2] - corners[3], corners[0] - corners[3]
    size = np.array([np.linalg.norm(across), np.linalg.norm(upward), THICKNESS_M])
    turn = Rotation.align_vectors([across / size[0], upward / size[1]], np.eye(3)[:2])[0]
    centre, mass = corners.mean(0) - turn.apply([0, 0, THICKNESS_M / 2]), DENSITY_KG_M3 * size.prod()
    inertial, visual, collision = (_add(link, tag) for tag in ("inertial", "visual", "collision"))
    for element in (inertial, visual, collision):
        _add_origin(element, centre, turn)
    for element in (visual, collision):
        _add(_add(element, "geometry"), "box", size=size)
    ixx, iyy, izz = mass * (size @ size - size**2) / 12
    _add(inertial, "mass", value=mass)
    _add(inertial, "inertia", ixx=ixx, iyy=iyy, izz=izz, ixy=0, ixz=0, iyz=0)


def _add_origin(parent: Element, position: np.ndarray, turn: Rotation) -> None:
    with warnings.catch_warnings(action="ignore"):  # in gimbal lock the angles are not unique, but they are right
        _add(parent, "origin", xyz=position, rpy=turn.as_euler("xyz"))


def _add(parent: Element, tag: str, **values: Any) -> Element:
    def text(value: Any) -> str:
        return value if isinstance(value, str) else " ".join(f"{number:.9g}" for number in np.ravel(value))

    return SubElement(parent, tag, {name: text(value) for name, value in values.items()})
