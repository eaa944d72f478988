"""Whether upsampling helps a LiDAR odometry: KISS-ICP on sparse and on upsampled sweeps."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from srmamba_ros.core.cloud.fields import NEAR_M, norm
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.upsampler import Upsampler
from srmamba_ros.data.datasets import Take
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.drives import windows
from srmamba_ros.evaluation.measured import densify
from srmamba_ros.evaluation.metrics import Floats, Xyz

RAW, THINNED, UPSAMPLED, DENSE = "raw", "thinned", "upsampled", "dense"
SPARSE_BEAMS = 16
"""A sensor with no more is one that the node is for. Thinned, it would stand for none."""
SPAN = 10
"""Sweeps this far apart still see the same surfaces, and an odometry has had time to stray."""


class _Tracks:
    """One KISS-ICP for each way of seeing a drive."""

    def __init__(self, names: Iterable[str], voxel_m: float) -> None:
        self._trackers = {name: _kiss_icp(voxel_m) for name in names}
        self._poses: list[list[Floats]] = []

    def add(self, *clouds: Xyz) -> None:
        for tracker, xyz in zip(self._trackers.values(), clouds, strict=True):
            tracker.register_frame(xyz.astype(np.float64), np.zeros(0))
        self._poses.append([tracker.last_pose for tracker in self._trackers.values()])

    def poses(self) -> dict[str, Floats]:
        """Each (N, 4, 4)."""
        if len(self._poses) < 2:
            raise ConfigurationError(
                "Odometry needs several sweeps: give a bag or folder of one drive."
            )
        return dict(zip(self._trackers, np.array(self._poses).swapaxes(0, 1), strict=True))


def compare_thinned(upsampler: Upsampler, takes: Iterable[Take], voxel_m: float) -> dict[str, Any]:
    """The poses of a dense drive, found three ways, and how far two stray from the dense one's."""
    tracks = _Tracks((THINNED, UPSAMPLED, DENSE), voxel_m)
    for _, sweep, sent in takes:
        if upsampler.target is None:
            upsampler.target = sweep.sensor
        upsampled = densify(upsampler, sweep, sent)
        tracks.add(*map(sweep.local, (sweep.thinned(), upsampled, sweep.points)))
    poses = tracks.poses()
    return {
        "sweeps": len(poses[DENSE]),
        "path_m": path_m(poses[DENSE]),
        "drift": {name: drift(poses[name], poses[DENSE]) for name in (THINNED, UPSAMPLED)},
        "poses": poses,
    }


def compare_raw(upsampler: Upsampler, takes: Iterable[Take], voxel_m: float) -> dict[str, Any]:
    """The poses of a sparse drive, raw and upsampled, and how well each lays sweep on sweep."""
    tracks = _Tracks((RAW, UPSAMPLED), voxel_m)

    def tracked() -> Iterator[tuple[str, DenseSweep]]:
        for name, sweep, sent in takes:
            clouds = map(sweep.local, (sweep.points, upsampler(*sent)))
            tracks.add(*(xyz[norm(xyz) > NEAR_M] for xyz in clouds))
            yield name, sweep

    fits = {
        (first, first + window.length): window.later[-1][1].pose
        for first, window in enumerate(windows(tracked(), SPAN))
        if len(window.later) == window.length
    }
    poses = tracks.poses()
    if not fits:
        raise ConfigurationError(
            "No two sweeps could be laid on one another, so the odometries cannot be judged. Give "
            "consecutive sweeps of a place with some structure, not a bare road or tunnel."
        )
    return {
        "sweeps": len(poses[RAW]),
        "path_m": path_m(poses[RAW]),
        "pairs": len(fits),
        "misfit": {name: misfit(track, fits) for name, track in poses.items()},
        "poses": poses,
    }


def misfit(poses: Floats, fits: dict[tuple[int, int], Floats]) -> dict[str, float]:
    """The RMS by which the motions between pairs of poses miss those that fit their returns."""
    first, second = np.array(list(fits)).T
    left = np.linalg.inv(poses[first] @ np.array(list(fits.values()))) @ poses[second]
    return {
        "misfit_m": _rms(norm(left[:, :3, 3])),
        "misfit_deg": _rms(np.degrees(Rotation.from_matrix(left[:, :3, :3]).magnitude())),
    }


def path_m(poses: Floats) -> float:
    return float(norm(np.diff(poses[:, :3, 3], axis=0)).sum())


def drift(poses: Floats, reference: Floats) -> dict[str, float]:
    """Of (N, 4, 4) poses from others that start at the same place. They are not aligned."""
    apart_m = norm(poses[:, :3, 3] - reference[:, :3, 3])
    steps = [(np.linalg.inv(each[:-1]) @ each[1:])[:, :3, 3] for each in (poses, reference)]
    turn = Rotation.from_matrix(reference[-1, :3, :3].T @ poses[-1, :3, :3])
    return {
        "drift": apart_m[-1] / (path_m(reference) or np.nan),
        "end_m": apart_m[-1],
        "end_deg": np.degrees(turn.magnitude()),
        "rms_m": _rms(apart_m),
        "step_rms_m": _rms(norm(steps[0] - steps[1])),
    }


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _kiss_icp(voxel_m: float) -> Any:
    try:
        from kiss_icp.config import load_config
        from kiss_icp.kiss_icp import KissICP
    except ImportError as error:
        raise ConfigurationError("Odometry needs KISS-ICP: pip install kiss-icp") from error
    config = load_config(None)
    config.mapping.voxel_size = voxel_m
    config.data.deskew = False  # KITTI has no times, and all inputs must be treated alike.
    config.registration.max_num_threads = 1  # Sums in a fixed order repeat exactly.
    return KissICP(config)
