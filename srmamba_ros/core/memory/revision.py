"""Applies the stored sweeps to the first stage's points: refines, opens holes and adds returns.

The present outranks the past. A point that the first stage is sure of is taken away, or loses
confidence, only on the floor. So whatever moves or is thin keeps what this sweep gives it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.jit import inlined, jit
from srmamba_ros.core.memory.geometry import add, length, point_at, scaled, wrapped
from srmamba_ros.core.memory.holes import over_holes
from srmamba_ros.core.memory.recall import Recall
from srmamba_ros.core.memory.refinement import (
    BIN_COLUMNS,
    RefinerInput,
    corrections,
    refiner_input,
)
from srmamba_ros.core.memory.remembered import FACE_M, Remembered, remember
from srmamba_ros.core.memory.reprojection import Reprojected, inverse_radii, on_own_rays
from srmamba_ros.core.memory.stored import STATIC
from srmamba_ros.core.memory.withholding import Withheld
from srmamba_ros.core.model.second_stage import Perceptron
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.threads import in_background

OBJECT_M = 1.0
"""A point this near in range to a return that is not on the ground may be on the same object."""
UNSURE = Settings.min_confidence
"""The past may overrule a point under this confidence, which by default would not go out."""
NUDGE_M = 0.05
"""The most that a sure point on an object is moved. Its confidence stays the first stage's."""
FOOT_M = 0.15
"""A ray that passes this near under a remembered face would meet the same obstacle."""


class SecondStageInput(NamedTuple):
    refiner: RefinerInput
    remembered: Remembered
    is_floor: Mask
    is_offered: Mask
    """These two are (4H, W). No point over a hole is offered any more."""


def second_stage_input(
    dense: DenseImage, withheld: Callable[[], Withheld], recall: Recall
) -> SecondStageInput:
    """`withheld` waits for the points that the present sweep rules out."""
    present, sweeps, returns, rows, _ = recall
    assert returns is not None
    inverse_radius = inverse_radii(dense)
    past = on_own_rays(returns, dense, inverse_radius, rows)

    is_floor = _on_floor(dense.range_m, present.is_ground)
    is_over_hole = over_holes(dense, is_floor, sweeps)
    is_offered, is_hazy = withheld()
    wait = in_background(partial(refiner_input, dense, inverse_radius, past, rows))
    is_offered = is_offered & ~is_over_hole
    is_unsure = (dense.range_m > 0) & ~is_hazy & ~(is_offered & (dense.confidence >= UNSURE))
    is_unsure[::FACTOR] = False
    remembered = remember(dense, is_unsure, is_floor, present, past, rows)
    return SecondStageInput(wait(), remembered, is_floor, is_offered)


def revise(
    dense: DenseImage,
    given: SecondStageInput,
    recall: Recall,
    refiner: Perceptron | None,
    gate: Perceptron,
) -> tuple[Mask, Floats]:
    """Changes `dense` in place. Weights without a refiner leave the predicted points be.

    Gives the points that may go out, and the intensity of each that is a remembered return, or NaN.
    """
    if refiner is not None:
        (features, residuals), (_, row, bins) = given.refiner.tensors(), given.refiner
        stretch, change = (each.numpy() for each in corrections(refiner(features), residuals))
        height_m = recall.present.grid.height_m
        _refine(dense, given.is_floor, height_m, row, bins, stretch, change.copy())
    *where, features = given.remembered
    confidence = gate(features)[0].sigmoid().numpy()
    is_offered, intensity = given.is_offered, np.full_like(dense.range_m, np.nan)
    _add_returns(dense, is_offered, intensity, given.is_floor, recall.returns, *where, confidence)
    return is_offered, intensity


def _on_floor(range_m: Floats, is_ground: Mask) -> Mask:
    """(4H, W): the new points beside a return on the ground, and near none on anything else."""
    by_gap_m = range_m.reshape(len(is_ground), FACTOR, -1)
    object_m = np.where(is_ground | (by_gap_m[:, 0] == 0), np.inf, by_gap_m[:, 0])[:, None]
    is_floor = is_ground[:, None].repeat(FACTOR, 1)
    is_floor[:-1] |= is_ground[1:, None]
    is_floor &= np.abs(by_gap_m - object_m) >= OBJECT_M
    is_floor[:-1] &= np.abs(by_gap_m[:-1] - object_m[1:]) >= OBJECT_M
    is_floor[:, 0] = False
    return is_floor.reshape(range_m.shape)


@jit
def _refine(
    dense: DenseImage,
    is_floor: Mask,
    height_m: NDArray[np.float64],
    rows: NDArray[np.int64],
    bins: NDArray[np.int64],
    stretch: Floats,
    change: Floats,
) -> None:
    xyz, range_m, confidence, _ = dense
    for index in range(len(rows)):
        row, first, odds = rows[index], bins[index] * BIN_COLUMNS, math.exp(change[index])
        origin_m = height_m[row // FACTOR]
        for column in range(first, min(first + BIN_COLUMNS, range_m.shape[1])):
            before, own = confidence[row, column], stretch[index]
            if before < UNSURE or is_floor[row, column]:
                confidence[row, column] = before * odds / (before * odds + 1 - before)
            else:
                most = NUDGE_M / max(range_m[row, column], 1.0)
                own = min(max(own, 1 - most), 1 + most)
            range_m[row, column] *= own
            xyz[0, row, column] *= own
            xyz[1, row, column] *= own
            xyz[2, row, column] = origin_m + (xyz[2, row, column] - origin_m) * own


@jit
def _add_returns(
    dense: DenseImage,
    is_offered: Mask,
    intensity: Floats,
    is_floor: Mask,
    past: Reprojected,
    rows: NDArray[np.int64],
    columns: NDArray[np.int64],
    indices: NDArray[np.int64],
    ranges_m: Floats,
    confidences: Floats,
) -> None:
    """A ray takes the likelier of its two points, or a face that stands before its floor."""
    xyz, range_m, confidence, _ = dense
    for item in range(len(rows)):
        row, column, index = rows[item], columns[item], indices[item]
        before_m = range_m[row, column] - ranges_m[item]
        rival = confidence[row, column] * is_offered[row, column]
        is_face = is_floor[row, column] and past.flags[index] & STATIC and before_m > FACE_M
        if not is_face and confidences[item] <= rival:
            continue
        if is_face:
            _withhold_floor_behind(
                dense, is_offered, intensity, is_floor, row, column, ranges_m[item]
            )
        for axis in range(3):
            xyz[axis, row, column] = past.xyz[axis, index]
        range_m[row, column], confidence[row, column] = ranges_m[item], confidences[item]
        is_offered[row, column], intensity[row, column] = True, past.intensity[index]


@inlined
def _withhold_floor_behind(
    dense: DenseImage,
    is_offered: Mask,
    intensity: Floats,
    is_floor: Mask,
    row: int,
    column: int,
    face_m: float,
) -> None:
    """A face stands on the floor, so it also stops the rays just under its return and beside it."""
    rows, columns = is_floor.shape
    floor_m, floor = dense.range_m[row, column], point_at(dense.xyz, row, column)
    for other in range(max(row - FACTOR, 0), min(row + FACTOR + 1, rows)):
        for away in range(-1, 2):
            beside = wrapped(column + away, columns)
            own_m, own = dense.range_m[other, beside], point_at(dense.xyz, other, beside)
            apart_m = face_m * length(add(scaled(floor, 1 / floor_m), own, -1 / own_m))
            is_behind = own_m > face_m and (other == row or own_m < floor_m)
            is_predicted = is_floor[other, beside] and math.isnan(intensity[other, beside])
            if is_predicted and is_behind and apart_m < FOOT_M:
                is_offered[other, beside] = False
