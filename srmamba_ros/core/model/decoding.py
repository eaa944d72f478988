"""From the network's output to one point on each new ray."""

from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.image.candidates import CANDIDATES, Beams, Candidates
from srmamba_ros.core.image.projection import RangeImage, place_on_beams

OUTPUTS = 3 * CANDIDATES + 1
SURFACE_M = 0.1
"""Confidence is the probability that a point lies this near a real surface."""


class Mixture(NamedTuple):
    """The network's output by meaning: a Laplace mixture over log range, and a confidence."""

    weight_logit: Tensor
    correction: Tensor
    spread: Tensor
    """These three are (B, CANDIDATES, 3, H, W), and raw: see `corrected` and `spread_of`."""
    confidence_logit: Tensor
    """(B, 3, H, W): of the decoded point."""

    @classmethod
    def split(cls, output: Tensor) -> "Mixture":
        weight, correction, spread, logits = output.split(output.shape[1] // 3, dim=1)
        return cls(weight, correction, spread, logits[:, 0])


def corrected(log_range: Tensor, correction: Tensor) -> Tensor:
    """Small outputs move a candidate by millimetres, large ones by metres."""
    return log_range + 0.005 * correction * (1 + correction.abs())


def spread_of(raw: Tensor, log_range: Tensor) -> Tensor:
    """A mode's Laplace scale in log range. The floor, 1 cm, is about a LiDAR's own noise."""
    return (raw.clamp(max=5.0) - 4.0).exp() + 0.01 * (-log_range).exp()


def decode(mixture: Mixture, candidates: Candidates) -> Tensor:
    """The range of the likeliest mode. At an edge the mean would lie between two surfaces."""
    # Modes narrower than about 1 % of the range count as equally sharp.
    score = mixture.weight_logit.sub(mixture.spread.clamp(min=-0.5), alpha=0.5)
    # This is `argmax`, which on a CPU would take longer than the whole U-Net.
    is_best = score.sub_(score.amax(1, keepdim=True)).sign_().add_(1)
    numbers = torch.arange(score.shape[1], dtype=score.dtype, device=score.device)
    best = is_best.mul_(numbers.view(-1, 1, 1, 1)).amax(1, keepdim=True).long()
    log_range = candidates.log_range(candidates.intersections_m.gather(1, best))
    return corrected(log_range, mixture.correction.gather(1, best).float())[:, 0].exp()


def place(range_m: Tensor, candidates: Candidates) -> tuple[RangeImage, Tensor]:
    """New ranges (B, 3, H, W) with their directions, and 1 where one extends the return above."""
    # Motion compensation tilts a return in proportion to its inverse range.
    below, above = candidates.below, candidates.above
    share = (1 - below.range_m / range_m) / (1 - below.range_m / above.range_m)
    share = share.nan_to_num(0.0).clamp(0, 1)
    tilt = torch.lerp(below.tilt_rad, above.tilt_rad, share)
    from_above = (share.round() * candidates.has_above).maximum(1 - candidates.has_below.float())
    return RangeImage(range_m, tilt, candidates.offset), from_above


def back_project(image: RangeImage, beams: Beams) -> Tensor:
    """The points of a (B, n, H, W) image on the last n of each four beams, as (3, B, n, H, W)."""
    _, count, _, width = image.range_m.shape
    columns = torch.arange(width, device=image.offset.device)
    azimuth = (columns + image.offset) * beams.column_rad
    elevation = beams.elevation_rad[:, -count:] + image.tilt_rad
    return place_on_beams(image.range_m, azimuth, elevation, beams.height_m[:, -count:])
