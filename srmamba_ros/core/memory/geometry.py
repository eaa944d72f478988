"""What memory's loops do to one point: vector arithmetic, finding its pixel, and moving it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.image.dense import Floats
from srmamba_ros.core.jit import inlined

Vector = tuple[float, float, float]
Doubles = NDArray[np.floating]

_STEPS = 2**14
_RATIOS = np.arange(2 * _STEPS) / _STEPS
_ARCTAN = np.arctan2(_RATIOS, 1 - _RATIOS).astype(np.float32)
"""By y / (x + y). Its second half is there so that no index, even that of NaN, lies outside."""


class BeamGrid(NamedTuple):
    """The rays of one sweep. Each array is (H,), from the bottom beam up."""

    rise: Doubles
    """The tangent of each beam's elevation."""
    height_m: Doubles
    phase: Doubles
    columns: int
    seam_rad: float
    """The azimuth at which the sweep starts and ends."""


class Motion(NamedTuple):
    """Takes the points of one sweep into the frame of another, as that would have seen them."""

    pose: Doubles
    """(4, 4)."""
    warp: Doubles
    """(8,): a rotation and a translation that grow along the sweep, as the sensor sways; an error
    in the beams' elevations; and the travel during one sweep, which is 0 if the driver deskews."""


@inlined
def point_at(xyz: Floats, row: int, column: int) -> Vector:
    """Of an image (3, H, W)."""
    return (
        np.float64(xyz[0, row, column]),
        np.float64(xyz[1, row, column]),
        np.float64(xyz[2, row, column]),
    )


@inlined
def add(a: Vector, b: Vector, times: float = 1.0) -> Vector:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@inlined
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def scaled(a: Vector, times: float) -> Vector:
    return a[0] * times, a[1] * times, a[2] * times


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def length(a: Vector) -> float:
    return math.sqrt(dot(a, a))


@inlined
def radius(a: Vector) -> float:
    """From the spin axis."""
    return math.sqrt(a[0] * a[0] + a[1] * a[1])


@inlined
def distance_to_line(point: Vector, first: Vector, second: Vector) -> float:
    """To the endless line through two other points."""
    along = subtract(second, first)
    return length(cross(subtract(point, first), along)) / length(along)


@inlined
def azimuth(point: Vector) -> float:
    """To 0.004°, from a table. `atan2` would take half of memory's time."""
    x, y = abs(point[0]), abs(point[1])
    ratio = y / (x + y + 1e-30)
    angle = np.float64(_ARCTAN[np.uint32(ratio * _STEPS + 0.5) & np.uint32(2 * _STEPS - 1)])
    return math.copysign(angle if point[0] >= 0 else math.pi - angle, point[1])


@inlined
def wrapped(column: int, columns: int) -> int:
    """`column % columns`, for one that is less than a turn outside, without the division."""
    return column + columns if column < 0 else column - columns if column >= columns else column


@inlined
def column_of(point: Vector, columns: int, phase: float = 0.0) -> int:
    column: Any = np.int32(azimuth(point) * (columns / math.tau) - phase + 0.5 + columns)
    return column - columns if column >= columns else column


@inlined
def sweep_phase(point: Vector, seam_rad: float) -> float:
    """How far round from the seam a point lies, from −0.5 to 0.5."""
    turns = (azimuth(point) - seam_rad) * (1 / math.tau)
    return turns - np.floor(turns) - 0.5


@inlined
def beam_below(point: Vector, grid: BeamGrid) -> int:
    """The highest beam whose cone passes under the point, or −1."""
    radius_m, beam = radius(point), -1
    for each in range(len(grid.rise)):
        beam += point[2] > grid.height_m[each] + grid.rise[each] * radius_m
    return beam


@inlined
def nearest_pixel(point: Vector, grid: BeamGrid) -> tuple[int, int]:
    beam = min(max(beam_below(point, grid), 0), len(grid.rise) - 2)
    between_m = grid.height_m[beam] + grid.height_m[beam + 1]
    between_m += (grid.rise[beam] + grid.rise[beam + 1]) * radius(point)
    beam += 2 * point[2] > between_m
    return beam, column_of(point, grid.columns, grid.phase[beam])


@inlined
def nearest_ray(
    point: Vector, grid: BeamGrid, range_m: Floats, xyz: Floats
) -> tuple[Vector, Vector, float, float]:
    """Of a sweep's rays: the step from the point across to the nearest, and where that returned.

    Then the point's range and the return's, which is 0 if there was none.
    """
    beam, column = nearest_pixel(point, grid)
    origin, returned = (0.0, 0.0, grid.height_m[beam]), point_at(xyz, beam, column)
    own_m, returned_m = length(subtract(point, origin)), np.float64(range_m[beam, column])
    on_ray = add(origin, subtract(returned, origin), own_m / returned_m)
    return subtract(on_ray, point), returned, own_m, returned_m


@inlined
def rotated_back(vector: Vector, pose: Doubles) -> Vector:
    return (
        dot(vector, (pose[0, 0], pose[1, 0], pose[2, 0])),
        dot(vector, (pose[0, 1], pose[1, 1], pose[2, 1])),
        dot(vector, (pose[0, 2], pose[1, 2], pose[2, 2])),
    )


@inlined
def posed_back(point: Vector, pose: Doubles) -> Vector:
    """By the inverse of a pose."""
    return rotated_back(subtract(point, (pose[0, 3], pose[1, 3], pose[2, 3])), pose)


@inlined
def moved_with_derivatives(
    point: Vector, phase: float, motion: Motion, seam_rad: float
) -> tuple[Vector, float, Vector]:
    """A point of the given sweep phase, moved into a sweep with the given seam.

    Also how it moves with the last two terms of the warp: along z, and in all three axes.
    """
    pose, warp = motion
    shift = pose[0, 3], pose[1, 3], pose[2, 3]
    posed = (
        dot(point, (pose[0, 0], pose[0, 1], pose[0, 2])) + shift[0],
        dot(point, (pose[1, 0], pose[1, 1], pose[1, 2])) + shift[1],
        dot(point, (pose[2, 0], pose[2, 1], pose[2, 2])) + shift[2],
    )
    by_elevation = radius(point) - radius(posed)
    by_travel = scaled(shift, (phase - sweep_phase(posed, seam_rad)) / max(length(shift), 0.05))
    sway = add(cross((warp[0], warp[1], warp[2]), posed), (warp[3], warp[4], warp[5]))
    x, y, z = add(add(posed, sway, phase), by_travel, warp[7])
    return (x, y, z + warp[6] * by_elevation), by_elevation, by_travel


@inlined
def moved(point: Vector, phase: float, motion: Motion, seam_rad: float) -> Vector:
    return moved_with_derivatives(point, phase, motion, seam_rad)[0]


@inlined
def moved_back(point: Vector, motion: Motion, source_seam_rad: float, seam_rad: float) -> Vector:
    """The inverse of `moved`, to first order in the warp."""
    guess = posed_back(point, motion.pose)
    again = moved(guess, sweep_phase(guess, source_seam_rad), motion, seam_rad)
    return add(guess, rotated_back(subtract(point, again), motion.pose))
