"""The pure step from a sweep to its dense cloud: directly, or as CUDA graphs.

An engine keeps nothing of a sweep, so running one twice gives the same result and does no harm.
"""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.cloud.layout import bytes_of
from srmamba_ros.core.cloud.merge import as_points, gather
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import InferenceError
from srmamba_ros.core.fusion import fusing
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.memory.past import Past, Recalled
from srmamba_ros.core.memory.recall import Memory
from srmamba_ros.core.memory.view import View, find_seam_rad
from srmamba_ros.core.model.devices import on_device
from srmamba_ros.core.model.graphs import Graphs, Run, directly
from srmamba_ros.core.pipeline import Pipeline, Seen
from srmamba_ros.core.sensor.fit import Fit


class Result(NamedTuple):
    points: Points
    fit: Fit
    stage_ms: dict[str, float]
    memory: Memory = Memory()
    """With this sweep in it."""


Engine = Callable[[Sweep, float, Memory], Result]
"""From a sweep, `min_confidence` and the memory of the sweeps before."""


def engine_for(pipeline: Pipeline) -> Engine:
    return GraphEngine(pipeline) if pipeline.device.type == "cuda" else DirectEngine(pipeline)


class Stopwatch:
    def __init__(self) -> None:
        self.stage_ms: dict[str, float] = {}
        self._since = time.perf_counter()

    def __call__(self, stage: str) -> None:
        now = time.perf_counter()
        self.stage_ms[stage], self._since = (now - self._since) * 1e3, now


class DirectEngine:
    """Formulas are fused only beside the `numba` scan, whose compiler and threads they share."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._fuses = pipeline, pipeline.settings.scan_backend == "numba"

    @torch.inference_mode()
    def __call__(self, sweep: Sweep, min_confidence: float, memory: Memory) -> Result:
        with fusing(self._fuses):
            return self._densify(sweep, min_confidence, memory)

    def _densify(self, sweep: Sweep, min_confidence: float, memory: Memory) -> Result:
        done, pipeline = Stopwatch(), self._pipeline
        seen = pipeline.see(torch.tensor(bytes_of(sweep.points)), len(sweep.points))
        sector, past = Sector.with_returns(seen.projection.image.range_m), None
        done("project")
        if room := pipeline.settings.memory_sweeps:
            past, memory = memory.recall(sweep, _view_of(pipeline, sweep, seen), sector, room)
            done("align")
        least = torch.tensor(min_confidence)
        records, order, counts = pipeline.densify(seen, least, sector, past, done)
        kept, fit = _checked(counts)
        dense = as_points(pipeline.layout, gather(pipeline.layout, records, order[:kept]))
        done("merge")
        return Result(dense, fit, done.stage_ms, memory)


class GraphEngine:
    """Without memory a sweep is one graph. With it, the host reads the alignment in between."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._raw = pipeline, torch.empty(0)

    @torch.inference_mode()
    def __call__(self, sweep: Sweep, min_confidence: float, memory: Memory) -> Result:
        done, pipeline, points = Stopwatch(), self._pipeline, sweep.points
        if is_new := len(points) > len(self._raw):
            self._make_room(points)
        self._raw.numpy()[: len(points)] = bytes_of(points)
        raw, count, least = self._raw, torch.tensor(len(points)), torch.tensor(min_confidence)
        done("stage")
        with on_device(pipeline.device):
            if room := pipeline.settings.memory_sweeps:
                seen = self._run(pipeline.see, raw, count)
                view = _view_of(pipeline, sweep, seen, self._run)
                if is_new:
                    self._rehearse(seen, view, least)
                past, memory = memory.recall(sweep, view, pipeline.whole, room, self._run)
                done("align")
                packed, counts = self._run(_packed, pipeline, seen, least, past)
            else:
                packed, counts = self._run(_packed_at_once, pipeline, raw, count, least)
            kept, fit = _checked(counts)
            # The result owns this block, which PyTorch reuses once the result is dropped.
            dense = _pinned(packed.shape)[:kept].copy_(packed[:kept])
        done("graph")
        return Result(as_points(pipeline.layout, dense), fit, done.stage_ms, memory)

    def _rehearse(self, seen: Seen, view: View, min_confidence: Tensor) -> None:
        """With the sweep as its own past, so that no later one waits for a graph's capture."""
        pipeline = self._pipeline
        past = Past(pipeline.settings.memory_sweeps).with_sweep(view, self._run)
        past._replace(step=torch.zeros(1, 6)).aligned_with(view, run=self._run)
        self._run(_packed, pipeline, seen, min_confidence, past.recalled(view, pipeline.whole))

    def _make_room(self, points: Points) -> None:
        """For every ray to return as often as in this sweep, over a little more than a turn."""
        rays = math.prod(self._pipeline.projector.shape)
        capacity = int(1.1 * max(len(points), rays * round(len(points) / rays + 0.4), rays))
        self._run = Graphs(self._pipeline.device, self._pipeline.settings.compile)
        self._raw = _pinned((capacity, points.dtype.itemsize)).zero_()


def _view_of(pipeline: Pipeline, sweep: Sweep, seen: Seen, run: Run = directly) -> View:
    seam_rad = torch.tensor(find_seam_rad(sweep.points, pipeline.sensor.pose))
    return run(pipeline.view_of, seen.projection.image, seam_rad)


def _packed(
    pipeline: Pipeline, seen: Seen, min_confidence: Tensor, past: Recalled | None = None
) -> tuple[Tensor, Tensor]:
    records, order, counts = pipeline.densify(seen, min_confidence, pipeline.whole, past)
    return gather(pipeline.layout, records, order), counts


def _packed_at_once(
    pipeline: Pipeline, raw: Tensor, count: Tensor, min_confidence: Tensor
) -> tuple[Tensor, Tensor]:
    return _packed(pipeline, pipeline.see(raw, count), min_confidence)


def _pinned(shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=torch.uint8, pin_memory=True)


def _checked(counts: Tensor) -> tuple[int, Fit]:
    kept, overflowed, *fit = counts.tolist()
    if overflowed:
        raise InferenceError(
            "the network's output is not finite; on a GPU, these weights may exceed fp16, so set "
            "half_precision to false"
        )
    return kept, Fit(*fit)
