"""What a point of a `.bin` file is. The file does not say, so the user or its values must."""

import re

import numpy as np

from srmamba_ros.core.cloud.fields import NO_RETURN_M
from srmamba_ros.core.cloud.sweep import MAX_WIDTH
from srmamba_ros.core.errors import CloudError, ConfigurationError

_KITTI = np.dtype(("<f4", 4))
_WIDTHS = range(3, 7)
"""Narrowest first, since a sweep also looks right at twice its width."""
_PADDED_WIDTHS = range(7, MAX_WIDTH + 1)
"""Such points are mostly a C++ struct, whose fourth value need not be the intensity."""
_PERIODS = range(2, MAX_WIDTH // 4 + 1)
"""How many of KITTI's points a wider one may be mistaken for."""
_PAIRS = 1000
_MIN_PAIRS = 50
_NEXT_RAD = np.radians(15)
"""Successive points of a sweep lie closer than this in azimuth, even with staggered beams."""
_MIN_ORDERED = 0.8
"""The share of such points in the right layout. A wrong one gives half at most."""
_ABSURD_M = 1e9
"""No coordinate is so large, but half of a double, read as a float, often is."""
_MIN_SAMPLE, _MAX_SAMPLE = 100, 1000
_MAX_SIGN_SPREAD = 0.7
"""Of mean signs, from −1 to 1. It is five standard deviations for two of the smallest samples."""


def parse_layout(layout: str) -> np.dtype:
    match = re.fullmatch(r"(\d\d?)x(float32|float64)", layout)
    if not match or not 3 <= int(match[1]) <= MAX_WIDTH:
        raise ConfigurationError(
            f"--bin-layout is the number of values in a point, from 3, and their type, such as "
            f"5xfloat32 or 3xfloat64; got {layout!r}"
        )
    return np.dtype((np.dtype(match[2]).newbyteorder("<"), int(match[1])))


def layout_name(point: np.dtype) -> str:
    return f"{point.shape[0]}x{point.base}"


def rows_of(content: bytes, point: np.dtype) -> np.ndarray:
    return np.frombuffer(content, point, len(content) // point.itemsize)


def find_layout(content: bytes) -> np.dtype:
    """Raises CloudError unless the values leave no doubt."""
    with np.errstate(all="ignore"):
        if (point := _ordered_layout(content, "<f4", _WIDTHS)) is not None:
            return point
        if _may_be_kitti(rows_of(content, _KITTI)):
            return _KITTI
        # Before doubles, which pairs of floats can look like.
        if (point := _ordered_layout(content, "<f4", _PADDED_WIDTHS)) is not None:
            raise _doubt_about(point)
        if (point := _ordered_layout(content, "<f8", _WIDTHS)) is not None:
            return point
        if (point := _ordered_layout(content, "<f8", _PADDED_WIDTHS)) is not None:
            raise _doubt_about(point)
    raise CloudError(
        "its values are not KITTI's x, y, z and intensity in float32, and their order does not "
        "show what they are; give --bin-layout, such as 3xfloat32, 5xfloat32 or 4xfloat64"
    )


def _doubt_about(point: np.dtype) -> CloudError:
    return CloudError(
        f"its points seem to have {point.shape[0]} values, not KITTI's x, y, z and intensity, as "
        "when PCL's padded points are dumped from memory; save it as PCD, which names its fields, "
        f"or give --bin-layout {layout_name(point)}, which takes the fourth value for the intensity"
    )


def _ordered_layout(content: bytes, kind: str, widths: range) -> np.dtype | None:
    points = (np.dtype((kind, width)) for width in widths)
    return next((point for point in points if _in_sweep_order(rows_of(content, point))), None)


def _in_sweep_order(rows: np.ndarray) -> bool:
    """Whether each point is beside the next, as it is by ring or by firing. Wrong rows jump."""
    step = max(1, len(rows) // _PAIRS)
    pairs = np.stack([rows[:-1:step, :2], rows[1::step, :2]]).astype(np.float64)
    x, y = pairs[..., 0], pairs[..., 1]
    # A filler for no return is one number throughout, and so looks the same in any layout.
    # Zero padding puts every row on one axis.
    usable = ((np.hypot(x, y) > NO_RETURN_M) & (x != y) & (x * y != 0)).all(axis=0)
    first, second = (x + 1j * y)[:, usable]
    beside = (np.abs(np.angle(first / second)) < _NEXT_RAD) & (np.abs(first) < _ABSURD_M)
    return len(beside) >= _MIN_PAIRS and beside.mean() >= _MIN_ORDERED


def _may_be_kitti(rows: np.ndarray) -> bool:
    """For rows in no plain order: each must be a whole point, whose last value is an intensity."""
    x, _, _, intensity = rows.T
    if (intensity < 0).any() or (np.abs(x) > _ABSURD_M).sum() > len(x) / 100:
        return False
    # Widely staggered beams also take turns, but then each of them traces the sweep.
    return not any(_take_turns(rows, period) for period in _PERIODS) or any(
        all(_in_sweep_order(rows[start::period]) for start in range(period)) for period in _PERIODS
    )


def _take_turns(rows: np.ndarray, period: int) -> bool:
    """Whether a row's values depend on its place in a group, as the parts of a wider point do."""
    groups = rows[: len(rows) // period * period].reshape(-1, period, rows.shape[1])
    if len(groups) < _MIN_SAMPLE:
        return False
    groups = np.nan_to_num(groups[:: max(1, len(groups) // _MAX_SAMPLE)]).astype(np.float64)
    sides = np.sign(groups - np.median(groups, axis=(0, 1))).mean(axis=0)
    return bool(np.ptp(sides, axis=0).max() > _MAX_SIGN_SPREAD)
