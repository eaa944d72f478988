"""Made-up sweeps that the tests of calibration share."""

from dataclasses import replace

import numpy as np
import pytest

from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.simulation import simulate_sweep

VLP16 = replace(load_sensor("vlp16"), columns=900)


def sweep(sensor=VLP16, seed=1, kind="garage"):
    return simulate_sweep(sensor, seed, kind)


def bare(points):
    return points[["x", "y", "z"]]


def with_xyz(points, xyz):
    points = np.resize(points, len(xyz)).copy()
    points["x"], points["y"], points["z"] = xyz.T
    return points


def with_rings(points, rings):
    points = points.copy()
    points["ring"] = rings
    return points


def along(azimuth, elevation, range_m):
    level = range_m * np.cos(elevation)
    xyz = [level * np.cos(azimuth), level * np.sin(azimuth), range_m * np.sin(elevation)]
    return bare(with_xyz(sweep(), np.stack(xyz, axis=-1).reshape(-1, 3)))


def assert_same_beams(found, true, atol_deg=0.01):
    np.testing.assert_allclose(found.elevation_rad, true.elevation_rad, atol=np.radians(atol_deg))


both_ways = pytest.mark.parametrize("view", [np.copy, bare], ids=["ring", "no ring"])


def timer_driven(step_deg, turns, lag):
    """Azimuths as a Velodyne reports them: no whole number of steps a turn, in 0.01°."""
    firing = np.arange(int(turns * 360 / step_deg))[:, None] - lag
    azimuth = -np.radians(np.round(firing * step_deg, 2))
    return along(azimuth, np.broadcast_to(VLP16.elevation_rad, azimuth.shape), 9 + np.sin(azimuth))
