"""Arrays of floats: NumPy's `.npy`, and `.bin`, which does not say what it holds."""

from typing import BinaryIO

import numpy as np

from srmamba_ros.core.cloud.fields import Points, find_field, xyz_of
from srmamba_ros.core.cloud.limits import require_within_limits
from srmamba_ros.core.cloud.sweep import MAX_WIDTH, as_sweep, column_names
from srmamba_ros.core.errors import CloudError
from srmamba_ros.io.bin_layout import find_layout, layout_name, parse_layout, rows_of
from srmamba_ros.io.columns import from_columns, usual_names, with_ring

_NUSCENES = np.dtype(("<f4", 5))
_REFLECTANCE_NAMES = ("reflectivity", "intensity")
"""An Ouster has both, and only the first is calibrated, from 0 to 255."""


def decode_npy(stream: BinaryIO) -> Points:
    """A structured array, or floats of shape (N, width), (rows, columns, width) or (width, N)."""
    try:
        # Mapped, so that the shape is checked before anything is read.
        array = np.lib.format.open_memmap(stream.name, "r")
    except Exception as error:  # NumPy evaluates the header as Python, which fails in many ways.
        raise CloudError(f"cut short, or not a .npy file of numbers: {error}") from error
    if titles := array.dtype.names:
        require_within_limits(array.size, array.nbytes)
        flat = array.reshape(-1)
        return from_columns(dict(zip(usual_names(titles), (flat[t] for t in titles), strict=True)))
    if array.ndim == 2 and len(array) <= MAX_WIDTH < array.shape[1]:
        array = array.T
    if array.ndim < 2 or not 3 <= array.shape[-1] <= MAX_WIDTH or array.dtype.kind != "f":
        raise CloudError(
            f"it holds {array.dtype} of shape {array.shape}, and a scan is floats with a row of "
            "x, y, z, … for each point"
        )
    width = array.shape[-1]
    return from_columns(dict(zip(column_names(width), array.reshape(-1, width).T, strict=True)))


def decode_bin(stream: BinaryIO, layout: str | None) -> Points:
    """`layout` is like `5xfloat32`. Without it, the values must show what it is."""
    content = stream.read()
    point = parse_layout(layout) if layout else find_layout(content)
    return _points_of(content, point)


def decode_nuscenes(stream: BinaryIO) -> Points:
    points = with_ring(_points_of(stream.read(), _NUSCENES), "field_4")
    if "ring" not in (points.dtype.names or ()):
        raise CloudError(
            "not a nuScenes scan: the fifth value of each point is not a ring number; "
            "give --bin-layout, such as 5xfloat32"
        )
    return points


def write_npy(stream: BinaryIO, points: Points, title: str) -> None:
    """The header has no room for a title, so it is a second array, which `np.load` passes over."""
    np.save(stream, points)
    np.save(stream, np.bytes_(f"# {title}\n".encode()))


def write_kitti(stream: BinaryIO, points: Points) -> None:
    """Float32 x, y, z and reflectance from 0 to 1, and no other field."""
    stream.write(np.column_stack([xyz_of(points), _reflectance(points)]).astype("<f4").data)


def _reflectance(points: Points) -> np.ndarray:
    """Drivers count to 255. Floats that stay within 1 are on KITTI's scale already."""
    name = find_field(points.dtype, _REFLECTANCE_NAMES)
    if name is None or points[name].ndim > 1:
        return np.zeros(len(points), np.float32)
    values = np.nan_to_num(points[name].astype(np.float32), posinf=0)
    is_scaled = points.dtype[name].kind == "f" and values.max(initial=0) <= 1
    return (values if is_scaled else values / 255).clip(0, 1)


def _points_of(content: bytes, point: np.dtype) -> Points:
    if len(content) % point.itemsize:
        raise CloudError(
            f"cut short: {len(content):,} bytes are no whole number of points of "
            f"{layout_name(point)}; if that is not their layout, give --bin-layout"
        )
    return as_sweep(rows_of(content, point)).copy()
