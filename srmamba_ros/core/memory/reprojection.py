"""The stored returns as the present sweep would see them, and the dense rays that they fall on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.dense import DenseImage, Floats
from srmamba_ros.core.image.tensors import interleaved
from srmamba_ros.core.jit import jit
from srmamba_ros.core.memory.geometry import BeamGrid, Doubles, Motion, column_of, moved, radius
from srmamba_ros.core.memory.stored import Flags, StoredSweep

LOOKUP_STEPS = 2048


class DenseRows(NamedTuple):
    """Finds a point's dense row by its rise: its height over the beams' origin, a metre out."""

    elevation_rad: Doubles
    gap_rad: Doubles
    """These two are (4H,): each row's, and the step to the next."""
    height_m: float
    lowest_rise: float
    steps_per_rise: float
    row_at: Doubles
    """The row, with its fraction, over evenly spaced rises. It is −1 or 4H outside the image."""

    @classmethod
    def of(cls, beams: Beams) -> "DenseRows":
        own_rad = interleaved(beams.elevation_rad).flatten().double().numpy()
        top_rad = own_rad[-FACTOR] + float(beams.spacing_rad()[1].flatten()[-1])
        padded_rad = np.array([2 * own_rad[0] - own_rad[1], *own_rad, top_rad])
        # The spare rows above an uneven sensor's top beam may start below it.
        padded_rad = np.maximum.accumulate(padded_rad) + 1e-7 * np.arange(len(padded_rad))
        rise = np.tan(padded_rad.clip(-1.5, 1.5))
        steps, step = np.linspace(rise[0], rise[-1], LOOKUP_STEPS, retstep=True)
        row_at = np.interp(steps, rise, np.arange(len(rise)) - 1)
        height_m = float(beams.height_m.mean())
        return cls(padded_rad[1:-1], np.diff(padded_rad)[1:], height_m, rise[0], 1 / step, row_at)


class Reprojected(NamedTuple):
    """The N returns of all stored sweeps, the newest sweep's first."""

    xyz: Floats
    """(N, 3), in the present frame."""
    row: Floats
    """With its fraction."""
    column: NDArray[np.int32]
    flags: Flags
    intensity: Floats
    age: NDArray[np.uint8]


def reproject(sweeps: tuple[StoredSweep, ...], grid: BeamGrid, rows: DenseRows) -> Reprojected:
    counts = [len(each.returns) for each in sweeps]
    xyz, row = np.empty((sum(counts), 3), np.float32), np.empty(sum(counts), np.float32)
    column = np.empty(sum(counts), np.int32)
    for stored, end in zip(sweeps, np.cumsum(counts), strict=True):
        own = slice(end - len(stored.returns), end)
        _reproject(stored.returns, stored.motion, grid, rows, xyz[own], row[own], column[own])
    flags = np.concatenate([each.flags for each in sweeps])
    intensity = np.concatenate([each.returns[:, 4] for each in sweeps])
    ages = np.array([each.age for each in sweeps], np.uint8)
    return Reprojected(xyz, row, column, flags, intensity, ages.repeat(counts))


def row_offsets(dense: DenseImage, rows: DenseRows) -> Floats:
    """(4H, W): how many rows each ray's own point lies above its row, as in a deskewed sweep."""
    rise = np.tan(rows.elevation_rad)
    return _row_offsets(
        dense, rows.height_m, rise, np.tan(rows.elevation_rad + rows.gap_rad) - rise
    )


@jit
def _reproject(
    returns: Floats,
    motion: Motion,
    grid: BeamGrid,
    rows: DenseRows,
    xyz: Floats,
    row: Floats,
    column: NDArray[np.int32],
) -> None:
    for index in range(len(returns)):
        own = returns[index, 0], returns[index, 1], returns[index, 2]
        point = moved(own, returns[index, 3], motion, grid.seam_rad)
        xyz[index, 0], xyz[index, 1], xyz[index, 2] = point
        rise = (point[2] - rows.height_m) / max(radius(point), 0.05)
        step = min(max((rise - rows.lowest_rise) * rows.steps_per_rise, 0), LOOKUP_STEPS - 1)
        row[index], column[index] = rows.row_at[int(step + 0.5)], column_of(point, grid.columns)


@jit
def _row_offsets(dense: DenseImage, height_m: float, rise: Doubles, gap: Doubles) -> Floats:
    offsets, (x, y, z) = np.zeros_like(dense.range_m), dense.xyz
    for row in range(len(offsets)):
        for column in range(offsets.shape[1]):
            if dense.range_m[row, column] > 0:
                own = (z[row, column] - height_m) / radius((x[row, column], y[row, column], 0.0))
                offsets[row, column] = (own - rise[row]) / gap[row]
    return offsets
