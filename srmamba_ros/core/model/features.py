"""The candidate network's input. Checkpoints depend on each feature's meaning, scale and place."""

import torch
from torch import Tensor

from srmamba_ros.core.fusion import fused
from srmamba_ros.core.image.candidates import Beams, Candidates
from srmamba_ros.core.image.projection import RangeImage

FEATURES = 24


def squash(log_ratio: Tensor) -> Tensor:
    """Keeps both millimetres of noise and tens of metres of occlusion within about ±2."""
    return (0.3 * (1 + 400 * log_ratio.abs()).log()).copysign(log_ratio)


def features_of(measured: RangeImage, beams: Beams, candidates: Candidates) -> Tensor:
    """(B, H, W, FEATURES), for the gap above each measured pixel."""
    return _planes(measured, beams, candidates).permute(1, 2, 3, 0)


@fused
def _planes(measured: RangeImage, beams: Beams, candidates: Candidates) -> Tensor:
    """Constants centre and scale."""
    below, above = candidates.below, candidates.above
    log_below, log_above = (row.range_m.clamp(min=0.05).log() for row in (below, above))
    seen = candidates.has_below | candidates.has_above
    rise, gap = beams.spacing_rad()

    # The middle new beam's candidates, each against the line between the two neighbours.
    middle = candidates.log_range.transpose(0, 1)[:, :, 1:2]
    ratios = [middle[:1] - middle[1], middle[2:] - middle[1]]
    ratios += [candidates.roughness, (log_above - log_below)[None]]
    context = [
        measured.range_m > 0,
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
        (candidates.offset[:, 1:2] - below.offset) * seen,
    ]
    planes = torch.stack([plane.float().expand_as(log_below) for plane in context])
    return torch.cat([squash(torch.cat(ratios)) * seen, planes])[:, :, 0]
