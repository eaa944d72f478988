"""What the networks are asked to learn: each ray's range, and how far to trust its point."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Candidates
from srmamba_ros.core.image.tensors import pick
from srmamba_ros.core.model.decoding import (
    SURFACE_M,
    Mixture,
    back_project,
    corrected,
    decode,
    place,
    spread_of,
)
from srmamba_ros.core.model.network import PAPER_RANGE_M
from srmamba_ros.data.surfaces import surface_lines
from srmamba_ros.training.batches import Batch, dense_rows

TERMS = ("range", "confidence")
EVERY = 3
"""Whether a point lies on a surface is worked out in every third column, which is costly enough."""
PROBE_ROWS, PROBE_COLUMNS = 3, 2
"""To each side of a pixel."""
CONFIDENCE_WEIGHT = 2.0


def distance_to_surface(xyz: Tensor, range_m: Tensor, batch: Batch) -> Tensor:
    """From decoded points (3, B, 3, H, W / EVERY) to the true surface, in the pixels around each.

    Sideways, the probes spread over as many pixels as `SURFACE_M` spans at that range.
    """
    count, _, rows, width = batch.truth.range_m.shape
    device = xyz.device
    real_m = batch.truth.range_m.transpose(1, 2).flatten(1, 2)
    returns = back_project(batch.truth, batch.beams).transpose(2, 3).flatten(2, 3)
    lines = surface_lines(returns, real_m).flatten(1)
    returns = returns.where(real_m > 0, 1e4).flatten(1)
    # The probes go on the leading axes, since a CPU is several times slower along short last ones.
    up, aside = (
        torch.arange(-n, n + 1, device=device).view(-1, 1, 1, 1, 1)
        for n in (PROBE_ROWS, PROBE_COLUMNS)
    )
    hop = (SURFACE_M / range_m / batch.beams.column_rad / (PROBE_COLUMNS + 1)).clamp(1, 8)
    column = torch.arange(0, width, EVERY, device=device)
    probe_column = (column + (hop * aside).round().long()).clamp(0, width - 1)
    first_row = FACTOR * rows * torch.arange(count, device=device).view(-1, 1, 1, 1)
    probe_row = first_row + (dense_rows(rows, device)[1:] + up).clamp(0, FACTOR * rows - 1)
    probes = ((probe_row * width).contiguous()[:, None] + probe_column.contiguous()).flatten(0, 1)
    apart_m2, along_m2, length_m2 = xyz.new_zeros(3, *probes.shape)
    for start, line, own in zip(returns, lines, xyz.contiguous(), strict=True):
        apart_m, line_m = pick(start, probes).sub_(own), pick(line, probes)
        apart_m2.addcmul_(apart_m, apart_m)
        along_m2.addcmul_(apart_m, line_m, value=-1)
        length_m2.addcmul_(line_m, line_m)
    share = (along_m2 / length_m2.clamp(min=1e-9)).clamp_(0, 1)
    return (apart_m2 - share * (2 * along_m2 - share * length_m2)).amin(0).clamp(min=0).sqrt()


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return (values * weight).sum() / weight.sum().clamp(min=1)


def regression_loss(output: Tensor, batch: Batch) -> Tensor:
    """The paper's L1 loss on (B, 1, 4H, W), over the pixels that have a return. One term."""
    real_m = batch.truth.range_m.transpose(1, 2).flatten(1, 2)[:, None]
    return _mean((output - (real_m / PAPER_RANGE_M).log1p()).abs(), real_m > 0)[None]


def candidate_losses(output: Tensor, candidates: Candidates, batch: Batch) -> Tensor:
    """The two `TERMS`."""
    mixture = Mixture.split(output)
    served = (candidates.has_below | candidates.has_above) & batch.known[:, 1:]
    log_modes = corrected(candidates.log_range(), mixture.correction)
    with torch.no_grad():
        image, _ = place(decode(mixture, candidates), candidates)
        xyz = back_project(image, batch.beams)
    return torch.stack(
        [
            range_loss(log_modes, mixture.weight_logit, mixture.spread, batch, served),
            confidence_loss(mixture.confidence_logit, xyz, image.range_m, batch, served),
        ]
    )


def range_loss(
    log_modes: Tensor, weight_logit: Tensor, raw_spread: Tensor, batch: Batch, served: Tensor
) -> Tensor:
    """Of a Laplace mixture over log range, as (B, modes, 3, H, W), on the rays `served`."""
    real_m = batch.truth.range_m[:, 1:]
    log_real = real_m.clamp(min=0.1).log()[:, None]
    spread, miss = spread_of(raw_spread, log_real), (log_modes - log_real).abs()
    likelihood = (weight_logit.log_softmax(1) - miss / spread - spread.log()).logsumexp(1)
    # The floor keeps a return that nothing could have foreseen from dominating a step.
    loss = -torch.logaddexp(likelihood, torch.full_like(likelihood, -7.0))
    return _mean(loss, (served & (real_m > 0)) * _importance(real_m))


def confidence_loss(
    logit: Tensor, xyz: Tensor, range_m: Tensor, batch: Batch, served: Tensor
) -> Tensor:
    """Of points (3, B, 3, H, W), which get no gradient."""
    range_m = range_m.detach()[..., ::EVERY].clamp(0.1, 1e3)
    on_surface = distance_to_surface(xyz.detach()[..., ::EVERY], range_m, batch) < SURFACE_M
    loss = binary_cross_entropy_with_logits(
        logit[..., ::EVERY], on_surface.float(), reduction="none"
    )
    return CONFIDENCE_WEIGHT * _mean(loss, served[..., ::EVERY] * _importance(range_m))


def _importance(range_m: Tensor) -> Tensor:
    """Far returns are few, but each stands for far more of the scene than a near one."""
    return (range_m / 15).clamp(0.4, 2)
