"""Which of the first stage's points the remembered rays and returns rule out.

These rules hold whatever the refiner has learnt, and for weights that have none.
"""

import math

import torch
from torch import Tensor

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.dropoffs import STEEPEST
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.image.tensors import pick, shift_columns, shift_rows
from srmamba_ros.core.memory.evidence import (
    STRIDE,
    Evidence,
    Rows,
    Sums,
    Surface,
    by_gap,
    unbinned,
)
from srmamba_ros.core.memory.motion import Mover
from srmamba_ros.core.memory.past import Recalled
from srmamba_ros.core.memory.view import RAY_M, Grid

EVERY_BIN = 3
"""Asking every sweep about every point would cost more than the network."""
HOLE_M, LEAST_DEPTH_M, SURE_DEPTH_M = 0.5, 0.04, 0.12
"""A ray falls into a hole as far as it would over this length of one, within these depths. Less
may be rough ground, or a laser's own bias."""
UNDER_M = 0.15
"""A ray that passed this near under a surface shows that it was not there."""
IN_FRONT_M = 0.2
FACE_M = 0.1
NEAR_RETURNS, CLOSE_RETURNS = 0.5, 0.1
"""With this much `Evidence`, a point has itself been seen. A face is near the floor behind it."""
STANDS_M = 0.06
"""A return this far over a floor is of something that stands on it."""
SAME_SURFACE = 0.05
"""A bin's verdict holds for its points that are within this share of the one that was asked."""


def refuted(
    surface: Surface, evidence: Evidence, rows: Rows, past: Recalled, sector: Sector
) -> Tensor:
    """(3, H, W): the new points that a past ray went through, or that a past return hides."""
    width = surface.radius_m.shape[-1]
    binned = Surface(*(plane[:, ::STRIDE].contiguous() for plane in surface))
    is_void = _is_crossed(binned, past, sector) | _is_blocked(binned, evidence, rows)
    asked_m = unbinned(by_gap(binned.radius_m)[1:] * is_void, width)
    return _is_at(by_gap(surface.radius_m)[1:], asked_m)


@fused
def _is_at(radius_m: Tensor, asked_m: Tensor) -> Tensor:
    return (radius_m - asked_m).abs() < SAME_SURFACE * asked_m


def _is_crossed(surface: Surface, past: Recalled, sector: Sector) -> Tensor:
    """A past ray went through the point, or under it into a hole."""
    radius_m, z_m = (by_gap(plane[:, ::EVERY_BIN]) for plane in surface)
    bins, asks, device = surface.radius_m.shape[-1], radius_m.shape[-1], radius_m.device
    column = sector.first + STRIDE * EVERY_BIN * torch.arange(asks, device=device)
    azimuth = column * (math.tau / sector.turn)
    xyz = torch.stack([radius_m * azimuth.cos(), radius_m * azimuth.sin(), z_m])
    _, sweeps, beams, _ = past.rays.shape
    first_rows = torch.arange(0.0, sweeps * beams, beams, device=device)[:, None]
    rays, move = past.rays.flatten(1, 2), past.motion.by_row()
    answers = _ask(xyz.view(3, 1, -1), move, past.grid, rays, first_rows)
    is_through, is_in_hole, is_free = answers.amax(1).view(3, *z_m.shape) > 0
    is_floor = z_m.diff(dim=0).abs() < STEEPEST * radius_m.diff(dim=0)
    is_crossed = is_through[1:] | (is_in_hole[1:] & is_floor)
    # One answer stands for several columns, so at an edge or in leaves it is not taken alone.
    is_crossed &= is_crossed.roll(1, -1) | is_crossed.roll(-1, -1)
    # Where past rays passed freely through a measured return, something has arrived since.
    is_crossed &= ~_below_or_above(is_free[:1])
    nearest = (torch.arange(bins, device=device) + EVERY_BIN // 2) // EVERY_BIN
    return pick(is_crossed, nearest % asks)


@fused
def _ask(xyz: Tensor, move: Mover, grid: Grid, rays: Tensor, first_rows: Tensor) -> Tensor:
    """(3, S, N): 1 if a sweep's ray went through a point, into a hole there, or freely under it."""
    ray = grid.probe(rays, first_rows, move.rigidly_back(xyz))
    is_beyond, is_on_ray = ray.is_well_beyond(), ray.aside_m < RAY_M
    is_under = (ray.over_m < 0) & (ray.aside_m < UNDER_M)
    depth_m = (HOLE_M * -xyz[2] / ray.range_m).clamp(LEAST_DEPTH_M, SURE_DEPTH_M)
    is_in_hole = (is_on_ray | is_under) & (ray.lower_m > depth_m) & (ray.beyond_m > 0)
    return torch.stack([is_on_ray & is_beyond, is_in_hole, is_under & is_beyond]).float()


def _is_blocked(surface: Surface, evidence: Evidence, rows: Rows) -> Tensor:
    is_met = by_gap(_meets_a_face(surface, evidence, rows.gap_rad))
    # If it would have stopped a measured beam too, which it did not, it has left.
    return is_met[1:] & ~_below_or_above(is_met[:1])


@fused
def _meets_a_face(surface: Surface, evidence: Evidence, gap_rad: Tensor) -> Tensor:
    """The ray would have met a face first: returns lie just under and over it, at one distance.

    Where it passes that place low over the floor, the floor takes the place of the return under it.
    """
    witness = torch.stack([evidence.witness_m, evidence.witness_share])
    (below_m, below_share), (next_m, next_share) = shift_rows(witness, -1), shift_rows(witness, 1)
    # The witness over the ray, and the next one up.
    radius_m = torch.stack([evidence.witness_m, next_m])
    over_m = torch.stack([evidence.witness_share, next_share + 1]) * gap_rad * radius_m
    nearest_m = surface.radius_m.minimum(shift_columns(surface.radius_m, 1))
    is_in_front = (radius_m > 0) & (radius_m < nearest_m - IN_FRONT_M)
    is_under = (1 - below_share) * gap_rad * below_m < FACE_M
    is_face = is_under & ((below_m - radius_m).abs() < FACE_M)
    height_m = surface.z_m * (radius_m / surface.radius_m - 1)
    is_foot = (height_m > 0) & (height_m < FACE_M) & (height_m + over_m > STANDS_M)
    # In leaves and at grazing angles, returns lie before a point and also on it.
    sums = Sums(*evidence.sums)
    is_met = is_face & (sums.near < NEAR_RETURNS) | is_foot & (sums.close < CLOSE_RETURNS)
    return (is_in_front & (over_m < FACE_M) & is_met).any(0)


def _below_or_above(of_measured: Tensor) -> Tensor:
    return of_measured | shift_rows(of_measured, 1)
