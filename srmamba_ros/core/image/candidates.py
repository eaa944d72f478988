"""Where each new ray could meet a surface, judged from the measured points around it.

New pixels are laid out as (B, 3, H, W): the three beams above each of the H measured ones.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.projection import Compensation, RangeImage, compensate, shift_rows
from srmamba_ros.core.image.tensors import gentler
from srmamba_ros.core.sensor.beams import Sensor

NEW_BEAMS = FACTOR - 1
CANDIDATES = 9
REACH = 5
"""Columns to each side in which the nearest and the farthest return are candidates."""
MAX_LOG_RATIO = 1.2
NOISE_M = 0.04


class Beams(NamedTuple):
    """The dense sensor, as (B, 4, H, 1): index 0 is the measured beam, 1 to 3 those above it."""

    elevation_rad: Tensor
    height_m: Tensor
    phase: Tensor
    column_rad: Tensor
    """(B, 1, 1, 1): the angle between columns."""

    @classmethod
    def of(cls, dense: Sensor, device: torch.device | None = None) -> "Beams":
        """A batch of one. Beams missing from the top four continue the sensor's own spacing."""
        assert dense.columns is not None
        spare = dense.thinned().densified()
        ending = np.array([spare.elevation_rad, spare.height_m, spare.phase])[:, dense.beams :]
        table = np.hstack([[dense.elevation_rad, dense.height_m, dense.phase], ending])
        planes = torch.tensor(table, dtype=torch.float32, device=device).view(3, 1, -1, FACTOR, 1)
        elevation_rad, height_m, phase = planes.transpose(2, 3).contiguous()
        column_rad = planes.new_full((1, 1, 1, 1), 2 * np.pi / dense.columns)
        return cls(elevation_rad, height_m, phase, column_rad)

    def spacing_rad(self) -> tuple[Tensor, Tensor]:
        """From each measured beam up to its new ones (B, 3, H, 1), and to the next (B, 1, H, 1)."""
        measured = self.elevation_rad[:, :1]
        rise = self.elevation_rad[:, 1:] - measured
        top_gap = rise[:, 2:, -1:] * (FACTOR / NEW_BEAMS)
        return rise, torch.cat([measured.diff(dim=2), top_gap], dim=2).clamp(min=1e-4)

    def gaps_rad(self) -> Tensor:
        """From each beam up to the next, as (B, 4, H, 1)."""
        rise, gap = self.spacing_rad()
        return torch.cat([torch.zeros_like(gap), rise, gap], dim=1).diff(dim=1)


class Row(NamedTuple):
    """Measured beams, each plane (…, B, 1, H, W). Ranges are smoothed along the beam."""

    range_m: Tensor
    tilt_rad: Tensor
    offset: Tensor
    slope: Tensor
    """The relative change of range from one column to the next."""
    cos: Tensor
    sin: Tensor
    """Of each return's own elevation."""
    height_m: Tensor
    phase: Tensor


class Candidates(NamedTuple):
    log_range: Tensor
    """(B, CANDIDATES, 3, H, W)."""
    offset: Tensor
    """(B, 3, H, W): each new ray's azimuth past its column, in columns."""
    elevation_rad: Tensor
    """(B, 3, H, W): each new ray's, tilted as the returns beside it are."""
    below: Row
    above: Row
    """The returns on either side of each gap; one stands in for a missing other."""
    has_below: Tensor
    has_above: Tensor
    roughness: Tensor
    """(3, B, 1, H, W): log-ratios with the ranges to the left and right, and the smoothed one."""
    below_z_m: Tensor
    """(B, 1, H, W): the height of the return below, over the middle new beam's origin."""


def _along_beam(range_m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Ranges with their noise averaged out, their relative slope a column, and two differences."""
    width = range_m.shape[-1]
    wrapped = torch.cat([range_m[..., -3:], range_m, range_m[..., :3]], dim=-1)
    left = torch.stack([wrapped[..., 3 - k : 3 - k + width] for k in (1, 2, 3)])
    right = torch.stack([wrapped[..., 3 + k : 3 + k + width] for k in (1, 2, 3)])
    # The mean of a symmetric pair is unbiased on a slanted surface; it counts if it is near.
    bend = (left + right) / 2 - range_m
    weight = (1 - (bend * (0.5 / NOISE_M)).square()).clamp(min=0) * (left * right).sign()
    smooth = range_m + (weight * bend).sum(0) / (weight.sum(0) + 0.5)
    sides = torch.stack([left[0], right[0]])
    steps = (sides / range_m).log().nan_to_num(0.0, 0.0, 0.0)
    slope = gentler(steps[1], -steps[0]).clamp(-0.05, 0.05)
    return smooth * range_m.sign(), slope, steps


def _extremes(range_m: Tensor) -> Tensor:
    """(B, 1, H, W) → (B, 2, H, W): the nearest and farthest return around each gap."""
    both = torch.cat([range_m.reciprocal().nan_to_num(posinf=0.0), range_m], dim=1)
    both = torch.maximum(both, shift_rows(both, 1)).flatten(1, 2)
    wrapped = torch.cat([both[..., -REACH:], both, both[..., :REACH]], dim=-1)
    inverse, farthest = max_pool1d(wrapped, 2 * REACH + 1, 1).unflatten(1, (2, -1)).unbind(1)
    return torch.stack([inverse.reciprocal(), farthest], dim=1)


def _around_gaps(rows: Row) -> tuple[Row, list[Tensor]]:
    """The two beams below each gap and the two above, stacked from the bottom, and which return."""
    padded, count = pad(torch.stack(rows), (0, 0, 1, 2)), rows.range_m.shape[-2]
    lower, below, above, higher = (padded[..., k : k + count, :] for k in range(4))
    returns = [row[0] > 0 for row in (lower, below, above, higher)]
    below, above = below.where(returns[1], above), above.where(returns[2], below)
    return Row(*torch.stack([lower, below, above, higher], dim=1)), returns


def propose(measured: RangeImage, beams: Beams, window: Compensation) -> Candidates:
    """The candidates of a batch of (B, 1, H, W) images.

    In order: the line continued from below, the line between, and the line continued from above;
    a wall at the return below and at the one above; level ground at each; the nearest and the
    farthest return around.
    """
    image = compensate(measured, window)
    smooth, slope, steps = _along_beam(image.range_m)
    elevation = beams.elevation_rad[:, :1] + image.tilt_rad
    height, phase = (plane[:, :1].expand_as(smooth) for plane in (beams.height_m, beams.phase))
    cos, sin = elevation.cos(), elevation.sin()
    around, (has_lower, has_below, has_above, has_higher) = _around_gaps(
        Row(smooth, image.tilt_rad, image.offset, slope, cos, sin, height, phase)
    )
    below, above = (Row(*(plane[k] for plane in around)) for k in (1, 2))

    # A new ray keeps the jitter in azimuth, and the tilt, of the returns beside it.
    ray_offset = below.offset - below.phase + beams.phase[:, 1:]
    rise, gap = beams.spacing_rad()
    ray = beams.elevation_rad[:, 1:] + torch.lerp(below.tilt_rad, above.tilt_rad, rise / gap)
    ray_cos, ray_sin = ray.cos(), ray.sin()

    # Slide the neighbours to the ray's azimuth, then meet the ray in that vertical plane.
    slid = torch.addcmul(around.range_m, around.range_m * around.slope, ray_offset - around.offset)
    radius = slid * around.cos
    z = torch.addcmul(around.height_m - beams.height_m[:, 1:], slid, around.sin)
    across = (z * ray_cos).addcmul_(radius, ray_sin, value=-1)
    lines = (radius[:-1] * z[1:]).addcmul_(radius[1:], z[:-1], value=-1).div_(across.diff(dim=0))
    walls, levels = radius[1:3] / ray_cos, z[1:3] / ray_sin
    defined = torch.stack([has_lower & has_below, has_below & has_above, has_above & has_higher])
    extremes = _extremes(smooth).transpose(0, 1)[:, :, None].expand(-1, -1, NEW_BEAMS, -1, -1)
    ranges = torch.cat([lines.where(defined, slid[1]), walls, levels, extremes])

    # A ray that misses its line (a negative range, or none) counts as meeting it far away.
    log_below, log_above = around.range_m[1:3].clamp(min=0.05).log()
    least = torch.minimum(log_below, log_above) - MAX_LOG_RATIO
    most = torch.maximum(log_below, log_above) + MAX_LOG_RATIO
    inverse = ranges.reciprocal_().nan_to_num_(0.0, 0.0, 0.0).clamp_(min=1e-4)
    log_range = inverse.log_().neg_().clamp_(least, most)
    noise = (image.range_m / smooth).log().nan_to_num(0.0, 0.0, 0.0)
    roughness = torch.cat([steps, noise[None]])
    return Candidates(
        log_range.transpose(0, 1),
        ray_offset,
        ray,
        below,
        above,
        has_below,
        has_above,
        roughness,
        z[1, :, 1:2],
    )
