"""From one sweep to a `Calibration`."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import (
    RING_NAMES,
    Points,
    find_field,
    has_return,
    to_sensor_frame,
    xyz_of,
)
from srmamba_ros.core.cloud.limits import MAX_COLUMNS, MAX_POINTS
from srmamba_ros.core.errors import CalibrationError, CloudError
from srmamba_ros.core.sensor.beams import Calibration, Sensor
from srmamba_ros.core.sensor.calibration.columns import (
    is_clockwise,
    measure_columns,
    measure_phases,
)
from srmamba_ros.core.sensor.calibration.cones import Cones, Floats, Indices, Returns
from srmamba_ros.core.sensor.calibration.firings import evenly_spaced
from srmamba_ros.core.sensor.calibration.numbering import add_silent_beams
from srmamba_ros.core.sensor.calibration.search import find_beams, fit_profile

_MIN_RETURNS = 200
_MIN_RANGE_M = 0.3  # Nearer, a beam's start is too far off the axis for it to be a cone.
_COVER_M = 0.5  # A bag or a box over the sensor lies within this.
_MAX_REPEATS = 10  # Dual returns of a sensor at rest coincide four times a turn at most.
# Few spinning LiDARs reach `_REACH_M`, and one that does sees something within `_NEARBY_M` too.
_REACH_M, _NEARBY_M = 300.0, 40.0


def calibrate(
    points: Points, profile: Sensor | None = None, pose: Floats | None = None
) -> Calibration:
    """Measure the sensor that made a sweep, or check `profile` against it and complete it.

    `pose` is the 4×4 transform from the sensor's frame to the cloud's; by default the profile's.
    """
    if len(points) > MAX_POINTS:
        raise CloudError(
            f"The cloud has {len(points):,} points; the limit is {MAX_POINTS:,}. Give one sweep."
        )
    if pose is None:
        pose = np.eye(4) if profile is None else profile.pose
    returns, _ = _returns_of(points, pose)
    _require_a_view_in_metres(returns.range_m)
    returns = returns[returns.range_m > _MIN_RANGE_M]
    if profile is None:
        returns, cones, rings = find_beams(returns)
        name, cones, rings = add_silent_beams(cones, rings)
        profile = Sensor(name, cones.elevation_rad, cones.height_m, np.zeros(len(cones)))
    else:
        returns, rings = fit_profile(returns, profile)
    beam = _beams_of(returns, Cones.of(profile), rings)
    clockwise = is_clockwise(returns, beam)
    returns, beam = evenly_spaced(returns, beam)
    columns = measure_columns(returns, beam, profile.columns)
    if columns > MAX_COLUMNS or columns * profile.beams > MAX_POINTS:
        raise CalibrationError(
            f"The sensor has {profile.beams} beams and {columns:,} columns; the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_POINTS:,} pixels. Lower its horizontal resolution."
        )
    phase = measure_phases(returns, beam, profile.beams, columns)
    if columns == profile.columns:
        disagreement = np.abs((phase - profile.phase + 0.5) % 1 - 0.5)
        phase = profile.phase if disagreement[beam].mean() < 0.05 else phase
    sensor = replace(profile, columns=columns, phase=phase, pose=pose)
    return Calibration(sensor, rings, clockwise)


def assign_beams(points: Points, calibration: Calibration) -> Indices:
    """Each point's beam, counted from the bottom, or −1 for a slot with no return."""
    returns, is_return = _returns_of(points, calibration.sensor.pose)
    rings = calibration.rings if find_field(points.dtype, RING_NAMES) else None
    beam = np.full(len(points), -1, np.int64)
    beam[is_return] = _beams_of(returns, Cones.of(calibration.sensor), rings)
    return beam


def _require_a_view_in_metres(range_m: Floats) -> None:
    if (beyond := np.count_nonzero(range_m > _COVER_M)) < _MIN_RETURNS:
        raise CalibrationError(
            f"Only {beyond} returns lie beyond {_COVER_M} m, and calibration needs "
            f"{_MIN_RETURNS}. Uncover the sensor, and check that each cloud is a whole sweep."
        )
    near, median, far = np.quantile(range_m, [0.1, 0.5, 0.95])
    if near > _NEARBY_M and far > _REACH_M:
        raise CalibrationError(
            f"Half the returns lie beyond {median:,.0f} m, as if the cloud were in millimetres or "
            "centimetres. Give x, y and z in metres."
        )


def _beams_of(returns: Returns, cones: Cones, rings: Indices | None) -> Indices:
    if rings is None:
        return cones.nearest(returns)
    order = np.argsort(rings)
    beam = order[np.searchsorted(rings[order], returns.ring).clip(max=len(rings) - 1)]
    unknown = rings[beam] != returns.ring
    beam[unknown] = cones.nearest(returns[unknown])
    return beam


def _returns_of(points: Points, pose: Floats) -> tuple[Returns, NDArray[np.bool_]]:
    """The returns in the sensor's frame, and which points they are."""
    xyz = xyz_of(points)
    is_return = has_return(xyz)
    is_return[is_return] = ~_are_filler(xyz[is_return])
    local = to_sensor_frame(xyz[is_return], pose)
    # An empty slot that was moved along with the cloud now lies at the sensor.
    off_sensor = has_return(local.astype(np.float32))
    is_return[is_return] = off_sensor
    x, y, z = local[off_sensor].T
    ring = np.zeros(len(x), np.int64)
    field = find_field(points.dtype, RING_NAMES)
    if field and points[field].ndim == 1:
        values = points[field][is_return].astype(np.float64)
        if ((values >= 0) & (values < 2**16) & (values == np.floor(values))).all():
            ring = values.astype(np.int64)
    return Returns.at(x, y, z, ring), is_return


def _are_filler(xyz: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Some exporters mark every slot with no return by one point, such as (999, 999, 999)."""
    x, y, z = xyz.T.astype(np.float64)
    place = x + np.e * y + np.pi * z  # One number for each point sorts far faster than three.
    places, repeats = np.unique(place, return_counts=True)
    return np.isin(place, places[repeats > _MAX_REPEATS])
