"""Points to a range image (the paper's equation 6), and hole compensation (its equation 7)."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.tensors import length, pick, sample, shift_columns, shift_rows, wrapped
from srmamba_ros.core.sensor.beams import Calibration, nearer_gap_rad

Compensation = Literal["1x3", "3x1", "off"]

RING_TOLERANCE_RAD = math.radians(0.5)
MOTION_M = 0.8
"""How far motion compensation may have moved a return from the cone that its ring names."""


class RangeImage(NamedTuple):
    """Each pixel's true 3D point, as (…, H, W) planes. Row 0 is the bottom beam."""

    range_m: Tensor
    """From the beam's origin. 0 marks a hole."""
    tilt_rad: Tensor
    """Elevation above the beam's cone."""
    offset: Tensor
    """Azimuth past that of the column, in columns."""

    @classmethod
    def on_cones(cls, range_m: Tensor) -> "RangeImage":
        """Ranges alone: every return on its beam's cone, at its column's azimuth."""
        return cls(range_m, torch.zeros_like(range_m), torch.zeros_like(range_m))


class Projection(NamedTuple):
    image: RangeImage
    source: Tensor
    """(H, W): the index of the point in each pixel; any valid index in a hole."""
    beam: Tensor
    """(N,): each point's beam."""
    pixel: Tensor
    """(N,): each point's place in the flattened image."""
    fits: Tensor
    """(N,): whether the point is a seed that lies on its beam."""


class Cones(NamedTuple):
    """Each is (cones, 1, 1)."""

    rise: Tensor
    """For each metre out."""
    height_m: Tensor

    @classmethod
    def of(cls, table: Tensor) -> "Cones":
        """`table` (…, H) starts with each beam's elevation and height."""
        return cls(table[0, :, None, None].tan(), table[1, :, None, None])

    @classmethod
    def between(cls, table: Tensor) -> "Cones":
        """Half way between the beams, so the number under a point is that of its nearest beam."""
        return cls.of((table[:, 1:] + table[:, :-1]) / 2)

    @fused
    def under(self, xyz: Tensor) -> Tensor:
        """How many are under each of (3, S, N)."""
        return (xyz[2] > torch.addcmul(self.height_m, self.rise, length(xyz[:2]))).float().sum(0)


class Projector:
    """Projects the sweeps of one calibrated sensor. No shape depends on the data."""

    def __init__(self, calibration: Calibration, device: torch.device) -> None:
        sensor, rings = calibration.sensor, calibration.rings
        assert sensor.columns is not None
        self.shape = (sensor.beams, sensor.columns)
        # Under half a gap, so that most of a cloud that has no rings falls between the beams.
        tolerance = 0.3 * nearer_gap_rad(sensor.elevation_rad)
        table = [sensor.elevation_rad, sensor.height_m, sensor.phase, tolerance]
        self.table = torch.tensor(np.array(table), dtype=torch.float32, device=device)
        self.between = Cones.between(self.table)
        self.beam_of_ring = None
        if rings is not None:
            lookup = np.full(rings.max() + 2, -1)
            lookup[rings] = np.arange(sensor.beams)
            self.beam_of_ring = torch.tensor(lookup, device=device)

    def __call__(self, xyz: Tensor, ring: Tensor | None, seeds: Tensor) -> Projection:
        """`xyz` is (3, N), finite, in the sensor's frame. Only `seeds` (N,) reach the image."""
        beams, columns = self.shape
        if self.beam_of_ring is not None and ring is not None:
            named = pick(self.beam_of_ring, ring.clamp(0, len(self.beam_of_ring) - 1))
            beam, seeds, is_named = named.clamp(min=0), seeds & (named >= 0) & (ring >= 0), True
        else:
            beam, is_named = self.between.under(xyz[:, None])[0].long(), False
        table = self.table[:, None]
        planes, pixel, fits = _on_beam(xyz[:, None], beam.float(), table, float(columns), is_named)
        planes, pixel, fits = planes[:, 0], pixel[0].long(), fits[0] & seeds

        # Positive floats order as their bits do, so one minimum finds the nearest and its index.
        hole = 0x7F800000 << 32
        key = planes[0].view(torch.int32).long() << 32 | torch.arange(len(beam), device=xyz.device)
        nearest = key.new_full((beams * columns,), hole).scatter_reduce_(
            0, pixel, key.where(fits, hole), "amin"
        )
        source = nearest & 0xFFFFFFFF
        planes = planes.gather(1, source.expand(3, -1))
        image = RangeImage(*planes.where(nearest != hole, 0.0).view(3, beams, columns))
        return Projection(image, source.view(beams, columns), beam, pixel, fits)


@fused
def _on_beam(
    xyz: Tensor, beam: Tensor, table: Tensor, columns: float, is_named: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """For (3, 1, N): the planes of a `RangeImage`, the flat pixel, and whether it fits."""
    elevation, height, phase, tolerance = sample(table, torch.zeros_like(xyz[0]), beam)
    radius, rise = length(xyz[:2]), xyz[2] - height
    range_m = (radius * radius + rise * rise).sqrt()
    tilt = torch.atan2(rise, radius) - elevation
    if is_named:
        tolerance = RING_TOLERANCE_RAD + MOTION_M * elevation.abs() / range_m.clamp(min=4.0)
    azimuth = torch.atan2(xyz[1], xyz[0]) * (columns / math.tau)
    column = (azimuth - phase).round()
    pixel = beam * columns + wrapped(column, columns)
    return torch.stack([range_m, tilt, azimuth - column]), pixel, tilt.abs() <= tolerance


@fused
def place_on_beams(
    range_m: Tensor, azimuth_rad: Tensor, elevation_rad: Tensor, height_m: Tensor
) -> Tensor:
    """Coordinates (3, …) of ranges from beams that start at `height_m`."""
    radius = range_m * elevation_rad.cos()
    z = height_m + range_m * elevation_rad.sin()
    return torch.stack([radius * azimuth_rad.cos(), radius * azimuth_rad.sin(), z])


def _neighbours(planes: Tensor, window: Compensation) -> tuple[Tensor, Tensor]:
    if window == "1x3":
        return shift_columns(planes, -1), shift_columns(planes, 1)
    return shift_rows(planes, -1), shift_rows(planes, 1)


@fused
def compensate(image: RangeImage, window: Compensation) -> RangeImage:
    """Fill each hole with the mean of the returns in its window.

    Across a depth edge the mean would hang in the air, so there the nearer return is taken.
    """
    if window == "off":
        return image
    planes = torch.stack(image)
    first, second = _neighbours(planes, window)
    same_surface = (first[0] - second[0]).abs() < 0.1 * first[0]
    nearer = first.where(_first_is_nearer(first[0], second[0]), second)
    fill = ((first + second) / 2).where(same_surface, nearer)
    return RangeImage(*planes.where(image.range_m > 0, fill))


def compensate_sources(range_m: Tensor, source: Tensor, window: Compensation) -> Tensor:
    """The measured point that stands behind each pixel of the compensated image."""
    if window == "off":
        return source
    first, second = _neighbours(source, window)
    nearer = first.where(_first_is_nearer(*_neighbours(range_m, window)), second)
    return source.where(range_m > 0, nearer)


def _first_is_nearer(first_m: Tensor, second_m: Tensor) -> Tensor:
    return (first_m > 0) & ((first_m <= second_m) | (second_m == 0))
