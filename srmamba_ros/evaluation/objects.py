"""What memory costs each object. An average would hide one car that loses its points."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from srmamba_ros.core.model.decoding import SURFACE_M
from srmamba_ros.evaluation.metrics import Floats, Truth, Xyz

VOXEL_M = 0.3
"""Points off the ground are one object if their voxels touch."""
MIN_POINTS = 50
MAX_LOSS = 0.05
_SIDE = 2**16


def losses(truth: Truth, without_memory: Xyz, with_memory: Xyz) -> Floats:
    """For each object with enough right new points, the share of them that memory takes away."""
    right = [xyz[truth.off_surface_m(xyz) < SURFACE_M] for xyz in (without_memory, with_memory)]
    clouds = [xyz[truth.ground.is_object(xyz)] for xyz in (*right, truth.xyz)]
    label = _clusters(np.vstack(clouds))
    parts = np.split(label, np.cumsum([len(xyz) for xyz in clouds]))[:2]
    before, after = (np.bincount(part, minlength=label.max(initial=0) + 1) for part in parts)
    return 1 - after[before >= MIN_POINTS] / before[before >= MIN_POINTS]


def summary_of(all_losses: Floats) -> dict[str, float]:
    return {
        "objects": len(all_losses),
        "losing": int(np.sum(all_losses > MAX_LOSS)),
        "worst_loss": float(all_losses.max(initial=0)),
    }


def _clusters(xyz: Xyz) -> NDArray[np.int64]:
    strides = np.array([_SIDE**2, _SIDE, 1])
    voxels, own = np.unique(np.floor(xyz / VOXEL_M).astype(np.int64) @ strides, return_inverse=True)
    beside = voxels[:, None] + (np.indices((3, 3, 3)).reshape(3, -1).T - 1) @ strides
    found = voxels.searchsorted(beside).clip(max=len(voxels) - 1)
    first, step = np.nonzero(voxels[found] == beside)
    links = coo_array((np.ones(len(first)), (first, found[first, step])), (len(voxels),) * 2)
    return connected_components(links, directed=False)[1][own]
