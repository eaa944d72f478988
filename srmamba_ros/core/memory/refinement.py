"""Corrects the predicted points' ranges and confidences by the stored returns around them.

The refiner has one output for each bin of `BIN_COLUMNS` rays of a new beam. Checkpoints depend on
each of its features' meaning, scale and place.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Floats
from srmamba_ros.core.jit import jit
from srmamba_ros.core.memory.geometry import radius, wrapped
from srmamba_ros.core.memory.reprojection import DenseRows, Reprojected
from srmamba_ros.core.memory.stored import EVIDENCE
from srmamba_ros.core.model.features import squash
from srmamba_ros.core.model.second_stage import REFINER_FEATURES, RESIDUALS

BIN_COLUMNS = 4
SAME_SURFACE_M, SAME_SURFACE_SHARE = 0.15, 0.03
"""A return within this of the surface, along its own ray, is taken to correct it."""
CLOSE_M = 0.15
"""A return within this of a ray's point is taken to confirm it."""
BESIDE_WEIGHT = 0.25
"""Of the bins to the left and right, as one alone often holds no return."""
PRIOR_RETURNS = 0.5
"""The first stage's own surface counts for as much as this many returns on it."""
LOGIT_FLOOR = 1e-4
NEAR, RESIDUAL, CLOSE, IN_FRONT, TOTAL = range(5)
"""The sums over a bin's returns: of how near each is to the surface, from 1 on it to 0; of that
times its relative distance behind the surface; of how near it is to its ray's own point; of
whether it lies before the surface; and of 1."""


class RefinerInput(NamedTuple):
    """Of the N bins that hold a predicted point, and have a stored return on or beside them."""

    values: Floats
    """(REFINER_FEATURES, N)."""
    row: NDArray[np.int64]
    bin: NDArray[np.int64]

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The features, and the residuals (RESIDUALS, N) among them before they are squashed.

        Those say how far the returns lie behind the surface, as a share of its range: in the bin
        itself, in the rows beside it, and on the measured beams below and above.
        """
        counts, ratios, rest = torch.from_numpy(self.values).split([12, 6, 5])
        return torch.cat([counts, squash(ratios), rest]), ratios[:RESIDUALS]


def refiner_input(
    dense: DenseImage, inverse_radius: Floats, past: Reprojected, rows: DenseRows
) -> RefinerInput:
    sums = _with_neighbours(_sum_evidence(np.pad(inverse_radius, ((1, 1), (0, 0))), past, rows))
    confidence = dense.confidence.clip(LOGIT_FLOOR, 1 - LOGIT_FLOOR)
    features, row, bins = _features(
        dense.range_m, np.log(confidence / (1 - confidence)), sums, rows
    )
    features[:12] = 0.5 * np.sqrt(features[:12])
    features[16:19] = np.log(features[16:19])
    features[18] -= 2.3
    return RefinerInput(features, row, bins)


def corrections(output: Tensor, residuals: Tensor) -> tuple[Tensor, Tensor]:
    """From the refiner's output: the factor on each bin's ranges, and the change of its logits."""
    return 1 + (output[:RESIDUALS] * residuals).sum(0), output[-1]


@jit
def _sum_evidence(inverse: Floats, past: Reprojected, dense_rows: DenseRows) -> Floats:
    """(4H, bins, 5). `inverse` holds the inverse radii, between two empty rows."""
    rows, columns, gap_rad = len(inverse) - 2, inverse.shape[1], dense_rows.gap_rad
    sums = np.zeros((rows, -(-columns // BIN_COLUMNS), 5), np.float32)
    for index in range(len(past.row)):
        if not past.flags[index] & EVIDENCE:
            continue
        column, place = past.column[index], past.row[index]
        if not -0.5 < place < rows - 0.5:
            continue
        row = int(place + 0.5)
        own = inverse[row + 1, column]
        up, down = inverse[row + 2, column] - own, (own - inverse[row, column]) * (row > 0)
        slope = min(max(up, min(down, 0)), max(down, 0))  # The gentler: never an edge's jump.
        radius_m = max(radius((past.xyz[0, index], past.xyz[1, index], 0.0)), 0.05)
        from_point = own * radius_m - 1
        residual = from_point + slope * (place - row) * radius_m
        off = residual * radius_m / (SAME_SURFACE_M + SAME_SURFACE_SHARE * radius_m)
        near = max(1 - off**2, 0.0)
        apart = (from_point**2 + (gap_rad[row] * (place - row)) ** 2) * (radius_m / CLOSE_M) ** 2
        own_bin = column // BIN_COLUMNS
        sums[row, own_bin, NEAR] += near
        sums[row, own_bin, RESIDUAL] += near * residual
        sums[row, own_bin, CLOSE] += max(1 - apart, 0.0)
        sums[row, own_bin, IN_FRONT] += off < -1
        sums[row, own_bin, TOTAL] += 1
    return sums


def _with_neighbours(sums: Floats) -> Floats:
    """And with an empty row on top, for the measured beam that the top gap lacks."""
    smoothed = sums + np.float32(BESIDE_WEIGHT) * (np.roll(sums, 1, 1) + np.roll(sums, -1, 1))
    return np.concatenate([smoothed, np.zeros_like(sums[:1])])


@jit
def _features(
    range_m: Floats, logit: Floats, sums: Floats, rows: DenseRows
) -> tuple[Floats, NDArray[np.int64], NDArray[np.int64]]:
    """Before their square roots and logarithms, which NumPy takes far faster."""
    height, columns = range_m.shape
    where = np.empty((2, sums.shape[0] * sums.shape[1]), np.int64)
    count = 0
    for row in range(height):
        for own_bin in range(sums.shape[1] if row % FACTOR else 0):
            total_m = 0.0
            for column in range(own_bin * BIN_COLUMNS, min((own_bin + 1) * BIN_COLUMNS, columns)):
                total_m += range_m[row, column]
            where[0, count], where[1, count] = row, own_bin
            returns = sums[row - 1, own_bin, TOTAL] + sums[row, own_bin, TOTAL]
            count += total_m > 0 and returns + sums[row + 1, own_bin, TOTAL] > 0

    features = np.empty((REFINER_FEATURES, count), np.float32)
    last_row, gap_rad, log_gap = -1, 0.0, 0.0
    for index in range(count):
        row, own = where[0, index], where[1, index]
        below, column = row - row % FACTOR, own * BIN_COLUMNS
        above = below + FACTOR
        if row != last_row:
            last_row, gap_rad = row, rows.gap_rad[below:above].sum()
            log_gap = math.log(gap_rad)
        beside_near = sums[row - 1, own, NEAR] + sums[row + 1, own, NEAR]
        beside_residual = sums[row - 1, own, RESIDUAL] + sums[row + 1, own, RESIDUAL]
        own_m, below_m = max(range_m[row, column], 0.05), range_m[below, column]
        above_m = range_m[above, column] if above < height else 0.0
        mean_logit = 0.0
        for beside in range(column, column + BIN_COLUMNS):
            mean_logit += logit[row, wrapped(beside, columns)] / BIN_COLUMNS
        values = (
            sums[row, own, NEAR],
            sums[row, own, CLOSE],
            sums[row, own, IN_FRONT],
            sums[row, own, TOTAL],
            beside_near,
            sums[row - 1, own, CLOSE] + sums[row + 1, own, CLOSE],
            # Where the past disagrees with the measured beams, something has moved.
            sums[below, own, NEAR],
            sums[below, own, IN_FRONT],
            sums[below, own, TOTAL],
            sums[above, own, NEAR],
            sums[above, own, IN_FRONT],
            sums[above, own, TOTAL],
        )
        for feature, value in enumerate(values):
            features[feature, index] = value
        features[12, index] = sums[row, own, RESIDUAL] / (sums[row, own, NEAR] + PRIOR_RETURNS)
        features[13, index] = beside_residual / (beside_near + PRIOR_RETURNS)
        features[14, index] = sums[below, own, RESIDUAL] / (sums[below, own, NEAR] + PRIOR_RETURNS)
        features[15, index] = sums[above, own, RESIDUAL] / (sums[above, own, NEAR] + PRIOR_RETURNS)
        features[16, index] = max(below_m or above_m, 0.05) / own_m
        features[17, index] = max(above_m or below_m, 0.05) / own_m
        features[18, index] = own_m
        features[19, index] = rows.elevation_rad[row] * 4
        features[20, index] = log_gap + 3.5
        rise_rad = rows.elevation_rad[row] - rows.elevation_rad[below]
        features[21, index] = (rise_rad / gap_rad - 0.5) * 4
        features[22, index] = mean_logit * 0.3
    return features, where[0, :count], where[1, :count]
