"""Where a sweep shows that the floor ends, somewhere between two beams.

No learned confidence can place that edge, and a floor drawn past it would lead a robot over it.
The floor may lie on either side of the sensor, which may hang upside down, so both are searched.
"""

import math

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.dense import DenseImage, Mask
from srmamba_ros.core.image.vertical import vertical_axis
from srmamba_ros.core.jit import inlined, jit

DROP_M = 0.06
"""A return this far under the floor shows a drop. A road's own unevenness is just less."""
OVERHANG_M = 0.03
"""How far a point may lie past the last return on the floor, as range noise puts it."""
LOWER_GROUND = 0.75
"""A point this share of the way down is on the lower ground, if anywhere, and is no floor."""
STEEPEST = 0.3
"""Of a floor, against the level of the rest."""
CAMBER = 0.05
"""Ground that falls more steeply from gap to gap may be a flight of wide steps."""
CLEAR_M = 0.3
"""A beam that ends this far beyond a return has passed it."""
MARGIN = 3
"""Empty places at each end of a column's returns."""

Place = tuple[float, float]
"""Out from the sensor and up from it, in the plane of a column. Both are NaN for no point."""


def over_drop_off(dense: DenseImage) -> Mask:
    """(4H, W): the new points that would carry a floor on over lower ground, or over none."""
    hangs, axis = np.zeros(dense.range_m.shape, bool), vertical_axis(dense)
    for outwards in (1, -1):
        _mark_hanging(dense, axis, outwards, hangs)
    return hangs


@jit
def _mark_hanging(dense: DenseImage, axis: NDArray[np.float64], outwards: int, hangs: Mask) -> None:
    """Walks each column from the floor up. `outwards` is the step from row to row that does so."""
    rows, columns = hangs.shape
    beams, first_row = rows // FACTOR, 0 if outwards > 0 else rows - FACTOR
    returns = np.full((beams + 2 * MARGIN, 2), np.nan)
    slopes = np.full(beams + 2 * MARGIN, np.nan)  # To the next return, or NaN if that is no floor.
    for column in range(columns):
        azimuth = math.tau * column / columns
        pitch = math.atan2(axis[0] * math.cos(azimuth) + axis[1] * math.sin(azimuth), axis[2])
        frame = math.cos(pitch), math.sin(pitch), outwards
        for beam in range(beams):
            place = _place(dense, first_row + outwards * FACTOR * beam, column, frame)
            at = MARGIN + beam
            returns[at, 0], returns[at, 1] = place
            slope = (place[1] - returns[at - 1, 1]) / (place[0] - returns[at - 1, 0])
            slopes[at - 1] = slope if abs(slope) < STEEPEST else np.nan

        has_dropped = False
        for at in range(MARGIN - 1, MARGIN + beams):
            near, far = (returns[at, 0], returns[at, 1]), (returns[at + 1, 0], returns[at + 1, 1])
            if not (near[1] < 0 or far[1] < 0):
                continue
            slope = _floor_slope(slopes[at - 2], slopes[at - 1], slopes[at + 1])
            drops = near[1] < 0 and _depth_m(near, far, slope) > DROP_M
            has_dropped |= drops

            # At the far side of a hole, it is the far return that lies on the floor.
            onwards, beyond_m = slopes[at + 1], returns[at + 2, 0]
            back = _floor_slope(-slopes[at + 2], -onwards, -slopes[at - 1])
            if has_dropped:  # Past the near edge of one, a low return is no camber.
                back = max(back, -onwards if onwards > 0 else 0.0)
            # Where the near edge is too near to be seen, only a level floor beyond shows the hole.
            is_step = abs(onwards) < CAMBER and not math.isnan(near[0])
            is_wall = math.isnan(slopes[at]) and math.isnan(onwards) and not math.isnan(beyond_m)
            climbs = (is_step or (has_dropped and not is_wall)) and far[1] < 0
            climbs = climbs and _depth_m(_turned(far), _turned(near), back) > DROP_M

            # What the beams on both sides pass, as a barrier arm, is the start of no floor.
            is_bar = returns[at - 1, 0] > near[0] + CLEAR_M < far[0]

            for step in range(1, FACTOR if drops or climbs or is_bar else 0):
                row = first_row + outwards * (FACTOR * (at - MARGIN) + step)
                if not 0 <= row < rows:
                    continue
                point = _place(dense, row, column, frame)
                hangs[row, column] |= drops and _carries_on(point, near, far, slope)
                hangs[row, column] |= is_bar and near[0] + CLEAR_M < point[0] < far[0] - CLEAR_M
                # Lower points are on the face of whatever the step is, such as a low wall.
                if climbs and point[1] > far[1] - DROP_M:
                    turned = _turned(point), _turned(far), _turned(near)
                    hangs[row, column] |= _carries_on(turned[0], turned[1], turned[2], back)


@inlined
def _place(dense: DenseImage, row: int, column: int, frame: tuple[float, float, int]) -> Place:
    if dense.range_m[row, column] == 0:
        return math.nan, math.nan
    (cos, sin, up), xyz = frame, dense.xyz
    radius_m, z_m = (
        math.sqrt(xyz[0, row, column] ** 2 + xyz[1, row, column] ** 2),
        xyz[2, row, column],
    )
    return radius_m * cos - z_m * sin, up * (radius_m * sin + z_m * cos)


@inlined
def _turned(place: Place) -> Place:
    """As seen from the far side, looking back at the sensor."""
    return -place[0], place[1]


@inlined
def _floor_slope(before: float, last: float, onwards: float) -> float:
    """How the floor would go on across a gap, from the slopes of the gaps around it.

    That is the gentler of the last two, so that a step in one is ignored. Where the next gap falls
    more steeply, the ground is cambered and has no edge.
    """
    slope = 0.0 if math.isnan(last) else last
    if not math.isnan(before):
        slope = min(max(slope, min(before, 0.0)), max(before, 0.0))
    return slope if math.isnan(onwards) else min(slope, max(onwards, -CAMBER))


@inlined
def _depth_m(edge: Place, place: Place, slope: float) -> float:
    """Under the floor as that would go on from its last return. No return is endlessly deep."""
    depth_m = edge[1] - place[1] + slope * (place[0] - edge[0])
    return math.inf if math.isnan(place[0]) else depth_m


@inlined
def _carries_on(point: Place, edge: Place, beyond: Place, slope: float) -> bool:
    """Whether a point carries the floor on from its last return, towards the low one beyond."""
    past_m, depth_m = point[0] - edge[0], _depth_m(edge, point, slope)
    is_level = -DROP_M - CAMBER * past_m < depth_m < LOWER_GROUND * _depth_m(edge, beyond, slope)
    return is_level and past_m > OVERHANG_M and point[1] < 0
