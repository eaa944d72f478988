"""Points to a range image (the paper's equation 6), and hole compensation (its equation 7)."""

import math
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.image.tensors import pick, shift_columns, shift_rows
from srmamba_ros.core.jit import jit
from srmamba_ros.core.sensor.beams import Calibration, Sensor, nearer_gap_rad

Compensation = Literal["1x3", "3x1", "off"]

RING_TOLERANCE_RAD = math.radians(0.5)
MOTION_M = 0.8
"""How far motion compensation may have moved a return from the cone that its ring names."""
SAME_RANGE, MIN_MISSES = 1e-4, 16
"""No surface puts this many returns of several beams this near the farthest range, as a share."""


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
    """(H, W)."""
    source: Tensor
    """(H, W): the index of the point in each pixel; any valid index in a hole."""
    beam: Tensor
    """(N,): each point's beam."""
    pixel: Tensor
    """(N,): each point's place in the flattened image."""
    fits: Tensor
    """(N,): whether the point is within the range limits, and lies on its beam."""


class Projector:
    """Projects the sweeps of one calibrated sensor, on the host."""

    def __init__(self, calibration: Calibration) -> None:
        sensor, rings = calibration.sensor, calibration.rings
        assert sensor.columns is not None
        self.shape = (sensor.beams, sensor.columns)
        # Under half a gap, so that most of a cloud that has no rings falls between the beams.
        tolerance = 0.3 * nearer_gap_rad(sensor.elevation_rad)
        table = [sensor.elevation_rad, sensor.height_m, sensor.phase, tolerance]
        self._table = torch.tensor(np.array(table), dtype=torch.float32)
        self._beam_of_ring = None
        if rings is not None:
            self._beam_of_ring = torch.full([rings.max() + 2], -1)
            self._beam_of_ring[rings] = torch.arange(sensor.beams)

    def __call__(self, xyz: Tensor, ring: Tensor | None, seeds: Tensor) -> Projection:
        """`xyz` is (3, N), finite, in the sensor's frame. Only `seeds` (N,) reach the image."""
        (beams, columns), (x, y, z) = self.shape, xyz
        radius = torch.hypot(x, y)
        if self._beam_of_ring is not None and ring is not None:
            named = pick(self._beam_of_ring, ring.clamp(0, len(self._beam_of_ring) - 1))
            beam, seeds, is_named = named.clamp(min=0), seeds & (named >= 0) & (ring >= 0), True
        else:
            beam, is_named = self._nearest_beam(radius, z), False
        elevation, height, phase, tolerance = self._table.gather(1, beam.expand(4, -1))
        range_m, tilt = torch.hypot(radius, z - height), torch.atan2(z - height, radius) - elevation
        if is_named:
            tolerance = RING_TOLERANCE_RAD + MOTION_M * elevation.abs() / range_m.clamp(min=4.0)
        azimuth = torch.atan2(y, x) * (columns / math.tau)
        column = (azimuth - phase).round()
        pixel, fits = beam * columns + column.long() % columns, seeds & (tilt.abs() <= tolerance)

        planes = range_m.numpy(), tilt.numpy(), (azimuth - column).numpy()
        image, source = _nearest_in_each_pixel(
            *planes, pixel.numpy(), fits.numpy(), beams * columns
        )
        image = RangeImage(*torch.from_numpy(image).view(3, beams, columns))
        return Projection(image, torch.from_numpy(source).view(beams, columns), beam, pixel, fits)

    def _nearest_beam(self, radius_m: Tensor, z_m: Tensor) -> Tensor:
        """Counts the cones under each point, of those that lie half way between the beams."""
        elevation, height = (self._table[:2, 1:, None] + self._table[:2, :-1, None]) / 2
        return (
            (z_m - torch.addcmul(height, elevation.tan(), radius_m)).sign_().relu_().sum(0).long()
        )


@jit
def _nearest_in_each_pixel(
    range_m: np.ndarray,
    tilt_rad: np.ndarray,
    offset: np.ndarray,
    pixel: np.ndarray,
    fits: np.ndarray,
    pixels: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The flat planes (3, pixels) of the image, and the index of each pixel's point."""
    image, source = np.zeros((3, pixels), np.float32), np.zeros(pixels, np.int64)
    for point in np.flatnonzero(fits):
        own = pixel[point]
        if image[0, own] == 0 or range_m[point] < image[0, own]:
            image[0, own], image[1, own] = range_m[point], tilt_rad[point]
            image[2, own], source[own] = offset[point], point
    return image, source


def without_misses(image: RangeImage) -> RangeImage:
    """Some simulators put a ray that hits nothing at their maximum range, which is no surface."""
    range_m = image.range_m.numpy()
    is_farthest = range_m > (1 - SAME_RANGE) * range_m.max()
    if np.count_nonzero(np.count_nonzero(is_farthest, axis=1) >= MIN_MISSES) < 2:
        return image
    return RangeImage(*(plane * torch.from_numpy(~is_farthest) for plane in image))


def place_on_beams(
    range_m: Tensor, azimuth_rad: Tensor, elevation_rad: Tensor, height_m: Tensor
) -> Tensor:
    """Coordinates (3, …) of ranges from beams that start at `height_m`."""
    radius = range_m * elevation_rad.cos()
    z = height_m + range_m * elevation_rad.sin()
    return torch.stack([radius * azimuth_rad.cos(), radius * azimuth_rad.sin(), z])


def points_of(image: RangeImage, sensor: Sensor) -> Tensor:
    """The coordinates (3, H, W) of a sensor's image. A hole lies at its beam's origin."""
    columns, table = image.range_m.shape[1], np.array([sensor.elevation_rad, sensor.height_m])
    elevation_rad, height_m = torch.from_numpy(table[..., None]).float()
    azimuth_rad = (torch.arange(columns) + image.offset) * (math.tau / columns)
    return place_on_beams(image.range_m, azimuth_rad, elevation_rad + image.tilt_rad, height_m)


def _neighbours(planes: Tensor, window: Compensation) -> tuple[Tensor, Tensor]:
    if window == "1x3":
        return shift_columns(planes, -1), shift_columns(planes, 1)
    return shift_rows(planes, -1), shift_rows(planes, 1)


def compensate(image: RangeImage, window: Compensation) -> RangeImage:
    """Fill each hole with the mean of the returns in its window.

    Across a depth edge the mean would hang in the air, so there the nearer return is taken.
    """
    if window == "off":
        return image
    planes = torch.stack(image)
    first, second = _neighbours(planes, window)
    same_surface = (first[0] - second[0]).abs() < 0.1 * first[0]
    share = _first_is_nearer(first[0], second[0]).float().masked_fill(same_surface, 0.5)
    return RangeImage(*planes.lerp(second.lerp(first, share), 1 - image.range_m.sign()))


def compensate_sources(range_m: Tensor, source: Tensor, window: Compensation) -> Tensor:
    """The measured point that stands behind each pixel of the compensated image."""
    if window == "off":
        return source
    first, second = _neighbours(source, window)
    nearer = first.where(_first_is_nearer(*_neighbours(range_m, window)), second)
    return source.where(range_m > 0, nearer)


def _first_is_nearer(first_m: Tensor, second_m: Tensor) -> Tensor:
    return (first_m > 0) & ((first_m <= second_m) | (second_m == 0))
