"""Confirms, corrects, adds and removes the first stage's points by the remembered returns."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.candidates import NEW_BEAMS, Beams
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.image.tensors import shift_columns, shift_rows
from srmamba_ros.core.memory.evidence import (
    STRIDE,
    Evidence,
    Rows,
    Sums,
    Surface,
    by_gap,
    gather_evidence,
    unbinned,
)
from srmamba_ros.core.memory.past import Recalled
from srmamba_ros.core.memory.refuting import refuted
from srmamba_ros.core.model.features import squash
from srmamba_ros.core.model.prediction import Estimate
from srmamba_ros.core.model.refiner import MISSES, Refiner

LOGIT_FLOOR = 1e-4
BESIDE_WEIGHT = 0.25
"""Of the bins to the left and right, as one alone often holds no return."""
OWN_RETURNS = 0.5
"""The first stage's own surface counts for as much as this many returns on it."""


class Case(NamedTuple):
    """All that the refiner is told about one sweep."""

    features: Tensor
    """(EVIDENCE, 3, H, bins)."""
    misses: Tensor
    """(MISSES, 3, H, bins): how far the returns lie behind the surface, as a share of its range.
    They are the ray's own, those of the rays beside it, and those of the two measured beams."""
    range_m: Tensor
    logit: Tensor
    """The first stage's, as (1, 3, H, W)."""


class Refined(NamedTuple):
    """Each is (1, 3, H, W)."""

    range_m: Tensor
    logit: Tensor


def refine(
    refiner: Refiner | None,
    first: Estimate,
    beams: Beams,
    rows: Rows,
    past: Recalled,
    sector: Sector,
) -> Estimate:
    """Weights without a refiner only lose the points that are refuted."""
    surface = Surface.of(first, beams)
    evidence = gather_evidence(surface, rows, past, sector)
    new = first._replace(
        is_possible=first.is_possible & ~refuted(surface, evidence, rows, past, sector)
    )
    if refiner is None:
        return new
    case = case_of(first, beams, evidence)
    range_m, logit = corrected(case, refiner(case.features))
    return new._replace(range_m=range_m, confidence=logit.sigmoid())


def corrected(case: Case, output: Tensor) -> Refined:
    """The first stage's points, changed as the refiner's `output` says."""
    width = case.range_m.shape[-1]
    stretch = 1 + (output[:MISSES] * case.misses).sum(0)
    return Refined(
        case.range_m * unbinned(stretch, width), case.logit + unbinned(output[-1], width)
    )


def case_of(first: Estimate, beams: Beams, evidence: Evidence) -> Case:
    logit, near = first.confidence.logit(LOGIT_FLOOR), first.candidates
    ranges_m = torch.cat(
        [each[0, ..., ::STRIDE] for each in (first.range_m, near.below.range_m, near.above.range_m)]
    )
    mean_logit = avg_pool1d(logit[0], STRIDE, ceil_mode=True)
    features, misses = _features(by_gap(evidence.sums), ranges_m, mean_logit, beams)
    return Case(features, misses, first.range_m, logit)


@fused
def _features(own: Tensor, ranges_m: Tensor, logit: Tensor, beams: Beams) -> tuple[Tensor, Tensor]:
    """Checkpoints depend on each feature's meaning, scale and place.

    `own` is the `Sums` as (5, 4, H, bins). `ranges_m` is the new points', then those of the returns
    below and above.
    """
    sums = own + BESIDE_WEIGHT * (shift_columns(own, -1) + shift_columns(own, 1))
    sums = torch.cat([sums, shift_rows(sums[:, :1], 1)], dim=1)
    ray, beside = Sums(*sums[:, 1:-1]), Sums(*(sums[:, 2:] + sums[:, :-2]))
    # Where the past disagrees with the measured beams, it is misaligned, or something has moved.
    below, above = (Sums(*sums[:, row, None].expand(-1, NEW_BEAMS, -1, -1)) for row in (0, -1))
    around = ray, beside, below, above
    misses = torch.stack([each.miss / (each.near + OWN_RETURNS) for each in around])
    counts = [ray.near, ray.close, ray.in_front, ray.total, beside.near, beside.close]
    counts += [part for each in (below, above) for part in (each.near, each.in_front, each.total)]

    log_range, log_rows = ranges_m.clamp(min=0.05).log().split(NEW_BEAMS)
    rise, gap = beams.spacing_rad()
    context = [
        log_range - 2.3,
        beams.elevation_rad[0, 1:] * 4,
        gap[0].log() + 3.5,
        (rise[0] / gap[0] - 0.5) * 4,
        logit * 0.3,
    ]
    features = [
        torch.stack(counts).sqrt() * 0.5,
        squash(torch.cat([misses, log_rows[:, None] - log_range])),
        *(plane.expand_as(log_range)[None] for plane in context),
    ]
    return torch.cat(features), misses
