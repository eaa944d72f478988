"""The robot's odometry: from a file in the KITTI or TUM format, and between its samples."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from srmamba_ros.core.cloud.sweep import as_pose
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.io.names import stamps_in_names

KITTI_VALUES, TUM_VALUES = 12, 8
MAX_LATE_S = 0.25
"""Odometry that is later than a sweep by up to this is carried on at its last velocity."""
MAX_GAP_S = 1.0
OTHER_CLOCK_S = 3600


def pose_from(translation: ArrayLike, quaternion_xyzw: ArrayLike) -> np.ndarray:
    """(…, 4, 4)."""
    rotation = Rotation.from_quat(quaternion_xyzw).as_matrix()
    pose = np.tile(np.eye(4), (*rotation.shape[:-2], 1, 1))
    pose[..., :3, :3], pose[..., :3, 3] = rotation, translation
    return pose


def interpolate(times_s: np.ndarray, poses: np.ndarray, time_s: float) -> np.ndarray | None:
    """The pose at a time, from at least two of rising times, or None if none is near enough."""
    after = int(np.clip(times_s.searchsorted(time_s), 1, len(times_s) - 1))
    (start_s, end_s), (start, end) = times_s[after - 1 : after + 1], poses[after - 1 : after + 1]
    is_between = start_s <= time_s <= end_s and end_s - start_s <= MAX_GAP_S
    if not is_between and min(abs(time_s - start_s), abs(time_s - end_s)) > MAX_LATE_S:
        return None
    share, pose = (time_s - start_s) / (end_s - start_s), np.eye(4)
    turn = Rotation.from_matrix(start[:3, :3].T @ end[:3, :3]).as_rotvec()
    pose[:3, :3] = start[:3, :3] @ Rotation.from_rotvec(share * turn).as_matrix()
    pose[:3, 3] = start[:3, 3] + share * (end[:3, 3] - start[:3, 3])
    return pose


class PoseFile(NamedTuple):
    path: Path
    poses: np.ndarray
    """(N, 4, 4)."""
    times_s: np.ndarray | None
    """(N,). KITTI's format has none, and holds one pose for each sweep."""

    @classmethod
    def read(cls, path: Path) -> "PoseFile":
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Of an empty file, which is refused below.
                text = path.read_text("utf-8-sig").replace(",", " ")
                rows = np.loadtxt(text.splitlines(), ndmin=2)
            if len(rows) < 2 or rows.shape[1] not in (KITTI_VALUES, TUM_VALUES):
                raise ValueError(f"it has {len(rows)} lines of {rows.size // max(len(rows), 1)}")
            if rows.shape[1] == TUM_VALUES:
                rows = rows[np.unique(rows[:, 0], return_index=True)[1]]
                if len(rows) < 2 or np.abs(np.linalg.norm(rows[:, 4:], axis=1) - 1).max() > 0.01:
                    raise ValueError("its times must differ, and its quaternions have length 1")
                return cls(path, pose_from(rows[:, 1:4], rows[:, 4:]), rows[:, 0])
            poses = np.hstack([rows, np.tile([0, 0, 0, 1], (len(rows), 1))]).reshape(-1, 4, 4)
            for pose in poses:
                as_pose(pose)
            return cls(path, poses, None)
        except ValueError as error:
            raise ConfigurationError(
                f"poses {path} must be lines of KITTI's 12 numbers, or of TUM's 8, which are "
                f"time x y z qx qy qz qw; {error}"
            ) from error

    def of_scans(self, scans: Sequence[Path]) -> list[np.ndarray | None]:
        """By the times in their names if both have times, and otherwise one for each in order."""
        if self.times_s is not None and (stamps_ns := stamps_in_names(scans)):
            return [self.of_sweep(index, stamp_ns) for index, stamp_ns in enumerate(stamps_ns)]
        self._require_count(len(scans))
        return list(self.poses)

    def require_for_bag(self, sweeps: int) -> None:
        if self.times_s is None:
            self._require_count(sweeps)

    def of_sweep(self, index: int, stamp_ns: int) -> np.ndarray | None:
        if self.times_s is None:
            if index >= len(self.poses):
                self._require_count(index + 1)
            return self.poses[index]
        first_s, last_s, time_s = self.times_s[0], self.times_s[-1], stamp_ns * 1e-9
        if index == 0 and not first_s - OTHER_CLOCK_S < time_s < last_s + MAX_LATE_S:
            raise ConfigurationError(
                f"poses {self.path} are from {first_s:.1f} to {last_s:.1f} s, and the first sweep "
                f"is stamped {time_s:.1f} s; give their times in seconds, on the sweeps' clock"
            )
        return interpolate(self.times_s, self.poses, time_s)

    def _require_count(self, sweeps: int) -> None:
        if sweeps != len(self.poses):
            raise ConfigurationError(
                f"{self.path} holds {len(self.poses):,} poses for {sweeps:,} sweeps; with no times "
                "to match them by, there must be one for each"
            )
