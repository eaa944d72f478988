"""Fits other sweeps to one sweep's surface, from the clouds alone.

The fit is point to plane, since point to point tilts the ground between rings, and at a grazing
angle a tenth of a degree is most of a metre of range. No shape depends on the data.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from srmamba_ros.core.cloud.fields import NEAR_M
from srmamba_ros.core.image.projection import shift_rows
from srmamba_ros.core.image.tensors import cross, pick
from srmamba_ros.core.memory.view import View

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
    has_plane = view.planes[3].abs().sign_()
    is_return = view.image.range_m.clone().gt_(NEAR_M)
    weight = (has_plane.maximum(shift_rows(has_plane, -1)) + ROUGH_WEIGHT) * is_return
    ladder = weight.flatten().cumsum(0)
    # A stride of the golden ratio spreads evenly, and falls in step with no beam or column.
    steps = torch.arange(1, SAMPLES + 1, dtype=torch.float64, device=ladder.device)
    pixel = torch.searchsorted(ladder, (steps * ((5**0.5 - 1) / 2)).frac().float() * ladder[-1])
    xyz = pick(view.xyz.flatten(1), pixel)
    return torch.cat([xyz, view.progress(xyz)[None], pick(is_return.flatten(), pixel)[None]])


class Motion(NamedTuple):
    """From the frames of S sweeps to that of one."""

    pose: Tensor
    """(S, 4, 4)."""
    warp: Tensor
    """(S, 8): a turn and a shift that grow along the sweep, as the sensor sways; an error in the
    beams' elevations; and the travel during one sweep, which is 0 if the driver compensates it."""

    @classmethod
    def rigid(cls, pose: Tensor) -> "Motion":
        return cls(pose, pose.new_zeros(len(pose), 8))

    @classmethod
    def travelling(cls, pose: Tensor, travel_m: Tensor) -> "Motion":
        """Rigid but for the travel during one sweep, which is (S,) or (1,)."""
        return cls(pose, pad(travel_m.expand(len(pose))[:, None], (7, 0)))

    @property
    def travel_m(self) -> Tensor:
        return self.warp[:, 7]

    def only(self, sweeps: list[int]) -> "Motion":
        return Motion(self.pose[sweeps], self.warp[sweeps])

    def as_guess(self) -> "Motion":
        """Of one step, for the next. No sweep is bent by more than the step, which ends a drift."""
        step_m = self.pose[:, :3, 3].norm(dim=1)
        return self.travelling(self.pose, self.travel_m.clamp(-step_m, step_m))

    def __call__(self, xyz: Tensor, progress: Tensor, onto: View) -> Tensor:
        """(S, 3, N), with each point's progress in its own sweep, as `onto` would have seen it."""
        return _Moved.of(self, xyz, progress, onto).xyz

    def back(self, xyz: Tensor, source: View, onto: View) -> Tensor:
        """The inverse, of one sweep's motion: from (3, N) in `onto` to the frame of `source`."""
        turn_back = self.pose[0, :3, :3].T
        guess = turn_back @ (xyz - self.pose[0, :3, 3:])
        return guess + turn_back @ (xyz - self(guess[None], source.progress(guess)[None], onto)[0])


class _Moved(NamedTuple):
    xyz: Tensor
    farther_m: Tensor
    ahead: Tensor
    """How the last two terms of the warp move each point: up (S, N), and on (S, 3, N)."""

    @classmethod
    def of(cls, motion: Motion, xyz: Tensor, progress: Tensor, onto: View) -> "_Moved":
        shift = motion.pose[:, :3, 3:]
        moved = torch.baddbmm(shift, motion.pose[:, :3, :3], xyz)
        turn, sway, amounts = motion.warp[..., None].split([3, 3, 2], dim=1)
        farther_m = _radius_m(xyz) - _radius_m(moved)
        heading = shift / shift.norm(dim=1, keepdim=True).clamp(min=0.05)
        ahead = (progress - onto.progress(moved))[:, None] * heading
        swayed = torch.baddbmm(sway, _crossing(turn[..., 0]), moved)
        moved.addcmul_(progress[:, None], swayed).addcmul_(amounts[:, 1:], ahead)
        moved[:, 2].addcmul_(amounts[:, 0], farther_m)
        return cls(moved, farther_m, ahead)


class Aligned(NamedTuple):
    motion: Motion
    fit: Tensor
    """(S,): the number of points that agree, or 0 where the alignment cannot be trusted."""
    unmatched: Tensor
    """(S,): the share of the upright surface that does not agree, by its area."""


def align(samples: Tensor, guess: Motion, onto: View, effort: Effort = FROM_A_GUESS) -> Aligned:
    """Each of (S, 5, N), from a guess within half a metre."""
    xyz, progress, is_used = samples[:, :3], samples[:, 3], samples[:, 4:]
    motion, parts = guess, ((6, effort.stiffness), *WARP_STIFFNESS)
    stiffness = torch.cat([xyz.new_full([size], each) for size, each in parts])
    for scales_m in effort.scales_m:
        moved = _Moved.of(motion, xyz, progress, onto)
        plane = pick(onto.planes.flatten(1), onto.gap_of(moved.xyz)).transpose(0, 1) * is_used
        normal = plane[:, :3]
        miss_m = (normal * moved.xyz).sum(1, keepdim=True) - plane[:, 3:]
        by_pose = torch.cat([cross(moved.xyz, normal, 1), normal], dim=1)
        by_warp = moved.farther_m * normal[:, 2], (moved.ahead * normal).sum(1)
        jacobian = torch.cat([by_pose, by_pose * progress[:, None], torch.stack(by_warp, 1)], dim=1)
        held, area = pad(motion.warp - guess.warp, (6, 0)), _upright_area(moved.xyz, normal)
        weight = (area * area.sign().sum(1, keepdim=True)).where(area > 0, 1.0)
        step = _solve(jacobian, miss_m, weight[:, None], stiffness, held, scales_m)
        motion = Motion(pose_of(step[:, :6]) @ motion.pose, motion.warp + step[:, 6:])
    miss_m = torch.baddbmm(miss_m, step[:, None], jacobian)[:, 0]
    fit = _fit(moved.xyz, normal, miss_m, area, effort)
    return Aligned(motion, fit, (area * (miss_m.abs() > AGREES_M)).sum(1))


def _solve(
    jacobian: Tensor,
    miss_m: Tensor,
    weight: Tensor,
    stiffness: Tensor,
    held: Tensor,
    scales_m: Sequence[float],
) -> Tensor:
    """The robust least-squares step (S, 14), with `held` plus that step drawn to zero."""
    step, system = torch.zeros_like(held), torch.cat([jacobian, miss_m], dim=1).mT
    for scale_m in scales_m:
        left = torch.baddbmm(miss_m, step[:, None], jacobian).div_(scale_m)
        sums = jacobian * (weight / left.square_().add_(1).square_()) @ system
        normal, gradient = sums[..., :-1] + stiffness.diag(), sums[..., -1] + stiffness * held
        step = -torch.linalg.solve_ex(normal, gradient).result
    return step


def pose_of(twist: Tensor) -> Tensor:
    """(S, 4, 4) from (S, 6): a rotation vector, then a shift."""
    crossing = _crossing(twist[:, :3])
    angle = twist[:, :3, None].norm(dim=1, keepdim=True) / torch.pi
    turn = torch.baddbmm(angle.sinc() * crossing, *[(angle / 2).sinc() * crossing] * 2, alpha=0.5)
    change = pad(torch.cat([turn, twist[:, 3:, None]], dim=2), (0, 0, 0, 1))
    return torch.eye(4, device=twist.device) + change


def twist_of(pose: Tensor) -> Tensor:
    """The inverse of `pose_of`, for turns of a few degrees."""
    turn = (pose[:, :3, :3] - pose[:, :3, :3].mT) / 2
    return torch.cat([turn[:, (2, 0, 1), (1, 2, 0)], pose[:, :3, 3]], dim=1)


def _crossing(vectors: Tensor) -> Tensor:
    """The matrices (S, 3, 3) that take the cross product with each of (S, 3)."""
    eye = torch.eye(3, device=vectors.device).expand(len(vectors), 3, 3)
    return torch.cross(eye, vectors[:, None].expand_as(eye), 2)


def _radius_m(xyz: Tensor) -> Tensor:
    return torch.addcmul(xyz[:, 0].square(), xyz[:, 1], xyz[:, 1]).sqrt_()


def _fit(xyz: Tensor, normal: Tensor, miss_m: Tensor, area: Tensor, effort: Effort) -> Tensor:
    """The points that agree, if they are most, and leave no shift or turn free."""
    meets = normal.abs().amax(1).sign()
    agrees = meets * (miss_m.abs() < AGREES_M)
    count = agrees.sum(1)
    is_sound = (count > MIN_POINTS) & (count > effort.min_agreement * meets.sum(1))
    if effort.min_hold:
        heading = torch.arange(HEADINGS, device=normal.device) * (torch.pi / HEADINGS)
        along = torch.stack([heading.cos(), heading.sin()], dim=1) @ normal[:, :2]
        around = (xyz[:, 0] * normal[:, 1] - xyz[:, 1] * normal[:, 0]) / _radius_m(xyz)
        faces = torch.cat([along, around[:, None] * TURN_LEVER], dim=1).abs().gt_(FACING)
        points, held_area = (faces @ torch.stack([agrees, agrees * area], 2)).amin(1).unbind(1)
        is_sound &= (points >= effort.min_hold * count) & (held_area >= MIN_HELD_AREA)
    return count * is_sound


def _upright_area(xyz: Tensor, normal: Tensor) -> Tensor:
    """Each point's share of the upright surface. By count, a few people outweigh a far wall."""
    area = _radius_m(xyz).clamp(max=FAR_M).square() * (_radius_m(normal) > FACING)
    return area / area.sum(1, keepdim=True).clamp(min=1e-6)
