"""A sweep's measured returns, as other sweeps are aligned with them and asked about a point."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import (
    NEAR_M,
    TIME_NAMES,
    Points,
    find_field,
    has_return,
    to_sensor_frame,
    xyz_of,
)
from srmamba_ros.core.image.projection import RangeImage, place_on_beams, shift_rows
from srmamba_ros.core.image.tensors import cross, pick, wrapped
from srmamba_ros.core.sensor.beams import Sensor

TANGENT_RAD = math.radians(0.8)
"""To each side of a return. Over less, range noise would turn the tangent."""
BEND_M, BEND_SHARE = 0.03, 0.003
"""A return further than this from the middle of its two neighbours is at an edge, or in leaves."""
PARALLEL = math.cos(math.radians(12))
SAME_RANGE = 0.05
RAY_M = 0.03
"""A ray that passes this near a point would have been stopped by it."""
BEYOND_M, BEYOND_SHARE = 0.5, 0.1
"""A ray that grazes the ground 3 cm above a true point goes on for about this much."""
SEAM_STRIDE = 31


class Probe(NamedTuple):
    """For each of some points, a ray that went its way."""

    range_m: Tensor
    aside_m: Tensor
    over_m: Tensor
    """From the point to the ray: in all, and upwards. NaN if the ray did not return."""
    beyond_m: Tensor
    lower_m: Tensor
    """From the point to the ray's return: along the ray, and down."""

    def is_well_beyond(self) -> Tensor:
        return self.beyond_m > (BEYOND_SHARE * self.range_m).clamp(min=BEYOND_M)


class View(NamedTuple):
    """In the sensor's frame."""

    image: RangeImage
    """(H, W)."""
    xyz: Tensor
    """(3, H, W). Holes lie at their beam's origin."""
    planes: Tensor
    """(4, H, W): the unit normal and offset of the surface above each return, or zeros."""
    table: Tensor
    """(3, H, 1): each beam's elevation, height and phase."""
    seam_rad: Tensor
    """The azimuth at which the sweep starts and ends."""

    @classmethod
    def of(cls, image: RangeImage, sensor: Sensor, seam_rad: float) -> "View":
        table = image.range_m.new_tensor(
            np.array([sensor.elevation_rad, sensor.height_m, sensor.phase])
        )
        return cls.on_beams(image, table[..., None], table.new_tensor(seam_rad))

    @classmethod
    def on_beams(cls, image: RangeImage, table: Tensor, seam_rad: Tensor) -> "View":
        width = image.range_m.shape[1]
        azimuth = (torch.arange(width, device=table.device) + image.offset) * (math.tau / width)
        xyz = place_on_beams(image.range_m, azimuth, table[0] + image.tilt_rad, table[1])
        return cls(image, xyz, _planes(xyz, image.range_m), table, seam_rad)

    def progress(self, xyz: Tensor) -> Tensor:
        """For (…, 3, N), how far round from the seam each lies, from −0.5 to 0.5."""
        turns = (torch.atan2(xyz[..., 1, :], xyz[..., 0, :]) - self.seam_rad).mul_(1 / math.tau)
        return turns.sub_(turns.floor()).sub_(0.5)

    def gap_of(self, xyz: Tensor) -> Tensor:
        """For (…, 3, N), the flat pixel of the beam under each, or else of the top one."""
        beam = wrapped(self._beams_under(xyz, self.table) - 1, self.table.shape[1])
        return self._pixel(xyz, beam)

    def sees_through(self, xyz: Tensor) -> Tensor:
        """For (3, N), whether a ray of this sweep passed through each, and returned from beyond."""
        found = self.probe(torch.cat([self.xyz, self.image.range_m[None]])[:, None], xyz[None])
        return ((found.aside_m < RAY_M) & found.is_well_beyond())[0]

    def probe(self, rays: Tensor, xyz: Tensor) -> Probe:
        """What the ray nearest to each of (S, 3, N) did, in each of S sweeps of this sensor.

        `rays` is (4, S, H, W): the coordinates of their returns, then the ranges.
        """
        beam = self._beams_under(xyz, (self.table[:, 1:] + self.table[:, :-1]) / 2)
        sweep = torch.arange(len(xyz), device=xyz.device, dtype=torch.int32)[:, None]
        found = pick(rays.flatten(1), self._pixel(xyz, beam) + sweep * rays[0, 0].numel())
        ray, returned_m, towards = found[:3], found[3], xyz.transpose(0, 1)
        height_m = pick(self.table[1, :, 0], beam.int())
        ray[2] -= height_m
        towards = torch.cat([towards[:2], towards[2:] - height_m])
        own_m = _length(towards)
        aside = torch.addcmul(-towards, ray, own_m / returned_m)
        return Probe(own_m, _length(aside), aside[2], returned_m - own_m, towards[2] - ray[2])

    def _pixel(self, xyz: Tensor, beam: Tensor) -> Tensor:
        width = self.image.range_m.shape[1]
        azimuth = torch.atan2(xyz[..., 1, :], xyz[..., 0, :]).mul_(width / math.tau)
        column = wrapped(azimuth.sub_(pick(self.table[2, :, 0], beam.int())).round_(), width)
        return column.nan_to_num_(0.0).add_(beam, alpha=width).int()

    @staticmethod
    def _beams_under(xyz: Tensor, table: Tensor) -> Tensor:
        x, y, z = xyz.split(1, dim=-2)
        cones = torch.addcmul(table[1], table[0].tan(), torch.addcmul(x * x, y, y).sqrt_())
        return cones.lt_(z).sum(-2)


def find_seam_rad(points: Points, pose: np.ndarray) -> float:
    """Where a sweep starts: by its times, or its firing order, or else straight behind."""
    points = points[::SEAM_STRIDE]
    points = points[has_return(xyz_of(points))]
    if not len(points):
        return math.pi
    x, y, _ = to_sensor_frame(xyz_of(points), pose).T
    azimuth = np.arctan2(y, x)
    time = find_field(points.dtype, TIME_NAMES)
    if time and points[time].ndim == 1 and np.ptp(points[time]):
        return float(azimuth[points[time].argmin()])
    is_firing_order = np.ptp(np.unwrap(azimuth)) < 1.5 * math.tau
    return float(azimuth[0]) if is_firing_order else math.pi


def _planes(xyz: Tensor, range_m: Tensor) -> Tensor:
    reach = max(round(TANGENT_RAD / math.tau * range_m.shape[1]), 1)
    left, right = xyz.roll(-reach, 2), xyz.roll(reach, 2)
    both = left + right
    bend_m = _length(both.sub(xyz, alpha=2)) / 2
    is_smooth = (bend_m < BEND_M + BEND_SHARE * range_m) & (range_m > NEAR_M)
    middle = (both + xyz) / 3
    tangent = left - right
    across = cross(tangent + shift_rows(tangent, 1), shift_rows(middle, 1) - middle, 0)
    normal = across * ((is_smooth & shift_rows(is_smooth, 1)) / _length(across).clamp(min=1e-9))

    # Two beams are on one surface if the next gap is in the same plane, or their ranges agree.
    goes_on = (normal * shift_rows(normal, 1)).sum(0) > PARALLEL
    is_level = (shift_rows(range_m, 1) - range_m).abs() < SAME_RANGE * range_m
    normal = normal * (goes_on | shift_rows(goes_on, -1) | is_level).float()
    return torch.cat([normal, (normal * middle).sum(0, keepdim=True)])


def _length(vectors: Tensor) -> Tensor:
    """Of (3, …)."""
    return vectors.square().sum(0).sqrt()
