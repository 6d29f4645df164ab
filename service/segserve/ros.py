"""ROS `sensor_msgs` messages, known by their fields, so that those of rclpy, rospy and rosbags all work."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from segserve.errors import BadInput

# An encoding's channels, and which of them hold red, green and blue.
COLOUR = {
    "rgb8": (3, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "rgba8": (4, [0, 1, 2]),
    "bgra8": (4, [2, 1, 0]),
    "mono8": (1, [0, 0, 0]),
}
DEPTH = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4"}


@runtime_checkable
class ImageMessage(Protocol):
    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


def colour_pixels(message: ImageMessage) -> np.ndarray:
    """(height, width, 3) uint8 RGB."""
    if message.encoding not in COLOUR:
        raise BadInput(f"the encoding is {message.encoding!r}, not one of {', '.join(COLOUR)}", "image")
    channels, order = COLOUR[message.encoding]
    return _pixels(message, "u1", channels, "image").take(order, axis=2)


def depth_values(message: ImageMessage) -> np.ndarray:
    """(height, width) uint16 millimetres or float32 metres."""
    if message.encoding not in DEPTH:
        raise BadInput(f"the encoding is {message.encoding!r}, not one of {', '.join(DEPTH)}", "depth")
    kind = DEPTH[message.encoding]
    return _pixels(message, kind, 1, "depth")[..., 0].astype(kind)


def _pixels(message: ImageMessage, kind: str, channels: int, field: str) -> np.ndarray:
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    height, width, step, data = int(message.height), int(message.width), int(message.step), bytes(message.data)
    row_bytes = width * channels * dtype.itemsize
    if not height or not width or step < row_bytes or len(data) < height * step:
        claim = f"{width} x {height} pixels of {message.encoding} with a step of {step}"
        raise BadInput(f"the message's {len(data)} bytes do not make {claim}", field)
    rows = np.frombuffer(data, np.uint8, height * step).reshape(height, step)
    return np.ascontiguousarray(rows[:, :row_bytes]).view(dtype).reshape(height, width, channels)


def is_camera_info(value: object) -> bool:
    return hasattr(value, "k") or hasattr(value, "K")


def intrinsics_of(info: Any, image: object) -> list[float]:
    """[fx, fy, cx, cy] of the rectified image, after a `CameraInfo`'s region of interest and binning."""
    k, p = (np.ravel(getattr(info, name, getattr(info, name.upper(), [0]))) for name in "kp")
    values = np.array(p[[0, 5, 2, 6]] if p[0] else k[[0, 4, 2, 5]], float)
    if not values[0]:
        raise BadInput("this CameraInfo is of an uncalibrated camera: its K and P are zero", "intrinsics")
    size_wh = np.array([info.width, info.height])
    if (roi := getattr(info, "roi", None)) and roi.width and roi.height:
        values[2:] -= roi.x_offset, roi.y_offset
        size_wh = np.array([roi.width, roi.height])
    binning = np.maximum([getattr(info, "binning_x", 1), getattr(info, "binning_y", 1)], 1)
    width, height = size_wh // binning
    if width and isinstance(image, ImageMessage) and (width, height) != (image.width, image.height):
        sizes = f"{width} x {height} pixels, but the image has {image.width} x {image.height}"
        raise BadInput(f"this CameraInfo is for {sizes}: give the colour camera's", "intrinsics")
    return [*(values[:2] / binning).tolist(), *((values[2:] + 0.5) / binning - 0.5).tolist()]


def header_fields(*messages: object) -> dict[str, Any]:
    """`frame_id` and `stamp` of the first of these that has a header."""
    for message in messages:
        if header := getattr(message, "header", None):
            stamp = header.stamp
            sec, nanosec = (stamp.sec, stamp.nanosec) if hasattr(stamp, "sec") else (stamp.secs, stamp.nsecs)
            return {"frame_id": header.frame_id, "stamp": {"sec": int(sec), "nanosec": int(nanosec)}}
    return {}
