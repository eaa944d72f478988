"""Measured and new points as one cloud. Records are copied as bytes, so no measurement changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from srmamba_ros.core.cloud.fields import FACTOR, Points, has_return, norm, xyz_of
from srmamba_ros.core.cloud.layout import Layout, bytes_of, take

BELOW_ONE = 1 - 2**-24
Indices = NDArray[np.int64]


class NewPoints(NamedTuple):
    """P points, ring by ring in sweep order. Indices are into the measured returns."""

    xyz: NDArray[np.float32]
    """(3, P), in the cloud's frame."""
    ring: Indices
    confidence: NDArray[np.float32]
    extends: Indices
    """The return whose other fields it takes."""
    beside: Indices
    """The return of its column, whose time it takes."""
    own_fields: Sequence[tuple[str, np.ndarray]]
    """Fields that it does not take from another point, with their values."""


def read_returns(layout: Layout, points: Points) -> tuple[Points, NDArray[np.float32]]:
    """The slots that hold a return: as records for `merge`, and as coordinates (N, 3)."""
    xyz = xyz_of(points)
    present = np.flatnonzero(has_return(xyz))
    return layout.widened(take(points, present)), xyz.take(present, axis=0)


def rings_of(layout: Layout, records: Points) -> Indices:
    with np.errstate(invalid="ignore"):
        return records[layout.ring].astype(np.int64)


def dense_ring(ring: Indices, from_top: bool) -> Indices:
    """A measured beam's number among the dense beams."""
    return FACTOR * ring + (FACTOR - 1) * from_top


def ring_fits(layout: Layout, largest: int) -> bool:
    """Whether the ring field's type holds the dense numbers of rings up to `largest`."""
    dtype = layout.dtype_out[layout.ring].base
    return dtype.kind == "f" or FACTOR * largest + FACTOR - 1 <= np.iinfo(dtype).max


def merge(layout: Layout, measured: Points, ring: Indices, new: NewPoints | None = None) -> Points:
    """`measured` is from `read_returns`, and `ring` holds its dense rings.

    Points go by time, because deskewing consumers take the first and last points as the ends of
    the sweep. Without a time field, measured points come first.
    """
    count, clock = len(measured), np.arange(len(measured))
    cloud = take(measured, clock if new is None else np.concatenate([clock, new.extends]))
    cloud[layout.ring][:count] = ring
    if layout.confidence:
        cloud[layout.confidence][:count] = 1
    if new is not None:
        added = cloud[count:]
        for name, values in (*zip("xyz", new.xyz, strict=True), *new.own_fields):
            added[name] = values
        added[layout.ring] = new.ring
        if layout.confidence:
            added[layout.confidence] = np.minimum(new.confidence, BELOW_ONE)
        else:
            added["return_type"] = 0
    if layout.time and count:
        time = measured[layout.time].copy()
        if new is not None:
            clock = np.concatenate([clock, _clock(time, new)])
            cloud[layout.time] = time[clock]
        times, rank = np.unique(time, return_inverse=True)
        # NumPy sorts integers of up to 16 bits by radix.
        order = rank.astype(np.min_scalar_type(len(times)))[clock].argsort(kind="stable")
        cloud = take(cloud, order)
    return bytes_of(cloud).reshape(-1).view(layout.dtype_out)


def _clock(time: np.ndarray, new: NewPoints) -> Indices:
    """The measured return whose time each new point takes.

    Where a sweep's ends overlap, a column holds returns that are a whole turn apart. There the
    return that it extends says which end it belongs to.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        time = time.astype(np.float64)
        is_apart = np.abs(time[new.beside] - time[new.extends]) > np.ptp(time) / 2
    return np.where(is_apart, new.extends, new.beside)


def measured_only(points: Points, dense_rings: Indices | None = None) -> Points:
    """The returns of a sweep in the output layout.

    Without `dense_rings`, the sweep's own rings are renumbered, in the direction that it shows.
    """
    layout = Layout(points.dtype)
    records, xyz = read_returns(layout, points)
    ring = rings_of(layout, records)
    if dense_rings is not None:
        ring = dense_rings[has_return(xyz_of(points))]
    elif layout.has_ring and len(ring) and ring_fits(layout, int(ring.max())):
        sine = xyz[:, 2] / norm(xyz)
        ring = dense_ring(ring, from_top=bool(((ring - ring.mean()) * sine).sum() < 0))
    return merge(layout, records, ring)
