"""How the points of other sweeps move into the frame of one."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.tensors import cross, length
from srmamba_ros.core.memory.view import Grid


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

    def to(self, device: torch.device | str) -> "Motion":
        return Motion(self.pose.to(device), self.warp.to(device))

    def by_row(self) -> "Mover":
        pose, warp = self.pose.permute(1, 2, 0)[:3, :, :, None], self.warp.T[..., None]
        return Mover(pose[:, :3], pose[:, 3], warp)


class Mover(NamedTuple):
    """A `Motion` for points (3, S, N): each of its numbers is (S, 1)."""

    turn: Tensor
    shift: Tensor
    warp: Tensor

    @fused
    def __call__(self, xyz: Tensor, progress: Tensor, onto: Grid) -> Tensor:
        """Points with their progress in their own sweeps, as `onto` would have seen them."""
        return self.with_terms(xyz, progress, onto)[0]

    def with_terms(self, xyz: Tensor, progress: Tensor, onto: Grid) -> tuple[Tensor, ...]:
        """Also how the last two terms of the warp move each point: up (S, N), and on (3, S, N)."""
        moved = (self.turn * xyz).sum(1) + self.shift
        farther_m = length(xyz[:2]) - length(moved[:2])
        ahead = (progress - onto.progress(moved)) * self.shift / length(self.shift).clamp(min=0.05)
        swayed = cross(self.warp[:3], moved) + self.warp[3:6]
        x, y, z = moved + progress * swayed + self.warp[7] * ahead
        return torch.stack([x, y, z + self.warp[6] * farther_m]), farther_m, ahead

    def rigidly_back(self, xyz: Tensor) -> Tensor:
        return self._turned_back(xyz - self.shift)

    @fused
    def back(self, xyz: Tensor, source: Grid, onto: Grid) -> Tensor:
        """The inverse: from `onto` to the frame of `source`."""
        guess = self.rigidly_back(xyz)
        return guess + self._turned_back(xyz - self(guess, source.progress(guess), onto))

    def _turned_back(self, xyz: Tensor) -> Tensor:
        return (self.turn * xyz[:, None]).sum(0)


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
