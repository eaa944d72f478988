"""The dense sweeps to score: recorded, one at a time, or simulated."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from srmamba_ros.core.cloud.fields import FACTOR, NEAR_M, norm, xyz_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import CalibrationError, CloudError
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.data.dense import DenseSweep, label_beams
from srmamba_ros.data.relabel import relabel
from srmamba_ros.io.poses import PoseFile
from srmamba_ros.io.scans import read_scan
from srmamba_ros.io.sweeps import find_scans, is_bag

LIDAR_FOLDERS = {"velodyne", "velodyne_points", "LIDAR_TOP"}
"""Where KITTI, KITTI-360 and nuScenes keep their sweeps."""


def dataset_scans(path: Path) -> list[Path]:
    """The scans of a file or folder, less a data set's radar, line scanner and label files."""
    scans = find_scans(path)
    sweeps = [scan for scan in scans if LIDAR_FOLDERS & {*scan.relative_to(path).parts[-3:-1]}]
    return sweeps or scans


class Take(NamedTuple):
    """One sweep of a recording."""

    name: str
    sweep: DenseSweep
    sent: Sweep
    """Whole, as the node would get it. Only a bag has stamps and frames."""


class Recorded:
    """The named sweeps of files, folders and bags. Those that cannot be used go to `left_out`."""

    def __init__(
        self,
        paths: Sequence[Path],
        topic: str | None = None,
        profile: Sensor | None = None,
        odometry: PoseFile | None = None,
    ) -> None:
        self.left_out: list[str] = []
        self._topic, self._profile = topic, profile
        self._sources = [
            source for path in paths for source in ([path] if is_bag(path) else dataset_scans(path))
        ]
        self.count = None if any(map(is_bag, paths)) else len(self._sources)
        self._odometry = odometry

    def __iter__(self) -> Iterator[tuple[str, DenseSweep]]:
        return ((take.name, take.sweep) for take in self.takes())

    def takes(self, to_thin: bool = True) -> Iterator[Take]:
        last = None
        for name, sent in self._read():
            try:
                sweep = relabel(sent.points, last) if last and not self._profile else None
                sweep = sweep or label_beams(sent.points, self._profile)
                if to_thin:
                    _require_thinnable(sweep)
            except (CalibrationError, CloudError) as error:
                self.left_out.append(f"{name}: {error}")
                continue
            last = sweep
            yield Take(name, sweep, sent)
        if last is None:
            raise CloudError(self.left_out[0] if self.left_out else "the bag holds no sweeps")

    def _read(self) -> Iterator[tuple[str, Sweep]]:
        odometry, sources = self._odometry, self._sources
        poses = odometry.of_scans(sources) if odometry and self.count else [None] * len(sources)
        for source, pose in zip(sources, poses, strict=True):
            try:
                for index, sent in enumerate(_sweeps_of(source, self._topic)):
                    if odometry and sent.stamp_ns is not None:
                        pose = odometry.of_sweep(index, sent.stamp_ns)
                    name = f"{source}, sweep {index}" if index else str(source)
                    yield name, sent._replace(pose=pose)
            except CloudError as error:
                self.left_out.append(str(error))


def _sweeps_of(source: Path, topic: str | None) -> Iterator[Sweep]:
    if is_bag(source):
        from srmamba_ros.io.bags import read_sweeps

        for stamp_ns, frame_id, points in read_sweeps(source, topic):
            yield Sweep(points, stamp_ns, frame_id)
    else:
        yield Sweep(read_scan(source))


def _require_thinnable(sweep: DenseSweep) -> None:
    if len(np.unique(sweep.beam[sweep.beam % FACTOR == 0])) < 2:
        raise CalibrationError(
            f"Of its {sweep.sensor.beams} beams, fewer than two have returns once three in four "
            "are withheld. Use a denser sensor."
        )


def simulated(sensor: Sensor, count: int, kind: str | None) -> Iterator[tuple[str, DenseSweep]]:
    """Scenes that training never sees, as `sensor` would measure them with four times its beams."""
    from srmamba_ros.simulation import simulate_sweep
    from srmamba_ros.simulation.lidar import DEFAULT_COLUMNS

    columns = sensor.columns or DEFAULT_COLUMNS
    dense = replace(sensor.densified(), columns=columns, pose=np.eye(4))

    def seen_by(own: Sensor, seed: int, is_exact: bool) -> DenseSweep:
        points = simulate_sweep(own, seed, kind, is_exact)
        points = points[norm(xyz_of(points)) > NEAR_M]
        return DenseSweep(points, own, points["ring"].astype(np.int64))

    for seed in range(count):
        exact = seen_by(dense.densified(), seed, is_exact=True)
        yield f"{kind or 'scene'} {seed}", seen_by(dense, seed, False)._replace(exact=exact)
