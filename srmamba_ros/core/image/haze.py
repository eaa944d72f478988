"""Where a sweep shows dust or exhaust close to the sensor.

A thick plume looks like a bush, so no network can tell the two apart. Neither needs more points
this near, where the beams are close together, and in a plume they would defeat an outlier filter.
"""

from torch import Tensor

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.candidates import Candidates
from srmamba_ros.core.image.tensors import around, shift_rows

NEAR_M = 6.0
SCATTER_M = 0.06
"""From a return to the middle of its two neighbours. That is twice a noisy sensor's spread."""
COLUMNS, SCATTERED = 15, 0.5
"""In haze, this share of so many returns along a beam are scattered. At an edge it is two."""


def in_haze(range_m: Tensor, near: Candidates) -> Tensor:
    """Which new points (B, 3, H, W) lie beside a beam whose near returns are scattered in depth."""
    return _is_among(_scattered(near), range_m)


@fused
def _scattered(near: Candidates) -> Tensor:
    own_m = near.below.range_m * near.has_below
    scatter_m = (near.roughness[0] + near.roughness[1]).abs() * own_m / 2
    return ((scatter_m > SCATTER_M) & (own_m < NEAR_M)).float()


@fused
def _is_among(scattered: Tensor, range_m: Tensor) -> Tensor:
    count = around(scattered, COLUMNS // 2).sum(0)
    return (count.maximum(shift_rows(count, 1)) > SCATTERED * COLUMNS) & (range_m < NEAR_M)
