"""The entry point: sweeps in, dense clouds out, calibrating whenever that is needed."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from srmamba_ros.core.cloud.fields import Points, has_return, xyz_of
from srmamba_ros.core.cloud.merge import measured_only
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.memory.history import SweepHistory
from srmamba_ros.core.memory.persistence import MIN_SWEEPS
from srmamba_ros.core.model.checkpoint import load_checkpoint
from srmamba_ros.core.model.first_stage import CPU, FirstStage
from srmamba_ros.core.pipeline import Pipeline, Result
from srmamba_ros.core.rehearsal import POINT, made_up_sensor, made_up_sweeps
from srmamba_ros.core.sensor.beams import Calibration, Sensor
from srmamba_ros.core.sensor.fit import MIN_SHARE, Fit, Verdict, is_better, judge
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.core.sensor.renewal import Action, Outcome, Renewal
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.source import Source, require_in_range, require_part_of

log = logging.getLogger("srmamba_ros")

FindPose = Callable[[str], np.ndarray]
"""Gives the sensor's 4×4 pose in a cloud's frame, in place of the profile's."""


class _Table(NamedTuple):
    """The beam table in use."""

    pipeline: Pipeline
    usual: Fit
    was_exact: bool


class _Attempt(NamedTuple):
    table: _Table
    result: Result


class Upsampler:
    """`Upsampler()(points)` gives four times the beams. Keywords are the fields of `Settings`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.find_pose: FindPose | None = None
        self.had_to_calibrate = False
        """For the sweep in hand, or else the last one."""
        self._profile = _load(self.settings.sensor)
        self._table: _Table | None = None
        self._last: Sweep | None = None
        self._memory = SweepHistory()
        self._renewal, self._refusal = Renewal(), ""
        self.target = _load(self.settings.target)
        if self.settings.threads:
            torch.set_num_threads(self.settings.threads)

        self.checkpoint = load_checkpoint(self.settings.weights)
        if self.checkpoint.gate is None:
            self.checkpoint = replace(self.checkpoint, gate=load_checkpoint().gate)
        self.first_stage = FirstStage(self.checkpoint, self.settings)
        if self.first_stage.path != CPU:
            self._rehearse(1, 0)

    def __call__(
        self,
        points: np.ndarray,
        stamp_ns: int | None = None,
        frame_id: str | None = None,
        pose: ArrayLike | None = None,
    ) -> Points:
        """Densify a structured array with fields x, y and z, or an (N, 3 or more) float array.

        `pose` is the robot's odometry: the 4×4 pose of the cloud's frame in any fixed frame.
        Raises CloudError or CalibrationError for what is not a sweep of a spinning LiDAR.
        """
        return self.answer(Sweep.of(points, stamp_ns, frame_id, pose)).points

    def answer(self, sweep: Sweep) -> Result:
        """Densify by the table in use, and let the result's fit decide whether that stands."""
        if not sweep.follows(self._last):
            self._renewal = Renewal()
        self._last = sweep
        self.had_to_calibrate = False
        attempt = self._attempt(sweep)
        verdict = judge(attempt.result.fit, attempt.table.usual) if attempt else Verdict.MISFIT
        if verdict is Verdict.MISFIT:
            if not has_return(xyz_of(sweep.points)).any():
                return Result(self.pass_through(sweep.points), Fit(), {})
            require_in_range(sweep.points, self._pose_in(sweep), self.settings)

        renewal, action = self._renewal.after(verdict)
        if action is Action.CALIBRATE:
            outcome, attempt = self._calibrate(sweep, attempt)
            renewal, action = renewal.after(outcome)
        self._renewal = renewal
        if action is Action.REFUSE:
            raise CalibrationError(self._refusal)
        assert attempt is not None
        self._remember(attempt)
        return attempt.result

    def pass_through(self, points: np.ndarray) -> Points:
        """The measured returns alone, in the usual layout. It needs no GPU and is thread-safe."""
        points, source = Sweep.of(points).points, self._source
        known = source is not None and source.dtype == points.dtype
        return measured_only(points, source.dense_rings_of(points) if source and known else None)

    def warm_up(self) -> None:
        """Compile or load now the loops that the first sweeps would wait for."""
        self._rehearse(MIN_SWEEPS + 1, MIN_SWEEPS)

    def forget(self) -> None:
        """Take the next sweep as unrelated to those before. The table stays while it fits."""
        self._last, self._renewal, self._memory = None, Renewal(), SweepHistory()

    def close(self) -> None:
        """Free the device. Only `pass_through` works afterwards."""
        self._table, self._memory = None, SweepHistory()
        self.first_stage.close()

    @property
    def device(self) -> str:
        """The one in use, which after a fallback is not the one that was asked for."""
        return str(self.first_stage.device)

    @property
    def scan_backend(self) -> str:
        return self.first_stage.scan_backend

    @property
    def history(self) -> SweepHistory:
        """What memory holds after the last sweep."""
        return self._memory

    @property
    def calibration(self) -> Calibration | None:
        return source.calibration if (source := self._source) else None

    @property
    def target(self) -> Sensor | None:
        """The dense sensor on whose beams the new points lie. Setting it calibrates anew."""
        return self._target

    @target.setter
    def target(self, target: Sensor | None) -> None:
        if target and self._profile:
            require_part_of(self._profile, target)
        self._target, self._table = target, None
        self.forget()

    @property
    def min_confidence(self) -> float:
        return self.settings.min_confidence

    @min_confidence.setter
    def min_confidence(self, value: float) -> None:
        self.settings = replace(self.settings, min_confidence=value)

    @property
    def memory_sweeps(self) -> int:
        return self.settings.memory_sweeps

    @memory_sweeps.setter
    def memory_sweeps(self, value: int) -> None:
        self.settings = replace(self.settings, memory_sweeps=value)

    @property
    def _source(self) -> Source | None:
        return table.pipeline.source if (table := self._table) else None

    @property
    def _expected(self) -> Sensor | None:
        return self._profile or (self._target.thinned() if self._target else None)

    def _rehearse(self, sweeps: int, capacity: int) -> None:
        sensor, history = made_up_sensor(self._expected), SweepHistory()
        source = Source.known(sensor.densified(), POINT)
        pipeline = Pipeline(self.checkpoint, self.first_stage, source)
        for sweep in made_up_sweeps(sensor, sweeps):
            history = pipeline(sweep, Settings(memory_sweeps=capacity), history).memory

    def _pose_in(self, sweep: Sweep) -> np.ndarray:
        if self.find_pose:
            return self.find_pose(sweep.frame_id or "")
        return self._expected.pose if self._expected else np.eye(4)

    def _remember(self, answered: _Attempt) -> None:
        """Called once for each sweep that is densified, however often it was run."""
        if answered.table.pipeline.source is not self._source:
            sensor = answered.table.pipeline.source.calibration.sensor
            log.info(
                "calibrated %s: %d beams, %d columns", sensor.name, sensor.beams, sensor.columns
            )
        self._table, self._memory = answered.table, answered.result.memory

    def _attempt(self, sweep: Sweep) -> _Attempt | None:
        table = self._table
        if table is None or not table.pipeline.source.may_have_sent(sweep) or not len(sweep.points):
            return None
        return _Attempt(table, table.pipeline(sweep, self.settings, self._memory))

    def _calibrate(self, sweep: Sweep, old: _Attempt | None) -> tuple[Outcome, _Attempt | None]:
        self.had_to_calibrate = True
        try:
            return self._better_of(sweep, old)
        except CalibrationError as error:
            self._refusal = str(error)
            return Outcome.FAILED, old

    def _better_of(self, sweep: Sweep, old: _Attempt | None) -> tuple[Outcome, _Attempt]:
        source = Source.measure(sweep, self._expected, self._target, self._pose_in(sweep))
        pipeline = Pipeline(self.checkpoint, self.first_stage, source)
        fit = pipeline.project(sweep.points, self.settings).fit
        if fit.share < MIN_SHARE:
            raise CalibrationError(
                f"only {fit.share:.0%} of the returns lie on the beams of {source.dense.name}; "
                "give the driver's own cloud, or a profile of this sensor with its pose"
            )
        if old and not is_better(fit, old.result.fit, old.table.was_exact):
            return Outcome.CONFIRMED, old._replace(table=old.table._replace(usual=old.result.fit))
        table = _Table(pipeline, fit, fit.is_exact)
        return Outcome.RENEWED, _Attempt(
            table, table.pipeline(sweep, self.settings, SweepHistory())
        )


def _load(sensor: Sensor | str | Path | None) -> Sensor | None:
    if isinstance(sensor, Sensor):
        return sensor
    return load_sensor(sensor) if sensor else None
