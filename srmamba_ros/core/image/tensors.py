"""Small tensor operations that range images share."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from srmamba_ros.core.cloud.fields import FACTOR


def shift_rows(planes: Tensor, rows: int) -> Tensor:
    """For each row of (…, H, W), the one `rows` above it; zeros past the ends."""
    return pad(planes, (0, 0, -rows, rows))


def shift_columns(planes: Tensor, columns: int) -> Tensor:
    """For each column of (…, H, W), the one `columns` further round the turn."""
    return planes.roll(-columns, -1)


def around(planes: Tensor, reach: int) -> Tensor:
    """(2·reach + 1, …, H, W): `shift_columns` by each step from −reach to reach."""
    wrapped = torch.cat([planes[..., -reach:], planes, planes[..., :reach]], dim=-1)
    return wrapped.unfold(-1, planes.shape[-1], 1).movedim(-2, 0)


def interleaved(planes: Tensor) -> Tensor:
    """(…, 4, H, W) → (…, 4H, W), so that neighbouring dense beams are neighbouring rows."""
    return planes.transpose(-3, -2).flatten(-3, -2)


def by_gap(image: Tensor) -> Tensor:
    """The inverse of `interleaved`."""
    return image.unflatten(-2, (-1, FACTOR)).transpose(-3, -2)


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]`, which on a CPU is several times slower."""
    return values.index_select(-1, index.flatten()).unflatten(-1, index.shape)
