"""What drivers and consumers do to a running node."""

import array
import select
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields

from harness import (
    BEST_EFFORT,
    CHILD_ENVIRONMENT,
    DENSIFIED,
    PASSED_THROUGH,
    REJECTED,
    RELIABLE,
    RunningNode,
    points_of,
    sweep,
    unanswered,
    write_bag,
)

# isort: split
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import QoSProfile
from sensor_msgs.msg import PointCloud2

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import norm, xyz_of
from srmamba_ros.core.cloud.limits import MAX_POINTS
from srmamba_ros.core.cloud.pointcloud2 import read_points
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.core.settings import Settings
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.io.bags import read_sweeps
from srmamba_ros.node.transport import segment_bytes
from srmamba_ros.replay.feed import Sweep, bad_sweeps, sweep_of
from srmamba_ros.simulation import simulate_drive


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweeps")
    # Nobody publishes /clock, so this node's time stands still, as under a paused bag.
    with RunningNode(folder, autostart=True, use_sim_time=True) as node:
        node.start_driver()
        yield node


@pytest.fixture
def node(shared_node):
    """Calibrated for `sweep()`."""
    shared_node.densify(sweep())
    return shared_node


def test_a_dense_cloud_keeps_the_header_and_fields_and_comes_with_stats(node):
    stats, points = node.exchange(sweep())
    cloud = node.clouds[stats.header.stamp.sec]
    assert (stats.outcome, stats.reason, stats.header) == (DENSIFIED, "", cloud.header)
    assert points.dtype.names == (*points_of().dtype.names, "confidence")
    assert (cloud.height, cloud.is_dense, cloud.is_bigendian) == (1, True, False)
    assert len(np.unique(points["ring"])) > 3 * len(np.unique(points_of()["ring"]))
    assert stats.fit_share > 0.9
    assert stats.device.startswith(("cpu", "cuda"))
    assert stats.scan_backend in ("numba", "triton")
    assert {"wait", "read", "publish"} < set(stats.stage_names)
    assert len(stats.stage_ms) == len(stats.stage_names)
    assert 0 < sum(stats.stage_ms) <= stats.total_ms


def test_it_loads_no_training_plotting_or_bag_library():
    code = (
        "import sys, srmamba_ros.node.main; early = 'torch' in sys.modules; "
        "import srmamba_ros.core.upsampler; print(early, *sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd="/", capture_output=True, check=True)
    torch_at_start, *modules = run.stdout.decode().split()
    assert torch_at_start == "False"
    banned = {"matplotlib", "tensorboard", "rosbags", "mcap", "pypcd4", "typer"}
    banned |= {f"srmamba_ros.{part}" for part in ("training", "evaluation", "io", "simulation")}
    assert not banned & set(modules)


def test_min_confidence_changes_while_it_runs(node):
    counts = []
    for threshold in (0, 1, Settings.min_confidence):
        assert node.set("min_confidence", threshold).successful
        _, points = node.exchange(sweep())
        assert points["confidence"].min() >= np.float32(threshold)
        counts.append(len(points))
    assert counts[0] > counts[2] > counts[1] == len(points_of())


def test_it_follows_a_driver_that_starts_late_and_restarts_with_the_other_reliability(node):
    assert node.set("input_timeout_s", 0.5).successful
    node.stop_driver()
    elsewhere = node.node.create_publisher(PointCloud2, "velodyne_points", 1)
    status = node.status(
        lambda s: "0 publishers" in s.message and elsewhere.topic_name in s.message
    )
    node.node.destroy_publisher(elsewhere)
    assert f"{node.namespace}/points_dense" not in status.message
    assert status.level == DiagnosticStatus.WARN
    assert status.message.startswith(f"No input: {node.namespace}/points")
    for reliability in (BEST_EFFORT, RELIABLE, BEST_EFFORT, RELIABLE):
        node.start_driver(reliability)
        node.densify(sweep())
    assert node.set("input_timeout_s", 3600).successful
    assert node.status(lambda status: status.level == DiagnosticStatus.OK).message == "Densifying"


@pytest.mark.parametrize(
    ("name", "outcome", "reason"),
    [
        ("empty", PASSED_THROUGH, "No returns"),
        ("all NaN", PASSED_THROUGH, "No returns"),
        ("noise", PASSED_THROUGH, "not made of rings"),
        ("truncated", REJECTED, "truncated"),
        ("self-contradicting", REJECTED, "past point_step"),
        ("without x", REJECTED, "no field 'x'"),
    ],
)
def test_the_sweep_after_a_bad_message_is_densified(node, name, outcome, reason):
    stats, _ = node.exchange(bad_sweeps(sweep().message)[name])
    assert stats.outcome == outcome
    assert reason in stats.reason
    assert node.exchange(sweep())[0].outcome == DENSIFIED
    assert (stats.header.stamp.sec in node.clouds) == (outcome == PASSED_THROUGH)


def test_a_message_with_nothing_set_is_rejected_and_reported(node):
    assert node.exchange(Sweep(PointCloud2(), None))[0].outcome == REJECTED
    assert node.set("input_timeout_s", 3600).successful
    assert node.status(lambda s: "Rejected a message" in s.message).level == DiagnosticStatus.WARN
    assert node.exchange(sweep())[0].outcome == DENSIFIED


def test_a_cloud_past_the_limits_is_refused_under_a_cap_on_memory(node):
    boastful = sweep().message
    boastful.width = boastful.height = 2**32 - 1
    huge = sweep_of(np.ones(1, [(axis, "f4") for axis in "xyz"]), "lidar").message
    huge.width = MAX_POINTS + 1
    huge.row_step = huge.width * huge.point_step
    huge.data = array.array("B", bytes(huge.row_step))
    before_mb = node.memory_mb("VmHWM")
    for message in (boastful, huge):
        stats, _ = node.exchange(Sweep(message, None))
        assert stats.outcome == REJECTED
        assert "limits" in stats.reason
    # DDS and rclpy copy a message a few times before the node sees it.
    assert node.memory_mb("VmHWM") < before_mb + 8 * huge.row_step / 1e6
    assert node.exchange(sweep())[0].outcome == DENSIFIED


def test_memory_is_linear_up_to_ten_times_the_usual_size(tmp_path):
    with RunningNode(tmp_path, autostart=True, device="cpu") as node:
        node.start_driver()
        sizes, peaks_mb = [1800, 9000, 18_000], []  # Idle, it has warmed up on the first size.
        for columns in sizes:
            large = sweep(columns=columns)
            node.send_until(large, lambda stats: stats.points_out > 1.5 * stats.points_in)
            peaks_mb.append(node.memory_mb("VmHWM"))
    per_column = np.diff(peaks_mb) / np.diff(sizes)
    assert per_column[1] < 1.5 * per_column[0]


def test_time_may_jump_back(node):
    for stamp_s in (900, 901, 5, 6, 0):
        assert node.exchange(sweep(), stamp_s)[0].outcome == DENSIFIED


def test_the_layout_may_change(node):
    bare = sweep_of(repack_fields(points_of()[["x", "y", "z"]]), "lidar")
    swapped = sweep_of(points_of().astype(points_of().dtype.newbyteorder(">")), "lidar")
    assert node.densify(bare)[1].dtype.names == ("x", "y", "z", "ring", "confidence")
    assert "time" in node.densify(swapped)[1].dtype.names


def test_the_sensor_may_change(node):
    _, points = node.exchange(sweep("m8"))
    assert 24 < points["ring"].max() < 32
    assert ": 8 beams" in node.log()


def test_a_cloud_without_rings_is_passed_through_for_as_long_as_it_lasts(node):
    noise = bad_sweeps(sweep().message)["noise"]
    node.send_until(noise, lambda stats: stats.reason.startswith("Cannot upsample"))
    for _ in range(5):
        assert node.exchange(noise)[0].reason.startswith("Cannot upsample")
    node.densify(sweep())


def test_a_covered_sensor_at_start_up_is_calibrated_once_it_sees(node):
    for step in ("deactivate", "cleanup", "configure", "activate"):
        assert node.change(step)
    node.start_driver()
    blank = bad_sweeps(sweep().message)["all NaN"]
    few_returns = sweep_of(points_of()[::1000].copy(), "lidar")
    node.send_until(blank, lambda stats: stats.reason.startswith("No returns"))
    for covered in [blank] * 3 + [few_returns] * 3:
        assert node.exchange(covered)[0].outcome == PASSED_THROUGH
    assert node.densify(sweep())[1]["ring"].max() > 48


def test_a_sensor_that_is_covered_mid_run_is_not_reported_as_well(node):
    covered = points_of().copy()
    scale = 0.2 / norm(xyz_of(covered))
    for axis in "xyz":
        covered[axis] *= scale
    assert node.set("input_timeout_s", 3600).successful
    assert node.exchange(sweep_of(covered, "lidar"))[0].outcome == PASSED_THROUGH
    assert node.status(lambda s: "Uncover the sensor" in s.message).level == DiagnosticStatus.WARN


def test_its_own_output_is_rejected_so_that_no_loop_can_form(node):
    noise = bad_sweeps(sweep().message)["noise"]
    for own in (node.exchange(sweep())[1], node.exchange(noise)[1]):
        stats, _ = node.exchange(sweep_of(own, "lidar"))
        assert stats.outcome == REJECTED
        assert "already upsampled" in stats.reason
        assert stats.header.stamp.sec not in node.clouds


def test_every_sweep_of_a_burst_is_answered_in_order(node):
    burst = sweep()
    stamps = [node.send(burst) for _ in range(20)]
    answers = [node.answer(burst, stamp)[0] for stamp in stamps]
    assert list(node.clouds)[-len(stamps) :] == stamps
    assert (answers[-1].outcome, answers[-1].sweeps_skipped) == (DENSIFIED, 0)
    node.status(lambda status: unanswered(status) == 0)


def test_the_node_the_command_line_and_python_give_the_same_clouds(node, tmp_path):
    """The recording has a faulty spell, a new spin rate and another sensor, and no ring field."""
    noise = read_points(bad_sweeps(sweep().message)["noise"].message)
    recorded = [points_of(), *[noise] * 4, points_of(), points_of(columns=450), points_of("m8")]
    recorded = [repack_fields(points[["x", "y", "z", "time"]]) for points in recorded]
    write_bag(tmp_path / "in", recorded)
    command = ["upsample", tmp_path / "in", tmp_path / "out"]
    subprocess.run([sys.executable, "-m", "srmamba_ros", *command], cwd="/", check=True)
    upsampler, written = Upsampler(), read_sweeps(tmp_path / "out", "/recorded_dense")
    for points, (stamp_ns, frame_id, by_command) in zip(recorded, written, strict=True):
        try:
            by_python = upsampler(points, stamp_ns, frame_id)
        except CalibrationError:
            by_python = upsampler.pass_through(points)
        _, by_node = node.exchange(sweep_of(points, frame_id), 100 + stamp_ns // 10**9)
        for cloud in (by_command, by_node):
            # Another number of threads sums in another order.
            assert len(cloud) == pytest.approx(len(by_python), rel=0.001)
            assert np.mean(distance_to(xyz_of(by_python), xyz_of(cloud)) < 1e-3) > 0.999
            assert set(cloud["ring"]) == set(by_python["ring"])


def test_it_remembers_a_drive_as_python_does_and_reports_that(node):
    upsampler, drive = Upsampler(), simulate_drive(replace(load_sensor("vlp16"), columns=600), 4)
    for stamp_s, points in enumerate(drive, 7_000_000):  # Stamps that no other test uses.
        stats, by_node = node.exchange(sweep_of(points, "lidar"), stamp_s)
        by_python = upsampler(points, stamp_s * 10**9, "lidar")
        assert np.mean(distance_to(xyz_of(by_python), xyz_of(by_node)) < 1e-3) > 0.99
    assert (stats.memory_sweeps, stats.speed_mps) == (3, pytest.approx(0.8, abs=0.03))
    assert {"align", "memory"} <= set(stats.stage_names)


def test_a_frozen_subscriber_does_not_stall_it(node):
    command = [sys.executable, Path(__file__).with_name("listener.py"), node.namespace]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=CHILD_ENVIRONMENT) as listener:
        try:
            node.send_until(sweep(), lambda _: select.select([listener.stdout], [], [], 0)[0])
            listener.send_signal(signal.SIGSTOP)
            # Passed through, these fill the publisher's history and shared memory cheaply.
            ballast = bad_sweeps(sweep_of(np.tile(points_of(), 20), "lidar").message)["noise"]
            for _ in range(20):
                assert node.exchange(ballast)[0].outcome == PASSED_THROUGH
            node.clouds.clear()
            node.densify(sweep())
        finally:
            listener.send_signal(signal.SIGCONT)
            listener.terminate()


def test_a_best_effort_subscriber_gets_full_size_clouds(node):
    if not segment_bytes(CHILD_ENVIRONMENT):
        pytest.skip("the node's DDS profile does not apply here")
    heard = set()
    subscription = node.node.create_subscription(
        PointCloud2,
        "points_dense",
        lambda cloud: heard.add(cloud.header.stamp.sec),
        QoSProfile(depth=10, reliability=BEST_EFFORT),
    )
    full_size = sweep(columns=1800)
    node.send_until(full_size, lambda _: heard)
    for _ in range(10):
        stamp_s = node.exchange(full_size)[0].header.stamp.sec
        node.wait(lambda at=stamp_s: at in heard, "the cloud, best effort")
    node.node.destroy_subscription(subscription)


def test_without_shared_memory_a_best_effort_subscriber_is_warned_of(tmp_path):
    if not segment_bytes(CHILD_ENVIRONMENT):
        pytest.skip("the node's DDS profile does not apply here")
    (tmp_path / "fault").write_text("no shared memory")
    with RunningNode(tmp_path, faulty=True, autostart=True, input_timeout_s=3600) as node:
        node.start_driver()
        node.densify(sweep(columns=128))
        node.status(lambda status: status.level == DiagnosticStatus.OK)
        qos = QoSProfile(depth=1, reliability=BEST_EFFORT)
        node.node.create_subscription(PointCloud2, "points_dense", lambda _: None, qos)
        assert node.status(lambda s: "--shm-size" in s.message).level == DiagnosticStatus.WARN
