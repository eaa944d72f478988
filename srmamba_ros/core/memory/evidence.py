"""Where the remembered returns lie, against the surface that the first stage believes in.

Images here are dense, as (4H, W) with the bottom beam first, so that rows are neighbours. What is
summed over them has one bin for each `STRIDE` columns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.image.tensors import gentler, length, pick, sample, shift_rows, wrapped
from srmamba_ros.core.memory.motion import Mover
from srmamba_ros.core.memory.past import Recalled
from srmamba_ros.core.memory.view import Grid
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
        return cls(*interleaved(_sections(first, beams))[:, 0])


@fused
def _sections(first: Estimate, beams: Beams) -> Tensor:
    near, below = first.candidates, first.candidates.below
    range_m = torch.cat([below.range_m * near.has_below, first.range_m * first.is_possible], 1)
    cos = torch.cat([below.cos, near.elevation_rad.cos()], 1)
    sin = torch.cat([below.sin, near.elevation_rad.sin()], 1)
    return torch.stack([range_m * cos, torch.addcmul(beams.height_m, range_m, sin)])


class Rows(NamedTuple):
    """Finds a point's row, by its rise: its height over the beams' origin, for each metre out."""

    height_m: Tensor
    lowest: Tensor
    per_rise: Tensor
    row_at: Tensor
    """(1, LOOKUP): over evenly spaced rises, which is many times faster than a search."""
    rise: Tensor
    gap: Tensor
    gap_rad: Tensor
    """These three are (4H, 1): each row's rise, and the step to the next, also as an angle."""

    @classmethod
    def of(cls, beams: Beams) -> "Rows":
        own = interleaved(beams.elevation_rad)[0].tan()
        rises = torch.cat([2 * own[:1] - own[1:2], own, 2 * own[-1:] - own[-2:-1]])[:, 0]
        per_rise, gaps = (LOOKUP - 1) / (rises[-1] - rises[0]), rises.diff()
        steps = rises[0] + torch.arange(LOOKUP, device=rises.device) / per_rise
        under = (torch.searchsorted(rises, steps) - 1).clamp(0, len(own))
        row_at = under - 1 + (steps - pick(rises, under)) / pick(gaps, under)
        height_m, gap_rad = beams.height_m.mean(), interleaved(beams.gaps_rad())[0]
        return cls(height_m, rises[0], per_rise, row_at[None], own, gaps[1:, None], gap_rad)

    def place(self, radius_m: Tensor, z_m: Tensor) -> Tensor:
        """With its fraction. It is −1 or 4H outside the image."""
        step = (((z_m - self.height_m) / radius_m - self.lowest) * self.per_rise).round()
        step = step.nan_to_num(0.0).clamp(0, LOOKUP - 1)
        return sample(self.row_at, torch.zeros_like(step), step)

    def stray(self, surface: Surface) -> Tensor:
        """How many rows each pixel's own point is from its row, as when it is deskewed."""
        rise = (surface.z_m - self.height_m) / surface.radius_m
        return ((rise - self.rise) / self.gap).nan_to_num(0.0, 0.0, 0.0)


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


def gather_evidence(surface: Surface, rows: Rows, past: Recalled, sector: Sector) -> Evidence:
    height, bins = len(surface.radius_m), -(-sector.width // STRIDE)
    frame = _Frame(*map(float, (*sector, height, bins)))
    scene, move = past.scene.flatten(2), past.motion.by_row()
    votes = _votes(scene, move, past.grid, _slopes(surface, rows), rows, frame)
    values, index = votes.sums.flatten(1), votes.bin.long().view(1, -1)
    sums = values.new_zeros(len(values), height * bins)
    sums.scatter_add_(1, index.expand_as(values), values)
    witness = values.new_full([height * bins], NOWHERE)
    witness.scatter_reduce_(0, votes.bin_under.long().view(-1), votes.witness.view(-1), "amin")
    witness = witness.view(height, bins)
    return Evidence(sums.view(-1, height, bins), witness.floor() / PER_M, witness.frac())


class _Frame(NamedTuple):
    """The `Sector`, then the size of the evidence."""

    first: float
    width: float
    turn: float
    rows: float
    bins: float


class _Votes(NamedTuple):
    """What each remembered return adds, and to which flat bin."""

    sums: Tensor
    bin: Tensor
    witness: Tensor
    bin_under: Tensor


@fused
def _slopes(surface: Surface, rows: Rows) -> Tensor:
    """(3, 4H, W): `Rows.stray`, the inverse of the radius, and how that changes with the row."""
    # On any plane, the inverse of the radius is linear in the rise.
    inverse = (1 / surface.radius_m).nan_to_num(posinf=0.0)
    up = shift_rows(inverse, 1) - inverse
    return torch.stack([rows.stray(surface), inverse, gentler(up, shift_rows(up, -1))])


@fused
def _votes(
    scene: Tensor, move: Mover, onto: Grid, slopes: Tensor, rows: Rows, frame: _Frame
) -> _Votes:
    xyz = move(scene[:3], scene[3], onto)
    radius_m = length(xyz[:2]).clamp(min=0.05)
    column = (torch.atan2(xyz[1], xyz[0]) * (frame.turn / math.tau) - frame.first).round()
    column = wrapped(column, frame.turn).nan_to_num(0.0)
    is_used = scene[4] * (column < frame.width)
    column = _within(column, frame.width)

    place = rows.place(radius_m, xyz[2])
    place = place - sample(slopes[0], _within(place.round(), frame.rows), column)
    is_used = is_used * ((place - (frame.rows - 1) / 2).abs() < frame.rows / 2)
    row, under = _within(place.round(), frame.rows), _within(place.floor(), frame.rows)
    aside = place - row

    own, slope = sample(slopes[1:], row, column)
    from_point = own * radius_m - 1
    miss = from_point + slope * aside * radius_m
    off = miss / (SAME_SURFACE_M / radius_m + SAME_SURFACE_SHARE)
    near = _bump(off.square())
    aside_rad = sample(rows.gap_rad, row, torch.zeros_like(row)) * aside
    close = _bump((from_point.square() + aside_rad.square()) * (radius_m / CLOSE_M).square())
    sums = Sums(near, near * miss, close, (off < -1).float(), torch.ones_like(off))

    witness = (radius_m * PER_M).floor() + (place - under).clamp(0, 0.99) + NOWHERE * (1 - is_used)
    own_bin = (column / STRIDE).floor()
    return _Votes(
        torch.stack(sums) * is_used,
        row * frame.bins + own_bin,
        witness,
        under * frame.bins + own_bin,
    )


def interleaved(planes: Tensor) -> Tensor:
    """(…, 4, H, W) → (…, 4H, W)."""
    return planes.transpose(-3, -2).flatten(-3, -2)


def by_gap(image: Tensor) -> Tensor:
    """(…, 4H, W) → (…, 4, H, W)."""
    return image.unflatten(-2, (-1, FACTOR)).transpose(-3, -2)


def unbinned(bins: Tensor, width: int) -> Tensor:
    """(…, bins) → (…, width)."""
    return torch.stack([bins] * STRIDE, dim=-1).flatten(-2)[..., :width]


def _within(index: Tensor, size: float) -> Tensor:
    return index.clamp(min=0).clamp(max=size - 1)


def _bump(squared: Tensor) -> Tensor:
    return (1 - squared).clamp(min=0)
