"""What can be had without a network."""

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams, Candidates, propose
from srmamba_ros.core.image.projection import RangeImage

INPUT, GATED = "input alone", "gated plane"
LINE_BETWEEN, LINE_FROM_BELOW, LINE_FROM_ABOVE = 1, 0, 2
EDGE = 0.1
"""Ranges that differ by less than this share are taken to be one surface."""


def interpolate(measured: RangeImage, beams: Beams) -> dict[str, RangeImage]:
    """From (1, 1, H, W), each baseline's three new beams as (1, 3, H, W), with 0 for no point."""
    candidates = propose(measured, beams, "off")
    below, above = candidates.below, candidates.above
    has_below, has_above = candidates.has_below, candidates.has_above
    step = torch.arange(1, FACTOR).view(1, -1, 1, 1) / FACTOR
    # Above the top beam there is nothing to interpolate with, so its range is repeated.
    has_above = torch.cat([has_above[:, :, :-1], has_below[:, :, -1:]], dim=2)
    nearest = (below.range_m * has_below).where(step <= 0.5, above.range_m * has_above)
    ranges = {
        INPUT: torch.zeros_like(nearest),
        "nearest": nearest,
        "linear": torch.lerp(below.range_m, above.range_m, step) * (has_below & has_above),
        GATED: _gated_plane(candidates),
    }
    tilt = ((below.tilt_rad + above.tilt_rad) / 2).expand_as(nearest)
    return {name: RangeImage(range_m, tilt, candidates.offset) for name, range_m in ranges.items()}


def _gated_plane(candidates: Candidates) -> Tensor:
    """Where each ray meets the line between the beams below and above, except across edges.

    The two beams are on one surface if their ranges are close, or if the line continued from
    either side agrees, as it does on distant ground.
    """
    lines = candidates.log_range()
    between = lines[:, LINE_BETWEEN]
    step = (candidates.above.range_m / candidates.below.range_m).log().abs()
    continued = (lines[:, [LINE_FROM_BELOW, LINE_FROM_ABOVE]] - between[:, None]).abs()
    agrees = (continued.amax(2, keepdim=True) < EDGE / 2).any(1)
    keep = candidates.has_below & candidates.has_above & ((step < EDGE) | agrees)
    return between.exp().where(keep, 0.0)
