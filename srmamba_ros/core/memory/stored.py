"""What memory stores of a sweep: its returns, each with what shows that it does not move."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import NEAR_M
from srmamba_ros.core.image.dense import Floats, Mask
from srmamba_ros.core.jit import inlined, jit
from srmamba_ros.core.memory.geometry import (
    Motion,
    length,
    moved_back,
    nearest_pixel,
    point_at,
    sweep_phase,
    wrapped,
)
from srmamba_ros.core.memory.motion import rigid
from srmamba_ros.core.memory.projected import SAME_RANGE, ProjectedSweep, on_ego_vehicle

GROUND, STATIC, JOINED_BELOW, JOINED_ABOVE, EVIDENCE = 1, 2, 4, 8, 16
"""A return's flags. It is on the ground; the sweep before measured the same place; it is on one
upright surface with the return below, or above; it is one of those that the refiner counts."""
EVIDENCE_COLUMNS = 3
"""Neighbouring returns tell the refiner much the same."""
SAME_PLACE_M, SAME_PLACE_SHARE = 0.05, 0.004
RUN_M = 0.15
"""Neighbouring returns of a beam whose ranges differ by less are on one object."""
Flags = NDArray[np.uint8]


class StoredSweep(NamedTuple):
    projected: ProjectedSweep
    returns: Floats
    """(5, N): the coordinates, sweep phase and intensity of those that are of the scene."""
    flags: Flags
    """(N,)."""
    motion: Motion
    """To the frame of the sweep that the history is registered to."""
    age: int = 0
    """In sweeps."""

    @classmethod
    def of(
        cls,
        sweep: ProjectedSweep,
        intensity: Floats,
        is_scattered: Mask,
        before: "StoredSweep | None",
    ) -> "StoredSweep":
        """The two arrays are (H, W). `before` is the last sweep, registered to this one."""
        is_ego = on_ego_vehicle(sweep, before.projected if before else sweep)
        is_static = np.zeros_like(is_ego)
        if before:
            is_static = _measured_again(sweep, before.projected, before.motion)
        is_scene = (sweep.range_m > NEAR_M) & ~is_ego
        returns, flags = _listed(sweep, intensity, is_scene, is_static & ~is_scattered)
        return cls(sweep, returns, flags, rigid(np.eye(4)))


@jit
def _measured_again(sweep: ProjectedSweep, before: ProjectedSweep, motion: Motion) -> Mask:
    """(H, W): the returns at whose range the nearest ray of the sweep before ended too.

    An object that slides along its own side is measured again, all but its leading end. So one
    return that the sweep before saw through counts against its whole run of returns.
    """
    beams, columns = sweep.range_m.shape
    is_static = np.zeros((beams, columns), np.bool_)
    for beam in range(beams):
        run_start, has_arrived, last_m = 0, False, 0.0
        for column in range(columns):
            own_m = sweep.range_m[beam, column]
            if own_m == 0 or sweep.is_ground[beam, column]:
                continue
            if abs(own_m - last_m) > RUN_M:
                run_start, has_arrived = column, False
            last_m = own_m
            point = point_at(sweep.xyz, beam, column)
            point = moved_back(point, motion, before.grid.seam_rad, sweep.grid.seam_rad)
            was_hit, was_free = _asked(before, point)
            if was_free:
                is_static[beam, run_start:column], has_arrived = False, True
                run_start = column
            is_static[beam, column] = was_hit and not has_arrived
    return is_static


@inlined
def _asked(sweep: ProjectedSweep, point: tuple[float, float, float]) -> tuple[bool, bool]:
    """Whether one of the three nearest rays ended at the point's range, and whether all went on."""
    beam, column = nearest_pixel(point, sweep.grid)
    range_m = length((point[0], point[1], point[2] - sweep.grid.height_m[beam]))
    was_hit, was_free = False, True
    for beside in range(column - 1, column + 2):
        beyond_m = sweep.range_m[beam, wrapped(beside, sweep.grid.columns)] - range_m
        was_hit |= abs(beyond_m) < SAME_PLACE_M + SAME_PLACE_SHARE * range_m
        was_free &= beyond_m > RUN_M + SAME_PLACE_SHARE * range_m
    return was_hit, was_free


@jit
def _listed(
    sweep: ProjectedSweep, intensity: Floats, is_scene: Mask, is_static: Mask
) -> tuple[Floats, Flags]:
    range_m, count = sweep.range_m, 0
    returns, flags = np.empty((5, is_scene.sum()), np.float32), np.empty(is_scene.sum(), np.uint8)
    for beam in range(len(range_m)):
        for column in range(range_m.shape[1]):
            if not is_scene[beam, column]:
                continue
            point, own_m = point_at(sweep.xyz, beam, column), range_m[beam, column]
            returns[0, count], returns[1, count], returns[2, count] = point
            returns[3, count] = sweep_phase(point, sweep.grid.seam_rad)
            returns[4, count] = intensity[beam, column]
            flags[count] = STATIC * is_static[beam, column]
            flags[count] |= EVIDENCE * (column % EVIDENCE_COLUMNS == 0)
            if sweep.is_ground[beam, column]:
                flags[count] |= GROUND
            else:
                for other, flag in ((beam - 1, JOINED_BELOW), (beam + 1, JOINED_ABOVE)):
                    if 0 <= other < len(range_m):
                        flags[count] |= flag * (
                            abs(range_m[other, column] / own_m - 1) < SAME_RANGE
                        )
            count += 1
    return returns, flags
