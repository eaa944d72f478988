"""One sweep as core takes it: checked points, with their stamp and frame."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.cloud.limits import require_within_limits
from srmamba_ros.core.cloud.provenance import require_measured
from srmamba_ros.core.errors import CloudError, ConfigurationError

_MAX_GAP_NS = 5 * 10**9
"""Longer than a node passes sweeps through while it calibrates."""
_COLUMN_NAMES = ("x", "y", "z", "intensity")
MAX_WIDTH = 64
"""No point has this many values, so a wider array has its points in its columns."""


class Sweep(NamedTuple):
    points: Points
    stamp_ns: int | None = None
    frame_id: str | None = None
    pose: np.ndarray | None = None
    """The robot's odometry: the 4×4 pose of the cloud's frame in any fixed frame."""

    @classmethod
    def of(
        cls,
        points: np.ndarray,
        stamp_ns: int | None = None,
        frame_id: str | None = None,
        pose: ArrayLike | None = None,
    ) -> "Sweep":
        """Raises CloudError for what is not a sensor's own cloud."""
        checked = as_sweep(points)
        require_measured(checked)
        return cls(checked, stamp_ns, frame_id, None if pose is None else as_pose(pose))

    def follows(self, last: "Sweep | None") -> bool:
        """Whether the stamps and frames show both to be of one recording."""
        if last is None or self.stamp_ns is None or last.stamp_ns is None:
            return False
        return self.frame_id == last.frame_id and 0 <= self.stamp_ns - last.stamp_ns <= _MAX_GAP_NS


def as_sweep(points: np.ndarray) -> Points:
    """A structured or (N, 3 or more) array as flat, contiguous, little-endian points."""
    points = np.asarray(points)
    if points.dtype.names is None:
        if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind != "f":
            raise CloudError(
                "points must be a structured array with fields x, y and z, or an array of floats "
                f"with a row of x, y, z, … for each point; got {points.dtype} of shape "
                f"{points.shape}"
            )
        count, width = points.shape
        if width > MAX_WIDTH:
            raise CloudError(
                f"points must have a row for each point; got shape {points.shape}, so transpose it"
            )
        require_within_limits(count, points.nbytes)
        points = np.ascontiguousarray(points).view([(n, points.dtype) for n in column_names(width)])
    for axis in "xyz":
        if axis not in (points.dtype.names or ()) or points.dtype[axis].kind != "f":
            raise CloudError(f"points need a floating-point field {axis}; got {points.dtype}")
    if points.dtype.hasobject:
        raise CloudError(f"every field must be a number; got {points.dtype}")
    require_within_limits(points.size, points.nbytes)
    return np.ascontiguousarray(points.reshape(-1), points.dtype.newbyteorder("<"))


def as_pose(pose: ArrayLike) -> np.ndarray | None:
    """A rigid 4×4 transform. One that is not finite, as from odometry that is lost, is None."""
    matrix = np.array(pose, np.float64)
    if matrix.shape != (4, 4):
        raise ConfigurationError(f"a pose must be a 4×4 matrix; got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        return None
    rotation = matrix[:3, :3]
    is_rigid = np.abs(rotation @ rotation.T - np.eye(3)).max() < 0.01
    if not is_rigid or np.linalg.det(rotation) < 0 or np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise ConfigurationError(
            "a pose must hold a rotation, then a translation in its last column, over a row of "
            f"0 0 0 1; got {matrix.round(3).tolist()}"
        )
    return matrix


def column_names(width: int) -> list[str]:
    """Columns with no names are x, y, z, intensity, then `field_4`, `field_5` and so on."""
    return [*_COLUMN_NAMES, *(f"field_{n}" for n in range(len(_COLUMN_NAMES), width))][:width]
