"""The byte layout of points in and out."""

from typing import Any

import numpy as np

from srmamba_ros.core.cloud.fields import RING_NAMES, TIME_NAMES, Points, find_field

AUTOWARE_FIELDS = (
    *("x", "y", "z", "intensity", "return_type"),
    *("channel", "azimuth", "elevation", "distance", "time_stamp"),
)


class Layout:
    """The input's fields where they were, then `ring` if there was none, then `confidence`."""

    def __init__(self, dtype: np.dtype) -> None:
        assert dtype.names is not None
        assert dtype.fields is not None
        ring = find_field(dtype, RING_NAMES)
        added: list[tuple[str, np.dtype]] = [] if ring else [("ring", np.dtype("<u2"))]
        self.is_autoware = dtype.names == AUTOWARE_FIELDS
        if not self.is_autoware:
            # A field of that name in the input is the driver's, and is kept as it is.
            name = "confidence"
            while name in dtype.names:
                name = f"srmamba_{name}"
            added.append((name, np.dtype("<f4")))
        fields: dict[str, Any] = {name: dtype.fields[name][:2] for name in dtype.names}
        size = dtype.itemsize
        for name, kind in added:
            size += -size % kind.itemsize
            fields[name] = (kind, size)
            size += kind.itemsize
        self.dtype_out = _dtype_of(fields, size)
        scalars = {name: (_scalar_of(kind), offset) for name, (kind, offset) in fields.items()}
        self._scalars = _dtype_of(scalars, size)
        self.ring, self.has_ring = ring or "ring", ring is not None
        time = find_field(dtype, TIME_NAMES)
        self.time = time if time and dtype[time].base.kind in "iuf" else None
        self.has_intensity = "intensity" in fields and fields["intensity"][0].kind in "iuf"
        self.confidence = None if self.is_autoware else added[-1][0]

    def widened(self, points: Points) -> Points:
        """A copy of input points, with zeros in the added fields, and each field as one number."""
        records = np.zeros(len(points), self._scalars)
        bytes_of(records)[:, : points.itemsize] = bytes_of(points)
        return records


def _dtype_of(fields: dict[str, Any], size: int) -> np.dtype:
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    )


def _scalar_of(kind: np.dtype) -> np.dtype:
    """An array's first value, but for the two halves of Isaac Sim's 64-bit time."""
    return np.dtype("<i8") if kind.shape == (2,) and kind.base == np.uint32 else kind.base


def bytes_of(points: Points) -> np.ndarray:
    """A sweep as (N, itemsize) bytes, padding included."""
    return points.view(np.uint8).reshape(len(points), points.dtype.itemsize)


def take(points: Points, index: np.ndarray) -> Points:
    """`points[index]`, but with the padding, and many times as fast."""
    return bytes_of(points).take(index, axis=0).reshape(-1).view(points.dtype)
