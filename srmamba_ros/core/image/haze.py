"""Where a sweep shows dust or exhaust close to the sensor.

A thick plume looks like a bush, so no network can tell the two apart. Neither needs more points
this near, where the beams are close together, and in a plume they would defeat an outlier filter.
"""

from torch import Tensor
from torch.nn.functional import avg_pool1d

from srmamba_ros.core.image.candidates import Candidates
from srmamba_ros.core.image.projection import shift_rows

NEAR_M = 6.0
SCATTER_M = 0.06
"""From a return to the middle of its two neighbours. That is twice a noisy sensor's spread."""
COLUMNS, SCATTERED = 15, 0.5
"""In haze, this share of so many returns along a beam are scattered. At an edge it is two."""


def in_haze(range_m: Tensor, near: Candidates) -> Tensor:
    """Which new points (B, 3, H, W) lie beside a beam whose near returns are scattered in depth."""
    own_m = near.below.range_m * near.has_below
    scatter_m = (near.roughness[0] + near.roughness[1]).abs_().mul_(own_m / 2)
    is_scattered = scatter_m.gt_(SCATTER_M) * (own_m < NEAR_M)
    share = avg_pool1d(is_scattered[:, 0], COLUMNS, 1, COLUMNS // 2)[:, None]
    return (share.maximum(shift_rows(share, 1)) > SCATTERED) & (range_m < NEAR_M)
