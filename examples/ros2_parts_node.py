"""A ROS 2 node that publishes the gripper's path for the best door or drawer in view.

python examples/ros2_parts_node.py --ros-args -p url:=http://127.0.0.1:8000 \\
  -r image:=/camera/color/image_rect -r depth:=/camera/aligned_depth_to_color/image_raw \\
  -r camera_info:=/camera/color/camera_info
"""

import rclpy
from geometry_msgs.msg import Point, Pose, PoseArray, Quaternion
from message_filters import ApproximateTimeSynchronizer, Subscriber
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

import segserve

NEWEST_ONLY = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)  # frames arrive faster than answers


class PartsNode(Node):
    def __init__(self) -> None:
        super().__init__("segserve_parts")
        self.client = segserve.Client(self.declare_parameter("url", "http://127.0.0.1:8000").value, retries=0)
        self.publisher = self.create_publisher(PoseArray, "opening_path", 1)
        topics = (Image, "image"), (Image, "depth"), (CameraInfo, "camera_info")
        subscribers = [Subscriber(self, kind, name, qos_profile=NEWEST_ONLY) for kind, name in topics]
        self.frames = ApproximateTimeSynchronizer(subscribers, queue_size=5, slop=0.05)
        self.frames.registerCallback(self.on_frame)

    def on_frame(self, image: Image, depth: Image, info: CameraInfo) -> None:
        try:
            result = self.client.parts(image, depth, info)
        except segserve.SegserveError as error:
            self.get_logger().warning(str(error), throttle_duration_sec=5)
            return
        path = next((part.path for part in result.parts if part.path), [])
        poses = [
            Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))
            for x, y, z, qx, qy, qz, qw in path
        ]
        self.publisher.publish(PoseArray(header=image.header, poses=poses))


if __name__ == "__main__":
    rclpy.init()
    rclpy.spin(PartsNode())
