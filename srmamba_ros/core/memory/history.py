"""The last sweeps, registered to the newest, and whether they can be used."""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.memory.geometry import Doubles
from srmamba_ros.core.memory.motion import displacement_m, distance_m, rigid, travel_m
from srmamba_ros.core.memory.projected import SAMPLES, ProjectedSweep
from srmamba_ros.core.memory.registration import FROM_STEPS, register
from srmamba_ros.core.memory.stored import StoredSweep
from srmamba_ros.core.memory.timing import Timing
from srmamba_ros.core.memory.tracking import Lost, Step, track

MIN_DISPLACEMENT_M = 0.03
"""With less, the past beams fell where the present ones do."""
SPACING_M, MAX_AGE = 0.18, 3
"""A slow robot keeps sweeps this far apart, and so up to this many times as long."""
SAME_VIEW_M, CROWD_SHARE, CROWD_SWEEPS = 1.5, 0.5, 10
"""From this near, a still scene looks the same. If this much of it does not, registration may be
following a crowd. Only older sweeps show that, as people move little from one sweep to the next."""
BACKOFF_SWEEPS = 2
"""After a failure, as a search for every sweep would cost more than memory does. Registration
must then hold for as long, since in a crowd it does so by chance now and again."""


class Status(str, Enum):
    IN_USE = "in use"
    OFF = "off: memory_sweeps is 0"
    STARTING = "starting: there is no past sweep of this recording yet"
    AT_REST = "at rest: past beams fell where the present ones do"
    BARE = "the scene is too bare to show the motion: give the robot's odometry"
    UNMATCHED = "the sweeps do not match, as in another place, a crowd or thick scrub"


class SweepHistory(NamedTuple):
    """It is never changed, only replaced, so running a sweep twice does no harm."""

    sweeps: tuple[StoredSweep, ...] = ()
    """The newest first."""
    status: Status = Status.OFF
    sweeps_used: int = 0
    step: Step | None = None
    timing: Timing = Timing()
    odometry: Doubles | None = None
    """The sensor's pose. This and the four before are of the sweep that it is registered to."""
    backoff_sweeps: int = 0
    """Still to pass before it tries to register again."""
    probation_sweeps: int = 0
    """Still to register, with no crowd in them, before the motion is believed."""

    @property
    def speed_mps(self) -> float:
        """NaN without a motion that is believed, or without stamps."""
        if self.step is None or self.probation_sweeps or self.timing.gap_ns is None:
            return math.nan
        return distance_m(self.step.motion.pose) / self.timing.gap_ns * 1e9

    def registered_to(
        self, sweep: Sweep, projected: ProjectedSweep, odometry: Doubles | None, capacity: int
    ) -> "SweepHistory":
        """In the frame of the next sweep, and without the stored sweeps that do not fit it."""
        timing = self.timing.after(sweep)
        empty = SweepHistory((), Status.STARTING, timing=timing, odometry=odometry)
        if not (self.sweeps and self.timing.goes_on_with(sweep)):
            return empty
        empty = empty._replace(status=Status.UNMATCHED, probation_sweeps=self.probation_sweeps)
        if self.backoff_sweeps:
            return empty._replace(backoff_sweeps=self.backoff_sweeps - 1)
        has_odometry = odometry is not None and self.odometry is not None
        driven = np.linalg.solve(odometry, self.odometry) if has_odometry else None  # type: ignore[arg-type]
        step = track(self.sweeps[0].projected, projected, self.step, timing.periods, driven)
        if step is Lost.BARE:
            return empty._replace(status=Status.BARE)
        if step is Lost.UNMATCHED:
            probation = max(self.probation_sweeps, BACKOFF_SWEEPS + 1)
            return empty._replace(backoff_sweeps=BACKOFF_SWEEPS, probation_sweeps=probation)

        sweeps, is_crowd = _registered(self.sweeps[:capacity], projected, step)
        probation = CROWD_SWEEPS if is_crowd else max(self.probation_sweeps - 1, 0)
        if probation or not sweeps:
            return empty._replace(sweeps=sweeps, step=step, probation_sweeps=probation)
        if max(displacement_m(each.motion.pose) for each in sweeps) < MIN_DISPLACEMENT_M:
            return SweepHistory(sweeps, Status.AT_REST, 0, step, timing, odometry)
        return SweepHistory(sweeps, Status.IN_USE, len(sweeps), step, timing, odometry)

    def with_sweep(self, newest: StoredSweep, capacity: int) -> "SweepHistory":
        """With the sweep that it is registered to."""
        sweeps = [newest, *(each for each in self.sweeps if each.age < MAX_AGE * capacity)]
        if len(sweeps) > capacity > 2:
            # Rather than the oldest, drop the second if it saw little that the third did not.
            between = np.linalg.solve(sweeps[2].motion.pose, sweeps[1].motion.pose)
            if displacement_m(between) < SPACING_M:
                del sweeps[1]
        return self._replace(sweeps=tuple(sweeps[:capacity]))


def _registered(
    sweeps: tuple[StoredSweep, ...], onto: ProjectedSweep, step: Step
) -> tuple[tuple[StoredSweep, ...], bool]:
    """Each is fitted anew, so that errors do not add up. Also whether one of them shows a crowd."""
    fitting, is_crowd = [], False
    for stored in sweeps:
        guess = rigid(step.motion.pose @ stored.motion.pose, travel_m(step.motion))
        samples = stored.projected.samples[: SAMPLES // 2]
        if found := register(samples, guess, onto, FROM_STEPS, step.free):
            fitting.append(stored._replace(motion=found.motion, age=stored.age + 1))
            # Where odometry holds the motion, no crowd can carry it off.
            is_followed = distance_m(found.motion.pose) < SAME_VIEW_M and len(step.free) < 2
            is_crowd |= is_followed and found.unmatched > CROWD_SHARE
    return tuple(fitting), is_crowd
