"""All that one sweep shows of its sensor and its driver, and that later sweeps are served by."""

from dataclasses import dataclass

import numpy as np

from srmamba_ros.core.cloud.fields import (
    RING_NAMES,
    Points,
    find_field,
    has_return,
    norm,
    to_sensor_frame,
    xyz_of,
)
from srmamba_ros.core.cloud.layout import Layout
from srmamba_ros.core.cloud.merge import dense_ring, ring_fits
from srmamba_ros.core.cloud.restated import Restated, find_restated
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import CalibrationError, ConfigurationError
from srmamba_ros.core.sensor.beams import Calibration, Sensor
from srmamba_ros.core.sensor.calibration import assign_beams, calibrate
from srmamba_ros.core.sensor.fit import MIN_SEED_SHARE
from srmamba_ros.core.settings import Settings


@dataclass(frozen=True, eq=False)
class Source:
    calibration: Calibration
    dense: Sensor
    """The beams of the output."""
    layout: Layout
    restated: list[Restated]
    dtype: np.dtype
    frame_id: str | None

    @classmethod
    def measure(
        cls, sweep: Sweep, profile: Sensor | None, target: Sensor | None, pose: np.ndarray
    ) -> "Source":
        points = sweep.points
        calibration = calibrate(points, profile, pose)
        sensor, xyz = calibration.sensor, xyz_of(points)
        returns = has_return(xyz)
        restated = find_restated(points[returns], to_sensor_frame(xyz[returns], sensor.pose))
        dense = sensor.densified() if target is None else sensor.within(target)
        source = cls(
            calibration, dense, Layout(points.dtype), restated, points.dtype, sweep.frame_id
        )
        if not ring_fits(source.layout, largest := int(source.rings.max())):
            raise CalibrationError(
                f"the ring field is too narrow to number four times {largest + 1} beams; "
                "publish it as uint16"
            )
        return source

    @classmethod
    def known(cls, dense: Sensor, dtype: np.dtype) -> "Source":
        """Of made-up or thinned sweeps, whose rings are the beams of `dense.thinned()`."""
        sensor = dense.thinned()
        calibration = Calibration(sensor, np.arange(sensor.beams), clockwise=False)
        return cls(calibration, dense, Layout(dtype), [], dtype, None)

    @property
    def rings(self) -> np.ndarray:
        """Of each measured beam: the driver's number, or else its place from the bottom."""
        rings = self.calibration.rings
        return np.arange(self.calibration.sensor.beams) if rings is None else rings

    @property
    def from_top(self) -> bool:
        return bool(self.rings[0] > self.rings[-1])

    def may_have_sent(self, sweep: Sweep) -> bool:
        return sweep.points.dtype == self.dtype and sweep.frame_id == self.frame_id

    def dense_rings_of(self, points: Points) -> np.ndarray:
        """The ring that each point has in the output, found without the device."""
        if self.calibration.rings is None:
            return dense_ring(assign_beams(points, self.calibration).clip(min=0), self.from_top)
        named = np.nan_to_num(points[find_field(points.dtype, RING_NAMES) or ""].astype(float))
        return dense_ring(named.clip(0, self.rings.max()).astype(np.int64), self.from_top)


def require_in_range(points: Points, pose: np.ndarray, settings: Settings) -> None:
    """Refuse a sweep of which too little lies within the range limits to seed new points."""
    xyz = xyz_of(points)
    range_m = norm(xyz[has_return(xyz)] - pose[:3, 3])
    near, far = np.mean(range_m < settings.min_range_m), np.mean(range_m > settings.max_range_m)
    if 1 - near - far >= MIN_SEED_SHARE:
        return
    if near > far:
        raise CalibrationError(
            f"{near:.0%} of the returns are nearer than min_range_m ({settings.min_range_m:g} m). "
            "Uncover the sensor, or lower min_range_m."
        )
    raise CalibrationError(
        f"{far:.0%} of the returns are beyond max_range_m ({settings.max_range_m:g} m). If the "
        "cloud is in millimetres, convert it to metres; otherwise raise max_range_m."
    )


def require_part_of(sensor: Sensor, target: Sensor) -> None:
    expected = target.thinned().elevation_rad
    if sensor.beams != len(expected):
        raise ConfigurationError(
            f"target {target.name} has {target.beams} beams, which is not four times the "
            f"{sensor.beams} of sensor {sensor.name}"
        )
    if np.abs(sensor.elevation_rad - expected).max() > np.diff(target.elevation_rad).mean() / 2:
        raise ConfigurationError(
            f"sensor {sensor.name} is not beams 0, 4, 8, … of target {target.name}: their "
            "elevations differ; leave target out, and the new beams are spaced evenly"
        )
