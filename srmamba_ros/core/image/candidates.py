"""Where each new ray could meet a surface, judged from the measured points around it.

New pixels are laid out as (B, 3, H, W): the three beams above each of the H measured ones.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.projection import Compensation, RangeImage, compensate
from srmamba_ros.core.image.tensors import around, shift_rows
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
    intersections_m: Tensor
    """(B, CANDIDATES, 3, H, W): each new ray's range to each guessed surface; negative or not
    finite where it misses. `log_range` makes ranges of them that are fit for use."""
    log_below: Tensor
    log_above: Tensor
    """(B, 1, H, W): of the ranges of `below` and `above`."""
    offset: Tensor
    """(B, 3, H, W): each new ray's azimuth past its column, in columns."""
    below: Row
    above: Row
    """The returns on either side of each gap; one stands in for a missing other."""
    has_below: Tensor
    has_above: Tensor
    roughness: Tensor
    """(3, B, 1, H, W): log-ratios with the ranges to the left and right, and the smoothed one."""
    below_z_m: Tensor
    """(B, 1, H, W): the height of the return below, over the middle new beam's origin."""

    def log_range(self, intersections_m: Tensor | None = None) -> Tensor:
        """Of all the intersections, or of some (B, n, m, H, W), held near the two returns.

        A ray that misses its surface counts as meeting it far away.
        """
        range_m = self.intersections_m if intersections_m is None else intersections_m
        inverse = range_m.reciprocal().nan_to_num_(0.0, 0.0).clamp_(min=1 / FAR_AWAY_M)
        least = torch.minimum(self.log_below, self.log_above) - MAX_LOG_RATIO
        most = torch.maximum(self.log_below, self.log_above) + MAX_LOG_RATIO
        return inverse.log_().neg_().maximum(least[:, None]).minimum(most[:, None])


def propose(measured: RangeImage, beams: Beams, window: Compensation) -> Candidates:
    """The candidates of a batch of (B, 1, H, W) images.

    In order: the line continued from below, the line between, and the line continued from above;
    a wall at the return below and at the one above; level ground at each; the nearest and the
    farthest return around.
    """
    image = compensate(measured, window)
    smooth, slope, roughness = _along_beam(image.range_m)
    elevation = beams.elevation_rad[:, :1] + image.tilt_rad
    height, phase = (plane[:, :1].expand_as(smooth) for plane in (beams.height_m, beams.phase))
    cos, sin = elevation.cos(), elevation.sin()
    rows = Row(smooth, image.tilt_rad, image.offset, slope, cos, sin, height, phase)
    four, returns = _around_gaps(rows)
    _, below, above, _ = four

    # A new ray keeps the jitter in azimuth, and the tilt, of the returns beside it.
    ray_offset = below.offset - below.phase + beams.phase[:, 1:]
    rise, gap = beams.spacing_rad()
    ray = beams.elevation_rad[:, 1:] + torch.lerp(below.tilt_rad, above.tilt_rad, rise / gap)
    ray_cos, ray_sin = ray.cos(), ray.sin()

    # Slide the neighbours to the ray's azimuth, then meet the ray in that vertical plane.
    slid = [row.range_m.addcmul(row.range_m * row.slope, ray_offset - row.offset) for row in four]
    radius = [range_m * row.cos for range_m, row in zip(slid, four, strict=True)]
    z = [
        torch.addcmul(row.height_m - beams.height_m[:, 1:], range_m, row.sin)
        for range_m, row in zip(slid, four, strict=True)
    ]
    across = [torch.addcmul(z[k] * ray_cos, radius[k], ray_sin, value=-1) for k in range(4)]
    lines = []
    for k in range(3):
        line = (radius[k] * z[k + 1] - radius[k + 1] * z[k]) / (across[k + 1] - across[k])
        line = line.nan_to_num_(FAR_AWAY_M, FAR_AWAY_M, FAR_AWAY_M)
        lines.append(slid[1].lerp(line, returns[k] * returns[k + 1]))
    walls, levels = [radius[k] / ray_cos for k in (1, 2)], [z[k] / ray_sin for k in (1, 2)]
    extremes = [each.expand_as(ray) for each in _extremes(smooth)]
    return Candidates(
        torch.stack([*lines, *walls, *levels, *extremes], dim=1),
        log_below=below.range_m.clamp(min=0.05).log(),
        log_above=above.range_m.clamp(min=0.05).log(),
        offset=ray_offset,
        below=below,
        above=above,
        has_below=returns[1].bool(),
        has_above=returns[2].bool(),
        roughness=roughness,
        below_z_m=z[1][:, 1:2],
    )


def _along_beam(range_m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Ranges with their noise averaged out, their relative slope a column, and their roughness."""
    beside = around(range_m, 3)
    left, right = torch.stack([beside[2], beside[1], beside[0]]), torch.stack(beside.unbind()[4:])
    # The mean of a symmetric pair is unbiased on a slanted surface; it counts if it is near.
    bend = (left + right) / 2 - range_m
    weight = (1 - (bend * (0.5 / NOISE_M)).square()).clamp(min=0) * (left * right).sign()
    smooth = (range_m + (weight * bend).sum(0) / (weight.sum(0) + 0.5)) * range_m.sign()
    ratios = torch.stack([left[0] / range_m, right[0] / range_m, range_m / smooth])
    # A hole has no ratio. It becomes 1 before the logarithm, which is slow on 0 and NaN.
    ratios = ratios.nan_to_num_(1.0, 1.0)
    roughness = (ratios + (1 - ratios.sign())).log()
    # The gentler of the slopes to either side, or none if they differ in sign: never an edge's.
    slope = roughness[1].clamp((-roughness[0]).clamp(max=0), (-roughness[0]).clamp(min=0))
    return smooth, slope.clamp(-0.05, 0.05), roughness


def _extremes(range_m: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest and the farthest return around each gap, each as (B, 1, H, W)."""
    both = torch.stack([range_m.reciprocal().nan_to_num_(posinf=0.0), range_m])
    inverse, farthest = reduce(torch.maximum, around(both.maximum(shift_rows(both, 1)), REACH))
    return inverse.reciprocal(), farthest


def _around_gaps(rows: Row) -> tuple[list[Row], list[Tensor]]:
    """The two beams below each gap and the two above, from the bottom, and 1 where each returns."""
    padded = pad(torch.stack(rows), (0, 0, 1, 2))
    height = rows.range_m.shape[-2]
    lower, below, above, higher = four = [padded[..., k : k + height, :] for k in range(4)]
    returns = [row[0].sign() for row in four]
    # With a weight of 0 or 1, `lerp` chooses as `where` does, and several times as fast on a CPU.
    below, above = above.lerp(below, returns[1]), below.lerp(above, returns[2])
    return [Row(*row) for row in (lower, below, above, higher)], returns
