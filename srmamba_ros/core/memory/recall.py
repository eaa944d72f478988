"""Memory's work on a sweep that needs no prediction, and so runs beside the first stage."""

from collections.abc import Callable
from typing import NamedTuple

from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.dense import Floats, Mask
from srmamba_ros.core.image.projection import RangeImage, points_of
from srmamba_ros.core.memory.history import Status, SweepHistory
from srmamba_ros.core.memory.projected import ProjectedSweep, find_seam_rad
from srmamba_ros.core.memory.reprojection import DenseRows, Reprojected, reproject
from srmamba_ros.core.memory.stored import StoredSweep
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.threads import in_background


class Recall(NamedTuple):
    present: ProjectedSweep
    sweeps: tuple[StoredSweep, ...]
    """The past ones, registered to the present one; none unless that is believed."""
    returns: Reprojected | None
    """Theirs, or None unless memory is in use."""
    rows: DenseRows
    history: SweepHistory
    """For the next sweep, so with the present one in it."""


def start_recall(
    history: SweepHistory,
    capacity: int,
    sweep: Sweep,
    sensor: Sensor,
    rows: DenseRows,
    image: RangeImage,
    intensity: Floats,
    is_scattered: Mask,
) -> Callable[[], Recall]:
    """The last three are the sweep's, each (H, W). Gives a function that waits for the result."""
    range_m, xyz = image.range_m.numpy(), points_of(image, sensor).numpy()
    odometry = None if sweep.pose is None else sweep.pose @ sensor.pose

    def recall() -> Recall:
        present = ProjectedSweep.of(range_m, xyz, sensor, find_seam_rad(sweep.points, sensor.pose))
        registered = history.registered_to(sweep, present, odometry, capacity)
        past = registered.sweeps
        returns = reproject(past, present.grid, rows) if registered.sweeps_used else None
        newest = StoredSweep.of(present, intensity, is_scattered, past[0] if past else None)
        past = past if registered.status in (Status.IN_USE, Status.AT_REST) else ()
        return Recall(present, past, returns, rows, registered.with_sweep(newest, capacity))

    return in_background(recall)
