from dataclasses import replace

import numpy as np
import pytest

from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense
from srmamba_ros.data.surfaces import surface_points
from srmamba_ros.simulation import Scene, scan, sensor_pose

SENSOR = replace(load_sensor("vlp16").densified(), columns=360)


def test_lines_fill_in_far_ground_and_faces_and_never_cross_a_depth_edge():
    scene = Scene()
    scene.origin.add((10.5, 0, 0), (1, 4, 1.5))
    points = scan(scene, SENSOR, sensor_pose((0, 0, 1.8)))
    image = project_dense(DenseSweep(points, SENSOR, points["ring"].astype(np.int64))).image
    x, y, z = (surface_points(image, SENSOR) + np.array([0, 0, 1.8])).T

    is_on_box = (np.abs(x - 10.5) < 0.55) & (np.abs(y) < 2.05)
    assert is_on_box.sum() > 100
    assert z[~is_on_box] == pytest.approx(0, abs=0.05)
    behind = np.sort(-x[(np.abs(y) < 0.01) & (x < -20) & (x > -60)])
    assert np.ptp(behind) > 39
    assert np.diff(behind).max() < 0.11
