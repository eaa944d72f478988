"""The new points that are withheld whatever their confidence."""

from typing import NamedTuple

from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.image.dropoffs import over_drop_off
from srmamba_ros.core.image.haze import in_haze
from srmamba_ros.core.memory.persistence import is_persistent
from srmamba_ros.core.memory.recall import Recall


class Withheld(NamedTuple):
    """Each is (4H, W)."""

    is_offered: Mask
    """Over no drop-off, and in no haze."""
    is_hazy: Mask


def withhold(
    dense: DenseImage, range_m: Floats, is_scattered: Mask, recall: Recall | None = None
) -> Withheld:
    """`range_m` and `is_scattered` are of the measured image (H, W)."""
    is_hazy = in_haze(dense, range_m, is_scattered)
    if recall:
        is_hazy &= ~is_persistent(dense, is_hazy, recall.present, recall.sweeps)
    return Withheld(~(over_drop_off(dense) | is_hazy), is_hazy)
