"""Guesses at the motion between two consecutive sweeps, with no last motion to go by."""

import numpy as np
from scipy import fft

from srmamba_ros.core.cloud.fields import NEAR_M
from srmamba_ros.core.image.dense import Floats
from srmamba_ros.core.memory.geometry import Motion
from srmamba_ros.core.memory.motion import distance_m, pose_of, rigid
from srmamba_ros.core.memory.projected import ProjectedSweep

CELLS = 256
CELL_SHARE, MAX_CELL_M = 0.03, 0.5
"""A cell's side, as a share of the mean range of what stands upright, so that rooms work too."""
MAX_STEP_M = 7.0
"""30 m/s at 5 Hz, and a little."""
YAWS_RAD = np.radians(np.arange(-24, 25, 2))
PEAKS = 4
"""A street repeats itself, and traffic moves with the sensor, so the best match may be wrong."""
BENT_M = 3.0
"""Registration finds a shorter travel during one sweep by itself."""


def guesses(source: ProjectedSweep, onto: ProjectedSweep) -> list[Motion]:
    """Rest, then the level motions that best correlate the two maps of what stands upright."""
    found, source_xy, onto_xy = [rigid(np.eye(4))], _upright(source), _upright(onto)
    if not len(onto_xy):
        return found
    cell_m = min(CELL_SHARE * np.abs(onto_xy).mean(), MAX_CELL_M)
    turned = source_xy * np.exp(1j * YAWS_RAD[:, None]).astype(np.complex64)
    spectra, spectrum = (fft.rfft2(_from_above(xy / cell_m)) for xy in (turned, onto_xy[None]))
    correlation = fft.irfft2(spectrum * spectra.conj())
    best = correlation.max(0)

    shift_m = fft.fftfreq(CELLS, 1 / CELLS) * cell_m
    around = np.max([np.roll(best, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)], 0)
    x, y = np.nonzero((best == around) & (np.hypot(shift_m[:, None], shift_m) < MAX_STEP_M))
    for peak in np.argsort(-best[x, y])[:PEAKS]:
        yaw_rad = YAWS_RAD[correlation[:, x[peak], y[peak]].argmax()]
        pose = pose_of(np.array([0, 0, yaw_rad, shift_m[x[peak]], shift_m[y[peak]], 0]))
        # A raw sweep is bent by the whole step, one way or the other as the sensor spins.
        bends = (0, 1, -1) if distance_m(pose) > BENT_M else (0,)
        found += [rigid(pose, bend * distance_m(pose)) for bend in bends]
    return found


def _upright(sweep: ProjectedSweep) -> np.ndarray:
    """x + iy of the returns with another straight above. Rings on the ground never move."""
    (x, y, _), (dx, dy, dz) = sweep.xyz[:, :-1], np.diff(sweep.xyz, axis=1)
    is_return = sweep.range_m > NEAR_M
    return (x + 1j * y)[(np.hypot(dx, dy) < dz) & is_return[1:] & is_return[:-1]]


def _from_above(xy: np.ndarray) -> Floats:
    """(S, CELLS, CELLS): which cells hold a point of (S, N). The map wraps around."""
    maps = np.zeros((len(xy), CELLS, CELLS), np.float32)
    x, y = (part.round().astype(int) % CELLS for part in (xy.real, xy.imag))
    maps[np.arange(len(xy))[:, None], x, y] = 1
    return maps
