"""One sweep of a calibrated sensor, from its points to the dense cloud.

It keeps nothing of a sweep, so running one twice gives the same result and does no harm.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from srmamba_ros.core.cloud.fields import NO_RETURN_M, Points, norm, to_sensor_frame
from srmamba_ros.core.cloud.merge import NewPoints, dense_ring, merge, read_returns, rings_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.dense import DenseImage, Floats, Mask
from srmamba_ros.core.image.haze import scattered_returns
from srmamba_ros.core.image.occupancy import count_fit
from srmamba_ros.core.image.projection import Projection, Projector, without_misses
from srmamba_ros.core.memory.history import SweepHistory
from srmamba_ros.core.memory.recall import Recall, start_recall
from srmamba_ros.core.memory.reprojection import DenseRows
from srmamba_ros.core.memory.revision import SecondStageInput, revise, second_stage_input
from srmamba_ros.core.memory.withholding import withhold
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.model.first_stage import FirstStage
from srmamba_ros.core.new_points import new_points
from srmamba_ros.core.sensor.fit import Fit
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.source import Source
from srmamba_ros.core.threads import in_background, leaving_a_thread_for

_NEAREST_M = 1.2 * NO_RETURN_M
"""Whatever `min_range_m` is, no new point may be near enough to read as an empty slot."""


class Result(NamedTuple):
    points: Points
    fit: Fit
    stage_ms: dict[str, float]
    memory: SweepHistory = SweepHistory()
    """With this sweep in it."""


class Measured(NamedTuple):
    """A sweep's returns, read and projected."""

    records: Points
    projection: Projection
    fit: Fit


class Predicted(NamedTuple):
    """The first stage's points, and what memory has on them."""

    dense: DenseImage
    is_offered: Mask
    """(4H, W): over no drop-off, and in no haze."""
    recall: Recall | None = None
    for_second_stage: SecondStageInput | None = None


class _Stopwatch:
    def __init__(self) -> None:
        self.stage_ms: dict[str, float] = {}
        self._since = time.perf_counter()

    def __call__(self, stage: str) -> None:
        now = time.perf_counter()
        self.stage_ms[stage], self._since = (now - self._since) * 1e3, now


class Pipeline:
    def __init__(self, checkpoint: Checkpoint, first_stage: FirstStage, source: Source) -> None:
        self.source, self._checkpoint, self._first_stage = source, checkpoint, first_stage
        self._sensor, self._projector = source.calibration.sensor, Projector(source.calibration)
        self._beams = Beams.of(source.dense)
        self._rows = DenseRows.of(self._beams)

    @torch.inference_mode()
    def __call__(self, sweep: Sweep, settings: Settings, history: SweepHistory) -> Result:
        done, checkpoint = _Stopwatch(), self._checkpoint
        records, projection, fit = measured = self.project(sweep.points, settings)
        done("project")
        if not fit.fitting:
            return Result(self._merged(measured), fit, done.stage_ms)

        capacity, intensity = settings.memory_sweeps, None
        dense, is_offered, recalled, given = self.predict(sweep, measured, history, capacity, done)
        if recalled and given:
            assert checkpoint.gate is not None
            is_offered, intensity = revise(
                dense, given, recalled, checkpoint.refiner, checkpoint.gate
            )
            done("memory")

        keep = is_offered & is_confident(dense, settings.min_confidence)
        keep &= _in_range(dense.range_m, settings)
        window = checkpoint.compensation
        new = new_points(dense, keep, intensity, records, projection, self.source, window)
        points = self._merged(measured, new)
        done("merge")
        return Result(points, fit, done.stage_ms, recalled.history if recalled else SweepHistory())

    def project(self, points: Points, settings: Settings) -> Measured:
        layout = self.source.layout
        records, xyz = read_returns(layout, points)
        if not np.array_equal(self._sensor.pose, np.eye(4)):
            xyz = to_sensor_frame(xyz, self._sensor.pose).astype(np.float32)
        seeds, ring = _in_range(norm(xyz), settings), rings_of(layout, records)
        projection = self._projector(*map(torch.from_numpy, (xyz.T.copy(), ring, seeds)))
        return Measured(records, projection, count_fit(projection, int(seeds.sum())))

    def predict(
        self,
        sweep: Sweep,
        measured: Measured,
        history: SweepHistory,
        capacity: int,
        done: Callable[[str], None] = lambda _: None,
    ) -> Predicted:
        """All up to the second stage's networks. `done` is told as each stage ends."""
        image = without_misses(measured.projection.image)
        range_m = image.range_m.numpy()
        is_scattered, recalled = scattered_returns(range_m), None
        if capacity:
            own = sweep, self._sensor, self._rows, image, self._intensity(measured), is_scattered
            wait = start_recall(history, capacity, *own)
            with leaving_a_thread_for(wait) as take_it_back:
                dense = self._first_stage(image, self._beams, before_network=take_it_back)
            done("network")
            recalled = wait()
            done("align")
        else:
            dense = self._first_stage(image, self._beams)
            done("network")

        withheld = partial(withhold, dense, range_m, is_scattered, recalled)
        if recalled is None or recalled.returns is None:
            return Predicted(dense, withheld().is_offered, recalled)
        given = second_stage_input(dense, in_background(withheld), recalled)
        return Predicted(dense, given.is_offered, recalled, given)

    def _intensity(self, measured: Measured) -> Floats:
        """(H, W)."""
        source = measured.projection.source.numpy()
        if not self.source.layout.has_intensity:
            return np.zeros(source.shape, np.float32)
        return measured.records["intensity"].astype(np.float32)[source]

    def _merged(self, measured: Measured, new: NewPoints | None = None) -> Points:
        source, ring = self.source, measured.projection.beam.numpy()
        if source.calibration.rings is not None:
            # Consumers index by ring unchecked, so none may be past the table.
            ring = rings_of(source.layout, measured.records).clip(0, source.rings.max())
        return merge(source.layout, measured.records, dense_ring(ring, source.from_top), new)


def is_confident(dense: DenseImage, min_confidence: float) -> Mask:
    """Only a measured return is certain, so 1 keeps no new point."""
    return (dense.confidence >= np.float32(min_confidence)) & (min_confidence < 1)


def _in_range(range_m: np.ndarray, settings: Settings) -> Mask:
    return (range_m >= max(settings.min_range_m, _NEAREST_M)) & (range_m <= settings.max_range_m)
