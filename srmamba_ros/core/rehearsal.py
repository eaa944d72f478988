"""Made-up sweeps, on which a GPU proves itself and the loops compile before a real one waits."""

import math
from collections.abc import Iterator

import numpy as np

from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.sensor.beams import Sensor

POINT = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("ring", "u2")])
ROOM_M = np.array([[-9.0, -5.0, -1.0], [7.0, 4.0, 3.0]])
"""Its two corners."""
STEP_M = np.array([0.2, 0.0, 0.0])
BUSH_COLUMNS = 40


def made_up_sensor(like: Sensor | None) -> Sensor:
    """A graph serves one size of image. Without `like`, this has a VLP-16's."""
    beams, columns = (like.beams, like.columns or 1800) if like else (16, 1800)
    elevation_rad = np.radians(np.linspace(-15, 15, beams))
    return Sensor("rehearsal", elevation_rad, np.zeros(beams), np.zeros(beams), columns)


def made_up_sweeps(sensor: Sensor, count: int) -> Iterator[Sweep]:
    """Of a drive through a room, past something like a bush."""
    assert sensor.columns is not None
    azimuth = np.arange(sensor.columns) * math.tau / sensor.columns
    azimuth, ring = np.meshgrid(azimuth, range(sensor.beams))
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(sensor.elevation_rad[ring])], axis=-1)
    rng = np.random.default_rng(0)
    for step in range(count):
        radius_m = 1 / (rays[:, :, None] / (ROOM_M - step * STEP_M)).max(axis=(2, 3))
        radius_m[:, :BUSH_COLUMNS] = rng.uniform(2, 2.5, (sensor.beams, BUSH_COLUMNS))
        points = np.rec.fromarrays([*np.moveaxis(rays, -1, 0) * radius_m, ring], dtype=POINT)
        yield Sweep.of(np.asarray(points).ravel())
