"""Consecutive sweeps of a recording, each aligned with those that follow it."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

import torch

from srmamba_ros.core.fusion import fusing
from srmamba_ros.core.memory.alignment import FROM_A_GUESS, FROM_STEPS, align, samples_of
from srmamba_ros.core.memory.motion import Motion
from srmamba_ros.core.memory.search import search_step
from srmamba_ros.core.memory.view import View, find_seam_rad
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_dense

_STEP = FROM_A_GUESS._replace(scales_m=((0.4,), (0.2,), (0.1,), (0.05,)))
"""A reference can afford to pair points and planes anew at each step."""
_WINDOW = FROM_STEPS._replace(scales_m=_STEP.scales_m)
"""Each step has held, but ten of them add up to a rougher guess than memory has."""


class Stop(NamedTuple):
    """One sweep of a drive."""

    name: str
    sweep: DenseSweep
    view: View
    step: Motion | None
    """To the frame of the sweep before, if it could be aligned with that."""


class Window(NamedTuple):
    first: Stop
    later: list[tuple[View, Motion]]
    """Those of the sweeps after it that could be aligned with it."""
    length: int
    """How many were tried."""


def windows(sweeps: Iterable[tuple[str, DenseSweep]], length: int) -> Iterator[Window]:
    """Each sweep that has `length` after it, or the first alone of a shorter drive."""
    stops: deque[Stop] = deque(maxlen=length + 1)
    for name, sweep in sweeps:
        seam_rad = find_seam_rad(sweep.points, sweep.sensor.pose)
        view = View.of(project_dense(sweep).image, sweep.sensor, seam_rad)
        stops.append(Stop(name, sweep, view, _step(view, stops[-1]) if stops else None))
        if len(stops) > length:
            yield _window(*stops)
    if 1 < len(stops) <= length:
        yield _window(*stops)


@fusing()
def _step(view: View, before: Stop) -> Motion | None:
    if before.step is not None:
        motion, fit, _ = align(samples_of(view)[:, None], before.step, before.view, _STEP)
        if fit:
            return motion.as_guess()
    return search_step(view, before.view)


@fusing()
def _window(first: Stop, *later: Stop) -> Window:
    steps = []
    for stop in later:
        if stop.step is None:
            break
        steps.append(stop.step)
    if not steps:
        return Window(first, [], len(later))
    views = [stop.view for stop in later[: len(steps)]]
    poses = torch.cat(list(accumulate((step.pose for step in steps), torch.matmul)))
    guess = Motion.travelling(poses, steps[0].travel_m)
    samples = torch.stack([samples_of(view) for view in views], dim=1)
    motion, fit, _ = align(samples, guess, first.view, effort=_WINDOW)
    aligned = [(v, motion.only([i])) for i, v in enumerate(views) if fit[i]]
    return Window(first, aligned, len(later))
