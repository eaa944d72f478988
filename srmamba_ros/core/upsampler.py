"""The entry point: sweeps in, dense clouds out, calibrating whenever that is needed."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from srmamba_ros.core.cloud.fields import Points, has_return, xyz_of
from srmamba_ros.core.cloud.merge import measured_only
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.engine import Engine, Result, engine_for
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.memory.recall import Memory
from srmamba_ros.core.model.checkpoint import load_checkpoint
from srmamba_ros.core.model.devices import choose_backend, choose_device, on_device, place_network
from srmamba_ros.core.pipeline import Pipeline
from srmamba_ros.core.rehearsal import rehearse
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

    source: Source
    densify: Engine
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
        self._memory = Memory()
        self._renewal, self._refusal = Renewal(), ""
        self.target = _load(self.settings.target)
        self._device = choose_device(self.settings.device)
        self.device = str(self._device)
        if self.settings.threads:
            torch.set_num_threads(self.settings.threads)

        self.checkpoint = load_checkpoint(self.settings.weights)
        with on_device(self._device):
            network = place_network(
                self.checkpoint.network, self._device, self.settings.half_precision
            )
            if self.checkpoint.refiner:
                self.checkpoint.refiner.to(self._device)
            backend = choose_backend(network, self.settings.scan_backend)
        self.settings = replace(self.settings, scan_backend=backend)

    def __call__(
        self, points: np.ndarray, stamp_ns: int | None = None, frame_id: str | None = None
    ) -> Points:
        """Densify a structured array with fields x, y and z, or an (N, 3 or more) float array.

        Raises CloudError or CalibrationError for what is not a sweep of a spinning LiDAR.
        """
        return self.answer(Sweep.of(points, stamp_ns, frame_id)).points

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
        """Compile now what the first sweeps would wait for. A GPU's graphs need a real sweep."""
        if self.scan_backend == "numba":
            rehearse(self.checkpoint, self.settings, self._expected)

    def forget(self) -> None:
        """Take the next sweep as unrelated to those before. The table stays while it fits."""
        self._last, self._renewal, self._memory = None, Renewal(), Memory()

    def close(self) -> None:
        """Free the device. Only `pass_through` works afterwards."""
        self._table, self._memory = None, Memory()
        self.checkpoint.network.to_empty(device="meta")
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    @property
    def scan_backend(self) -> str:
        """The one in use, which after a fallback is not the one that was asked for."""
        return self.settings.scan_backend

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
    def _source(self) -> Source | None:
        return table.source if (table := self._table) else None

    @property
    def _expected(self) -> Sensor | None:
        return self._profile or (self._target.thinned() if self._target else None)

    def _pose_in(self, sweep: Sweep) -> np.ndarray:
        if self.find_pose:
            return self.find_pose(sweep.frame_id or "")
        return self._expected.pose if self._expected else np.eye(4)

    def _remember(self, answered: _Attempt) -> None:
        """Called once for each sweep that is densified, however often it was run."""
        if answered.table.source is not self._source:
            sensor = answered.table.source.calibration.sensor
            log.info(
                "calibrated %s: %d beams, %d columns", sensor.name, sensor.beams, sensor.columns
            )
        self._table, self._memory = answered.table, answered.result.memory

    def _attempt(self, sweep: Sweep) -> _Attempt | None:
        table = self._table
        if table is None or not table.source.may_have_sent(sweep) or not len(sweep.points):
            return None
        return _Attempt(table, table.densify(sweep, self.min_confidence, self._memory))

    def _calibrate(self, sweep: Sweep, old: _Attempt | None) -> tuple[Outcome, _Attempt | None]:
        self.had_to_calibrate = True
        try:
            return self._better_of(sweep, old)
        except CalibrationError as error:
            self._refusal = str(error)
            return Outcome.FAILED, old

    def _better_of(self, sweep: Sweep, old: _Attempt | None) -> tuple[Outcome, _Attempt]:
        source = Source.measure(sweep, self._expected, self._target, self._pose_in(sweep))
        pipeline = Pipeline(self.checkpoint, self.settings, source)
        fit = pipeline.fit_of(sweep.points)
        if fit.share < MIN_SHARE:
            raise CalibrationError(
                f"only {fit.share:.0%} of the returns lie on the beams of {source.dense.name}; "
                "give the driver's own cloud, or a profile of this sensor with its pose"
            )
        if old and not is_better(fit, old.result.fit, old.table.was_exact):
            return Outcome.CONFIRMED, old._replace(table=old.table._replace(usual=old.result.fit))
        table = _Table(source, engine_for(pipeline), fit, fit.is_exact)
        return Outcome.RENEWED, _Attempt(table, table.densify(sweep, self.min_confidence, Memory()))


def _load(sensor: Sensor | str | Path | None) -> Sensor | None:
    if isinstance(sensor, Sensor):
        return sensor
    return load_sensor(sensor) if sensor else None
