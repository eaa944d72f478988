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
from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.projection import Cones, RangeImage, place_on_beams
from srmamba_ros.core.image.tensors import cross, length, sample, shift_columns, shift_rows, wrapped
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


class Grid(NamedTuple):
    """Where points (3, S, N) fall in a sweep's image."""

    beams: Cones
    between: Cones
    table: Tensor
    """(2, 1, H): each beam's height and phase."""
    rows: float
    columns: float
    seam_rad: Tensor
    """The azimuth at which the sweep starts and ends."""

    @fused
    def progress(self, xyz: Tensor) -> Tensor:
        """How far round from the seam each lies, from −0.5 to 0.5."""
        turns = (torch.atan2(xyz[1], xyz[0]) - self.seam_rad) * (1 / math.tau)
        return turns - turns.floor() - 0.5

    @fused
    def gap_of(self, xyz: Tensor) -> tuple[Tensor, Tensor]:
        """The row and column of the beam under each, or else of the top one."""
        beam = wrapped(self.beams.under(xyz) - 1, self.rows)
        return beam, self._on_beam(xyz, beam)[0]

    @fused
    def probe(self, rays: Tensor, first_row: Tensor, xyz: Tensor) -> Probe:
        """What the ray nearest to each did, in each of S sweeps of this sensor.

        `rays` is (4, S·H, W): the ranges of their returns, then the coordinates. `first_row`
        (S, 1) is where each sweep starts in that.
        """
        beam = self.between.under(xyz)
        column, height_m = self._on_beam(xyz, beam)
        returned_m, x, y, z = sample(rays, first_row + beam, column)
        ray, towards = torch.stack([x, y, z - height_m]), torch.stack([*xyz[:2], xyz[2] - height_m])
        own_m = length(towards)
        aside = ray * (own_m / returned_m) - towards
        return Probe(own_m, length(aside), aside[2], returned_m - own_m, xyz[2] - z)

    def _on_beam(self, xyz: Tensor, beam: Tensor) -> tuple[Tensor, Tensor]:
        """The column, and the height of the beam's origin."""
        height_m, phase = sample(self.table, torch.zeros_like(beam), beam)
        azimuth = torch.atan2(xyz[1], xyz[0]) * (self.columns / math.tau)
        return wrapped((azimuth - phase).round(), self.columns).nan_to_num(0.0), height_m


class View(NamedTuple):
    """In the sensor's frame."""

    image: RangeImage
    """(H, W)."""
    xyz: Tensor
    """(3, H, W). Holes lie at their beam's origin."""
    planes: Tensor
    """(4, H, W): the unit normal and offset of the surface above each return, or zeros."""
    grid: Grid

    @classmethod
    def of(cls, image: RangeImage, sensor: Sensor, seam_rad: float) -> "View":
        table = image.range_m.new_tensor(
            np.array([sensor.elevation_rad, sensor.height_m, sensor.phase])
        )
        return cls.on_beams(image, table, table.new_tensor(seam_rad))

    @classmethod
    def on_beams(cls, image: RangeImage, table: Tensor, seam_rad: Tensor) -> "View":
        """`table` is (3, H): each beam's elevation, height and phase."""
        rows, width = map(float, image.range_m.shape)
        azimuth = (torch.arange(width, device=table.device) + image.offset) * (math.tau / width)
        elevation_rad, height_m = table[:2, :, None]
        xyz = place_on_beams(image.range_m, azimuth, elevation_rad + image.tilt_rad, height_m)
        planes = _planes(xyz, image.range_m, max(round(TANGENT_RAD / math.tau * width), 1))
        grid = Grid(Cones.of(table), Cones.between(table), table[1:, None], rows, width, seam_rad)
        return cls(image, xyz, planes, grid)

    def sees_through(self, xyz: Tensor) -> Tensor:
        """For (3, 1, N), whether a ray of this sweep passed through each, and on well beyond."""
        rays = torch.cat([self.image.range_m[None], self.xyz])
        found = self.grid.probe(rays, rays.new_zeros(1, 1), xyz)
        return (found.aside_m < RAY_M) & found.is_well_beyond()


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


@fused
def _planes(xyz: Tensor, range_m: Tensor, reach: int) -> Tensor:
    left, right = shift_columns(xyz, reach), shift_columns(xyz, -reach)
    both = left + right
    bend_m = length(both / 2 - xyz)
    is_smooth = (bend_m < BEND_M + BEND_SHARE * range_m) & (range_m > NEAR_M)
    middle = (both + xyz) / 3
    tangent = left - right
    across = cross(tangent + shift_rows(tangent, 1), shift_rows(middle, 1) - middle)
    normal = across * ((is_smooth & shift_rows(is_smooth, 1)) / length(across).clamp(min=1e-9))

    # Two beams are on one surface if the next gap is in the same plane, or their ranges agree.
    goes_on = (normal * shift_rows(normal, 1)).sum(0) > PARALLEL
    is_level = (shift_rows(range_m, 1) - range_m).abs() < SAME_RANGE * range_m
    normal = normal * (goes_on | shift_rows(goes_on, -1) | is_level).float()
    return torch.cat([normal, (normal * middle).sum(0, keepdim=True)])
