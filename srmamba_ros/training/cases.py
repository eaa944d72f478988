"""What the second stage learns from: thinned drives, run through the node's own pipeline."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import CloudError
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.image.tensors import by_gap
from srmamba_ros.core.memory.history import SweepHistory
from srmamba_ros.core.memory.refinement import BIN_COLUMNS, LOGIT_FLOOR
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.model.decoding import SURFACE_M
from srmamba_ros.core.model.first_stage import FirstStage
from srmamba_ros.core.pipeline import Pipeline, Predicted
from srmamba_ros.core.rehearsal import POINT
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.source import Source
from srmamba_ros.data.datasets import Recorded
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense
from srmamba_ros.data.scans import simulated_drive
from srmamba_ros.training.batches import Batch, dense_rows
from srmamba_ros.training.data import can_feed
from srmamba_ros.training.loss import EVERY, distance_to_surface

CROPS, COLUMNS = 4, 240
"""Kept of each sweep."""
DRIVE_SWEEPS = 13
"""A longer drive is taken in pieces, each thinned in its own way."""
EVERY_SWEEP = 3
"""Consecutive cases would be nearly the same."""


class Case(NamedTuple):
    """A crop of one sweep. Images are (…, 3, H, W) or (…, 3, H, bins), and 0 where empty."""

    features: Tensor
    residuals: Tensor
    """These two are the refiner's input, by bins."""
    xyz: Tensor
    range_m: Tensor
    logit: Tensor
    """These three are of the first stage's points that may go out."""
    batch: Batch
    gate_features: Tensor
    """(GATE_FEATURES, N): of remembered returns from anywhere in the sweep."""
    is_on_surface: Tensor
    """(N,)."""


class Ladder(NamedTuple):
    """Which of a dense sensor's beams stand for a sparse one and those between."""

    beams: np.ndarray
    sensor: Sensor


class CaseMaker(NamedTuple):
    checkpoint: Checkpoint
    first_stage: FirstStage
    beams: Sequence[int]
    """The numbers of measured beams to thin to."""
    rng: random.Random

    def simulated(self, drives: int) -> Iterator[list[Case]]:
        """One list for each sweep that has a past."""
        for number in range(drives):
            yield from self._of_drive(simulated_drive(number, DRIVE_SWEEPS))

    def recorded(self, recorded: Recorded) -> Iterator[list[Case]]:
        """Each piece is also thinned from other first beams, which shows it quite other returns."""
        for piece in _pieces(sweep for _, sweep in recorded):
            for _ in range(2 * FACTOR):
                cases = list(self._of_drive(piece))
                if not cases:  # Its sweeps are not consecutive, or the sensor stood still.
                    break
                yield from cases

    def _of_drive(self, drive: Sequence[DenseSweep]) -> Iterator[list[Case]]:
        dense, history = drive[0].sensor, SweepHistory()
        if (ladder := _ladder(dense, self.beams, self.rng)) is None:
            return
        pipeline = Pipeline(self.checkpoint, self.first_stage, Source.known(ladder.sensor, POINT))
        for index, sweep in enumerate(drive, self.rng.randrange(EVERY_SWEEP)):
            thinned = _thinned(sweep, ladder)
            measured = pipeline.project(thinned.points, Settings())
            if not measured.fit.fitting:
                return
            predicted = pipeline.predict(thinned, measured, history, Settings.memory_sweeps)
            assert predicted.recall is not None
            history = predicted.recall.history
            if predicted.for_second_stage and index % EVERY_SWEEP == 0:
                truth = project_dense(sweep._replace(sensor=dense)).image
                yield list(_crops(_case(predicted, _batch(truth, ladder)), self.rng))


def _pieces(sweeps: Iterable[DenseSweep]) -> Iterator[list[DenseSweep]]:
    piece: list[DenseSweep] = []
    with suppress(CloudError):  # No usable sweep: the first stage has said so already.
        for sweep in sweeps:
            if piece and (
                len(piece) == DRIVE_SWEEPS or sweep.sensor.beams != piece[0].sensor.beams
            ):
                yield piece
                piece = []
            piece.append(sweep)
    if piece:
        yield piece


def _ladder(dense: Sensor, beams: Sequence[int], rng: random.Random) -> Ladder | None:
    if not (fed := [rows for rows in beams if can_feed(dense.beams, rows)]):
        return None
    rows = max(fed) if rng.random() < 0.7 else rng.choice(fed)
    stride = rng.randint(1, max(dense.beams // (FACTOR * rows), 1))
    start = rng.randrange(max(dense.beams - FACTOR * rows * stride, 0) + FACTOR)
    chosen = np.arange(dense.beams)[start : start + FACTOR * rows * stride : stride]
    table = {key: getattr(dense, key)[chosen] for key in ("elevation_rad", "height_m", "phase")}
    return Ladder(chosen, replace(dense, pose=np.eye(4), **table))


def _thinned(sweep: DenseSweep, ladder: Ladder) -> Sweep:
    measured = ladder.beams[::FACTOR]
    given = np.isin(sweep.beam, measured)
    fields = [*sweep.local(sweep.points[given]).T, measured.searchsorted(sweep.beam[given])]
    return Sweep(np.asarray(np.rec.fromarrays(fields, dtype=POINT)))


def _batch(dense: RangeImage, ladder: Ladder) -> Batch:
    count = len(ladder.beams)
    planes = torch.stack(dense)[:, ladder.beams]
    truth = RangeImage(
        *by_gap(torch.nn.functional.pad(planes, (0, 0, 0, -count % FACTOR)))[:, None]
    )
    known = dense_rows(truth.range_m.shape[2], planes.device)[None] < count
    measured = RangeImage(*(plane[:, :1] for plane in truth))
    return Batch(measured, truth, Beams.of(ladder.sensor), known)


def _case(predicted: Predicted, batch: Batch) -> Case:
    dense, _, recall, given = predicted
    assert recall is not None
    assert recall.returns is not None
    assert given is not None
    (rows, columns), (_, row, bins) = dense.range_m.shape, given.refiner
    features, residuals = given.refiner.tensors()

    def in_gaps(planes: np.ndarray | Tensor) -> Tensor:
        return by_gap(torch.as_tensor(planes).clone())[..., 1:, :, :]

    binned = torch.zeros(len(features) + len(residuals), rows, -(-columns // BIN_COLUMNS))
    binned[:, row, bins] = torch.cat([features, residuals])

    row, column, index, range_m, gate_features = given.remembered
    placed = np.zeros((4, rows, columns), np.float32)
    placed[:, row, column] = np.vstack([recall.returns.xyz[:, index], range_m])
    probed = in_gaps(placed)[:, None, ..., ::EVERY]
    off_m = distance_to_surface(probed[:3], probed[3].clamp(min=0.1), batch)[0]
    is_judged = (column % EVERY == 0) & (row < int(batch.known.sum()))
    row, column = row[is_judged], column[is_judged]
    # A ray that has a remembered return mostly takes that, so the refiner is judged on the others.
    is_refined = binned.any(0).repeat_interleave(BIN_COLUMNS, 1)[:, :columns].numpy()
    is_served = given.is_offered & is_refined & (placed[3] == 0)
    return Case(
        in_gaps(binned[: len(features)]),
        in_gaps(binned[len(features) :]),
        in_gaps(dense.xyz),
        in_gaps(dense.range_m * is_served),
        in_gaps(dense.confidence).logit(LOGIT_FLOOR),
        batch,
        gate_features[:, is_judged],
        off_m[row % FACTOR - 1, row // FACTOR, column // EVERY] < SURFACE_M,
    )


def _crops(case: Case, rng: random.Random) -> Iterator[Case]:
    *_, (_, truth, beams, known), gate_features, is_on_surface = case
    for crop in range(CROPS):
        start = rng.randrange(0, max(case.range_m.shape[-1] - COLUMNS, 1), BIN_COLUMNS)
        columns = slice(start, start + COLUMNS)
        bins = slice(start // BIN_COLUMNS, (start + COLUMNS) // BIN_COLUMNS)
        range_m, tilt_rad, offset = (plane[..., columns].clone() for plane in truth)
        own = RangeImage(range_m, tilt_rad, offset + start)
        yield Case(
            case.features[..., bins].clone(),
            case.residuals[..., bins].clone(),
            case.xyz[..., columns].clone(),
            case.range_m[..., columns].clone(),
            case.logit[..., columns].clone(),
            Batch(RangeImage(*(plane[:, :1] for plane in own)), own, beams, known),
            gate_features[:, crop::CROPS],
            is_on_surface[crop::CROPS],
        )
