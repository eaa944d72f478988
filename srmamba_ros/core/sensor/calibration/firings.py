"""Firings that are unevenly spaced in azimuth, in a pattern that repeats.

A packet gives one azimuth for a block of several firings, and the driver interpolates the others.
Some drivers misplace them: a Helios-16P's steps may be 0.1° and 0.3° by turns, for 0.2° columns.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from srmamba_ros.core.sensor.calibration.columns import SAME_RAY_RAD, firing_order
from srmamba_ros.core.sensor.calibration.cones import Floats, Indices, Returns

_BLOCK_FIRINGS = (2, 4)
"""A block of 32 returns holds two firings of 16 beams, or four of 8."""
_ALIKE = 0.15
_MIN_LEAD = 0.25
"""The share by which more steps resemble the one a block later than the next one."""
_ECHO_RANGE_RATIO = 0.1
"""Over a step between two copies of one echo, the range changes less than this of the usual."""


def evenly_spaced(returns: Returns, beam: Indices) -> tuple[Returns, Indices]:
    """The returns at the azimuths of their columns, if the steps repeat a pattern, else as given.

    Any block's worth of successive firings has the mean azimuth of its columns, wherever in the
    pattern it starts. Returns just before a drop-out have no such mean, and are left out.
    """
    order = firing_order(returns, beam)
    order = order[np.abs(np.diff(returns.azimuth_rad[order], prepend=np.inf)) > SAME_RAY_RAD]
    azimuth_rad = returns.azimuth_rad[order]
    steps = -np.diff(azimuth_rad)
    firings = _pattern_length(steps)
    if firings == 1:
        return returns, beam
    blocks = sliding_window_view(azimuth_rad, firings + 1)
    spans = blocks[:, 0] - blocks[:, -1]
    span = np.median(spans[:-1][_recur(steps, firings)])
    if _are_split_by_echoes(steps, returns.range_m[order]):
        first_copies = order[1:][steps > span / firings]
        return returns[first_copies], beam[first_copies]
    whole = np.flatnonzero(np.abs(spans - span) < _ALIKE * span / 2)
    column_rad = blocks[whole, :-1].mean(axis=1) + span / firings * (firings - 1) / 2
    return replace(returns[order[whole]], azimuth_rad=column_rad), beam[order[whole]]


def _pattern_length(steps: Floats) -> int:
    if len(steps) < 4 * max(_BLOCK_FIRINGS):
        return 1
    needed = _recur(steps, 1).mean() + _MIN_LEAD
    return next((n for n in _BLOCK_FIRINGS if _recur(steps, n).mean() > needed), 1)


def _recur(steps: Floats, lag: int) -> np.ndarray:
    """Which steps are like the one `lag` later."""
    return np.abs(steps[lag:] - steps[:-lag]) < _ALIKE * steps[:-lag]


def _are_split_by_echoes(steps: Floats, range_m: Floats) -> bool:
    """In dual-return mode, a driver may give most echoes twice, at two azimuths of one column."""
    change_m = np.abs(np.diff(range_m))[np.argsort(np.abs(steps))]
    shorter, longer = map(np.median, np.array_split(change_m, 2))
    return bool(shorter < _ECHO_RANGE_RATIO * longer)
