"""Measured and predicted points into one cloud. Records are bytes, so nothing measured changes."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR, NO_RETURN_M, Points
from srmamba_ros.core.cloud.layout import Layout, bytes_of

BELOW_ONE = 1 - 2**-24
Rings = TypeVar("Rings", Tensor, np.ndarray)


class Predicted(NamedTuple):
    """P candidate points, ring by ring in sweep order. Indices are into the measured points."""

    xyz: Tensor
    """(3, P), in the cloud's frame."""
    ring: Tensor
    confidence: Tensor
    keep: Tensor
    extends: Tensor
    """The measured point whose other fields it takes."""
    beside: Tensor
    """The measured point of its column, whose time it takes."""
    restated: Sequence[tuple[str, Tensor]]


def read_returns(layout: Layout, records: Tensor) -> tuple[Tensor, Tensor]:
    """Coordinates (3, N), with 0 where a slot has no return, and which slots have one."""
    xyz = torch.stack([axis.read(records).float() for axis in layout.xyz])
    squared = xyz.square().sum(0)
    present = (squared > NO_RETURN_M**2) & (squared < math.inf)
    return xyz.where(present, 0.0), present


def dense_ring(ring: Rings, from_top: bool) -> Rings:
    """A measured beam's number among the dense beams."""
    return FACTOR * ring + (FACTOR - 1) * from_top


def ring_fits(layout: Layout, largest: int) -> bool:
    """Whether the ring field's type holds the dense numbers of rings up to `largest`."""
    dtype = layout.ring.dtype
    return dtype.is_floating_point or FACTOR * largest + FACTOR - 1 <= torch.iinfo(dtype).max


def merge(
    layout: Layout, records: Tensor, present: Tensor, ring: Tensor, predicted: Predicted | None
) -> tuple[Tensor, Tensor]:
    """Fill in `records` (N measured rows, then P spare), and give their order and which to keep.

    Kept rows come first in the order. They go by time, because deskewing consumers take the first
    and last points as the ends of the sweep; without a time field, measured points come first.
    """
    count = len(present)
    measured = records[:count]
    layout.ring.write(measured, ring)
    if layout.confidence:
        layout.confidence.write(measured, torch.ones_like(present))
    time = layout.time.read(measured) if layout.time else torch.zeros_like(present)
    key, keep = _sort_key(time), present

    if predicted is not None:
        new = records[count : count + len(predicted.keep)]
        torch.index_select(measured, 0, predicted.extends, out=new)
        for axis, values in zip(layout.xyz, predicted.xyz, strict=True):
            axis.write(new, values)
        for name, values in predicted.restated:
            layout.fields[name].write(new, values)
        layout.ring.write(new, predicted.ring)
        if layout.confidence:
            layout.confidence.write(new, predicted.confidence.clamp(max=BELOW_ONE))
        else:
            layout.fields["return_type"].write(new, torch.zeros_like(predicted.keep))
        clock = _clock(time, present, predicted) if layout.time else predicted.beside
        if layout.time:
            layout.time.write(new, _take(time, clock))
        key, keep = torch.cat([key, key.index_select(0, clock)]), torch.cat([keep, predicted.keep])
    return key.masked_fill(~keep, torch.iinfo(key.dtype).max).argsort(stable=True), keep


def _take(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, for unsigned types too."""
    signed = getattr(torch, f"int{8 * values.dtype.itemsize}")
    return values.view(signed).index_select(0, index).view(values.dtype)


def _sort_key(time: Tensor) -> Tensor:
    """Integers that order as the times do, below their type's maximum. They sort by radix."""
    if time.dtype == torch.bool:
        return time.to(torch.int8)
    if time.is_floating_point():
        bits = time.view(getattr(torch, f"int{8 * time.dtype.itemsize}"))
        key = bits ^ (bits >> (8 * time.dtype.itemsize - 1) & torch.iinfo(bits.dtype).max)
    else:
        key = time.long()
    return key.clamp(max=torch.iinfo(key.dtype).max - 1)


def _clock(time: Tensor, present: Tensor, predicted: Predicted) -> Tensor:
    """The measured point whose time each predicted one takes.

    Where a sweep's ends overlap, a column holds returns that are a whole turn apart. There the
    point that it extends says which end it belongs to.
    """
    time = time.double()
    span = time.where(present, -math.inf).max() - time.where(present, math.inf).min()
    apart = time.index_select(0, predicted.beside) - time.index_select(0, predicted.extends)
    return predicted.extends.where(apart.abs() > span / 2, predicted.beside)


def measured_only(points: Points, dense_rings: np.ndarray | None = None) -> Points:
    """The returns of a sweep in the output layout, on the CPU.

    Without `dense_rings`, the sweep's own rings are renumbered, in the direction that it shows.
    """
    layout = Layout(points.dtype)
    if not len(points):
        return np.empty(0, layout.dtype_out)
    records = layout.widen(torch.tensor(bytes_of(points)))
    xyz, present = read_returns(layout, records)
    ring = layout.ring.read(records).long()
    if dense_rings is not None:
        ring = torch.from_numpy(dense_rings)
    elif layout.has_ring and present.any() and ring_fits(layout, int(ring[present].max())):
        sine, numbers = (xyz[2] / xyz.square().sum(0).sqrt())[present], ring[present].float()
        ring = dense_ring(ring, from_top=bool(((numbers - numbers.mean()) * sine).sum() < 0))
    order, _ = merge(layout, records, present, ring, None)
    return as_points(layout, gather(layout, records, order[: int(present.sum())]))


def gather(layout: Layout, records: Tensor, order: Tensor) -> Tensor:
    """The rows in `order`, packed as (M, itemsize)."""
    return records[:, : layout.size_out].index_select(0, order)


def as_points(layout: Layout, packed: Tensor) -> Points:
    return packed.numpy().reshape(-1).view(layout.dtype_out)
