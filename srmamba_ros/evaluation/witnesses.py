"""What the sweeps that follow one say of a point: that it is there, or that it is not."""

from typing import NamedTuple

import numpy as np

from srmamba_ros.core.cloud.fields import NEAR_M, norm
from srmamba_ros.core.jit import jit
from srmamba_ros.core.memory.geometry import (
    Motion,
    beam_below,
    column_of,
    length,
    moved,
    moved_back,
    nearest_ray,
    sweep_phase,
)
from srmamba_ros.core.memory.holes import RAY_M
from srmamba_ros.core.memory.projected import EGO_RANGE_M, ProjectedSweep, on_ego_vehicle
from srmamba_ros.data.drives import Window
from srmamba_ros.evaluation.metrics import Floats, Mask, Xyz, by_band
from srmamba_ros.evaluation.neighbours import Tree

CONFIRM_M = 0.15
"""Above what range noise and alignment leave together, and half the distance of a ghost."""
BEYOND_M, BEYOND_SHARE = 0.5, 0.1
"""A ray that grazes the ground 3 cm above a true point goes on for about this much."""


class Verdicts(NamedTuple):
    xyz: Xyz
    confirmed: Mask
    refuted: Mask

    def by_band(self) -> Floats:
        """(3, 1 + BANDS): the numbers of points, of confirmed ones and of refuted ones."""
        range_m = norm(self.xyz)
        return np.array([by_band(range_m, each) for each in (None, self.confirmed, self.refuted)])


class Witnesses:
    """The later sweeps of a window, in the frame of its first."""

    def __init__(self, window: Window) -> None:
        self._first, self._later = window.first.projected, window.later
        self._is_ego = on_ego_vehicle(self._first, self._later[-1][0])
        seam_rad = self._first.grid.seam_rad
        returns = [
            _moved(self._off_ego(returns_of(sweep)), motion, sweep.grid.seam_rad, seam_rad)
            for sweep, motion in self._later
        ]
        self._returns = Tree(np.vstack(returns))

    def judge(self, xyz: Xyz) -> Verdicts:
        """Points on the ego vehicle are left out: it is never where it was."""
        xyz = self._off_ego(xyz)
        confirmed = Tree(xyz).is_near(self._returns, CONFIRM_M)
        doubted, refuted = xyz[~confirmed], np.zeros_like(confirmed)
        for sweep, motion in self._later:
            refuted[~confirmed] |= _seen_through(doubted, sweep, motion, self._first.grid.seam_rad)
        return Verdicts(xyz, confirmed, refuted)

    def _off_ego(self, xyz: Xyz) -> Xyz:
        # The witnesses have no returns within `NEAR_M`.
        xyz = xyz[norm(xyz) > NEAR_M + CONFIRM_M].astype(np.float32, order="C")
        return xyz[~_beside_ego(xyz, self._first, self._is_ego)]


def returns_of(sweep: ProjectedSweep) -> Xyz:
    return np.ascontiguousarray(sweep.xyz[:, sweep.range_m > 0].T)


@jit
def _beside_ego(xyz: Xyz, sweep: ProjectedSweep, is_ego: Mask) -> Mask:
    """Which points are near, and in a gap above or below a return on the ego vehicle."""
    is_beside = np.zeros(len(xyz), np.bool_)
    for index in range(len(xyz)):
        point = xyz[index, 0], xyz[index, 1], xyz[index, 2]
        if length(point) < EGO_RANGE_M:
            gap, column = beam_below(point, sweep.grid), column_of(point, sweep.grid.columns)
            is_beside[index] = is_ego[max(gap, 0) : gap + 2, column].any()
    return is_beside


@jit
def _moved(xyz: Xyz, motion: Motion, source_seam_rad: float, seam_rad: float) -> Xyz:
    there = np.empty_like(xyz)
    for index in range(len(xyz)):
        point = xyz[index, 0], xyz[index, 1], xyz[index, 2]
        x, y, z = moved(point, sweep_phase(point, source_seam_rad), motion, seam_rad)
        there[index, 0], there[index, 1], there[index, 2] = x, y, z
    return there


@jit
def _seen_through(xyz: Xyz, later: ProjectedSweep, motion: Motion, seam_rad: float) -> Mask:
    """Whether a ray of the later sweep passed through each point, and went on well beyond."""
    is_through = np.zeros(len(xyz), np.bool_)
    for index in range(len(xyz)):
        point = np.float64(xyz[index, 0]), np.float64(xyz[index, 1]), np.float64(xyz[index, 2])
        point = moved_back(point, motion, later.grid.seam_rad, seam_rad)
        aside, _, range_m, returned_m = nearest_ray(point, later.grid, later.range_m, later.xyz)
        goes_on = returned_m - range_m > max(BEYOND_M, BEYOND_SHARE * range_m)
        is_through[index] = goes_on and length(aside) < RAY_M
    return is_through
