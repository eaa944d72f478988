"""Where a sweep shows that the floor ends, somewhere between two beams.

No learned confidence can place that edge, and a floor drawn past it would lead a robot over it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.candidates import Beams, Candidates, Row
from srmamba_ros.core.image.tensors import gentler, shift_rows

DROP_M = 0.06
"""A return this far under the floor shows a drop. A road's own unevenness is just less."""
OVERHANG_M = 0.03
"""How far a point may lie past the last return on the floor, as range noise puts it."""
LOWER_GROUND = 0.75
"""A point this share of the way down is on the lower ground, if anywhere, and is no floor."""
STEEPEST = 0.3
"""Of a floor in the sensor's frame, so a tilted mount included."""
CAMBER = 0.05
"""Ground that falls more steeply from gap to gap may be a flight of wide steps."""


class Section(NamedTuple):
    """Points in the vertical plane of their column."""

    radius_m: Tensor
    z_m: Tensor

    @classmethod
    def of(cls, row: Row) -> "Section":
        return cls(row.range_m * row.cos, torch.addcmul(row.height_m, row.range_m, row.sin))

    def turned(self) -> "Section":
        """As seen from the far side, looking back at the sensor."""
        return Section(-self.radius_m, self.z_m)


class _Gaps(NamedTuple):
    """Each is (B, 1, H, W)."""

    is_floor: Tensor
    slope: Tensor
    """From the return below to the one above, or 0 if that is no floor."""
    floor_slope: Tensor
    """Of the floor before the gap."""
    drops: Tensor


def over_drop_off(range_m: Tensor, elevation_rad: Tensor, near: Candidates, beams: Beams) -> Tensor:
    """Which new points (B, 3, H, W) would carry a floor on over lower ground, or over none."""
    gaps = _gaps_of(near)
    so_far = gaps.drops.cumsum(-2, dtype=torch.float32)
    return _hangs(range_m, elevation_rad, near, beams, gaps, so_far)


@fused
def _gaps_of(near: Candidates) -> _Gaps:
    below, above = Section.of(near.below), Section.of(near.above)
    slope = (above.z_m - below.z_m) / (above.radius_m - below.radius_m)
    is_floor = slope.abs() < STEEPEST
    slope = slope.where(is_floor, 0.0)
    floor_slope = _floor_slope(slope, is_floor, 1)
    drops = _depth_m(below, above, near.has_above, floor_slope) > DROP_M
    return _Gaps(is_floor, slope, floor_slope, drops & near.has_below)


@fused
def _hangs(
    range_m: Tensor,
    elevation_rad: Tensor,
    near: Candidates,
    beams: Beams,
    gaps: _Gaps,
    so_far: Tensor,
) -> Tensor:
    """`so_far` counts the drops up to each gap."""
    below, above = Section.of(near.below), Section.of(near.above)
    z_m = torch.addcmul(beams.height_m[:, 1:], range_m, elevation_rad.sin())
    point = Section(range_m * elevation_rad.cos(), z_m)
    is_floor, slope, floor_slope, drops = gaps
    _, outwards = _edge(point, below, above, near.has_above, floor_slope)

    # At the far side of a hole, it is the return above that lies on the floor. Past the near edge
    # of one, a low return is no camber.
    has_dropped, onwards = so_far > 0, shift_rows(slope, 1)
    back = _floor_slope(-slope, is_floor, -1)
    back = back.maximum(-onwards.clamp(min=0)).where(has_dropped, back)
    climbs, inwards = _edge(point.turned(), above.turned(), below.turned(), near.has_below, back)
    # Where the near edge is too near to be seen, only a level floor beyond shows the hole.
    goes_on = shift_rows(is_floor, 1)
    is_step = goes_on & near.has_below & (onwards.abs() < CAMBER)
    is_no_wall = is_floor | goes_on | ~shift_rows(near.has_above, 1)
    # Lower points are on the face of whatever the step is, such as a low wall.
    is_high = point.z_m > above.z_m - DROP_M
    climbs = climbs & near.has_above & (has_dropped & is_no_wall | is_step)
    return (elevation_rad < 0) & ((drops & outwards) | (climbs & inwards & is_high))


def _floor_slope(slope: Tensor, is_floor: Tensor, step: int) -> Tensor:
    """How the floor would go on across each gap of (B, 1, H, W), going `step` gaps at a time.

    That is the gentler slope of the last two gaps, so that a step in one is ignored. Where the
    next gap falls more steeply, the ground is cambered and has no edge.
    """
    last = shift_rows(slope, -step)
    before = shift_rows(slope, -2 * step).where(shift_rows(is_floor, -2 * step), last)
    floor = gentler(last, before)
    cambered = floor.minimum(shift_rows(slope, step).clamp(min=-CAMBER))
    return cambered.where(shift_rows(is_floor, step), floor)


def _edge(
    point: Section, floor: Section, beyond: Section, has_beyond: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor]:
    """Whether the return beyond is low or missing, and which points carry the floor towards it."""
    past_m = point.radius_m - floor.radius_m
    height_m = point.z_m - floor.z_m - slope * past_m
    depth_m = _depth_m(floor, beyond, has_beyond, slope)
    is_level = (height_m < DROP_M + CAMBER * past_m) & (height_m > -LOWER_GROUND * depth_m)
    return depth_m > DROP_M, (past_m > OVERHANG_M) & is_level


def _depth_m(floor: Section, beyond: Section, has_beyond: Tensor, slope: Tensor) -> Tensor:
    """Of the return beyond, under the floor as that would go on."""
    depth_m = floor.z_m - beyond.z_m + slope * (beyond.radius_m - floor.radius_m)
    return depth_m.where(has_beyond, torch.inf)
