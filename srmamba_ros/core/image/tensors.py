"""How a formula reaches other pixels, and small operations that images share."""

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.overrides import wrap_torch_function

_traceable = wrap_torch_function(lambda planes, *_: (planes,))


@_traceable
def shift_rows(planes: Tensor, rows: int) -> Tensor:
    """For each row of (…, H, W), the one `rows` above it; zeros past the ends."""
    return pad(planes, (0, 0, -rows, rows))


@_traceable
def shift_columns(planes: Tensor, columns: int) -> Tensor:
    """For each column of (…, H, W), the one `columns` further round the turn."""
    return planes.roll(-columns, -1)


@_traceable
def around(planes: Tensor, reach: int) -> Tensor:
    """(2·reach + 1, …, H, W): `shift_columns` by each step from −reach to reach."""
    wrapped = torch.cat([planes[..., -reach:], planes, planes[..., :reach]], dim=-1)
    return wrapped.unfold(-1, planes.shape[-1], 1).movedim(-2, 0)


@_traceable
def sample(planes: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """`planes[..., row, column]`, for images of floats that are whole numbers."""
    return pick(planes.flatten(-2), column.add(row, alpha=planes.shape[-1]).int())


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values[..., index]`, which on a CPU is several times slower."""
    return values.index_select(-1, index.flatten()).unflatten(-1, index.shape)


def wrapped(values: Tensor, period: Tensor | float) -> Tensor:
    """`values % period`, for floats that are whole numbers."""
    return values - ((values + 0.5) / period).floor() * period


def cross(first: Tensor, second: Tensor) -> Tensor:
    """Of vectors (3, …)."""
    pairs = (1, 2), (2, 0), (0, 1)
    return torch.stack([first[i] * second[j] - first[j] * second[i] for i, j in pairs])


def length(vectors: Tensor) -> Tensor:
    """Of (2 or 3, …)."""
    return vectors.square().sum(0).sqrt()


def gentler(first: Tensor, second: Tensor) -> Tensor:
    """The gentler of two slopes, or none if they differ in sign: never the jump at an edge."""
    return first.clamp(second.clamp(max=0), second.clamp(min=0))
