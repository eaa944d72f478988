"""A sweep with four times its beams, as the first stage hands it to the host."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class DenseImage(NamedTuple):
    """One point on each ray, as (4H, W) with the bottom beam first, in the sensor's frame.

    Every fourth row is a measured beam, with its holes compensated and its noise smoothed. The
    three rows above it are its gap.
    """

    xyz: Floats
    """(3, 4H, W)."""
    range_m: Floats
    """From the beam's origin. It is 0 for a hole, and on a new ray with a hole on either side."""
    confidence: Floats
    from_above: Floats
    """1 where a new point extends the return above it, and 0 where it extends the one below."""

    @classmethod
    def of(cls, planes: Tensor) -> "DenseImage":
        """From the fields in their order, stacked as (6, 4H, W) on the host."""
        arrays = planes.contiguous().numpy()
        return cls(arrays[:3], *arrays[3:])
