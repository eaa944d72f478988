"""Tells a bush from exhaust: the one is there again in the next sweep, and the other is not."""

import numpy as np
from scipy.ndimage import uniform_filter

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Mask
from srmamba_ros.core.image.haze import WINDOW_COLUMNS
from srmamba_ros.core.jit import inlined, jit
from srmamba_ros.core.memory.geometry import (
    Doubles,
    Vector,
    beam_below,
    column_of,
    length,
    point_at,
    posed_back,
    wrapped,
)
from srmamba_ros.core.memory.projected import ProjectedSweep
from srmamba_ros.core.memory.stored import StoredSweep

DEPTH_M = 0.8
"""The returns this near a point's range make up the scatter that it lies in."""
SAME_DEPTH_M, SAME_COUNT = 0.12, 0.6
MIN_SWEEPS, MIN_SHARE = 3, 0.75
BLOCK_COLUMNS, REGION_BLOCKS = 4, (3, 21)
"""One point is asked for each block of a gap. A plume's parts look the same by chance now and
again, so the stored sweeps must show the same scatter for `MIN_SHARE` of a whole region."""


def is_persistent(
    dense: DenseImage, is_hazy: Mask, present: ProjectedSweep, sweeps: tuple[StoredSweep, ...]
) -> Mask:
    """(4H, W): the hazy points around which the stored sweeps had as many returns, as far away."""
    row, column = np.divmod(np.flatnonzero(is_hazy), is_hazy.shape[1])
    persists = np.zeros_like(is_hazy)
    if len(sweeps) < MIN_SWEEPS or not len(row):
        return persists
    shape = len(present.range_m), -(-is_hazy.shape[1] // BLOCK_COLUMNS)
    block = np.ravel_multi_index((row // FACTOR, column // BLOCK_COLUMNS), shape)
    blocks, first = np.unique(block, return_index=True)
    count, depth_m = _scatter(dense, row[first], column[first], present, np.eye(4))
    votes = np.zeros(shape)
    for stored in sweeps:
        then = _scatter(dense, row[first], column[first], stored.projected, stored.motion.pose)
        is_as_thick = np.minimum(then[0], count) > SAME_COUNT * np.maximum(then[0], count)
        votes.flat[blocks] += (is_as_thick & (np.abs(then[1] - depth_m) < SAME_DEPTH_M)) - MIN_SHARE
    persists[row, column] = uniform_filter(votes, REGION_BLOCKS, mode="wrap").flat[block] > 0
    return persists


@jit
def _scatter(
    dense: DenseImage, row: np.ndarray, column: np.ndarray, sweep: ProjectedSweep, pose: Doubles
) -> Doubles:
    """(2, N): the number of a sweep's returns around each point, and their mean depth behind it."""
    found = np.zeros((2, len(row)))
    for index in range(len(row)):
        point = posed_back(point_at(dense.xyz, row[index], column[index]), pose)
        found[0, index], found[1, index] = _scatter_around(point, sweep)
    return found


@inlined
def _scatter_around(point: Vector, sweep: ProjectedSweep) -> tuple[float, float]:
    beams, columns = sweep.range_m.shape
    gap, column = min(max(beam_below(point, sweep.grid), 0), beams - 2), column_of(point, columns)
    count, total_m, range_m = 0.0, 0.0, length(point)
    for beam in (gap, gap + 1):
        for beside in range(column - WINDOW_COLUMNS, column + WINDOW_COLUMNS + 1):
            behind_m = sweep.range_m[beam, wrapped(beside, columns)] - range_m
            if abs(behind_m) < DEPTH_M:
                count, total_m = count + 1, total_m + behind_m
    return count, total_m / max(count, 1.0)
