"""Chooses a stored return for each new ray on which the first stage is unsure.

Rules decide which returns may be published at all, so that nothing which has moved leaves a trail
whatever the gate has learnt. The gate then gives each its confidence. Checkpoints depend on each
of its features' meaning, scale and place.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.jit import inlined, jit
from srmamba_ros.core.memory.geometry import (
    Vector,
    distance_to_line,
    length,
    point_at,
    subtract,
    wrapped,
)
from srmamba_ros.core.memory.projected import ProjectedSweep
from srmamba_ros.core.memory.reprojection import DenseRows, Reprojected
from srmamba_ros.core.memory.stored import GROUND, JOINED_ABOVE, JOINED_BELOW, STATIC
from srmamba_ros.core.model.second_stage import GATE_FEATURES

BESIDE_COLUMNS = 2
SAME_OBJECT_M, SAME_OBJECT_SHARE = 0.08, 0.012
"""A stored return this near the range of a present one beside it is on what that one shows."""
ON_GROUND_M = 0.15
"""From the line between the present returns below and above."""
FACE_M = 0.2
"""A static return this far before a predicted floor is on an obstacle that the ray would meet."""
Indices = NDArray[np.int64]


class Remembered(NamedTuple):
    """For N rays, a stored return that falls on each."""

    row: Indices
    column: Indices
    source: Indices
    """Into the `Reprojected` returns."""
    range_m: Floats
    features: Tensor
    """(GATE_FEATURES, N)."""


def remember(
    dense: DenseImage,
    is_unsure: Mask,
    is_floor: Mask,
    present: ProjectedSweep,
    past: Reprojected,
    rows: DenseRows,
) -> Remembered:
    """For the rays `is_unsure`, and those of `is_floor` that a static face stands in the way of."""
    chosen, range_m, counts = _choose(dense, is_unsure, is_floor, present, past)
    row, column = np.divmod(np.flatnonzero(chosen >= 0), chosen.shape[1])
    values = _features(row, column, chosen, range_m, counts, dense, present, past, rows)
    # This keeps both centimetres and tens of metres within about ±3.
    values[:9] = np.copysign(0.4 * np.log(1 + 20 * np.abs(values[:9])), values[:9])
    return Remembered(
        row, column, chosen[row, column], range_m[row, column], torch.from_numpy(values)
    )


@inlined
def _point_of(past: Reprojected, index: int) -> Vector:
    return (
        np.float64(past.xyz[0, index]),
        np.float64(past.xyz[1, index]),
        np.float64(past.xyz[2, index]),
    )


@jit
def _choose(
    dense: DenseImage,
    is_unsure: Mask,
    is_floor: Mask,
    present: ProjectedSweep,
    past: Reprojected,
) -> tuple[NDArray[np.int32], Floats, NDArray[np.uint8]]:
    """Each (4H, W): the nearest return that may go out, or −1; its range; and (2, 4H, W), how many
    returns on the ray may go out, and how many may not."""
    rows, columns = dense.range_m.shape
    chosen, nearest_m = (
        np.full((rows, columns), -1, np.int32),
        np.zeros((rows, columns), np.float32),
    )
    counts = np.zeros((2, rows, columns), np.uint8)
    for index in range(len(past.row)):
        column, place, flags = np.int64(past.column[index]), past.row[index], past.flags[index]
        row = math.floor(place + 0.5)
        if not 0 <= row < rows:
            continue
        if not (is_unsure[row, column] or (flags & STATIC and is_floor[row, column])):
            continue
        point, gap = _point_of(past, index), row // FACTOR
        range_m = length((point[0], point[1], point[2] - present.grid.height_m[gap]))
        if not is_unsure[row, column] and range_m > dense.range_m[row, column] - FACE_M:
            continue
        may_go_out = _may_go_out(point, range_m, flags, gap, column, dense, present.range_m)
        counts[1 - may_go_out, row, column] += 1
        if may_go_out and (chosen[row, column] < 0 or range_m < nearest_m[row, column]):
            chosen[row, column], nearest_m[row, column] = index, range_m
    return chosen, nearest_m, counts


@inlined
def _may_go_out(
    point: Vector,
    range_m: float,
    flags: int,
    gap: int,
    column: int,
    dense: DenseImage,
    measured_m: Floats,
) -> bool:
    """Whether a stored return is on something that the present shows, or that does not move."""
    beams, columns = measured_m.shape
    tolerance_m = SAME_OBJECT_M + SAME_OBJECT_SHARE * range_m
    below_m = dense.range_m[FACTOR * gap, column] or math.inf
    above_m = (dense.range_m[FACTOR * (gap + 1), column] if gap + 1 < beams else 0.0) or math.inf
    # An upright surface that reached from the return to a present beam would have stopped that.
    if flags & JOINED_BELOW and below_m > range_m + 2 * tolerance_m:
        return False
    if flags & JOINED_ABOVE and above_m > range_m + 2 * tolerance_m:
        return False
    for beam in range(gap, min(gap + 2, beams)):
        for beside in range(column - BESIDE_COLUMNS, column + BESIDE_COLUMNS + 1):
            if abs(measured_m[beam, wrapped(beside, columns)] - range_m) < tolerance_m:
                return True
    # Before both beams it would float, as a bonnet does in a car's trail. Behind both it is hidden.
    if not min(below_m, above_m) < range_m < max(below_m, above_m):
        return False
    if flags & GROUND and below_m + above_m < math.inf:
        below = point_at(dense.xyz, FACTOR * gap, column)
        above = point_at(dense.xyz, FACTOR * (gap + 1), column)
        return distance_to_line(point, below, above) < ON_GROUND_M
    return bool(flags & (STATIC | GROUND))


@jit
def _features(
    own_rows: Indices,
    own_columns: Indices,
    chosen: NDArray[np.int32],
    nearest_m: Floats,
    counts: NDArray[np.uint8],
    dense: DenseImage,
    present: ProjectedSweep,
    past: Reprojected,
    rows: DenseRows,
) -> Floats:
    """The first nine are lengths."""
    (height, columns), features = chosen.shape, np.empty((GATE_FEATURES, len(own_rows)), np.float32)
    for item in range(len(own_rows)):
        row, column = own_rows[item], own_columns[item]
        index, range_m, gap = chosen[row, column], np.float64(nearest_m[row, column]), row // FACTOR
        point, lower, upper = (
            _point_of(past, index),
            FACTOR * gap,
            min(FACTOR * (gap + 1), height - 1),
        )
        below_m = dense.range_m[lower, column]
        above_m = dense.range_m[upper, column] * (upper % FACTOR == 0)
        to_line_m = 0.0
        if below_m > 0 and above_m > 0:
            below, above = point_at(dense.xyz, lower, column), point_at(dense.xyz, upper, column)
            to_line_m = distance_to_line(point, below, above)

        to_present_m, agreeing, occupied, allowed, refused = 10.0, 0, 0, 0, 0
        for away in range(-BESIDE_COLUMNS, BESIDE_COLUMNS + 1):
            beside = wrapped(column + away, columns)
            for beam in range(gap, upper // FACTOR + 1):
                apart_m = length(subtract(point_at(present.xyz, beam, beside), point))
                to_present_m = min(to_present_m, apart_m)
            for other in range(row - 1, min(row + 2, height)):
                occupied += chosen[other, beside] >= 0
                agreeing += abs(nearest_m[other, beside] - range_m) < 0.1
                allowed += counts[0, other, beside]
                refused += counts[1, other, beside]
        row_m = rows.gap_rad[row] * range_m
        values = (
            range_m * 0.1,
            row_m,
            abs(past.row[index] - row) * row_m,
            to_present_m,
            to_line_m,
            range_m - dense.range_m[row, column],
            range_m * math.tau / columns,
            (range_m - below_m) * (below_m > 0),
            (range_m - above_m) * (above_m > 0),
            1.0 * (below_m > 0),
            1.0 * (above_m > 0),
            dense.confidence[row, column] * 2.0,
            1.0 * (row % FACTOR == 2),
            math.sqrt(past.age[index]) * 0.3,
            1.0 * (past.flags[index] & GROUND > 0),
            1.0 * (past.flags[index] & STATIC > 0),
            agreeing * 0.2,
            occupied * 0.1,
            math.sqrt(allowed) * 0.3,
            math.sqrt(refused) * 0.3,
        )
        for feature, value in enumerate(values):
            features[feature, item] = value
    return features
