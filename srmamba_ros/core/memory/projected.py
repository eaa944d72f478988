"""A sweep's measured returns in the sensor's frame, with the surfaces that they show."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import (
    NEAR_M,
    TIME_NAMES,
    Points,
    find_field,
    has_return,
    to_sensor_frame,
    xyz_of,
)
from srmamba_ros.core.cloud.layout import take
from srmamba_ros.core.image.dense import Floats, Mask
from srmamba_ros.core.jit import jit
from srmamba_ros.core.memory.geometry import (
    BeamGrid,
    add,
    cross,
    distance_to_line,
    dot,
    length,
    point_at,
    scaled,
    subtract,
    sweep_phase,
    wrapped,
)
from srmamba_ros.core.sensor.beams import Sensor

TANGENT_RAD = math.radians(0.8)
"""To each side of a return. Over less, range noise would turn the tangent."""
BEND_M, BEND_SHARE = 0.03, 0.003
"""A return further than this from the middle of its two neighbours is at an edge, or in leaves."""
PARALLEL = math.cos(math.radians(12))
SAME_RANGE = 0.05
"""Neighbouring beams whose ranges differ by less are on one surface, which faces the sensor."""
GROUND_M, GROUND_SHARE = 0.04, 0.002
"""The middle one of three returns on the ground lies this near the line through the other two."""
SAMPLES, ROUGH_WEIGHT = 1400, 0.125
"""Most samples are on a plane, as only those are likely to meet one in another sweep."""
EGO_RANGE_M, EGO_STILL_M, EGO_COLUMNS = 3.0, 0.1, 2
SEAM_STRIDE = 31


class ProjectedSweep(NamedTuple):
    grid: BeamGrid
    range_m: Floats
    """(H, W), with 0 for a hole."""
    xyz: Floats
    """(3, H, W)."""
    planes: Floats
    """(H, W, 4): the unit normal and the offset of the surface above each return, or zeros."""
    is_ground: Mask
    """(H, W): on a smooth surface that the rays graze, as a floor or a ceiling."""
    samples: Floats
    """(N, 4): the coordinates and sweep phase of some returns, by which to register the sweep."""

    @classmethod
    def of(cls, range_m: Floats, xyz: Floats, sensor: Sensor, seam_rad: float) -> "ProjectedSweep":
        columns = range_m.shape[1]
        table = np.array([sensor.elevation_rad, sensor.height_m, sensor.phase], np.float64)
        grid = BeamGrid(np.tan(table[0]), table[1], table[2], columns, float(seam_rad))
        planes = _planes(xyz, range_m, max(round(TANGENT_RAD / math.tau * columns), 1))
        samples = _samples(xyz, range_m, planes, grid.seam_rad)
        return cls(grid, range_m, xyz, planes, _ground(xyz, range_m), samples)


def find_seam_rad(points: Points, pose: np.ndarray) -> float:
    """Where a sweep starts: by its times, or its firing order, or else straight behind."""
    points = take(points, np.arange(0, len(points), SEAM_STRIDE))
    xyz = xyz_of(points)
    is_return = has_return(xyz)
    if not is_return.any():
        return math.pi
    x, y, _ = to_sensor_frame(xyz[is_return], pose).T
    azimuth = np.arctan2(y, x)
    time = find_field(points.dtype, TIME_NAMES)
    if time and points[time].ndim == 1 and np.ptp(times := points[time][is_return]):
        return float(azimuth[times.argmin()])
    turned = np.cumsum((np.diff(azimuth, prepend=azimuth[0]) + math.pi) % math.tau - math.pi)
    return float(azimuth[0]) if np.ptp(turned) < 1.5 * math.tau else math.pi


def on_ego_vehicle(sweep: ProjectedSweep, other: ProjectedSweep) -> Mask:
    """(H, W): the near returns whose range is the same in another sweep, and those beside them.

    Level ground near the sensor passes for the vehicle too.
    """
    # A recording's sweeps may each be calibrated to a slightly different grid.
    beams = np.abs(sweep.grid.rise[:, None] - other.grid.rise).argmin(1)
    columns = np.arange(sweep.grid.columns) * (other.grid.columns / sweep.grid.columns)
    other_m = other.range_m[beams].take(columns.round().astype(int), axis=1, mode="wrap")
    is_near = (sweep.range_m > 0) & (sweep.range_m < EGO_RANGE_M)
    is_still = is_near & (np.abs(sweep.range_m - other_m) < EGO_STILL_M)
    # The vehicle's outline flickers from sweep to sweep.
    beside = [np.roll(is_still, step, 1) for step in range(-EGO_COLUMNS, EGO_COLUMNS + 1)]
    return is_near & np.any(beside, axis=0)


@jit
def _planes(xyz: Floats, range_m: Floats, reach: int) -> Floats:
    beams, columns = range_m.shape
    planes = np.zeros((beams, columns, 4), np.float32)
    for column in range(columns):
        before, after = wrapped(column - reach, columns), wrapped(column + reach, columns)
        was_smooth, last_middle, last_tangent = False, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0)
        for beam in range(beams):
            own, left = point_at(xyz, beam, column), point_at(xyz, beam, after)
            right, own_m = point_at(xyz, beam, before), range_m[beam, column]
            bend_m = length(subtract(scaled(add(left, right), 0.5), own))
            is_smooth = own_m > NEAR_M and bend_m < BEND_M + BEND_SHARE * own_m
            middle, tangent = scaled(add(add(left, right), own), 1 / 3), subtract(left, right)
            if is_smooth and was_smooth:
                across = cross(add(tangent, last_tangent), subtract(middle, last_middle))
                normal = scaled(across, 1 / max(length(across), 1e-9))
                for axis, value in enumerate((*normal, dot(normal, last_middle))):
                    planes[beam - 1, column, axis] = value
            was_smooth, last_middle, last_tangent = is_smooth, middle, tangent

        # Two beams are on one surface if a neighbouring gap is in its plane, or their ranges agree.
        came_on = False
        for gap in range(beams - 1):
            cosine = 0.0
            for axis in range(3):
                cosine += planes[gap, column, axis] * planes[gap + 1, column, axis]
            step_m = abs(range_m[gap + 1, column] - range_m[gap, column])
            if not (cosine > PARALLEL or came_on or step_m < SAME_RANGE * range_m[gap, column]):
                for axis in range(4):
                    planes[gap, column, axis] = 0
            came_on = cosine > PARALLEL
    return planes


@jit
def _ground(xyz: Floats, range_m: Floats) -> Mask:
    """Three returns of neighbouring beams are ground if they lie on a line that the rays graze."""
    is_ground = np.zeros(range_m.shape, np.bool_)
    for beam in range(1, len(range_m) - 1):
        for column in range(range_m.shape[1]):
            below_m, own_m = range_m[beam - 1, column], range_m[beam, column]
            above_m = range_m[beam + 1, column]
            if min(below_m, above_m) == 0 or (own_m - below_m) * (above_m - own_m) <= 0:
                continue
            below, above = point_at(xyz, beam - 1, column), point_at(xyz, beam + 1, column)
            is_grazed = abs(above_m - below_m) > 0.7 * length(subtract(above, below))
            off_m = distance_to_line(point_at(xyz, beam, column), below, above)
            most_m = (GROUND_M + GROUND_SHARE * own_m) * is_grazed
            is_ground[beam, column] |= off_m < most_m
            # An outer return lies about twice as far off the line through the other two.
            is_ground[beam - 1, column] |= 2 * off_m < most_m
            is_ground[beam + 1, column] |= 2 * off_m < most_m
    return is_ground


@jit
def _samples(xyz: Floats, range_m: Floats, planes: Floats, seam_rad: float) -> Floats:
    beams, columns = range_m.shape
    cumulative_weight: NDArray[np.float64] = np.empty(beams * columns)
    total = 0.0
    for beam in range(beams):
        for column in range(columns):
            has_plane = planes[beam, column, 3] != 0 or planes[max(beam - 1, 0), column, 3] != 0
            total += (has_plane + ROUGH_WEIGHT) * (range_m[beam, column] > NEAR_M)
            cumulative_weight[beam * columns + column] = total
    samples = np.empty((SAMPLES if total else 0, 4), np.float32)
    for sample in range(len(samples)):
        # A stride of the golden ratio spreads evenly, and falls in step with no beam or column.
        share = (sample + 1) * (math.sqrt(5) - 1) / 2 % 1
        beam, column = divmod(np.searchsorted(cumulative_weight, share * total), columns)
        point = point_at(xyz, beam, column)
        for axis, value in enumerate((*point, sweep_phase(point, seam_rad))):
            samples[sample, axis] = value
    return samples
