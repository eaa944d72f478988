"""The true surfaces of a dense sweep, which confidence is trained on and scored against.

They are its returns, and the lines between returns of neighbouring beams that plainly lie on one
surface. Returns alone would not do: on a road at 30 m they are metres apart.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srmamba_ros.core.cloud.fields import norm
from srmamba_ros.core.image.projection import RangeImage, points_of
from srmamba_ros.core.image.tensors import shift_rows
from srmamba_ros.core.sensor.beams import Sensor

SPACING_M = 0.05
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


def surface_points(image: RangeImage, sensor: Sensor) -> NDArray[np.float32]:
    """(N, 3): points along the lines of a dense sweep, close enough together to stand for them."""
    xyz = points_of(image, sensor)
    lines = surface_lines(xyz, image.range_m).flatten(1).T.numpy()
    parts = np.ceil(norm(lines) / SPACING_M).astype(np.int64)
    inner = (parts - 1).clip(min=0)
    line = np.repeat(np.arange(len(lines)), inner)
    step = np.arange(len(line)) - np.repeat(inner.cumsum() - inner, inner) + 1
    share = (step / parts[line]).astype(np.float32)
    return xyz.flatten(1).T.numpy()[line] + lines[line] * share[:, None]
