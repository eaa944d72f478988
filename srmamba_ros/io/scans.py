"""Files that hold one sweep, in any format."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.recfunctions import repack_fields

from srmamba_ros.core.atomic import staged
from srmamba_ros.core.cloud.fields import Points, find_field, has_return, norm, xyz_of
from srmamba_ros.core.cloud.limits import MAX_BYTES, MAX_HEADER_BYTES
from srmamba_ros.core.cloud.sweep import as_sweep
from srmamba_ros.core.errors import CalibrationError, CloudError, ConfigurationError
from srmamba_ros.io import BIN_LAYOUT_VARIABLE
from srmamba_ros.io.arrays import decode_bin, decode_npy, decode_nuscenes, write_kitti, write_npy
from srmamba_ros.io.names import numeric_order
from srmamba_ros.io.pcd import AT_ORIGIN, decode_pcd, pcd_viewpoint, write_pcd
from srmamba_ros.io.ply import decode_ply, write_ply
from srmamba_ros.io.text import decode_text

SCAN_ONLY_SUFFIXES = (".pcd.bin", ".pcd", ".bin")
SUFFIXES = (*SCAN_ONLY_SUFFIXES, ".ply", ".npy", ".csv", ".txt", ".xyz")
"""Data sets also keep maps, labels, poses and notes under the last five."""
WRITTEN_SUFFIXES = (".pcd", ".ply", ".bin", ".npy")

_DECODERS = {
    **{".pcd": decode_pcd, ".pcd.bin": decode_nuscenes, ".ply": decode_ply, ".npy": decode_npy},
    **{".csv": decode_text, ".txt": decode_text, ".xyz": decode_text},
}
_USUAL_RANGE_M = 10
"""What a file's median range is scaled to, before its rings are looked for."""


def scan_suffix(path: Path) -> str | None:
    """Which of `SUFFIXES` the name ends in, in any case."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


def scan_like_files(folder: str | Path) -> list[Path]:
    """Every file under a folder that is named like a scan, but for hidden ones."""
    files = (
        path
        for path in Path(folder).rglob("*")
        if scan_suffix(path)
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return sorted(files, key=numeric_order)


def list_scans(folder: str | Path) -> list[Path]:
    """The scans under a folder, in order, without the poses, labels, maps and notes among them.

    Files whose names differ only in their numbers are judged together, by a few of them. So a
    damaged scan is still listed with its drive, and a long drive is not read twice.
    """
    scans, series = [], defaultdict(list)
    for path in scan_like_files(folder):
        if scan_suffix(path) in SCAN_ONLY_SUFFIXES:
            scans.append(path)
        else:
            series[path.parent, re.sub(r"[^\W_]*\d[^\W_]*", "0", path.name)].append(path)
    for paths in series.values():
        if any(map(_holds_rings, dict.fromkeys([paths[len(paths) // 2], paths[0], paths[-1]]))):
            scans += paths
    return sorted(scans, key=numeric_order)


def read_scan(path: str | Path, bin_layout: str | None = None) -> Points:
    """The sweep in a file, in the file's order, slots with no return included.

    `bin_layout`, such as `5xfloat32`, says what a `.bin` file holds.
    """
    path = Path(path)
    suffix = scan_suffix(path)
    if suffix is None:
        raise CloudError(f"{path}: a scan file's name ends in {', '.join(SUFFIXES)}")
    bin_layout = bin_layout or os.environ.get(BIN_LAYOUT_VARIABLE)
    with _opened(path) as stream:
        if suffix == ".bin" or (suffix == ".pcd.bin" and bin_layout):
            return decode_bin(stream, bin_layout)
        return _DECODERS[suffix](stream)


def read_viewpoint(path: Path) -> str:
    """A PCD file's VIEWPOINT. Other formats have none."""
    if scan_suffix(path) != ".pcd":
        return AT_ORIGIN
    with _opened(path) as stream:
        return pcd_viewpoint(stream)


def write_scan(
    path: str | Path, points: Points, title: str = ".PCD v0.7", viewpoint: str = AT_ORIGIN
) -> None:
    """Write a `.ply`, a `.npy` or KITTI's `.bin` by the name, and binary PCD under any other.

    It replaces `path` only once it is whole. `title` is its first comment; a `.bin` has none.
    """
    path = Path(path)
    require_writable_name(path)
    suffix = scan_suffix(path)
    packed = np.ascontiguousarray(points, repack_fields(points.dtype).newbyteorder("<"))
    with staged(path) as draft, draft.open("wb") as stream:
        if suffix == ".ply":
            write_ply(stream, packed, [title, f"VIEWPOINT {viewpoint}"])
        elif suffix == ".npy":
            write_npy(stream, packed, title)
        elif suffix == ".bin":
            write_kitti(stream, packed)
        else:
            write_pcd(stream, packed, title, viewpoint)


def require_writable_name(path: Path) -> None:
    if scan_suffix(path) == ".pcd.bin":
        raise ConfigurationError(
            f"cannot write {path}: a .pcd.bin file is read as nuScenes' five values a point; end "
            "the name in .bin alone, for KITTI's four"
        )


def _holds_rings(path: Path) -> bool:
    """At any scale, so that a scan in the wrong unit is listed, and then refused by name."""
    from srmamba_ros.core.sensor.calibration import calibrate

    try:
        points = read_scan(path)
        if find_field(points.dtype, ("ring", "laser_id")):
            return True
        xyz = xyz_of(points)
        xyz = xyz[has_return(xyz)]
        calibrate(as_sweep(xyz * (_USUAL_RANGE_M / np.median(norm(xyz))) if len(xyz) else xyz))
    except (CloudError, CalibrationError, OSError):
        return False
    return True


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """A file that is small enough to be one sweep. Errors in reading it gain its name."""
    try:
        size = path.stat().st_size
        if not path.is_file():  # A pipe or a device has no size, and may have no end.
            raise CloudError("not a regular file")
        if size > MAX_BYTES + MAX_HEADER_BYTES:
            raise CloudError(f"{size:,} bytes are more than a sweep holds, at most {MAX_BYTES:,}")
        with path.open("rb") as stream:
            yield stream
    except CloudError as error:
        raise CloudError(f"{path}: {error}") from error
