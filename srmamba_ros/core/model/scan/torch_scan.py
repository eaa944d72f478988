"""The reference scan, in plain tensor operations."""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus


def to_sequences(images: Tensor) -> Tensor:
    """(B, H, W, 4, N) → (B, 4, H·W, N), each direction's values in its own scan order."""
    rows, columns = images.flatten(1, 2), images.transpose(1, 2).flatten(1, 2)
    return torch.stack(
        [rows[:, :, 0], columns[:, :, 1], rows[:, :, 2].flip(1), columns[:, :, 3].flip(1)], dim=1
    )


def sum_sequences(sequences: Tensor, height: int, width: int) -> Tensor:
    """(B, 4, H·W, C) in scan order → their sum as an image (B, H, W, C)."""
    rows, columns = (sequences[:, :2] + sequences[:, 2:].flip(2)).unbind(1)
    return rows.unflatten(1, (height, width)) + columns.unflatten(1, (width, height)).transpose(
        1, 2
    )


def scan(
    u: Tensor, projected: Tensor, dt_proj: Tensor, dt_bias: Tensor, a_log: Tensor, d_skip: Tensor
) -> Tensor:
    _, height, width, _ = u.shape
    exact = torch.promote_types(u.dtype, torch.float32)
    with torch.autocast(u.device.type, enabled=False):
        x = to_sequences(u.to(exact)[:, :, :, None].expand(-1, -1, -1, 4, -1))
        low_rank, b, c = to_sequences(projected.to(exact)).split([dt_proj.shape[2], 1, 1], dim=3)
        delta = softplus(low_rank @ dt_proj.to(exact).mT + dt_bias[:, None])
        h = _recurrence((delta * -a_log.to(exact).exp()[:, None]).exp(), delta * b * x)
        return sum_sequences(c * h, height, width) + d_skip.sum(0) * u


def _recurrence(decay: Tensor, gain: Tensor) -> Tensor:
    """h[t] = decay[t]·h[t − 1] + gain[t], along axis 2. Each pair of steps is taken as one."""
    length = gain.shape[2]
    if length == 1:
        return gain
    if length % 2:
        decay, gain = pad(decay, (0, 0, 0, 1)), pad(gain, (0, 0, 0, 1))
    (a, b), (first, second) = (each.unflatten(2, (-1, 2)).unbind(3) for each in (decay, gain))
    second = _recurrence(a * b, torch.addcmul(second, b, first))
    first = torch.addcmul(first, a, pad(second, (0, 0, 1, -1)))
    return torch.stack([first, second], dim=3).flatten(2, 3)[:, :, :length]
