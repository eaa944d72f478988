"""Poses from TF. Imported only when `sensor_frame` or `odom_frame` is set."""

import numpy as np
from numpy.typing import NDArray
from rclpy.node import Node
from rclpy.time import Time

from srmamba_ros.core.errors import CalibrationError, ConfigurationError
from srmamba_ros.io.poses import MAX_LATE_S, interpolate, pose_from

try:
    from tf2_ros import Buffer, TransformException, TransformListener
except ImportError as error:
    raise ConfigurationError(
        f"sensor_frame and odom_frame need tf2_ros ({error}). Install it with rosdep. In place of "
        "sensor_frame, you can give the pose in the sensor's profile."
    ) from error

VELOCITY_NS = 10**8
"""Late odometry is carried on at its velocity over this time."""


class Transforms:
    """No look-up waits, so TF never delays a sweep."""

    def __init__(self, node: Node) -> None:
        self._buffer = Buffer()
        self._listener = TransformListener(self._buffer, node)

    def sensor_pose(self, sensor_frame: str, cloud_frame: str) -> NDArray[np.float64]:
        """The 4×4 transform from the sensor's frame to the cloud's."""
        if cloud_frame == sensor_frame:
            return np.eye(4)
        try:
            return self._look_up(cloud_frame, sensor_frame, 0)[1]
        except TransformException as error:
            raise CalibrationError(
                f"TF has no transform from sensor_frame {sensor_frame!r} to the cloud's "
                f"frame {cloud_frame!r}. Publish one, or correct sensor_frame."
            ) from error

    def odometry(self, odom_frame: str, cloud_frame: str, stamp_ns: int) -> np.ndarray | str:
        """The pose of the cloud's frame at its stamp, or why there is none."""
        try:
            latest_ns, latest = self._look_up(odom_frame, cloud_frame, 0)
            if latest_ns == 0:
                return f"only static transforms link {odom_frame!r} to {cloud_frame!r}."
            if stamp_ns <= latest_ns:
                return self._look_up(odom_frame, cloud_frame, stamp_ns)[1]
            _, earlier = self._look_up(odom_frame, cloud_frame, max(latest_ns - VELOCITY_NS, 1))
        except TransformException as error:
            return f"TF has no transform from {cloud_frame!r} to {odom_frame!r} ({error})"
        times_s, late_s = np.array([-VELOCITY_NS * 1e-9, 0]), (stamp_ns - latest_ns) * 1e-9
        pose = interpolate(times_s, np.array([earlier, latest]), late_s)
        return f"TF is over {MAX_LATE_S:g} s behind the sweeps." if pose is None else pose

    def close(self) -> None:
        self._listener.unregister()

    def _look_up(self, target: str, source: str, stamp_ns: int) -> tuple[int, NDArray[np.float64]]:
        """A stamp of 0 asks for the latest."""
        found = self._buffer.lookup_transform(target, source, Time(nanoseconds=stamp_ns))
        turn, shift = found.transform.rotation, found.transform.translation
        pose = pose_from([shift.x, shift.y, shift.z], [turn.x, turn.y, turn.z, turn.w])
        return Time.from_msg(found.header.stamp).nanoseconds, pose
