"""Serialized `sensor_msgs/PointCloud2` messages."""

from typing import Any

import numpy as np
from rosbags.serde import SerdeError

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.cloud.pointcloud2 import describe_fields, read_points
from srmamba_ros.core.errors import CloudError
from srmamba_ros.io.bags.topics import Data, standard_types

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"


def decode_cloud(data: Data) -> tuple[int, str, Points]:
    """The stamp in nanoseconds, the frame and the points."""
    try:
        cloud: Any = standard_types().deserialize_cdr(data, CLOUD_TYPE)
    except SerdeError as error:
        raise CloudError(f"the message is damaged: {error}") from error
    return nanoseconds(cloud.header.stamp), cloud.header.frame_id, read_points(cloud)


def encode_cloud(stamp_ns: int, frame_id: str, points: Points, is_dense: bool = True) -> Data:
    """An unorganized cloud of little-endian points. `is_dense` says that all are finite."""
    types = standard_types().types
    cloud = types[CLOUD_TYPE](
        header=header_of(stamp_ns, frame_id),
        height=1,
        width=len(points),
        fields=[types["sensor_msgs/msg/PointField"](*f) for f in describe_fields(points.dtype)],
        is_bigendian=False,
        point_step=points.dtype.itemsize,
        row_step=points.nbytes,
        data=np.ascontiguousarray(points).view(np.uint8),
        is_dense=is_dense,
    )
    return standard_types().serialize_cdr(cloud, CLOUD_TYPE)


def nanoseconds(time: Any) -> int:
    return time.sec * 10**9 + time.nanosec


def time_of(stamp_ns: int) -> Any:
    """Seconds past 2038 wrap around, as they do on the way from ROS 1 to ROS 2."""
    seconds, rest_ns = divmod(stamp_ns, 10**9)
    wrapped = (seconds + 2**31) % 2**32 - 2**31
    return standard_types().types["builtin_interfaces/msg/Time"](wrapped, rest_ns)


def header_of(stamp_ns: int, frame_id: str) -> Any:
    return standard_types().types["std_msgs/msg/Header"](time_of(stamp_ns), frame_id)
