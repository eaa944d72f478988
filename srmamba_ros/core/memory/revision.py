"""Applies the stored sweeps to the first stage's points: refines, opens holes and adds returns.

The present outranks the past. Only a point on the floor can be taken away or lose confidence, so
whatever moves or is thin keeps the points that this sweep gives it.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.jit import jit
from srmamba_ros.core.memory.holes import over_holes
from srmamba_ros.core.memory.recall import Recall
from srmamba_ros.core.memory.refinement import (
    BIN_COLUMNS,
    LOGIT_FLOOR,
    RefinerInput,
    corrections,
    refiner_input,
)
from srmamba_ros.core.memory.remembered import FACE_M, Remembered, remember
from srmamba_ros.core.memory.reprojection import Reprojected, row_offsets
from srmamba_ros.core.memory.stored import STATIC
from srmamba_ros.core.model.second_stage import Perceptron
from srmamba_ros.core.threads import in_background

OBJECT_M = 1.0
"""A point this near in range to a return that is not on the ground may be on the same object."""
UNSURE = 0.8
"""Under this confidence, a stored return may be the better point for a ray."""
LIKELY = 0.5


class SecondStageInput(NamedTuple):
    refiner: RefinerInput
    remembered: Remembered
    is_floor: Mask
    is_offered: Mask
    """These two are (4H, W). No point over a hole is offered any more."""


def second_stage_input(
    dense: DenseImage, is_offered: Mask, is_hazy: Mask, recall: Recall
) -> SecondStageInput:
    """`is_offered` and `is_hazy` are (4H, W): the new points that may go out, and those in haze."""
    present, sweeps, returns, rows, _ = recall
    assert returns is not None
    offsets = row_offsets(dense, rows)

    def with_rules() -> tuple[Remembered, Mask, Mask]:
        is_floor = _on_floor(dense.range_m, present.is_ground)
        is_left = is_offered & ~over_holes(dense, is_floor, sweeps)
        is_unsure = (dense.range_m > 0) & ~is_hazy & ~(is_left & (dense.confidence >= UNSURE))
        is_unsure[::FACTOR] = False
        return (
            remember(dense, is_unsure, is_floor, present, returns, rows, offsets),
            is_floor,
            is_left,
        )

    wait = in_background(with_rules)
    logit = torch.from_numpy(dense.confidence).logit(LOGIT_FLOOR).numpy()
    for_refiner = refiner_input(dense, logit, returns, rows, offsets)
    remembered, is_floor, is_left = wait()
    return SecondStageInput(for_refiner, remembered, is_floor, is_left)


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
        features, residuals, row, bins = given.refiner
        stretch, change = (each.numpy() for each in corrections(refiner(features), residuals))
        height_m = recall.present.grid.height_m
        _refine(dense, given.is_floor, height_m, row, bins, stretch, change.copy())
    *where, features = given.remembered
    confidence = gate(features)[0].sigmoid().numpy()
    is_offered, intensity = given.is_offered, np.full_like(dense.range_m, np.nan)
    _add_returns(dense, is_offered, intensity, given.is_floor, recall.returns, *where, confidence)
    return is_offered, intensity


@jit
def _on_floor(range_m: Floats, is_ground: Mask) -> Mask:
    """(4H, W): the new points beside a return on the ground, and near none on anything else."""
    rows, columns = range_m.shape
    is_floor = np.zeros((rows, columns), np.bool_)
    for row in range(rows):
        for column in range(columns if row % FACTOR else 0):
            by_ground, by_object = False, False
            for beam in range(row // FACTOR, min(row // FACTOR + 2, len(is_ground))):
                measured_m = range_m[FACTOR * beam, column]
                is_near = measured_m > 0 and abs(measured_m - range_m[row, column]) < OBJECT_M
                by_ground |= is_ground[beam, column]
                by_object |= is_near and not is_ground[beam, column]
            is_floor[row, column] = by_ground and not by_object
    return is_floor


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
            range_m[row, column] *= stretch[index]
            xyz[0, row, column] *= stretch[index]
            xyz[1, row, column] *= stretch[index]
            xyz[2, row, column] = origin_m + (xyz[2, row, column] - origin_m) * stretch[index]
            if odds > 1 or is_floor[row, column]:
                before = confidence[row, column]
                confidence[row, column] = before * odds / (before * odds + 1 - before)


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
        if not is_face:
            leaves_object = rival >= LIKELY and not is_floor[row, column] and abs(before_m) > FACE_M
            if confidences[item] <= rival or leaves_object:
                continue
        for axis in range(3):
            xyz[axis, row, column] = past.xyz[index, axis]
        range_m[row, column], confidence[row, column] = ranges_m[item], confidences[item]
        is_offered[row, column], intensity[row, column] = True, past.intensity[index]
