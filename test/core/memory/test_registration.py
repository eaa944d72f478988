"""Motion from the clouds alone, from a cold start, and knowing when there is none to be had."""

import math
from itertools import pairwise

import numpy as np
import pytest

from driving import PERIOD_NS, SENSOR
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.memory.geometry import azimuth
from srmamba_ros.core.memory.history import Status, SweepHistory
from srmamba_ros.core.memory.motion import pose_of, travel_m, twist_of
from srmamba_ros.core.memory.recall import start_recall
from srmamba_ros.core.memory.reprojection import DenseRows
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose, simulate_sweep

ROWS = DenseRows.of(Beams.of(SENSOR.densified()))


def history_after(clouds, odometry=None):
    """It holds the last sweep, then those before it that could be registered."""
    history = SweepHistory()
    for n, points in enumerate(clouds):
        image = project_dense(DenseSweep(points, SENSOR, points["ring"].astype(np.int64))).image
        sweep = Sweep(points, n * PERIOD_NS, None, odometry and odometry[n])
        zeros = np.zeros(image.range_m.shape, np.float32)
        history = start_recall(history, 10, sweep, SENSOR, ROWS, image, zeros, zeros > 0)().history
    return history


@pytest.fixture(scope="module")
def yard():
    """Sheds at all angles, on both sides of a lane along x."""
    scene = Scene()
    u = scene.origin.between
    for _ in range(60):
        base = u(-40, 60), scene.rng.choice((-1, 1)) * u(7, 30), 0
        scene.origin.add(base, (u(2, 6), u(2, 6), u(2, 6)), yaw=u(0, 3))
    return scene


def past_of(scene, poses, velocity_mps=(0, 0, 0), rate_hz=10, noise_m=0.015, odometry=None):
    spin = {"rate_hz": rate_hz, "velocity_mps": velocity_mps}
    clouds = [scan(scene, SENSOR, p, Noise(noise_m), seed=n, **spin) for n, p in enumerate(poses)]
    return history_after(clouds, odometry)


def assert_found(past, poses, within_m):
    true = np.linalg.inv(poses[-1]) @ np.array(poses[::-1])
    assert len(past.sweeps) == len(true)
    found = np.array([each.motion.pose for each in past.sweeps])
    error = np.array([twist_of(each) for each in np.linalg.inv(true) @ found])
    assert np.linalg.norm(error[:, 3:], axis=1).max() < within_m
    assert np.linalg.norm(error[:, :2], axis=1).max() < math.radians(0.1)
    assert np.abs(error[:, 2]).max() < math.radians(0.3)


def corridor(width_m, height_m, length_m=900):
    scene = Scene()
    for side in (-1, 1):
        scene.origin.add((0, side * width_m / 2, 0), (length_m, 0.3, height_m))
        scene.origin.add((side * length_m / 2, 0, 0), (0.3, width_m, height_m))
    scene.origin.add((0, 0, height_m), (length_m, width_m, 0.3))
    return scene


@pytest.mark.parametrize("is_compensated", [False, True])
@pytest.mark.parametrize(("speed_mps", "rate_hz"), [(0, 10), (1, 20), (12, 10), (30, 10), (30, 5)])
def test_it_starts_cold_at_any_speed_and_rate(yard, speed_mps, rate_hz, is_compensated):
    poses = [sensor_pose((n * speed_mps / rate_hz, 0, 1.8), yaw=2) for n in range(3)]
    velocity_mps = (0 if is_compensated else speed_mps, 0, 0)
    past = past_of(yard, poses, velocity_mps, rate_hz)
    assert_found(past, poses, 0.03 + 0.03 * speed_mps / rate_hz)
    assert past.status is (Status.IN_USE if speed_mps else Status.AT_REST)


@pytest.mark.parametrize("yaw", [0, 0.7, 2, 4.2])
def test_a_raw_sweep_that_is_bent_by_six_metres_is_registered_whichever_way_its_seam_faces(
    yard, yaw
):
    poses = [sensor_pose((6 * n, 0, 1.8), yaw) for n in range(3)]
    past = past_of(yard, poses, (30, 0, 0), 5)
    assert_found(past, poses, 0.2)
    assert travel_m(past.step.motion) == pytest.approx(6, abs=0.7)


def test_it_follows_a_sensor_that_is_carried_and_swung(yard):
    rng = np.random.default_rng(0)
    poses = [
        sensor_pose((0.12 * n, 0, 1.5 + rng.normal(0, 0.02)), 0.15 * n, *rng.normal(0, 0.02, 2))
        for n in range(6)
    ]
    assert_found(past_of(yard, poses), poses, 0.04)


def test_it_bridges_skipped_sweeps(yard):
    poses = [sensor_pose((n, 0, 1.8), yaw=0.02 * n) for n in (0, 1, 2, 6, 7)]
    assert_found(past_of(yard, poses), poses, 0.04)


@pytest.mark.parametrize("noise_m", [0.015, 0.03])
@pytest.mark.parametrize(("width_m", "sensor_m"), [(8, 1.8), (4, 1), (2, 0.5), (1.4, 0.3)])
def test_a_bare_tunnel_or_corridor_gives_no_motion(width_m, sensor_m, noise_m):
    scene = corridor(width_m, 2 + 1.5 * sensor_m)
    poses = [sensor_pose((0.5 * n, 0.1, sensor_m), yaw=1) for n in range(2)]
    past = past_of(scene, poses, noise_m=noise_m)
    assert past.status is Status.BARE
    assert len(past.sweeps) == 1


def test_in_a_bare_tunnel_odometry_gives_the_travel_and_the_walls_give_the_rest():
    poses = [
        sensor_pose((0.5 * n, 0.03 * n, 1), yaw=1 + 0.01 * n, roll=0.004 * n) for n in range(4)
    ]
    odometry = [sensor_pose((0.51 * n, 0, 0), yaw=1) for n in range(4)]
    assert_found(past_of(corridor(4, 3.5), poses, odometry=odometry), poses, 0.06)


def test_a_vehicle_that_moves_along_on_a_bare_road_does_not_outweigh_odometry():
    scene, pose = corridor(12, 6), sensor_pose((0, 0, 1.8))
    scene.origin.add((12, 0, 0), (4, 2, 2))
    odometry = [sensor_pose((0.3 * n, 0, 0)) for n in range(3)]
    assert past_of(scene, [pose] * 3, odometry=odometry).speed_mps == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    ("scene", "pose"),
    [
        pytest.param(corridor(4, 3, 5), sensor_pose((0.2, 0.1, 1.4), yaw=0.3), id="empty room"),
        pytest.param(corridor(6, 4), sensor_pose((0, 0.5, 1), pitch=math.pi / 2), id="on its side"),
    ],
)
def test_a_sensor_at_rest_does_not_move_along_a_direction_that_nothing_holds(scene, pose):
    past = past_of(scene, [pose] * 8)
    assert past.speed_mps < 0.05
    assert max(np.abs(each.motion.pose[:3, 3]).max() for each in past.sweeps) < 0.02


@pytest.mark.parametrize("mount", [{"roll": math.pi}, {"pitch": 0.5}])
def test_it_follows_a_sensor_that_is_upside_down_or_pitched(yard, mount):
    poses = [sensor_pose((0.4 * n, 0, 1.8), **mount) for n in range(4)]
    assert_found(past_of(yard, poses), poses, 0.05)


def test_the_middle_of_a_round_hall_gives_no_turn():
    points = scan(Scene(), SENSOR, sensor_pose((0, 0, 50)), max_range_m=1e4)
    scale = 10 / np.hypot(points["x"], points["y"])
    for axis in "xyz":
        points[axis] *= scale
    assert history_after([points] * 2).status is Status.BARE


@pytest.mark.parametrize("kind", ["street", "office", "garage"])
def test_unrelated_places_are_not_registered(kind):
    for pair in pairwise(simulate_sweep(SENSOR, seed, kind) for seed in range(4)):
        assert len(history_after(pair).sweeps) == 1


def test_a_twist_and_its_pose_are_inverses():
    twist = np.array([0.01, -0.02, 0.05, 1, 2, 3])
    assert twist_of(pose_of(twist)) == pytest.approx(twist, abs=1e-4)
    assert pose_of(np.array([0, 0, math.pi / 2, 0, 0, 0]))[:3, 0] == pytest.approx([0, 1, 0])


def test_the_table_of_azimuths_agrees_with_atan2():
    for x, y in [*np.random.default_rng(0).normal(size=(200, 2)), (0, 0), (-1, 0), (0, -1), (1, 1)]:
        assert azimuth((float(x), float(y), 0.0)) == pytest.approx(math.atan2(y, x), abs=7e-5)
