"""Fits other sweeps to one sweep's surface, from the clouds alone.

The fit is point to plane, since point to point tilts the ground between rings, and at a grazing
angle a tenth of a degree is most of a metre of range. No shape depends on the data.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from srmamba_ros.core.cloud.fields import NEAR_M
from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.tensors import cross, length, pick, sample, shift_rows
from srmamba_ros.core.memory.motion import Motion, Mover, pose_of
from srmamba_ros.core.memory.view import Grid, View

SAMPLES, ROUGH_WEIGHT = 1400, 0.125
WARP_STIFFNESS = (3, 30.0), (3, 1.0), (1, 30.0), (1, 0.1)
"""For each part of `Motion.warp`, its size, and how firmly it is held to the guess, in points."""
AGREES_M = 0.08
MIN_POINTS = 100
FAR_M = 20.0
"""Further returns count for no more area, as a slight turn is enough to make them disagree."""
HEADINGS, FACING = 12, 0.6
"""A surface holds the fit along a heading if it faces that way more than noise could turn it."""
MIN_HELD_AREA = 0.04
"""Of the upright surface. In a narrow corridor noise turns many near planes, but no far ones."""
TURN_LEVER = 1.5
"""A turn moves far surfaces most, so one that faces it less still holds it."""


class Effort(NamedTuple):
    scales_m: tuple[tuple[float, ...], ...]
    """For each step of the fit, the miss at which a point's weight has fallen to a quarter. The
    steps of a group share their pairs of point and plane, since finding those costs the most."""
    stiffness: float
    """How firmly each step is held to the pose before it, in points."""
    min_agreement: float
    """Of the points that meet a surface."""
    min_hold: float
    """The share of agreeing points that face the freest direction."""


# Unrelated places share their ground, and so agree to 0.7. Noise holds a wide tunnel to 0.003.
FROM_A_GUESS = Effort(((0.4, 0.2), (0.1, 0.05)), 1e-3, 0.75, 0.005)
# At speed, a raw sweep is bent by metres, and the search is only as good as that.
FROM_A_SEARCH = FROM_A_GUESS._replace(
    scales_m=((1.5,), (1.0,), (0.6,), (0.4,), (0.3,), (0.2,), (0.1, 0.05))
)
# Steps that each held give a pose to centimetres. From metres away, much of the scene is hidden.
FROM_STEPS = Effort(((0.12, 0.07, 0.05),), 1.0, 0.5, 0.0)


def samples_of(view: View) -> Tensor:
    """(5, SAMPLES): some returns' coordinates, their progress, and 1, or 0 for a spare place.

    Most are on a plane, as only those are likely to meet one in another sweep.
    """
    weight, is_return = _worth(view.planes[3], view.image.range_m)
    ladder = weight.flatten().cumsum(0)
    # A stride of the golden ratio spreads evenly, and falls in step with no beam or column.
    steps = torch.arange(1, SAMPLES + 1, dtype=torch.float64, device=ladder.device)
    pixel = torch.searchsorted(ladder, (steps * ((5**0.5 - 1) / 2)).frac().float() * ladder[-1])
    xyz = pick(view.xyz.flatten(1), pixel)
    return torch.cat([xyz, view.grid.progress(xyz[:, None]), pick(is_return.view(1, -1), pixel)])


@fused
def _worth(plane_m: Tensor, range_m: Tensor) -> tuple[Tensor, Tensor]:
    has_plane, is_return = plane_m.abs() > 0, (range_m > NEAR_M).float()
    return ((has_plane | shift_rows(has_plane, -1)) + ROUGH_WEIGHT) * is_return, is_return


class Aligned(NamedTuple):
    motion: Motion
    fit: Tensor
    """(S,): the number of points that agree, or 0 where the alignment cannot be trusted."""
    unmatched: Tensor
    """(S,): the share of the upright surface that does not agree, by its area."""


def align(samples: Tensor, guess: Motion, onto: View, effort: Effort = FROM_A_GUESS) -> Aligned:
    """Each of (5, S, N), from a guess within half a metre."""
    motion, parts = guess, ((6, effort.stiffness), *WARP_STIFFNESS)
    stiffness = torch.cat([samples.new_full([size], each) for size, each in parts])
    for scales_m in effort.scales_m:
        pairs = _pair(samples, motion.by_row(), onto.planes, onto.grid)
        area = pairs.area / pairs.area.sum(1, keepdim=True).clamp(min=1e-6)
        weight = (area * area.sign().sum(1, keepdim=True)).where(area > 0, 1.0)
        held, step = pad(motion.warp - guess.warp, (6, 0)), guess.warp.new_zeros(len(area), 14)
        for scale_m in scales_m:
            step = _solve(pairs.system, step, weight, scale_m, stiffness, held)
        motion = Motion(pose_of(step[:, :6]) @ motion.pose, motion.warp + step[:, 6:])
    fit, unmatched = _judge(_tallies(pairs, step.T[..., None], area).sum(2), effort)
    return Aligned(motion, fit, unmatched)


class _Pairs(NamedTuple):
    """Points, each with the plane that it meets, if any."""

    system: Tensor
    """(15, S, N): how each of the motion's 14 numbers changes the miss, then the miss."""
    radius_m: Tensor
    area: Tensor
    """Of upright surface, in proportion. By count, a few people would outweigh a far wall."""


@fused
def _pair(samples: Tensor, move: Mover, planes: Tensor, onto: Grid) -> _Pairs:
    progress, is_used = samples[3:]
    xyz, farther_m, ahead = move.with_terms(samples[:3], progress, onto)
    plane = sample(planes, *onto.gap_of(xyz)) * is_used
    normal, radius_m = plane[:3], length(xyz[:2])
    by_pose = torch.cat([cross(xyz, normal), normal])
    rest = farther_m * normal[2], (ahead * normal).sum(0), (normal * xyz).sum(0) - plane[3]
    area = radius_m.clamp(max=FAR_M).square() * (length(normal[:2]) > FACING)
    return _Pairs(torch.cat([by_pose, by_pose * progress, torch.stack(rest)]), radius_m, area)


def _miss_m(system: Tensor, step: Tensor) -> Tensor:
    """What would be left after a step (14, S, 1)."""
    return (system[:-1] * step).sum(0) + system[-1]


@fused
def _weighted(system: Tensor, step: Tensor, weight: Tensor, scale_m: float) -> Tensor:
    return system[:-1] * (weight / (1 + (_miss_m(system, step) / scale_m).square()).square())


def _solve(
    system: Tensor, step: Tensor, weight: Tensor, scale_m: float, stiffness: Tensor, held: Tensor
) -> Tensor:
    """A better robust least-squares step (S, 14), with `held` plus that step drawn to zero."""
    weighted = _weighted(system, step.T[..., None], weight, scale_m)
    sums = torch.bmm(weighted.transpose(0, 1), system.permute(1, 2, 0))
    normal, gradient = sums[..., :-1] + stiffness.diag(), sums[..., -1] + stiffness * held
    return -torch.linalg.solve_ex(normal, gradient).result


@fused
def _tallies(pairs: _Pairs, step: Tensor, area: Tensor) -> Tensor:
    """What `_judge` sums, for each point."""
    around, x, y = pairs.system[2:5]
    meets = length(pairs.system[3:6]) > 0
    agrees = meets & (_miss_m(pairs.system, step).abs() < AGREES_M)
    headings = [math.pi * each / HEADINGS for each in range(HEADINGS)]
    along = [x * math.cos(heading) + y * math.sin(heading) for heading in headings]
    holds = (torch.stack([*along, around * TURN_LEVER / pairs.radius_m]).abs() > FACING) & agrees
    totals = torch.stack([meets.float(), agrees.float(), area * ~agrees])
    return torch.cat([totals, holds.float(), holds * area])


def _judge(sums: Tensor, effort: Effort) -> tuple[Tensor, Tensor]:
    """The points that agree, if they are most and leave no shift or turn free; and `unmatched`."""
    meeting, agreeing, unmatched = sums[:3]
    is_sound = (agreeing > MIN_POINTS) & (agreeing > effort.min_agreement * meeting)
    if effort.min_hold:
        holding, held_area = sums[3:].unflatten(0, (2, -1)).amin(1)
        is_sound &= (holding >= effort.min_hold * agreeing) & (held_area >= MIN_HELD_AREA)
    return agreeing * is_sound, unmatched
