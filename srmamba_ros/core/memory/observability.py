"""The motions that a scene's surfaces cannot show, such as that along a bare tunnel."""

import numpy as np

from srmamba_ros.core.cloud.fields import norm
from srmamba_ros.core.memory.geometry import Doubles
from srmamba_ros.core.memory.projected import ProjectedSweep

NONE_FREE = np.zeros((0, 6))
FACING = 0.6
"""A surface holds a direction if it faces that way more than range noise could turn it."""
FACING_A_TURN = 0.4
"""A rotation moves far surfaces most, so one that faces it less still holds it."""
FAR_M = 20.0
"""Further returns count for no more area, as a slight rotation is enough to make them disagree."""
MIN_AREA_SHARE = 0.04
"""Of the upright surface. In a narrow corridor noise turns many near planes, but no far ones."""
PLANE_STRIDE = 7


def free_twists(xyz: Doubles, normals: Doubles, min_share: float) -> Doubles:
    """(N, 6): the unit twists that under `min_share` of the planes, each (M, 3), resist."""
    range_m = norm(xyz)
    area = np.minimum(range_m, FAR_M) ** 2
    min_area = MIN_AREA_SHARE * area[np.abs(normals[:, 2]) < 0.8].sum()

    def is_free(faces: np.ndarray) -> bool:
        return faces.sum() <= min_share * len(faces) or area[faces].sum() < min_area

    directions = np.linalg.eigh(normals.T @ normals)[1].T
    free = [[0, 0, 0, *each] for each in directions if is_free(np.abs(normals @ each) > FACING)]
    # Open ground leaves the rotation about its normal free, and a round hall that about z.
    axis = directions[-1] if len(free) == 2 else np.array([0.0, 0.0, 1.0])
    if is_free(np.abs(np.cross(xyz, normals) @ axis) > FACING_A_TURN * range_m):
        free.append([*axis, 0, 0, 0])
    return np.array(free).reshape(-1, 6)


def planes_of(sweep: ProjectedSweep) -> tuple[Doubles, Doubles]:
    """The points and normals of some of a sweep's planes, for `free_twists`."""
    planes = sweep.planes.reshape(-1, 4)
    pixels = np.flatnonzero(planes[:, 3])[::PLANE_STRIDE]
    return sweep.xyz.reshape(3, -1).T[pixels].astype(float), planes[pixels, :3].astype(float)
