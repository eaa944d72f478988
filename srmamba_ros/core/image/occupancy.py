"""Counts how a sweep fills its range image, which is what `sensor.fit` judges a table by."""

import numpy as np

from srmamba_ros.core.image.projection import Projection
from srmamba_ros.core.sensor.fit import Fit

_STEP_TOLERANCE = 0.08
"""In columns. A Velodyne rounds its azimuths to 0.05, and its spin rates lie 0.1 apart."""
_DARK_SHARE = 0.05
"""Of the returns of a beam above. A lower beam sees no more sky, so it seldom has fewer."""
_BRIGHT_SHARE = 0.25
"""Of the fullest beam's returns. Emptier beams come and go with every tree and lamp post."""


def count_fit(projection: Projection, seeds: int) -> Fit:
    """`seeds` is the number of returns within the range limits."""
    range_m, tilt_rad, offset = (plane.numpy() for plane in projection.image)
    filled = range_m > 0
    is_one_step = np.abs(offset - np.roll(offset, 1, 1)) < _STEP_TOLERANCE
    from_top = np.count_nonzero(filled, axis=1)[::-1]
    fullest_above = np.maximum.accumulate(from_top)
    is_dark = from_top < _DARK_SHARE * fullest_above
    is_dark &= fullest_above > _BRIGHT_SHARE * from_top.max()
    return Fit(
        measured=len(projection.fits),
        seeds=seeds,
        fitting=int(projection.fits.count_nonzero()),
        regular=int(np.count_nonzero(filled & np.roll(filled, 1, 1) & is_one_step)),
        stray_microrad=int(1e6 * np.abs(tilt_rad).sum() / max(from_top.sum(), 1)),
        beams=len(filled),
        dark_beams=int(is_dark.sum()),
    )
