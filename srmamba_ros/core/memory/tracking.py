"""The sensor's step from one sweep to the next, from the clouds and the robot's odometry."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from srmamba_ros.core.memory.geometry import Doubles, Motion
from srmamba_ros.core.memory.motion import (
    displacement_m,
    distance_m,
    pose_of,
    rigid,
    travel_m,
    twist_of,
)
from srmamba_ros.core.memory.observability import free_twists, planes_of
from srmamba_ros.core.memory.projected import ProjectedSweep
from srmamba_ros.core.memory.registration import (
    FROM_A_GUESS,
    FROM_A_SEARCH,
    Registration,
    Schedule,
    register,
)
from srmamba_ros.core.memory.search import MAX_STEP_M, guesses

HELD_SHARE = 0.005
"""Of the planes, that must face a direction. Noise holds a wide tunnel to 0.003."""
HELD_AGAINST_ODOMETRY = 0.03
"""Fewer planes may be those of one vehicle that moves along, so odometry is believed instead."""
JUMP_M = 0.25
"""Odometry whose step changes by more within one period has jumped."""


class Lost(Enum):
    BARE = "bare"
    UNMATCHED = "unmatched"


class Step(NamedTuple):
    motion: Motion
    """From the frame of the sweep before."""
    periods: int
    """Of the sensor, between the two sweeps."""
    free: Doubles
    """(N, 6): the twists that the scene did not show, and that came from odometry or are 0."""


def track(
    before: ProjectedSweep,
    sweep: ProjectedSweep,
    last: Step | None,
    periods: int = 1,
    odometry: Doubles | None = None,
) -> Step | Lost:
    """`odometry` is the step's pose as the robot has it."""
    planes, expected = planes_of(sweep), None
    if last is not None:
        twist = twist_of(last.motion.pose) * periods / last.periods
        expected = rigid(pose_of(twist), travel_m(last.motion))

    def fitted(guess: Motion, schedule: Schedule, free: Doubles) -> Registration | None:
        found = register(before.samples, guess, sweep, schedule, free)
        if found is None:
            return None
        # Whatever the scene holds, the inliers must hold too, or only the ground has matched.
        unheld = free_twists(found.inlier_xyz, found.inlier_normals, HELD_SHARE)
        return found if np.all(np.sum((unheld @ free.T) ** 2, axis=1) > 0.5) else None

    if odometry is not None and _is_plausible(odometry, expected, periods):
        free = free_twists(*planes, HELD_AGAINST_ODOMETRY)
        guess = rigid(odometry, travel_m(expected) if expected else 0.0)
        if found := fitted(guess, FROM_A_GUESS, free):
            return Step(found.motion, periods, free)

    free = free_twists(*planes, HELD_SHARE)
    # A sensor seldom moves along its spin axis, which a room's walls leave free. There it rests.
    if np.any(np.abs(free[:, 5]) < 0.9):
        return Lost.BARE
    found = None
    if expected is not None:
        found = fitted(_at_rest_along(free, expected), FROM_A_GUESS, free)
    if found is None:
        tries = (_at_rest_along(free, guess) for guess in guesses(before, sweep))
        fits = filter(None, (fitted(guess, FROM_A_SEARCH, free) for guess in tries))
        # Every guess finds the ground, so it is what stands upright that tells them apart.
        found = max(
            fits, key=lambda each: len(each.inlier_xyz) * (1 - each.unmatched), default=None
        )
    return Step(found.motion, periods, free) if found else Lost.UNMATCHED


def _is_plausible(odometry: Doubles, expected: Motion | None, periods: int) -> bool:
    if expected is None:
        return distance_m(odometry) < MAX_STEP_M
    return displacement_m(np.linalg.solve(expected.pose, odometry)) < JUMP_M * periods


def _at_rest_along(free: Doubles, guess: Motion) -> Motion:
    pose = guess.pose.copy()
    pose[:3, 3] -= free[:, 3:].T @ free[:, 3:] @ pose[:3, 3]
    return guess._replace(pose=pose)
