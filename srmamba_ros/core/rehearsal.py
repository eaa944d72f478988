"""Made-up sweeps that have the CPU's loops compiled before a real one is waiting."""

import math

import numpy as np

from srmamba_ros.core.cloud.layout import Layout
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.engine import DirectEngine
from srmamba_ros.core.memory.recall import Memory
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.pipeline import Pipeline
from srmamba_ros.core.sensor.beams import Calibration, Sensor
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.source import Source

POINT = np.dtype([("x", "f4"), ("y", "f4"), ("z", "f4"), ("ring", "u2")])
ROOM_M = np.array([[-9.0, -5.0, -1.0], [7.0, 4.0, 3.0]])
"""Its two corners."""
STEP_M = np.array([0.2, 0.0, 0.0])


def rehearse(checkpoint: Checkpoint, settings: Settings, like: Sensor | None) -> None:
    """A few loops depend on the number of beams and columns. Without `like`, a VLP-16's."""
    beams, columns = (like.beams, like.columns or 1800) if like else (16, 1800)
    elevation_rad = np.radians(np.linspace(-15, 15, beams))
    sensor = Sensor("rehearsal", elevation_rad, np.zeros(beams), np.zeros(beams), columns)
    calibration = Calibration(sensor, np.arange(beams), clockwise=False)
    source = Source(calibration, sensor.densified(), Layout(POINT), [], POINT, None)
    densify, memory = DirectEngine(Pipeline(checkpoint, settings, source)), Memory()
    for step in range(2):
        sweep = _sweep_of_room(elevation_rad, columns, step * STEP_M)
        memory = densify(sweep, settings.min_confidence, memory).memory


def _sweep_of_room(elevation_rad: np.ndarray, columns: int, place_m: np.ndarray) -> Sweep:
    azimuth, ring = np.meshgrid(np.arange(columns) * math.tau / columns, range(len(elevation_rad)))
    rays = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation_rad[ring])], axis=-1)
    nearness = (rays[:, :, None] / (ROOM_M - place_m)).max(axis=(2, 3))
    points = np.rec.fromarrays([*np.moveaxis(rays, -1, 0) / nearness, ring], dtype=POINT)
    return Sweep.of(np.asarray(points).ravel())
