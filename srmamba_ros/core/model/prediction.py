"""A measured range image to the three new beams above each of its rows, by any preset."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams, Candidates, propose
from srmamba_ros.core.image.dropoffs import over_drop_off
from srmamba_ros.core.image.haze import in_haze
from srmamba_ros.core.image.projection import Compensation, RangeImage, compensate
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.model.decoding import Mixture, decode, place
from srmamba_ros.core.model.features import features_of
from srmamba_ros.core.model.network import PAPER_RANGE_M, PaperNetwork

AGREEMENT_M = 0.3


class Estimate(NamedTuple):
    """What is believed of each new ray, as (B, 3, H, W) or broadcasting to it."""

    range_m: Tensor
    confidence: Tensor
    is_possible: Tensor
    """The ray has a measured neighbour, below or above, and nothing refutes its point."""
    candidates: Candidates


class Prediction(NamedTuple):
    """Each is (B, 3, H, W), or broadcasts to it."""

    image: RangeImage
    confidence: Tensor
    is_offered: Tensor
    """The point is possible, over no drop-off, and in no haze."""
    from_above: Tensor
    """The point extends the return above it rather than the one below."""
    candidates: Candidates

    def kept(self, min_confidence: Tensor | float) -> Tensor:
        """Which points go out. Only a measured return is certain, so 1 keeps none."""
        return self.is_offered & (self.confidence >= min_confidence) & (min_confidence < 1)


def predict(checkpoint: Checkpoint, measured: RangeImage, beams: Beams) -> Prediction:
    """`measured` is (B, 1, H, W)."""
    return prediction_of(estimate(checkpoint, measured, beams), beams)


def estimate(
    checkpoint: Checkpoint,
    measured: RangeImage,
    beams: Beams,
    done: Callable[[str], None] = lambda _: None,
) -> Estimate:
    """The first stage. `done` is told as each step ends."""
    network = checkpoint.network
    candidates = propose(measured, beams, checkpoint.compensation)
    if isinstance(network, PaperNetwork):
        done("candidates")
        output = network(paper_input(measured, checkpoint.compensation).to(network.out.weight))
        rows = output[:, 0].unflatten(1, (-1, FACTOR)).transpose(1, 2)[:, 1:]
        range_m = rows.float().expm1() * PAPER_RANGE_M
        confidence = _agreement(range_m, candidates)
    else:
        features = features_of(measured, beams, candidates)
        done("candidates")
        mixture = Mixture.split(network(features))
        range_m = decode(mixture, candidates)
        confidence = mixture.confidence_logit.float().sigmoid()
    done("network")
    return Estimate(range_m, confidence, candidates.has_below | candidates.has_above, candidates)


def prediction_of(new: Estimate, beams: Beams) -> Prediction:
    """Gives the new ranges their directions, and says which may go out."""
    image, from_above = place(new.range_m, new.candidates)
    elevation_rad = beams.elevation_rad[:, 1:] + image.tilt_rad
    may_hang = over_drop_off(new.range_m, elevation_rad, new.candidates, beams)
    is_offered = new.is_possible & ~(may_hang | in_haze(new.range_m, new.candidates))
    return Prediction(image, new.confidence, is_offered, from_above, new.candidates)


def paper_input(measured: RangeImage, window: Compensation) -> Tensor:
    return (compensate(measured, window).range_m / PAPER_RANGE_M).log1p()


def _agreement(range_m: Tensor, candidates: Candidates) -> Tensor:
    """Near 1 where a regressed range lies on a surface that the measured neighbours suggest.

    The line between the two neighbours does not count: across an edge it runs through the air.
    """
    ranges = candidates.log_range.exp()
    suggested = torch.cat([ranges[:, :1], ranges[:, 2:7]], dim=1)
    return torch.exp(-(suggested - range_m[:, None]).abs().amin(1) / AGREEMENT_M)
