"""`--poses`, `--min-range` and `--max-range` give what Python gives."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import norm, xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.bags import read_sweeps
from srmamba_ros.io.bags.sweep_bag import create_sweep_bag
from srmamba_ros.io.scans import read_scan, write_scan
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose

POSES = [sensor_pose((0.4 * n, 0, 1)) for n in range(3)]


@pytest.fixture
def open_ground(srmamba):
    """The scans of a drive that only odometry can follow, and its poses in KITTI's format."""
    sensor = replace(load_sensor("vlp16").densified(), columns=450)
    sweeps = [scan(Scene(), sensor, pose, Noise(), seed=n) for n, pose in enumerate(POSES)]
    for n, sweep in enumerate(sweeps):
        write_scan(Path(f"drive/{n}.pcd"), sweep)
    np.savetxt("kitti.txt", [pose[:3].ravel() for pose in POSES])
    return sweeps


def test_scans_and_a_bag_take_poses_as_python_does(srmamba, open_ground):
    upsampler = Upsampler()
    expected = [upsampler(sweep, pose=pose) for sweep, pose in zip(open_ground, POSES, strict=True)]
    assert upsampler.history.sweeps_used == 2
    assert srmamba("upsample", "drive", "dense", "--poses", "kitti.txt").code == 0
    assert read_scan(Path("dense/2.pcd")).tolist() == expected[-1].tolist()

    assert srmamba("upsample", "drive", "plain.mcap").code == 0
    plain = list(read_sweeps("plain.mcap", "/points_dense"))
    assert len(plain[-1][2]) != len(expected[-1])
    with create_sweep_bag(Path("raw.mcap"), ["/points"]) as write:
        for n, sweep in enumerate(open_ground):
            write("/points", 10**9 + n * 10**8, sweep)
    np.savetxt("tum.txt", [(0.9, -0.4, 0, 1, 0, 0, 0, 1), (1.3, 1.2, 0, 1, 0, 0, 0, 1)])
    for name in ("kitti", "tum"):
        assert srmamba("upsample", "raw.mcap", f"{name}.mcap", "--poses", f"{name}.txt").code == 0
        *_, (_, _, dense) = read_sweeps(f"{name}.mcap", "/points_dense")
        assert xyz_of(dense) == pytest.approx(xyz_of(expected[-1]), abs=1e-4)


def test_too_few_poses_are_refused_before_anything_is_written(srmamba, open_ground):
    np.savetxt("kitti.txt", [pose[:3].ravel() for pose in POSES[:2]])
    run = srmamba("upsample", "drive", "dense", "--poses", "kitti.txt")
    assert (run.code, "2 poses for 3 sweeps" in run.err, Path("dense").exists()) == (1, True, False)


def test_evaluate_takes_them_too(srmamba, open_ground):
    assert srmamba("evaluate", "drive", "--poses", "kitti.txt", "--json", "scores.json").code == 0
    assert "accumulated" in json.loads(Path("scores.json").read_text())["overall"]


def test_range_limits_bound_the_new_points_and_keep_every_return(srmamba, open_ground):
    run = srmamba("upsample", "drive/0.pcd", "dense.pcd", "--min-range", 5, "--max-range", 12)
    dense = read_scan(Path("dense.pcd"))
    range_m = norm(xyz_of(dense[dense["confidence"] < 1]))
    assert (run.code, len(dense) - len(range_m)) == (0, len(open_ground[0]))
    assert 4.99 < range_m.min() < range_m.max() < 12.01
