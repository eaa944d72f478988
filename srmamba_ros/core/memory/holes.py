"""Which predicted floor the stored sweeps' rays have passed through, as over a trench."""

import numpy as np

from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.jit import inlined, jit
from srmamba_ros.core.memory.geometry import (
    Doubles,
    Vector,
    dot,
    length,
    nearest_ray,
    point_at,
    posed_back,
    rotated_back,
    scaled,
    subtract,
)
from srmamba_ros.core.memory.projected import ProjectedSweep
from srmamba_ros.core.memory.stored import StoredSweep

ASKED_COLUMNS = 12
"""Asking every sweep about every point would cost more than the network."""
SAME_SURFACE = 0.05
"""An answer holds for the points whose range is within this share of the one that was asked."""
RAY_M, UNDER_M = 0.03, 0.15
"""A ray that passes this near a point, or this near under it, shows that no floor is there."""
HOLE_M, MIN_DEPTH_M, SURE_DEPTH_M = 0.5, 0.04, 0.12
"""A ray falls into a hole as far as it would over this length of one, within these depths. Less
may be rough ground, or a laser's own bias."""


def over_holes(dense: DenseImage, is_floor: Mask, sweeps: tuple[StoredSweep, ...]) -> Mask:
    """(4H, W): those of the new points `is_floor` that a stored ray has passed through."""
    pixels, points, normals = _floor_samples(dense, is_floor)
    is_crossed = np.zeros(len(pixels), np.bool_)
    for stored in sweeps:
        _mark_crossed(points, normals, stored.projected, stored.motion.pose, is_crossed)
    asked = np.zeros_like(is_floor[:, ::ASKED_COLUMNS], order="C")
    asked.flat[pixels[is_crossed]] = True
    # One answer stands for several columns, so at an edge or in leaves it is not taken alone.
    asked &= np.roll(asked, 1, 1) | np.roll(asked, -1, 1)
    return _spread(asked, dense.range_m, is_floor)


@jit
def _floor_samples(dense: DenseImage, is_floor: Mask) -> tuple[np.ndarray, Doubles, Doubles]:
    """Flat indices into every `ASKED_COLUMNS`-th column, points, and normals towards the sensor."""
    rows, asked = is_floor[:, ::ASKED_COLUMNS].shape
    pixels, count = np.empty(rows * asked, np.int64), 0
    points, normals = np.empty((rows * asked, 3)), np.empty((rows * asked, 3))
    for row in range(1, rows - 1):
        for sample in range(asked):
            column = sample * ASKED_COLUMNS
            if not (is_floor[row, column] and dense.range_m[row - 1, column] > 0):
                continue
            point = point_at(dense.xyz, row, column)
            along = subtract(point, point_at(dense.xyz, row - 1, column))
            normal = subtract(scaled(along, dot(point, along) / dot(along, along)), point)
            normal = scaled(normal, 1 / length(normal))
            pixels[count] = row * asked + sample
            for axis in range(3):
                points[count, axis], normals[count, axis] = point[axis], normal[axis]
            count += 1
    return pixels[:count], points[:count], normals[:count]


@jit
def _mark_crossed(
    points: Doubles, normals: Doubles, past: ProjectedSweep, pose: Doubles, is_crossed: Mask
) -> None:
    for index in range(len(points)):
        if is_crossed[index]:
            continue
        point = posed_back((points[index, 0], points[index, 1], points[index, 2]), pose)
        normal = rotated_back((normals[index, 0], normals[index, 1], normals[index, 2]), pose)
        is_crossed[index] = _is_crossed(point, normal, past)


@inlined
def _is_crossed(point: Vector, normal: Vector, past: ProjectedSweep) -> bool:
    """Whether the nearest ray passed through or under a floor point, and ended below that floor."""
    aside, returned, range_m, returned_m = nearest_ray(point, past.grid, past.range_m, past.xyz)
    if returned_m <= range_m or length(aside) > (UNDER_M if dot(aside, normal) < 0 else RAY_M):
        return False
    depth_m = HOLE_M * -dot(point, normal) / range_m
    return dot(subtract(point, returned), normal) > min(max(depth_m, MIN_DEPTH_M), SURE_DEPTH_M)


@jit
def _spread(asked: Mask, range_m: Floats, is_floor: Mask) -> Mask:
    is_void = np.zeros_like(is_floor)
    for row, sample in zip(*np.nonzero(asked)):  # noqa: B905
        asked_m = range_m[row, sample * ASKED_COLUMNS]
        for away in range(-ASKED_COLUMNS // 2, ASKED_COLUMNS // 2):
            column = (sample * ASKED_COLUMNS + away) % range_m.shape[1]
            is_same = abs(range_m[row, column] - asked_m) < SAME_SURFACE * asked_m
            is_void[row, column] |= is_same and is_floor[row, column]
    return is_void
