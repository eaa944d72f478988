"""The stored returns as the present sweep would see them, and the dense rays that they fall on."""

from functools import partial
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
    """(3, N), in the present frame."""
    row: Floats
    """With its fraction."""
    column: NDArray[np.uint16]
    flags: Flags
    intensity: Floats
    age: NDArray[np.uint8]


def reproject(sweeps: tuple[StoredSweep, ...], grid: BeamGrid, rows: DenseRows) -> Reprojected:
    found = np.hstack([_reproject(each.returns, each.motion, grid, rows) for each in sweeps])
    flags = np.hstack([each.flags for each in sweeps])
    intensity = np.hstack([each.returns[4] for each in sweeps])
    age = np.hstack([np.full_like(each.flags, each.age) for each in sweeps])
    return Reprojected(found[:3], found[3], found[4].astype(np.uint16), flags, intensity, age)


def inverse_radii(dense: DenseImage) -> Floats:
    """(4H, W): of each ray's point, or 0. On any plane, it is linear in the rise."""
    x, y, _ = dense.xyz
    return (dense.range_m > 0) / np.sqrt(x * x + y * y + np.float32(1e-12))


def on_own_rays(
    past: Reprojected, dense: DenseImage, inverse_radius: Floats, rows: DenseRows
) -> Reprojected:
    """With rows counted from the rays' own points, which in a deskewed sweep are off their rows."""
    rise = np.tan(rows.elevation_rad[:, None]).astype(np.float32)
    gap = np.tan(rows.elevation_rad + rows.gap_rad).astype(np.float32)[:, None] - rise
    own_rise = (dense.xyz[2] - np.float32(rows.height_m)) * inverse_radius
    offsets = (own_rise - rise) * (dense.range_m > 0) / np.maximum(gap, 1e-6)
    return past._replace(row=_less_offsets(past.row, past.column, offsets))


@partial(jit, fastmath=True)
def _reproject(returns: Floats, motion: Motion, grid: BeamGrid, rows: DenseRows) -> Floats:
    """(5, N): the coordinates, the row and the column. Short loops compile to SIMD."""
    found = np.empty_like(returns)
    for i in range(returns.shape[1]):
        point = returns[0, i], returns[1, i], returns[2, i]
        found[0, i], found[1, i], found[2, i] = moved(point, returns[3, i], motion, grid.seam_rad)
    for i in range(returns.shape[1]):
        rise = (found[2, i] - rows.height_m) / max(radius((found[0, i], found[1, i], 0.0)), 0.05)
        step = min(max((rise - rows.lowest_rise) * rows.steps_per_rise, 0.0), LOOKUP_STEPS - 1.0)
        found[3, i] = rows.row_at[np.uint32(step + 0.5)]
    for i in range(returns.shape[1]):
        found[4, i] = column_of((found[0, i], found[1, i], 0.0), grid.columns)
    return found


@jit
def _less_offsets(row: Floats, column: NDArray[np.uint16], offsets: Floats) -> Floats:
    found = np.empty_like(row)
    for i in range(len(row)):
        found[i] = row[i] - offsets[min(max(int(row[i] + 0.5), 0), len(offsets) - 1), column[i]]
    return found
