"""Consecutive sweeps of a recording, each registered with those that follow it."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from srmamba_ros.core.image.projection import points_of
from srmamba_ros.core.memory.geometry import Motion
from srmamba_ros.core.memory.motion import rigid, travel_m
from srmamba_ros.core.memory.projected import ProjectedSweep, find_seam_rad
from srmamba_ros.core.memory.registration import FROM_STEPS, register
from srmamba_ros.core.memory.tracking import Step, track
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense

_WINDOW = FROM_STEPS._replace(kernel_scales_m=((0.4,), (0.2,), (0.1,), (0.05,)))
"""Each step has held, but ten of them add up to a rougher guess than memory has."""


class TrackedSweep(NamedTuple):
    name: str
    sweep: DenseSweep
    projected: ProjectedSweep
    step: Step | None
    """From the sweep before, if it could be registered with that."""


class Window(NamedTuple):
    first: TrackedSweep
    later: list[tuple[ProjectedSweep, Motion]]
    """Those of the sweeps after it that could be registered with it."""
    length: int
    """How many were tried."""


def windows(sweeps: Iterable[tuple[str, DenseSweep]], length: int) -> Iterator[Window]:
    """Each sweep that has `length` after it, or the first alone of a shorter drive."""
    recent: deque[TrackedSweep] = deque(maxlen=length + 1)
    for name, sweep in sweeps:
        seam_rad = find_seam_rad(sweep.points, sweep.sensor.pose)
        image = project_dense(sweep).image
        xyz = points_of(image, sweep.sensor).numpy()
        projected = ProjectedSweep.of(image.range_m.numpy(), xyz, sweep.sensor, seam_rad)
        step = track(recent[-1].projected, projected, recent[-1].step) if recent else None
        recent.append(
            TrackedSweep(name, sweep, projected, step if isinstance(step, Step) else None)
        )
        if len(recent) > length:
            yield _window(*recent)
    if 1 < len(recent) <= length:
        yield _window(*recent)


def _window(first: TrackedSweep, *later: TrackedSweep) -> Window:
    registered, pose = [], np.eye(4)
    for _, _, projected, step in later:
        if step is None:
            break
        pose = pose @ np.linalg.inv(step.motion.pose)
        # A step backwards in time is bent the other way.
        guess = rigid(pose, -travel_m(step.motion))
        if found := register(projected.samples, guess, first.projected, _WINDOW, step.free):
            registered.append((projected, found.motion))
    return Window(first, registered, len(later))
