"""The first stage: from a measured range image to a point on each new ray, by any preset.

No shape depends on the data and no value is read back, so it can be captured as a CUDA graph.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams, Candidates, propose
from srmamba_ros.core.image.projection import Compensation, RangeImage, compensate
from srmamba_ros.core.model.decoding import Mixture, back_project, decode, place
from srmamba_ros.core.model.features import features_of
from srmamba_ros.core.model.network import PAPER_RANGE_M, Network, PaperNetwork

AGREEMENT_M = 0.3


def predict(
    network: Network,
    window: Compensation,
    measured: RangeImage,
    beams: Beams,
    before_network: Callable[[], None] | None = None,
) -> Tensor:
    """From an image (1, 1, H, W) to the fields of its `DenseImage`, stacked as (6, 4H, W)."""
    candidates = propose(measured, beams, window)
    is_paper = isinstance(network, PaperNetwork)
    inputs = paper_input(measured, window) if is_paper else features_of(measured, beams, candidates)
    if before_network:
        before_network()
    output = network(inputs.to(network.out.weight.dtype))
    if is_paper:
        rows = output[:, 0].unflatten(1, (-1, FACTOR)).transpose(1, 2)[:, 1:]
        range_m = (rows.float().expm1() * PAPER_RANGE_M).clamp(min=0)
        confidence = _agreement(range_m, candidates)
    else:
        mixture = Mixture.split(output)
        range_m = decode(mixture, candidates)
        confidence = mixture.confidence_logit.float().sigmoid()
    new, from_above = place(range_m, candidates)
    below, has_below = candidates.below, candidates.has_below.float()
    image = RangeImage(
        torch.cat([below.range_m * has_below, new.range_m * below.range_m.sign()], dim=1),
        torch.cat([below.tilt_rad, new.tilt_rad], dim=1),
        torch.cat([below.offset, new.offset], dim=1),
    )
    planes = [*back_project(image, beams), image.range_m, torch.cat([has_below, confidence], dim=1)]
    planes.append(torch.cat([torch.zeros_like(has_below), from_above], dim=1))
    return torch.cat([plane.transpose(1, 2) for plane in planes]).flatten(1, 2)


def paper_input(measured: RangeImage, window: Compensation) -> Tensor:
    return (compensate(measured, window).range_m / PAPER_RANGE_M).log1p()


def _agreement(range_m: Tensor, candidates: Candidates) -> Tensor:
    """Near 1 where a regressed range lies on a surface that the measured neighbours suggest.

    The line between the two neighbours does not count: across an edge it runs through the air.
    """
    ranges = candidates.log_range().exp()
    suggested = torch.cat([ranges[:, :1], ranges[:, 2:7]], dim=1)
    return torch.exp(-(suggested - range_m[:, None]).abs().amin(1) / AGREEMENT_M)
