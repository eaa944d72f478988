"""Where each new ray could meet a surface, judged from the measured points around it.

New pixels are laid out as (B, 3, H, W): the three beams above each of the H measured ones.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.projection import Compensation, RangeImage, compensate
from srmamba_ros.core.image.tensors import around, gentler, shift_rows
from srmamba_ros.core.sensor.beams import Sensor

NEW_BEAMS = FACTOR - 1
CANDIDATES = 9
REACH = 5
"""Columns to each side in which the nearest and the farthest return are candidates."""
MAX_LOG_RATIO = 1.2
FAR_AWAY_M = 1e4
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
        gap = (rise[:, 2:] * (FACTOR / NEW_BEAMS)).where(
            self.is_top(), shift_rows(measured, 1) - measured
        )
        return rise, gap.clamp(min=1e-4)

    def is_top(self) -> Tensor:
        """(B, 1, H, 1)."""
        return shift_rows(torch.ones_like(self.elevation_rad[:, :1]), 1) < 1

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
    """Ranges with their noise averaged out, their relative slope a column, and their roughness."""
    beside = around(range_m, 3)
    left, right = torch.stack([beside[2], beside[1], beside[0]]), beside[4:]
    # The mean of a symmetric pair is unbiased on a slanted surface; it counts if it is near.
    bend = (left + right) / 2 - range_m
    weight = (1 - (bend * (0.5 / NOISE_M)).square()).clamp(min=0) * (left * right).sign()
    smooth = (range_m + (weight * bend).sum(0) / (weight.sum(0) + 0.5)) * range_m.sign()
    ratios = torch.stack([left[0] / range_m, right[0] / range_m, range_m / smooth])
    roughness = ratios.log().nan_to_num(0.0, 0.0, 0.0)
    return smooth, gentler(roughness[1], -roughness[0]).clamp(-0.05, 0.05), roughness


def _extremes(range_m: Tensor) -> Tensor:
    """(2, B, 1, H, W): the nearest and farthest return around each gap."""
    beside = around(torch.stack([range_m, shift_rows(range_m, 1)]), REACH)
    nearest = beside.where(beside > 0, torch.inf).amin(0).amin(0)
    return torch.stack([nearest, beside.amax(0).amax(0)])


def _around_gaps(rows: Row) -> tuple[Row, list[Tensor]]:
    """The two beams below each gap and the two above, stacked from the bottom, and which return."""
    below = torch.stack(rows)
    lower, above, higher = (shift_rows(below, step) for step in (-1, 1, 2))
    returns = [row[0] > 0 for row in (lower, below, above, higher)]
    below, above = below.where(returns[1], above), above.where(returns[2], below)
    return Row(*torch.stack([lower, below, above, higher], dim=1)), returns


def propose(measured: RangeImage, beams: Beams, window: Compensation) -> Candidates:
    """The candidates of a batch of (B, 1, H, W) images.

    In order: the line continued from below, the line between, and the line continued from above;
    a wall at the return below and at the one above; level ground at each; the nearest and the
    farthest return around.
    """
    return _candidates(*_rows_of(compensate(measured, window), beams), beams)


@fused
def _rows_of(image: RangeImage, beams: Beams) -> tuple[Row, Tensor]:
    smooth, slope, roughness = _along_beam(image.range_m)
    elevation = beams.elevation_rad[:, :1] + image.tilt_rad
    height, phase = (plane[:, :1].expand_as(smooth) for plane in (beams.height_m, beams.phase))
    cos, sin = elevation.cos(), elevation.sin()
    return Row(smooth, image.tilt_rad, image.offset, slope, cos, sin, height, phase), roughness


@fused
def _candidates(rows: Row, roughness: Tensor, beams: Beams) -> Candidates:
    four, (has_lower, has_below, has_above, has_higher) = _around_gaps(rows)
    below, above = (Row(*(plane[k] for plane in four)) for k in (1, 2))

    # A new ray keeps the jitter in azimuth, and the tilt, of the returns beside it.
    ray_offset = below.offset - below.phase + beams.phase[:, 1:]
    rise, gap = beams.spacing_rad()
    ray = beams.elevation_rad[:, 1:] + torch.lerp(below.tilt_rad, above.tilt_rad, rise / gap)
    ray_cos, ray_sin = ray.cos(), ray.sin()

    # Slide the neighbours to the ray's azimuth, then meet the ray in that vertical plane.
    slid = torch.addcmul(four.range_m, four.range_m * four.slope, ray_offset - four.offset)
    radius = slid * four.cos
    z = torch.addcmul(four.height_m - beams.height_m[:, 1:], slid, four.sin)
    across = z * ray_cos - radius * ray_sin
    lines = (radius[:-1] * z[1:] - radius[1:] * z[:-1]) / (across[1:] - across[:-1])
    walls, levels = radius[1:3] / ray_cos, z[1:3] / ray_sin
    defined = torch.stack([has_lower & has_below, has_below & has_above, has_above & has_higher])
    extremes = _extremes(rows.range_m).expand(-1, -1, NEW_BEAMS, -1, -1)
    ranges = torch.cat([lines.where(defined, slid[1]), walls, levels, extremes])

    # A ray that misses its line (a negative range, or none) counts as meeting it far away.
    log_range = ranges.where(ranges > 0, FAR_AWAY_M).clamp(max=FAR_AWAY_M).log()
    log_below, log_above = four.range_m[1:3].clamp(min=0.05).log()
    least = torch.minimum(log_below, log_above) - MAX_LOG_RATIO
    most = torch.maximum(log_below, log_above) + MAX_LOG_RATIO
    return Candidates(
        log_range.clamp(least, most).transpose(0, 1),
        ray_offset,
        ray,
        below,
        above,
        has_below,
        has_above,
        roughness,
        z[1, :, 1:2],
    )
