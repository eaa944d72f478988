"""The part of the turn that a sweep covers, so that a cropped cloud costs only its share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from srmamba_ros.core.image.projection import RangeImage

MARGIN = 8
"""Empty columns to each side, which keep the two ends from seeing one another."""
STEP = 32
"""The U-Net's coarsest pixel. Sectors start on it, so the network pools the same columns."""


class Sector(NamedTuple):
    """`width` columns from the `first`, going on past the last of the `turn` to column 0."""

    first: int
    width: int
    turn: int

    @classmethod
    def whole(cls, turn: int) -> "Sector":
        return cls(0, turn, turn)

    @classmethod
    def with_returns(cls, range_m: Tensor) -> "Sector":
        """All of (H, W) but its widest run of empty columns."""
        turn, filled = range_m.shape[1], np.flatnonzero(range_m.amax(0).numpy())
        if not len(filled):
            return cls.whole(turn)
        after = (np.diff(filled, append=filled[0] + turn).argmax() + 1) % len(filled)
        first = int(filled[after] - MARGIN) % turn // STEP * STEP
        width = int(filled[after] - first) % turn + int(filled[after - 1] - filled[after]) % turn
        width = (width + MARGIN) // STEP * STEP + STEP
        return cls(first, width, turn) if width < turn else cls.whole(turn)

    def of(self, planes: Tensor) -> Tensor:
        """(…, turn) → (…, width)."""
        part, more = planes[..., self.first :], self.first + self.width - self.turn
        return torch.cat([part, planes[..., :more]], -1) if more > 0 else part[..., : self.width]

    def in_turn(self, planes: Tensor) -> Tensor:
        """(…, width) → (…, turn), with zeros in the columns that were left out."""
        if self.width == self.turn:
            return planes
        return pad(planes, (0, self.turn - self.width)).roll(self.first, -1)

    def image_of(self, image: RangeImage) -> RangeImage:
        """Its offsets make up for the columns left out, so each return keeps its azimuth."""
        range_m, tilt_rad, offset = map(self.of, image)
        return RangeImage(range_m, tilt_rad, offset + self.first)
