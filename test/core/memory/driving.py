"""Simulated drives along x, densified with the shipped weights, with memory and without."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.simulation import Noise, scan, sensor_pose

SENSOR = replace(load_sensor("vlp16"), columns=900)
PERIOD_NS = 10**8
SETTLING_SWEEPS = 10
upsampler = partial(Upsampler, sensor=SENSOR, device="cpu")


class NewPoints(NamedTuple):
    """Of one sweep, in the scene's frame."""

    on: np.ndarray
    off: np.ndarray


def with_sheds(scene):
    """Something to register by, clear of the lane along x."""
    u = scene.origin.between
    for _ in range(30):
        base = u(-30, 30), scene.rng.choice((-1, 1)) * u(9, 25), -1
        scene.origin.add(base, (u(2, 5), u(2, 5), u(3, 6)), yaw=u(0, 3))
    return scene


def drive(scenes, end, step_m, odometry=lambda n, pose: None, **mount):
    """One sweep of each scene, ending at `end`. Gives the new points once memory is full."""
    on, off, results = upsampler(), upsampler(memory_sweeps=0), []
    for n, scene in enumerate(scenes):
        pose = sensor_pose(np.add(end, ((n + 1 - len(scenes)) * step_m, 0, 0)), **mount)
        sweep = scan(scene, SENSOR, pose, Noise(0.01, veil=0), seed=n)
        dense = on(sweep, pose=odometry(n, pose))
        if n >= SETTLING_SWEEPS:
            new = (xyz_of(cloud[cloud["confidence"] < 1]) for cloud in (dense, off(sweep)))
            results.append(NewPoints(*(xyz @ pose[:3, :3].T + pose[:3, 3] for xyz in new)))
    return results


def inside(xyz, low, high):
    return ((xyz > low) & (xyz < high)).all(1)


def count_inside(results, low, high):
    """With memory and without."""
    return np.sum([[inside(xyz, low, high).sum() for xyz in each] for each in results], 0)
