"""Confirms, corrects, adds and removes the first stage's points by the remembered returns."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from srmamba_ros.core.image.candidates import NEW_BEAMS, Beams
from srmamba_ros.core.image.projection import shift_rows
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.memory.evidence import (
    STRIDE,
    Evidence,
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
    refiner: Refiner | None, first: Estimate, beams: Beams, past: Recalled, sector: Sector
) -> Estimate:
    """Weights without a refiner only lose the points that are refuted."""
    surface = Surface.of(first, beams)
    evidence = gather_evidence(surface, beams, past, sector)
    new = first._replace(
        is_possible=first.is_possible & ~refuted(surface, evidence, beams, past, sector)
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
    """Checkpoints depend on each feature's meaning, scale and place."""
    own = evidence.sums
    sums = own.add(own.roll(1, -1) + own.roll(-1, -1), alpha=BESIDE_WEIGHT)
    beside = Sums(*by_gap(shift_rows(sums, 1) + shift_rows(sums, -1))[:, 1:])
    ray, measured = Sums(*by_gap(sums)[:, 1:]), by_gap(sums)[:, :1]
    # Where the past disagrees with the measured beams, it is misaligned, or something has moved.
    below, above = (
        Sums(*each.expand(-1, NEW_BEAMS, -1, -1)) for each in (measured, shift_rows(measured, 1))
    )
    around = ray, beside, below, above
    misses = torch.stack([each.miss / (each.near + OWN_RETURNS) for each in around])
    counts = [ray.near, ray.close, ray.in_front, ray.total, beside.near, beside.close]
    counts += [part for each in (below, above) for part in (each.near, each.in_front, each.total)]

    logit = first.confidence.logit(LOGIT_FLOOR)
    log_range = first.range_m[0, ..., ::STRIDE].clamp(min=0.05).log()
    rows = first.candidates.below, first.candidates.above
    log_rows = torch.cat([row.range_m[..., ::STRIDE] for row in rows]).clamp(min=0.05).log()
    rise, gap = beams.spacing_rad()
    context = [
        log_range - 2.3,
        beams.elevation_rad[0, 1:] * 4,
        gap[0].log() + 3.5,
        (rise[0] / gap[0] - 0.5) * 4,
        avg_pool1d(logit[0], STRIDE, ceil_mode=True) * 0.3,
    ]
    features = [
        torch.stack(counts).sqrt_().mul_(0.5),
        squash(torch.cat([misses, log_rows - log_range])),
        *(plane.expand_as(log_range)[None] for plane in context),
    ]
    return Case(torch.cat(features), misses, first.range_m, logit)
