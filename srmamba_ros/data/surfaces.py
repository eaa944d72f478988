"""The true surfaces of a dense sweep, which confidence is trained on and scored against.

They are its returns, and the lines between returns of neighbouring beams that plainly lie on one
surface. Returns alone would not do: on a road at 30 m they are metres apart.
"""

import torch
from torch import Tensor

from srmamba_ros.core.image.tensors import shift_rows

SAME_RANGE = 0.05
LEVEL_SLOPE = 0.3
"""In the sensor's frame, so with room for a tilted mount."""


def surface_lines(xyz: Tensor, range_m: Tensor) -> Tensor:
    """The step from each return of (3, …, H, W) to the one above, or 0 where no surface joins them.

    Two returns are joined if their ranges agree, or if they are level ground whose slope goes on:
    continued from the gap below or above, it meets the other ray at about its range.
    """
    radius_m, z_m = torch.hypot(xyz[0], xyz[1]), xyz[2]
    next_m, next_radius_m, next_z_m = shift_rows(torch.stack([range_m, radius_m, z_m]), 1)
    both_return = (range_m > 0) & (next_m > 0)
    run_m = next_radius_m - radius_m
    slope = (next_z_m - z_m) / run_m
    is_level = both_return & (slope.abs() < LEVEL_SLOPE)
    is_joined = both_return & ((next_m - range_m).abs() < SAME_RANGE * range_m)
    # Along a ray, a miss is the same share of the range as it is of the height over the ground.
    height_m = (z_m - slope * radius_m).abs()
    for rows in (-1, 1):
        miss_m = ((shift_rows(slope, rows) - slope) * run_m).abs()
        is_joined |= is_level & shift_rows(is_level, rows) & (miss_m < SAME_RANGE * height_m)
    return (shift_rows(xyz, 1) - xyz) * is_joined
