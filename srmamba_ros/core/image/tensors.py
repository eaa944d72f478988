"""Tensor operations for which PyTorch's own form is several times slower on a CPU."""

import torch
from torch import Tensor


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]`."""
    return values.index_select(-1, index.flatten()).unflatten(-1, index.shape)


def wrapped(values: Tensor, period: int) -> Tensor:
    """`values % period`, for floats that are whole numbers."""
    return values.sub((values + 0.5).mul_(1 / period).floor_(), alpha=period)


def cross(first: Tensor, second: Tensor, dim: int) -> Tensor:
    """`torch.cross`."""
    a, b = first.unbind(dim), second.unbind(dim)
    parts = [(a[i] * b[j]).addcmul_(a[j], b[i], value=-1) for i, j in ((1, 2), (2, 0), (0, 1))]
    return torch.stack(parts, dim)


def gentler(first: Tensor, second: Tensor) -> Tensor:
    """The gentler of two slopes, or none if they differ in sign: never the jump at an edge."""
    return first.clamp(second.clamp(max=0), second.clamp(min=0))
