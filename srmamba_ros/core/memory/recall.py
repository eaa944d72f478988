"""Memory's work on a sweep that needs no prediction, and so runs beside the first stage."""

from typing import NamedTuple

from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.dense import Floats, Mask
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.memory.history import SweepHistory
from srmamba_ros.core.memory.projected import ProjectedSweep, find_seam_rad
from srmamba_ros.core.memory.reprojection import DenseRows, Reprojected, reproject
from srmamba_ros.core.memory.stored import StoredSweep
from srmamba_ros.core.sensor.beams import Sensor


class Recall(NamedTuple):
    present: ProjectedSweep
    sweeps: tuple[StoredSweep, ...]
    """The past ones, registered to the present one."""
    returns: Reprojected | None
    """Theirs, or None unless memory is in use."""
    rows: DenseRows
    history: SweepHistory
    """For the next sweep, so with the present one in it."""


def recall(
    history: SweepHistory,
    capacity: int,
    sweep: Sweep,
    sensor: Sensor,
    rows: DenseRows,
    image: RangeImage,
    intensity: Floats,
    is_scattered: Mask,
) -> Recall:
    """The last three are the sweep's, each (H, W)."""
    present = ProjectedSweep.of(image, sensor, find_seam_rad(sweep.points, sensor.pose))
    odometry = None if sweep.pose is None else sweep.pose @ sensor.pose
    history = history.registered_to(sweep, present, odometry, capacity)
    past = history.sweeps
    returns = reproject(past, present.grid, rows) if history.sweeps_used else None
    newest = StoredSweep.of(present, intensity, is_scattered, past[0] if past else None)
    return Recall(present, past, returns, rows, history.with_sweep(newest, capacity))
