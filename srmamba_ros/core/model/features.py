"""The candidate network's input. Checkpoints depend on each feature's meaning, scale and place."""

import torch
from torch import Tensor

from srmamba_ros.core.image.candidates import Beams, Candidates
from srmamba_ros.core.image.projection import RangeImage

FEATURES = 24


def squash(log_ratio: Tensor) -> Tensor:
    """Keeps both millimetres of noise and tens of metres of occlusion within about ±2."""
    return log_ratio.abs().mul_(400).add_(1).log_().mul_(0.3).mul_(log_ratio.sign())


def features_of(measured: RangeImage, beams: Beams, candidates: Candidates) -> Tensor:
    """(B, H, W, FEATURES), for the gap above each measured pixel. Constants centre and scale."""
    log_below = candidates.log_below
    seen = (candidates.has_below | candidates.has_above).float()
    rise, gap = beams.spacing_rad()

    # The middle new beam's candidates, each against the line between the two neighbours.
    middle = candidates.log_range(candidates.intersections_m[:, :, 1:2])[:, :, 0]
    ratios = [middle[:, :1] - middle[:, 1:2], middle[:, 2:] - middle[:, 1:2]]
    ratios += [*candidates.roughness, candidates.log_above - log_below]
    context = [
        measured.range_m.sign(),
        candidates.has_below,
        candidates.has_above,
        beams.is_top(),
        (log_below - 2.3) * seen,
        (candidates.below_z_m * 0.4).clamp(-2, 2) * seen,
        beams.elevation_rad[:, :1] * 4,
        gap.log() + 3.5,
        beams.column_rad.log() + 5.4,
        (rise[:, :1] / gap - 0.25) * 8,
        (rise[:, 2:] / gap - 0.75) * 8,
        (candidates.offset[:, 1:2] - candidates.below.offset) * seen,
    ]
    planes = [squash(torch.cat(ratios, dim=1)).mul_(seen)]
    planes += [plane.float().expand_as(log_below) for plane in context]
    return torch.cat(planes, dim=1).permute(0, 2, 3, 1)
