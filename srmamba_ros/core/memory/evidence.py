"""Where the remembered returns lie, against the surface that the first stage believes in.

Images here are dense, as (4H, W) with the bottom beam first, so that rows are neighbours. What is
summed over them has one bin for each `STRIDE` columns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import shift_rows
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.image.tensors import gentler, pick, wrapped
from srmamba_ros.core.memory.past import Recalled
from srmamba_ros.core.model.prediction import Estimate

STRIDE = 4
LOOKUP = 2048
SAME_SURFACE_M, SAME_SURFACE_SHARE = 0.15, 0.03
"""A return within this of the surface, along its own ray, is taken to correct it."""
CLOSE_M = 0.15
"""A return within this of a pixel's point is taken to confirm it."""
PER_M, NOWHERE = 64, 2.0**15
"""A witness is one float: its distance in whole 64ths of a metre, plus its place between rows."""


class Surface(NamedTuple):
    """Each ray's point, measured or new, as (4H, W). A radius of 0 marks none."""

    radius_m: Tensor
    z_m: Tensor

    @classmethod
    def of(cls, first: Estimate, beams: Beams) -> "Surface":
        near, below = first.candidates, first.candidates.below
        range_m = torch.cat([below.range_m * near.has_below, first.range_m * first.is_possible], 1)
        cos = torch.cat([below.cos, near.elevation_rad.cos()], 1)
        sin = torch.cat([below.sin, near.elevation_rad.sin()], 1)
        z_m = torch.addcmul(beams.height_m, range_m, sin)
        return cls(interleaved(range_m * cos)[0], interleaved(z_m)[0])


class Sums(NamedTuple):
    """Over the remembered returns in each bin."""

    near: Tensor
    """Of how near each is to the surface, from 1 on it to 0."""
    miss: Tensor
    """Of that times its relative distance behind the surface."""
    close: Tensor
    """Of how near each is to its pixel's own point."""
    in_front: Tensor
    total: Tensor
    """Of whether each lies before the surface, and of 1."""


class Evidence(NamedTuple):
    """Each plane is (4H, bins)."""

    sums: Tensor
    """The `Sums`, stacked."""
    witness_m: Tensor
    """The radius of the nearest return between the row and the next, or `NOWHERE / PER_M`."""
    witness_share: Tensor
    """How far up towards the next row that lies."""


def gather_evidence(surface: Surface, beams: Beams, past: Recalled, sector: Sector) -> Evidence:
    rows, width = surface.radius_m.shape
    scene = past.scene.flatten(2)
    x, y, z = past.motion(scene[:, :3], scene[:, 3], past.view).transpose(0, 1).flatten(1)
    radius_m = torch.addcmul(x * x, y, y).sqrt_().clamp_(min=0.05)
    column = torch.atan2(y, x).mul_(sector.turn / math.tau).sub_(sector.first).round_()
    column = wrapped(column, sector.turn).nan_to_num_(0.0)
    is_used = scene[:, 4].flatten() * column.clone().lt_(width)
    column.clamp_(max=width - 1)

    place = _Rows.of(surface, beams).place(radius_m, z, column)
    is_used *= (place - (rows - 1) / 2).abs_().lt_(rows / 2)
    row = place.round().clamp_(0, rows - 1)
    aside = place - row

    # On any plane, the inverse of the radius is linear in the rise.
    inverse = surface.radius_m.reciprocal().nan_to_num_(posinf=0.0)
    up = shift_rows(inverse, 1) - inverse
    gap_rad = interleaved(beams.gaps_rad())[0].expand_as(up)
    planes = torch.stack([inverse, gentler(up, shift_rows(up, -1)), gap_rad]).flatten(1)
    own, slope, gap_rad = pick(planes, column.add(row, alpha=width).int())
    from_point = own.mul_(radius_m).sub_(1)
    miss = torch.addcmul(from_point, slope.mul_(aside), radius_m)
    off = miss / (SAME_SURFACE_M / radius_m + SAME_SURFACE_SHARE)
    near = _bump(off.square())
    apart = torch.addcmul(from_point.square_(), gap_rad.mul_(aside), gap_rad)
    close = _bump(apart.mul_((radius_m / CLOSE_M).square_()))
    values = torch.stack(Sums(near, near * miss, close, off.lt_(-1), torch.ones_like(off)))

    bins, own_bin = -(-width // STRIDE), column.div_(STRIDE).floor_()
    index = own_bin.add(row, alpha=bins).long().expand_as(values)
    sums = values.new_zeros(len(values), rows * bins).scatter_add_(1, index, values.mul_(is_used))
    witness = _witness(radius_m, place, own_bin, is_used, (rows, bins))
    return Evidence(sums.view(-1, rows, bins), witness.floor() / PER_M, witness.frac())


def _witness(
    radius_m: Tensor, place: Tensor, own_bin: Tensor, is_used: Tensor, shape: tuple[int, int]
) -> Tensor:
    rows, bins = shape
    under = place.floor().clamp_(0, rows - 1)
    packed = (radius_m * PER_M).floor_().add_((place - under).clamp_(0, 0.99))
    packed.add_(1 - is_used, alpha=NOWHERE)
    index = own_bin.add(under, alpha=bins).long()
    nearest = packed.new_full([rows * bins], NOWHERE).scatter_reduce_(0, index, packed, "amin")
    return nearest.view(shape)


class _Rows(NamedTuple):
    """Finds a point's row, by its rise: its height over the beams' origin, for each metre out."""

    height_m: Tensor
    lowest: Tensor
    per_rise: Tensor
    row_at: Tensor
    """(LOOKUP,): over evenly spaced rises, which is many times faster than a search."""
    stray: Tensor
    """(4H, W): how many rows each pixel's own point is from its row, as when it is deskewed."""

    @classmethod
    def of(cls, surface: Surface, beams: Beams) -> "_Rows":
        own = interleaved(beams.elevation_rad)[0].tan()
        rises = torch.cat([2 * own[:1] - own[1:2], own, 2 * own[-1:] - own[-2:-1]])[:, 0]
        per_rise, gaps = (LOOKUP - 1) / (rises[-1] - rises[0]), rises.diff()
        steps = rises[0] + torch.arange(LOOKUP, device=rises.device) / per_rise
        under = (torch.searchsorted(rises, steps) - 1).clamp(0, len(own))
        row_at = under - 1 + (steps - pick(rises, under)) / pick(gaps, under)
        height_m = beams.height_m.mean()
        stray = ((surface.z_m - height_m) / surface.radius_m - own) / gaps[1:, None]
        return cls(height_m, rises[0], per_rise, row_at, stray.nan_to_num_(0.0, 0.0, 0.0))

    def place(self, radius_m: Tensor, z_m: Tensor, column: Tensor) -> Tensor:
        """With its fraction. It is −1 or 4H outside the image."""
        rows, width = self.stray.shape
        step = ((z_m - self.height_m) / radius_m - self.lowest).mul_(self.per_rise).add_(0.5)
        row = pick(self.row_at, step.nan_to_num_(0.0).clamp_(0, LOOKUP - 1).int())
        pixel = column.add(row.round().clamp_(0, rows - 1), alpha=width).int()
        return row - pick(self.stray.flatten(), pixel)


def interleaved(planes: Tensor) -> Tensor:
    """(…, 4, H, W) → (…, 4H, W)."""
    return planes.transpose(-3, -2).flatten(-3, -2)


def by_gap(image: Tensor) -> Tensor:
    """(…, 4H, W) → (…, 4, H, W)."""
    return image.unflatten(-2, (-1, FACTOR)).transpose(-3, -2)


def unbinned(bins: Tensor, width: int) -> Tensor:
    """(…, bins) → (…, width)."""
    return torch.stack([bins] * STRIDE, dim=-1).flatten(-2)[..., :width]


def _bump(squared: Tensor) -> Tensor:
    return (1 - squared).clamp_(min=0)
