"""How well a beam table describes a sweep, and which of two tables describes it better."""

import math
from enum import Enum, auto
from typing import NamedTuple

MIN_SHARE = 0.75
"""Of the seeds, on a beam. A cloud with no rings at all has up to 0.6 there by chance."""
MIN_SEED_SHARE = 0.05
"""Of the returns, within the range limits. Even a sensor that is half blocked has far more."""
_MISFIT_SHARE_LOSS = 0.18
"""More than motion compensation takes at town speeds."""
_SHARE_CHANGE = (0.003, 0.04)
"""A change counts from the first on a raw cloud, where a beam that begins to return adds that much,
and from the second on a motion-compensated one, whose share wanders from scene to scene."""
_MISFIT_REGULARITY = 0.4
"""Of the usual. Rain and foliage leave more; a voxel filter or another spin rate leaves less."""
_MIN_REGULARITY = 0.05
"""Uneven azimuth steps leave only the few regular pixels of chance, whose ratios mean nothing."""
_REGULARITY_FACTOR = 1.5
"""Below the 2 of a halved spin rate, and above what one scene differs from the next."""
_MISFIT_DARK_SHARE = 0.25
"""Of the beams. A sensor with every second beam of the table leaves twice as many dark."""
_EXACT_RAD = math.radians(0.02)
"""A raw cloud lies this near its own cones, whatever its driver rounds."""
_STRAY_FACTOR = 2.0
"""Less is within what a change of scene does to a motion-compensated cloud."""


class Fit(NamedTuple):
    """What projecting one sweep by one table counts."""

    measured: int = 0
    seeds: int = 0
    """Measured returns within the range limits."""
    fitting: int = 0
    """Seeds that lie on a beam."""
    regular: int = 0
    """Pixels whose return lies one column's width after that of the pixel before."""
    stray_microrad: int = 0
    """The mean angle between a pixel's return and its cone."""
    beams: int = 0
    dark_beams: int = 0
    """Beams with next to no returns, below one that has many. Those above may just see sky."""

    @property
    def share(self) -> float:
        return self.fitting / max(self.seeds, 1)

    @property
    def regularity(self) -> float:
        """A slower spin crowds the pixels and a faster one skips some. Both lower this."""
        return max(self.regular / max(self.fitting, 1), _MIN_REGULARITY)

    @property
    def stray_rad(self) -> float:
        return max(self.stray_microrad * 1e-6, _EXACT_RAD)

    @property
    def is_exact(self) -> bool:
        return self.stray_rad == _EXACT_RAD


class Verdict(Enum):
    FITS = auto()
    DOUBTFUL = auto()
    """The table can serve, but a new one may serve better."""
    MISFIT = auto()


def judge(fit: Fit, usual: Fit) -> Verdict:
    """`usual` is the same table's fit to the last sweep that it was checked against."""
    if (
        fit.seeds < MIN_SEED_SHARE * fit.measured
        or fit.share < max(MIN_SHARE, usual.share - _MISFIT_SHARE_LOSS)
        or fit.regularity < _MISFIT_REGULARITY * usual.regularity
        or fit.dark_beams > usual.dark_beams + _MISFIT_DARK_SHARE * fit.beams
    ):
        return Verdict.MISFIT
    # A sweep that fits much better than usual may show that the table came from a poor one.
    changed = _suits_the_grid_better(usual, fit) or _lies_closer(usual, fit)
    return Verdict.DOUBTFUL if changed or _lies_closer(fit, usual) else Verdict.FITS


def is_better(new: Fit, old: Fit, old_was_exact: bool) -> bool:
    """Whether a new table should replace the old one, given the fit of each to one sweep."""
    if old.share < MIN_SHARE or _suits_the_grid_better(new, old):
        return True
    # A table bent to one motion-compensated sweep fits that sweep better than the true one does.
    if new.is_exact != old_was_exact:
        return new.is_exact
    return _lies_closer(new, old)


def _suits_the_grid_better(first: Fit, second: Fit) -> bool:
    return (
        first.regularity > _REGULARITY_FACTOR * second.regularity
        or first.dark_beams < second.dark_beams
    )


def _lies_closer(first: Fit, second: Fit) -> bool:
    least, most = _SHARE_CHANGE
    return (
        first.share - second.share > min(max(1 - first.share, least), most)
        or _STRAY_FACTOR * first.stray_rad < second.stray_rad
    )
