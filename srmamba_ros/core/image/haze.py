"""Where a sweep shows dust or exhaust close to the sensor.

In one sweep a thick plume looks like a bush, so no network can tell the two apart, and new points
in a plume would defeat an outlier filter. Memory gives the bush its points back.
"""

import numpy as np

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.jit import inlined, jit

MAX_RANGE_M = 6.0
LAYER_M, LAYER_COLUMNS = 0.3, 4
"""Returns that differ by more in range are of different things, as a fence and a person behind."""
SCATTER_M = (0.06, 0.15)
"""From a return to the middle of its neighbours, at least and at most: twice the sensor's noise."""
WINDOW_COLUMNS = 7
MIN_SCATTERED, SCATTERED_SHARE = 4, 0.4
"""Of the returns around a point in haze. The outline of a solid thing has fewer."""


def scattered_returns(range_m: Floats) -> Mask:
    """(H, W): the near returns that lie on no smooth surface with those beside them."""
    left, own, right = (range_m[:, first::16][:, : range_m.shape[1] // 16] for first in range(3))
    bend_m = np.sort(np.abs((left + right) / 2 - own)[left * own * right > 0])
    # The smoothest quarter shows the noise, of whose standard deviation it is a third.
    noise_m = 3 * bend_m[len(bend_m) // 4] if len(bend_m) else 0.0
    return _scattered(range_m, float(np.clip(2 * noise_m, *SCATTER_M)))


@jit
def _scattered(range_m: Floats, scatter_m: float) -> Mask:
    is_scattered = np.zeros(range_m.shape, np.bool_)
    for beam in range(len(range_m)):
        for column in range(range_m.shape[1]):
            if 0 < range_m[beam, column] < MAX_RANGE_M:
                left, right = (
                    _step_m(range_m, beam, column, -1),
                    _step_m(range_m, beam, column, 1),
                )
                is_smooth = min(abs(left), abs(right)) < scatter_m / 4
                is_scattered[beam, column] = not (is_smooth or abs(left + right) / 2 < scatter_m)
    return is_scattered


@inlined
def _step_m(range_m: Floats, beam: int, column: int, side: int) -> float:
    """From a return's range to that of the next one in its layer, to one side."""
    for away in range(1, LAYER_COLUMNS + 1):
        step_m = range_m[beam, (column + side * away) % range_m.shape[1]] - range_m[beam, column]
        if abs(step_m) < LAYER_M:
            return step_m
    return np.inf


@jit
def in_haze(dense: DenseImage, range_m: Floats, is_scattered: Mask) -> Mask:
    """(4H, W): the new points among scattered returns. The other two are of the measured image."""
    beams, columns = range_m.shape
    is_hazy = np.zeros(dense.range_m.shape, np.bool_)
    for gap in range(beams):
        pair = range(gap, min(gap + 2, beams))
        scattered_nearby = np.zeros(columns, np.int32)
        for beam in pair:
            for column in np.flatnonzero(is_scattered[beam]):
                for away in range(-WINDOW_COLUMNS, WINDOW_COLUMNS + 1):
                    scattered_nearby[(column + away) % columns] += 1
        for column in np.flatnonzero(scattered_nearby >= MIN_SCATTERED):
            for row in range(FACTOR * gap + 1, FACTOR * (gap + 1)):
                around = scattered = 0
                for away in range(-WINDOW_COLUMNS, WINDOW_COLUMNS + 1):
                    beside = (column + away) % columns
                    for beam in pair:
                        is_around = (
                            abs(range_m[beam, beside] - dense.range_m[row, column]) < LAYER_M
                        )
                        around += is_around
                        scattered += is_around & is_scattered[beam, beside]
                is_hazy[row, column] = scattered >= max(MIN_SCATTERED, SCATTERED_SHARE * around)
    return is_hazy
