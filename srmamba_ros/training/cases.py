"""What the second stage learns from: thinned drives, run through memory and the first stage."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.errors import CloudError
from srmamba_ros.core.image.candidates import Beams, Candidates
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.memory.evidence import STRIDE, Rows, Surface, gather_evidence
from srmamba_ros.core.memory.motion import pose_of
from srmamba_ros.core.memory.past import Past
from srmamba_ros.core.memory.second_stage import Case, case_of
from srmamba_ros.core.memory.view import View, find_seam_rad
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.model.prediction import estimate
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.settings import Settings
from srmamba_ros.data.datasets import Recorded
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense
from srmamba_ros.data.scans import simulated_drive
from srmamba_ros.training.batches import Batch, dense_rows
from srmamba_ros.training.data import can_feed

CROPS, COLUMNS = 4, 256
"""Kept of each sweep."""
DRIVE_SWEEPS = 13
"""A longer drive is taken in pieces, each thinned in its own way."""
EVERY_SWEEP = 3
"""Consecutive cases would be nearly the same."""
DISTURBED_SHARE = 0.3
DISTURBANCE = (4e-4, 4e-4, 1e-3, 0.02, 0.02, 0.008)
"""Of a poor alignment: about each axis in radians, then along each in metres."""


class Lesson(NamedTuple):
    case: Case
    candidates: Candidates
    batch: Batch


class Ladder(NamedTuple):
    """Which of a dense sensor's beams stand for a sparse one and those between."""

    rows: slice
    sensor: Sensor


def simulated_lessons(
    checkpoint: Checkpoint, drives: int, beams: Sequence[int], rng: random.Random
) -> Iterator[list[Lesson]]:
    """One list for each sweep that has a past."""
    for number in range(drives):
        yield from _lessons(checkpoint, simulated_drive(number, DRIVE_SWEEPS), beams, rng)


def recorded_lessons(
    checkpoint: Checkpoint, recorded: Recorded, beams: Sequence[int], rng: random.Random
) -> Iterator[list[Lesson]]:
    """Each piece is also thinned from another first beam, which shows it quite other returns."""
    for piece in _pieces(sweep for _, sweep in recorded):
        for _ in range(FACTOR):
            lessons = list(_lessons(checkpoint, piece, beams, rng))
            if not lessons:  # Its sweeps are not consecutive, or the sensor stood still.
                break
            yield from lessons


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
    chosen = slice(start, start + FACTOR * rows * stride, stride)
    table = {key: getattr(dense, key)[chosen] for key in ("elevation_rad", "height_m", "phase")}
    return Ladder(chosen, replace(dense, **table))


@torch.no_grad()
def _lessons(
    checkpoint: Checkpoint, drive: Sequence[DenseSweep], beams: Sequence[int], rng: random.Random
) -> Iterator[list[Lesson]]:
    dense, device = drive[0].sensor, next(checkpoint.network.parameters()).device
    if (ladder := _ladder(dense, beams, rng)) is None:
        return
    table, past = Beams.of(ladder.sensor, device), Past(Settings.memory_sweeps)
    for index, sweep in enumerate(drive, rng.randrange(EVERY_SWEEP)):
        image = project_dense(sweep._replace(sensor=dense)).image
        batch = _batch(RangeImage(*(plane[ladder.rows].to(device) for plane in image)), table)
        measured = RangeImage(*(plane[0, 0] for plane in batch.measured))
        view = View.of(measured, ladder.sensor.thinned(), find_seam_rad(sweep.points, dense.pose))
        past = past.aligned_with(view)
        if past.is_of_use and index % EVERY_SWEEP == 0:
            yield list(_crops(_lesson(checkpoint, batch, _disturbed(past, rng), view), rng))
        past = past.with_sweep(view)


def _lesson(checkpoint: Checkpoint, batch: Batch, past: Past, view: View) -> Lesson:
    first = estimate(checkpoint, batch.measured, batch.beams)
    surface, whole = Surface.of(first, batch.beams), Sector.whole(first.range_m.shape[-1])
    evidence = gather_evidence(surface, Rows.of(batch.beams), past.recalled(view, whole), whole)
    return Lesson(case_of(first, batch.beams, evidence), first.candidates, batch)


def _batch(dense: RangeImage, beams: Beams) -> Batch:
    count = len(dense.range_m)
    planes = torch.nn.functional.pad(torch.stack(dense), (0, 0, 0, -count % FACTOR))
    truth = RangeImage(*planes.unflatten(1, (-1, FACTOR)).transpose(1, 2)[:, None])
    known = dense_rows(truth.range_m.shape[2], planes.device)[None] < count
    return Batch(RangeImage(*(plane[:, :1] for plane in truth)), truth, beams, known)


def _disturbed(past: Past, rng: random.Random) -> Past:
    if past.motion is None or rng.random() > DISTURBED_SHARE:
        return past
    pose = past.motion.pose
    twists = pose.new_tensor([[rng.gauss(0, size) for size in DISTURBANCE] for _ in pose])
    return past._replace(motion=past.motion._replace(pose=pose_of(twists) @ pose))


def _crops(lesson: Lesson, rng: random.Random) -> Iterator[Lesson]:
    width, bins = lesson.case.range_m.shape[-1], lesson.case.features.shape[-1]
    lesson = lesson._replace(candidates=lesson.candidates._replace(log_range=torch.empty(0)))

    def cropped(start: int, planes: Tensor) -> Tensor:
        stride = {width: 1, bins: STRIDE}.get(planes.shape[-1])
        if stride is None:
            return planes
        return planes[..., start // stride : (start + COLUMNS) // stride].clone()

    for _ in range(CROPS):
        start = rng.randrange(0, max(width - COLUMNS, 1), STRIDE)
        yield tree_map_only(Tensor, partial(cropped, start), lesson)
