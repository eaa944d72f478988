"""Point-to-plane ICP of one sweep's samples onto another sweep's planes, by Gauss-Newton.

Point to point would tilt the ground between rings, and at a grazing angle a tenth of a degree is
most of a metre of range. The 14 unknowns are a twist of the pose, then `Motion.warp`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from srmamba_ros.core.image.dense import Floats
from srmamba_ros.core.jit import inlined, jit
from srmamba_ros.core.memory.geometry import (
    BeamGrid,
    Doubles,
    Motion,
    beam_below,
    column_of,
    cross,
    dot,
    moved_with_derivatives,
    radius,
)
from srmamba_ros.core.memory.motion import pose_of
from srmamba_ros.core.memory.observability import FACING, FAR_M, NONE_FREE
from srmamba_ros.core.memory.projected import ProjectedSweep

UNKNOWNS = 14
WARP_STIFFNESS = [30.0] * 3 + [1.0] * 3 + [30.0, 0.1]
"""How firmly each term of the warp is held to the guess, in correspondences."""
PINNED = 1e6
INLIER_M, MIN_INLIERS = 0.08, 100


class Schedule(NamedTuple):
    kernel_scales_m: tuple[tuple[float, ...], ...]
    """For each iteration, the residual at which a weight has fallen to a quarter. The iterations
    of a group share their correspondences, since finding those costs the most."""
    damping: float
    """How firmly each iteration is held to the pose before it, in correspondences."""
    min_inlier_share: float


# Unrelated places share their ground, and so agree to 0.7.
FROM_A_GUESS = Schedule(((0.4, 0.2), (0.1, 0.05)), 1e-3, 0.75)
# At speed, a raw sweep is bent by metres, and the search is only as good as that.
FROM_A_SEARCH = FROM_A_GUESS._replace(
    kernel_scales_m=((1.5,), (1.0,), (0.6,), (0.4,), (0.3,), (0.2,), (0.1, 0.05))
)
# Steps that each held give a pose to centimetres. From metres away, much of the scene is hidden.
FROM_STEPS = Schedule(((0.12, 0.07, 0.05),), 1.0, 0.5)


class Correspondences(NamedTuple):
    """The M samples that meet a plane."""

    system: Doubles
    """(M, 15): the Jacobian, then the residual. Its columns 3 to 5 are the plane's normal."""
    xyz: Doubles
    """(M, 3)."""
    upright_area: Doubles
    """(M,), in proportion; 0 on the ground. By count, a few people would outweigh a far wall."""


class Registration(NamedTuple):
    motion: Motion
    inlier_xyz: Doubles
    inlier_normals: Doubles
    """These two are (N, 3)."""
    unmatched: float
    """The share of the upright surface, by area, that is no inlier."""


def register(
    samples: Floats,
    guess: Motion,
    onto: ProjectedSweep,
    schedule: Schedule,
    free: Doubles = NONE_FREE,
) -> Registration | None:
    """From a guess within half a metre. It keeps the guess along the twists `free` (N, 6)."""
    prior = np.diag([schedule.damping] * 6 + WARP_STIFFNESS)
    if len(free):
        prior[:12, :12] += PINNED * np.kron(np.eye(2), free.T @ free)
        prior[13, 13] = PINNED
    motion = guess
    for scales_m in schedule.kernel_scales_m:
        found = _correspondences(samples, motion, onto.planes, onto.grid)
        update = _gauss_newton(found, np.array(scales_m), prior, motion.warp - guess.warp)
        motion = Motion(pose_of(update[:6]) @ motion.pose, motion.warp + update[6:])
    xyz, normals, unmatched = _inliers(found, update)
    if len(xyz) <= max(MIN_INLIERS, schedule.min_inlier_share * len(found.xyz)):
        return None
    return Registration(motion, xyz, normals, unmatched)


@jit
def _correspondences(
    samples: Floats, motion: Motion, planes: Floats, grid: BeamGrid
) -> Correspondences:
    """Projective data association: a sample meets the plane of the gap that it falls in."""
    system, xyz = np.empty((len(samples), UNKNOWNS + 1)), np.empty((len(samples), 3))
    area, count = np.empty(len(samples)), 0
    for sample in range(len(samples)):
        phase = samples[sample, 3]
        point, by_elevation, by_travel = moved_with_derivatives(
            (samples[sample, 0], samples[sample, 1], samples[sample, 2]),
            phase,
            motion,
            grid.seam_rad,
        )
        gap = beam_below(point, grid)
        plane = planes[gap, column_of(point, grid.columns, grid.phase[gap])]
        if gap < 0 or plane[3] == 0:
            continue
        normal = np.float64(plane[0]), np.float64(plane[1]), np.float64(plane[2])
        for term, derivative in enumerate((*cross(point, normal), *normal)):
            system[count, term], system[count, 6 + term] = derivative, derivative * phase
        system[count, 12], system[count, 13] = by_elevation * normal[2], dot(by_travel, normal)
        system[count, 14] = dot(normal, point) - plane[3]
        xyz[count, 0], xyz[count, 1], xyz[count, 2] = point
        area[count] = min(radius(point), FAR_M) ** 2 * (radius(normal) > FACING)
        count += 1
    return Correspondences(system[:count], xyz[:count], area[:count])


@inlined
def _residual_m(system: Doubles, row: int, update: Doubles) -> float:
    """What would be left after an update."""
    residual_m = system[row, UNKNOWNS]
    for term in range(UNKNOWNS):
        residual_m += system[row, term] * update[term]
    return residual_m


@partial(jit, fastmath=True)
def _gauss_newton(
    found: Correspondences, scales_m: Doubles, prior: Doubles, warp_from_guess: Doubles
) -> Doubles:
    """The update, by least squares that a Geman-McClure kernel reweights at each scale in turn."""
    system, _, area = found
    mean_area = area.sum() / max((area > 0).sum(), 1)
    pull = (prior[:, 6:] * warp_from_guess).sum(1)
    update, weighted = np.zeros(UNKNOWNS), np.empty_like(system)
    for scale_m in scales_m:
        for row in range(len(system)):
            weight = area[row] / mean_area if area[row] else 1.0
            weight /= (1 + (_residual_m(system, row, update) / scale_m) ** 2) ** 2
            for term in range(UNKNOWNS + 1):
                weighted[row, term] = weight * system[row, term]
        sums = weighted.T @ system
        update = -np.linalg.solve(sums[:-1, :-1] + prior, sums[:-1, -1] + pull)
    return update


@jit
def _inliers(found: Correspondences, update: Doubles) -> tuple[Doubles, Doubles, float]:
    """The last three fields of a `Registration`."""
    system, xyz, area = found
    is_inlier = np.empty(len(system), np.bool_)
    for row in range(len(system)):
        is_inlier[row] = abs(_residual_m(system, row, update)) < INLIER_M
    unmatched = (area * ~is_inlier).sum() / max(area.sum(), 1e-6)
    return xyz[is_inlier], system[:, 3:6][is_inlier], unmatched
