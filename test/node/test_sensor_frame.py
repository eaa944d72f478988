import importlib.util
import time

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from harness import DENSIFIED, RunningNode, points_of

# isort: split
from geometry_msgs.msg import TransformStamped
from rclpy.time import Time

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.replay.feed import sweep_of
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose

HAS_TF = importlib.util.find_spec("tf2_ros") is not None


@pytest.mark.skipif(not HAS_TF, reason="the ROS wheels have no tf2_ros")
def test_a_cloud_in_base_link_is_densified_once_tf_gives_the_sensors_pose(tmp_path):
    from tf2_ros import StaticTransformBroadcaster

    rotation, offset = Rotation.from_euler("xyz", [4, 15, 70], degrees=True), [1.2, -0.4, 1.9]
    moved = points_of().copy()
    moved["x"], moved["y"], moved["z"] = (rotation.apply(xyz_of(moved)) + offset).T
    in_base_link = sweep_of(moved, "base_link")
    mount = TransformStamped(child_frame_id="roof_lidar")
    mount.header.frame_id = "base_link"
    shift, turn = mount.transform.translation, mount.transform.rotation
    shift.x, shift.y, shift.z = offset
    turn.x, turn.y, turn.z, turn.w = rotation.as_quat().tolist()

    with RunningNode(tmp_path, autostart=True, sensor_frame="roof_lidar") as node:
        node.start_driver()
        node.send_until(in_base_link, lambda stats: "TF has no transform" in stats.reason)
        StaticTransformBroadcaster(node.node).sendTransform(mount)
        _, dense = node.densify(in_base_link)
        assert node.change("deactivate")
        assert node.change("cleanup")

    # Seen from the sensor, each new ring is a cone a quarter of the 2° spacing above the last.
    predicted = dense[dense["confidence"] < 1]
    x, y, z = rotation.inv().apply(xyz_of(predicted) - offset).T
    error_deg = np.degrees(np.arctan2(z, np.hypot(x, y))) - (predicted["ring"] / 2 - 15)
    assert np.percentile(abs(error_deg), 95) < 0.25


@pytest.mark.skipif(not HAS_TF, reason="the ROS wheels have no tf2_ros")
def test_odometry_from_tf_holds_open_ground_even_when_it_is_late_and_is_missed_when_gone(tmp_path):
    from tf2_ros import TransformBroadcaster

    ground = sweep_of(scan(Scene(), load_sensor("vlp16"), sensor_pose((0, 0, 1)), Noise()), "lidar")
    with RunningNode(tmp_path, autostart=True, odom_frame="odom", deadline_s=60) as node:
        node.start_driver()
        broadcaster = TransformBroadcaster(node.node)
        node.densify(ground)
        node.wait(lambda: broadcaster.pub_tf.get_subscription_count(), "TF's listener")

        def answer_at(stamp_s, late_s):
            """At 0.4 m/s, with odometry at 10 Hz up to `late_s` before the sweep."""
            for time_s in stamp_s - late_s - np.arange(10)[::-1] / 10:
                pose = TransformStamped(child_frame_id="lidar")
                pose.header.frame_id, pose.header.stamp = "odom", Time(seconds=time_s).to_msg()
                pose.transform.translation.x = 0.4 * (time_s - 5000)
                broadcaster.sendTransform(pose)
            time.sleep(0.3)
            return node.answer(ground, node.send(ground, stamp_s))[0]

        answers = [answer_at(5000 + n, late_s) for n, late_s in enumerate((0, -0.05, 0.1, 0.1))]
        assert [each.memory_status for each in answers[1:]] == ["in use"] * 3
        assert [each.speed_mps for each in answers[1:]] == pytest.approx([0.4] * 3, abs=0.02)

        for stamp_s in range(5004, 5016):
            stats, _ = node.answer(ground, node.send(ground, stamp_s))
        assert (stats.outcome, "odometry" in stats.memory_status) == (DENSIFIED, True)
        assert "behind the sweeps" in node.status(lambda s: "No odometry" in s.message).message


@pytest.mark.skipif(HAS_TF, reason="TF is installed")
@pytest.mark.parametrize("name", ["sensor_frame", "odom_frame"])
def test_without_tf_configure_says_what_to_install(tmp_path, name):
    with RunningNode(tmp_path, autostart=True, **{name: "frame"}) as node:
        assert "need tf2_ros" in node.status().message
        assert node.state() == "unconfigured"
