"""Motion from the clouds alone, from a cold start, and knowing when there is none to be had."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from srmamba_ros.core.memory.motion import pose_of, twist_of
from srmamba_ros.core.memory.past import Past
from srmamba_ros.core.memory.view import View, find_seam_rad
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose, simulate_sweep

SENSOR = replace(load_sensor("vlp16"), columns=900)


def view_of(points):
    image = project_dense(DenseSweep(points, SENSOR, points["ring"].astype(np.int64))).image
    return View.of(image, SENSOR, find_seam_rad(points, np.eye(4)))


@pytest.fixture(scope="module")
def yard():
    """Sheds at all angles, on both sides of a lane along x."""
    scene = Scene()
    u = scene.origin.between
    for _ in range(60):
        base = u(-40, 60), scene.rng.choice((-1, 1)) * u(7, 30), 0
        scene.origin.add(base, (u(2, 6), u(2, 6), u(2, 6)), yaw=u(0, 3))
    return scene


def past_of(scene, poses, velocity_mps=(0, 0, 0), rate_hz=10, noise_m=0.015):
    """All but the last sweep, aligned with that."""
    past = Past(10)
    for seed, pose in enumerate(poses):
        spin = {"rate_hz": rate_hz, "velocity_mps": velocity_mps}
        points = scan(scene, SENSOR, pose, Noise(noise_m), seed=seed, **spin)
        aligned = past.aligned_with(view := view_of(points))
        past = aligned.with_sweep(view)
    return aligned


def assert_found(past, poses, within_m):
    true = np.linalg.inv(poses[-1]) @ np.array(poses[-2::-1])
    assert len(past.sweeps) == len(true)
    error = twist_of(torch.from_numpy(np.linalg.inv(true)).float() @ past.motion.pose)
    assert error[:, 3:].norm(dim=1).max() < within_m
    assert error[:, :2].norm(dim=1).max() < math.radians(0.1)
    assert error[:, 2].abs().max() < math.radians(0.3)


@pytest.mark.parametrize("is_compensated", [False, True])
@pytest.mark.parametrize(("speed_mps", "rate_hz"), [(0, 10), (1, 20), (12, 10), (30, 10), (30, 5)])
def test_it_starts_cold_at_any_speed_and_rate(yard, speed_mps, rate_hz, is_compensated):
    poses = [sensor_pose((n * speed_mps / rate_hz, 0, 1.8), yaw=2) for n in range(3)]
    velocity_mps = (0 if is_compensated else speed_mps, 0, 0)
    past = past_of(yard, poses, velocity_mps, rate_hz)
    assert_found(past, poses, 0.03 + 0.03 * speed_mps / rate_hz)
    assert past.is_of_use == (speed_mps > 0)


@pytest.mark.parametrize("yaw", [0, 0.7, 2, 4.2])
def test_a_raw_sweep_that_is_bent_by_six_metres_is_aligned_whichever_way_its_seam_faces(yard, yaw):
    poses = [sensor_pose((6 * n, 0, 1.8), yaw) for n in range(3)]
    past = past_of(yard, poses, (30, 0, 0), 5)
    assert_found(past, poses, 0.2)
    assert past.travel_m == pytest.approx(6, abs=0.7)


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
    scene, height_m = Scene(), 2 + 1.5 * sensor_m
    for side in (-1, 1):
        scene.origin.add((0, side * width_m / 2, 0), (900, 0.3, height_m))
    scene.origin.add((0, 0, height_m), (900, width_m, 0.3))
    poses = [sensor_pose((0.5 * n, 0.1, sensor_m), yaw=1) for n in range(2)]
    assert not past_of(scene, poses, noise_m=noise_m).sweeps


def test_the_middle_of_a_round_hall_gives_no_turn():
    points = scan(Scene(), SENSOR, sensor_pose((0, 0, 50)), max_range_m=1e4)
    scale = 10 / np.hypot(points["x"], points["y"])
    for axis in "xyz":
        points[axis] *= scale
    assert not Past(10).with_sweep(view_of(points)).aligned_with(view_of(points)).sweeps


@pytest.mark.parametrize("kind", ["street", "office", "garage"])
def test_unrelated_places_are_not_aligned(kind):
    views = [view_of(simulate_sweep(SENSOR, seed, kind)) for seed in range(4)]
    for before, after in pairwise(views):
        assert not Past(10).with_sweep(before).aligned_with(after).sweeps


def test_a_twist_and_its_pose_are_inverses():
    twist = torch.tensor([[0.01, -0.02, 0.05, 1, 2, 3]])
    torch.testing.assert_close(twist_of(pose_of(twist)), twist, atol=1e-4, rtol=0)
    turn = pose_of(torch.tensor([[0, 0, math.pi / 2, 0, 0, 0]]))[0, :3, 0]
    torch.testing.assert_close(turn, torch.tensor([0.0, 1, 0]), atol=1e-6, rtol=0)
