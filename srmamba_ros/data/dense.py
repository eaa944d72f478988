"""A dense sweep with each point's beam known, which is what makes a training or test pair."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import (
    FACTOR,
    NEAR_M,
    RING_NAMES,
    Points,
    find_field,
    has_return,
    to_sensor_frame,
    xyz_of,
)
from srmamba_ros.core.cloud.provenance import require_measured
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.sensor.calibration import assign_beams, calibrate

_WITH_RING = [("x", "f4"), ("y", "f4"), ("z", "f4"), ("ring", "u2")]


class DenseSweep(NamedTuple):
    points: Points
    sensor: Sensor
    beam: NDArray[np.int64]
    """Of each point, from the bottom."""
    exact: "DenseSweep | None" = None
    """Of a simulated scene: the same view with four times the beams again, and no noise."""

    def thinned(self) -> Points:
        """What a sensor with only beams 0, 4, 8, … would have sent, rings from the bottom."""
        given = self.beam % FACTOR == 0
        points = self.points[given]
        if ring := find_field(points.dtype, RING_NAMES):
            points[ring] = self.beam[given] // FACTOR
        return points

    def local(self, points: Points) -> NDArray[np.float32]:
        """Coordinates (N, 3) in the sensor's frame, of points in the frame of this sweep."""
        return to_sensor_frame(xyz_of(points), self.sensor.pose.astype(np.float32))


def label_beams(points: Points, profile: Sensor | None = None) -> DenseSweep:
    """Calibrate a dense sweep, and keep its returns beyond `NEAR_M` that have a beam."""
    require_measured(points)
    xyz = xyz_of(points)
    origin = profile.pose[:3, 3] if profile else np.zeros(3)
    keep = has_return(xyz) & (np.linalg.norm(xyz - origin, axis=1) > NEAR_M)
    labelled = points = points[keep]
    if not find_field(points.dtype, RING_NAMES) and (laser := _kitti_lasers(xyz[keep])) is not None:
        labelled = np.asarray(np.rec.fromarrays([*xyz[keep].T, laser], _WITH_RING))
    calibration = calibrate(labelled, profile)
    beam = assign_beams(labelled, calibration)
    return DenseSweep(points[beam >= 0], calibration.sensor, beam[beam >= 0])


def _kitti_lasers(xyz: NDArray[np.float32]) -> NDArray[np.uint16] | None:
    """KITTI stores its 64 lasers one after another, each for one turn from +x.

    That names the beams exactly, even in its motion-compensated scans, whose cones overlap.
    """
    azimuth = np.arctan2(xyz[:, 1], xyz[:, 0]) % (2 * np.pi)
    laser = np.cumsum(np.diff(azimuth, prepend=0) < -np.pi)
    return laser.astype(np.uint16) if laser.max(initial=0) == 63 else None
