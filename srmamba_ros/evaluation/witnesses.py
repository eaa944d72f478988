"""What the sweeps that follow one say of a point: that it is there, or that it is not."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import maximum_filter

from srmamba_ros.core.cloud.fields import NEAR_M, norm
from srmamba_ros.core.fusion import fusing
from srmamba_ros.core.memory.past import CARRIER_M, STILL_M
from srmamba_ros.core.memory.view import View
from srmamba_ros.data.drives import Window
from srmamba_ros.evaluation.metrics import Floats, Mask, Xyz, by_band
from srmamba_ros.evaluation.neighbours import Tree

CONFIRM_M = 0.15
"""Above what range noise and alignment leave together, and half the distance of a ghost."""
CARRIER_COLUMNS = 3
"""To each side of its returns, as a body shakes, and glossy paint loses some."""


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

    @fusing()
    def __init__(self, window: Window) -> None:
        self._view, self._later = window.first.view, window.later
        self._by_carrier = _gaps_by_carrier(self._view, self._later[-1][0])
        returns, grid = [], self._view.grid
        for view, motion in self._later:
            xyz = torch.from_numpy(self._off_carrier(_returns(view)).T.copy())[:, None]
            returns.append(motion.by_row()(xyz, view.grid.progress(xyz), grid)[:, 0].T.numpy())
        self._returns = Tree(np.vstack(returns))

    @fusing()
    def judge(self, xyz: Xyz) -> Verdicts:
        """Points on the carrier are left out: it is never where it was."""
        xyz = self._off_carrier(xyz)
        confirmed = Tree(xyz).is_near(self._returns, CONFIRM_M)
        doubted = torch.from_numpy(xyz[~confirmed].T.copy())[:, None]
        refuted = np.zeros_like(confirmed)
        for view, motion in self._later:
            then = motion.by_row().back(doubted, view.grid, self._view.grid)
            refuted[~confirmed] |= view.sees_through(then)[0].numpy()
        return Verdicts(xyz, confirmed, refuted)

    def _off_carrier(self, xyz: Xyz) -> Xyz:
        range_m = norm(xyz)
        is_on = range_m < CARRIER_M
        row, column = self._view.grid.gap_of(torch.from_numpy(xyz[is_on].T)[:, None])
        is_on[is_on] = self._by_carrier[row[0].int().numpy(), column[0].int().numpy()]
        # The witnesses have no returns within `NEAR_M`.
        return xyz[~is_on & (range_m > NEAR_M + CONFIRM_M)]


def _gaps_by_carrier(first: View, last: View) -> Mask:
    """(H, W): the gaps above and below the carrier's returns. Near, level ground passes for it."""
    range_m = first.image.range_m.numpy()
    is_carrier = (range_m > 0) & (range_m < CARRIER_M)
    near = Tree(first.xyz.numpy()[:, is_carrier].T)
    is_carrier[is_carrier] = near.is_near(Tree(_returns(last)), STILL_M)
    return maximum_filter(is_carrier, (2, 2 * CARRIER_COLUMNS + 1), mode="wrap", origin=(-1, 0))


def _returns(view: View) -> Xyz:
    return view.xyz[:, view.image.range_m > 0].T.numpy()
