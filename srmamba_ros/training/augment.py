"""Random changes to a crop, so that a few dense sensors stand for every sparse one.

Each is drawn for each crop of a batch, on its device, and reads nothing back.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR


class Augmenter(NamedTuple):
    batch: int
    device: torch.device
    is_on: bool

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        """(B, 1, 1, 1)."""
        return torch.empty(self.batch, 1, 1, 1, device=self.device).uniform_(low, high)

    def _sometimes(self, chance: float, values: Tensor | float) -> Tensor:
        return values * (self.uniform() < chance * self.is_on)

    def beam_ladder(self, beams: Tensor, rows: int) -> tuple[Tensor, Tensor]:
        """The first of a scan's `beams` and the stride between them, for `rows` measured ones."""
        widest = (beams / (FACTOR * rows)).clamp(min=1)
        stride = 1 + self._sometimes(0.65, self.uniform(0, 1.3).clamp(max=1) * (widest - 1))
        spare = (beams - FACTOR * rows * stride).clamp(min=0) + FACTOR
        return (self.is_on * self.uniform() * spare).floor(), stride

    def column_hop(self, columns: Tensor) -> Tensor:
        """The stride between columns: more than 1 for a faster spin, and negative to mirror."""
        coarser = (columns > 1500) + self._sometimes(0.2, self.uniform(1, 2).round())
        hop = 1 + self._sometimes(0.3, coarser)
        return (hop * (1 - self._sometimes(0.5, 2.0))).long()

    def upright(self) -> Tensor:
        """1, or −1 for a sensor that hangs upside down."""
        return 1 - self._sometimes(0.06, 2.0)

    def scale(self) -> Tensor:
        """Of the whole scene, and so of the height of the mount."""
        return self._sometimes(0.6, self.uniform(-0.35, 0.3)).exp()

    def misaimed(self, elevation_rad: Tensor) -> Tensor:
        """(B, 4, H, 1), as a table that is off: for all beams alike, and for each on its own."""
        together = self._sometimes(0.25, self.uniform(-0.02, 0.02))
        apart = self._sometimes(0.3, self.uniform(0, math.radians(0.06)))
        return elevation_rad + together + apart * torch.randn_like(elevation_rad)

    def noisier(self, range_m: Tensor) -> Tensor:
        """(B, 4, H, W), from a worse receiver: a bias for each beam, and noise for each return."""
        bias_m = self._sometimes(0.3, self.uniform(0, 0.03)) * torch.randn_like(range_m[..., :1])
        noise_m = self._sometimes(0.2, 0.055 * self.uniform() ** 3) * torch.randn_like(range_m)
        return (range_m + bias_m + noise_m).clamp(min=0) * (range_m > 0)

    def survivors(self, range_m: Tensor) -> Tensor:
        """Which returns of (B, 1, H, W) are not lost."""
        return torch.rand_like(range_m) >= self._sometimes(0.25, self.uniform(0, 0.35).square())

    def dusty(self, range_m: Tensor, elevation_rad: Tensor, column_rad: Tensor) -> Tensor:
        """(B, 1, H, W), with some rays stopped early in a ball of dust near the sensor.

        The truth stays clear, so the network learns that such returns are no surface.
        """
        width = range_m.shape[-1]
        radius_m = self.uniform(0.3, 1.8)
        distance_m = radius_m + self.uniform(0.5, 6)
        across = (torch.arange(width, device=self.device) - width * self.uniform()) * column_rad
        up = elevation_rad - self.uniform(-0.3, 0.1)
        half_chord_m = (radius_m**2 - distance_m**2 * (across**2 + up**2)).clamp(min=0).sqrt()
        density_per_m = self._sometimes(0.06, self.uniform(0.1, 1.2) / radius_m)
        depth_m = torch.empty_like(range_m).exponential_() / density_per_m
        dust_m = distance_m - half_chord_m + depth_m
        stopped = (depth_m < 2 * half_chord_m) & ((dust_m < range_m) | (range_m == 0))
        return dust_m.where(stopped, range_m)
