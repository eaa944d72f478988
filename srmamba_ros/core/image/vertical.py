"""Which way is vertical, from the floors and ceilings in a sweep, however the sensor is mounted."""

import math

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage

EVERY_COLUMN = 24
STRAIGHT = math.cos(math.radians(4))
GRAZING = math.sin(math.radians(55))
"""Rays meet a wall more steeply."""
LOWEST_MOUNT_M = 0.12
"""A line through returns that passes nearer to the sensor is a depth edge, and no floor."""
PRIOR_LINES = 0.5
KERNEL_SCALES = (0.3, 0.1, 0.05)


def vertical_axis(dense: DenseImage) -> NDArray[np.float64]:
    """The unit normal of the lines that the rays graze. Without any, it is the spin axis.

    One sweep does not tell a floor from a ceiling, so it is given with z positive.
    """
    every = np.s_[..., ::FACTOR, ::EVERY_COLUMN]
    xyz, range_m = dense.xyz[every].astype(np.float64), dense.range_m[every]
    with np.errstate(divide="ignore", invalid="ignore"):
        steps = np.diff(np.where(range_m > 0, xyz, np.nan), axis=1)
        steps /= np.sqrt(np.sum(steps**2, axis=0))
        lines, middle = steps[:, 1:], xyz[:, 1:-1]
        passes_m = np.sqrt(np.sum(middle**2, axis=0) - np.sum(middle * lines, axis=0) ** 2)
    is_grazed = (passes_m > LOWEST_MOUNT_M) & (passes_m < GRAZING * range_m[1:-1])
    lines = lines[:, is_grazed & (np.sum(lines * steps[:, :-1], axis=0) > STRAIGHT)]

    def normal(weight: NDArray[np.float64] | float) -> NDArray[np.float64]:
        scatter = (lines * weight) @ lines.T + PRIOR_LINES * np.diag([1, 1, 0])
        return np.linalg.eigh(scatter)[1][:, 0]

    axis = normal(1.0)
    for scale in KERNEL_SCALES:  # Ramps, hedges and windscreens count for less and less.
        axis = normal(1 / (1 + (axis @ lines / scale) ** 2) ** 2)
    return axis if axis[2] >= 0 else -axis
