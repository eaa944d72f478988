"""No floor is drawn over a drop that a beam sees."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.simulation import Noise, Scene, scan, sensor_pose
from srmamba_ros.simulation.dropoffs import descending_stairs, ledge, pothole, trench

COLUMNS = 900
PAST_M = 0.05
SEEN_M = 0.08
"""A beam sees a drop if it lands this far under the floor, or nowhere."""
SCENES = {
    # The builder, then how far the hole reaches along x, and to each side.
    "kerb": (partial(ledge, 0.15), np.inf, np.inf),
    "stairs": (partial(descending_stairs, 12), np.inf, np.inf),
    "dock": (partial(ledge, 1.2), np.inf, np.inf),
    "cliff": (partial(ledge, 80), np.inf, np.inf),
    "trench": (partial(trench, 0.9, 1), 0.9, np.inf),
    "pothole": (partial(pothole, 1.2, 0.2), 1.2, 0.6),
    "wide pit": (partial(trench, 2, 0.3), 2, np.inf),
    "shallow pit": (partial(trench, 3, 0.15), 3, np.inf),
}


@pytest.fixture(scope="module", params=["vlp16", "m8"])
def rig(request):
    sensor = replace(load_sensor(request.param), columns=COLUMNS)
    return sensor, Upsampler(sensor=sensor, device="cpu", memory_sweeps=0)


def in_scene(points, pose):
    return xyz_of(points) @ pose[:3, :3].T + pose[:3, 3]


def false_floor(rig, name, pose):
    """The predicted points at floor level over the hole, in the columns whose beams see it."""
    (sensor, upsampler), (build, length_m, side_m) = rig, SCENES[name]
    sweep = scan(build().scene, sensor, pose, Noise(0.01, reach_m=1e4, dropout=0, veil=0))
    dense = upsampler(sweep)
    new = dense[dense["confidence"] < 1]

    def column_of(points):
        return np.round(np.arctan2(points["y"], points["x"]) / (2 * np.pi) * COLUMNS).astype(int)

    # For each ray, whether it found the floor, and whether it passed under the floor's level.
    on_floor, under = np.zeros((2, sensor.beams + 1, COLUMNS), bool)
    azimuth, elevation = np.meshgrid(np.arange(COLUMNS) * 2 * np.pi / COLUMNS, sensor.elevation_rad)
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], axis=2)
    under[: sensor.beams] = rays @ pose[2, :3] < 0
    z = in_scene(sweep, pose)[:, 2]
    on_floor[sweep["ring"], column_of(sweep)] = np.abs(z) < 0.02
    under[sweep["ring"], column_of(sweep)] = z < -SEEN_M
    gap, column = new["ring"] // 4, column_of(new)
    # Without the floor before it, the far side of a pit is a step up, and no drop.
    is_before = (
        on_floor.cumsum(0) > 0 if pose[2, 2] > 0 else on_floor[::-1].cumsum(0)[::-1] > on_floor
    )
    is_seen = (under[gap, column] | under[gap + 1, column]) & (
        is_before[gap, column] | (name != "shallow pit") & on_floor.any(0)[column]
    )

    x, y, z = in_scene(new, pose).T
    is_over = (x > PAST_M) & (x < length_m - PAST_M) & (np.abs(y) < side_m - PAST_M)
    return new[is_seen & is_over & (np.abs(z) < PAST_M)]


@pytest.mark.parametrize("name", SCENES)
def test_no_floor_hangs_past_an_edge_that_a_beam_sees(rig, name):
    """A straight edge is met at every distance beyond the nearest, by the columns to its sides."""
    for height_m in (0.3, 0.6, 1.2, 2.0):
        for away in (3.0, 4.3, 6.1):
            pose = sensor_pose((-away * height_m, 0, height_m), yaw=0.3)
            assert not len(false_floor(rig, name, pose)), (height_m, away)


MOUNTS = {
    "upside down": {"roll": np.pi},
    "pitched": {"pitch": np.radians(20)},
    "steeply pitched": {"pitch": np.radians(35)},
    "rolled": {"roll": np.radians(25)},
    "hanging and pitched": {"roll": np.pi, "pitch": np.radians(20)},
}


@pytest.mark.parametrize("rig", ["vlp16"], indirect=True)
@pytest.mark.parametrize("mount", MOUNTS)
@pytest.mark.parametrize("name", ["kerb", "stairs", "dock", "cliff"])
def test_nor_does_any_within_ten_metres_however_the_sensor_is_mounted(rig, name, mount):
    """Where a kerb runs along the rays, it may pass for camber."""
    for height_m, away in ((0.6, 4.3), (1.2, 2.0), (2.0, 6.1)):
        pose = sensor_pose((-away * height_m, 0, height_m), yaw=0.3, **MOUNTS[mount])
        range_m = np.linalg.norm(xyz_of(false_floor(rig, name, pose)), axis=1)
        assert np.sum(range_m < 10) <= 2 * (name == "kerb"), (height_m, away)


@pytest.mark.parametrize("pitch_deg", [-4, 0, 4])
def test_whole_ground_is_still_densified_under_a_tilted_sensor(rig, pitch_deg):
    sensor, upsampler = rig
    pose = sensor_pose((0, 0, 1.2), pitch=np.radians(pitch_deg))
    dense = upsampler(scan(Scene(), sensor, pose, Noise(dropout=0)))
    lowest = dense[dense["ring"] < 12]
    assert len(lowest) > 3.9 * np.count_nonzero(lowest["confidence"] == 1)
