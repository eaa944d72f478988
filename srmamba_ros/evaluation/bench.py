"""Timings of the pipeline, the networks and the scan, beside what the machine can do."""

import platform
import resource
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.model.devices import choose_backend, place_network
from srmamba_ros.core.model.graphs import capture, compiled
from srmamba_ros.core.model.network import build_network
from srmamba_ros.core.model.scan import BACKENDS, load_scan
from srmamba_ros.core.model.unet import VSSBlock
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.upsampler import Upsampler
from srmamba_ros.simulation import simulate_drive

STAGE_SHAPES = [(16, 256, 96), (8, 128, 192), (4, 64, 384), (2, 32, 768)]
"""H, W and C of the four stages of the paper's networks, for a 16×1024 input."""
DRIVE_SWEEPS = 40
"""Memory fills again after each lap, so most of a lap must come after that."""


def percentiles(times_ms: list[float]) -> dict[str, float]:
    return {f"p{q}_ms": float(np.percentile(times_ms, q)) for q in (50, 90, 99)}


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """Milliseconds for each call, after a warm-up."""
    for _ in range(3):
        call()
    times_ms: list[float] = []
    end = time.perf_counter() + seconds
    while len(times_ms) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times_ms.append((time.perf_counter() - start) * 1e3)
    return times_ms


def time_on_device(
    work: Callable[[], object], device: torch.device, seconds: float, together: int = 1
) -> list[float]:
    """On CUDA the work is replayed as a graph, as it is served, `together` times for each wait."""
    if device.type == "cpu":
        return time_calls(work, seconds)
    graph, _ = capture(lambda: [work() for _ in range(together)])

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return [ms / together for ms in time_calls(replay, seconds)]


def machine(device: torch.device) -> dict[str, Any]:
    """The device, and its rates for a matrix product and for a copy (bytes read plus written)."""
    on_gpu = device.type == "cuda"
    size, dtype = (4096, torch.float16) if on_gpu else (1024, torch.float32)
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    source, copy = torch.rand(2, 2**25, device=device)
    product_ms = np.median(time_on_device(lambda: matrix @ matrix, device, 0.3, 4))
    copy_ms = np.median(time_on_device(lambda: copy.copy_(source), device, 0.3, 4))
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else platform.machine(),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "matmul_gflops": 2 * size**3 / product_ms / 1e6,
        "copy_gb_s": 2 * source.nbytes / copy_ms / 1e6,
    }


def bench_pipeline(beams: int, columns: int, seconds: float, settings: Settings) -> dict[str, Any]:
    """Points in to points out, on a simulated drive."""
    elevation = np.radians(np.linspace(-15, 15, beams))
    sensor = replace(Sensor("bench", elevation, np.zeros(beams), np.zeros(beams)), columns=columns)
    sweeps = list(simulate_drive(sensor, DRIVE_SWEEPS))
    start = time.perf_counter()
    upsampler = Upsampler(**asdict(settings))
    loaded = time.perf_counter()
    on_gpu = upsampler.device != "cpu"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(upsampler.device)
    upsampler(max(sweeps, key=len))
    prepared = time.perf_counter()
    stages: list[dict[str, float]] = []
    endless = cycle(sweeps)
    for sweep in islice(endless, upsampler.settings.memory_sweeps):
        upsampler(sweep)
    times_ms = time_calls(
        lambda: stages.append(upsampler.answer(Sweep.of(next(endless))).stage_ms),
        seconds,
    )
    figures = {
        "path": upsampler.first_stage.path,
        "scan_backend": upsampler.scan_backend,
        "precision": str(next(upsampler.first_stage.placed_network().parameters()).dtype),
        "points_in": len(sweeps[0]),
        "points_out": len(upsampler(sweeps[0])),
        **percentiles(times_ms),
        **{
            f"{name}_ms": float(np.median([run.get(name, 0) for run in stages]))
            for name in max(stages, key=len)
        },
        "load_s": loaded - start,
        "prepare_s": prepared - loaded,
        "peak_resident_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    if on_gpu:
        figures["peak_tensors_mb"] = torch.cuda.max_memory_allocated(upsampler.device) / 2**20
    upsampler.close()
    return figures


@torch.inference_mode()
def bench_network(
    preset: str, beams: int, columns: int, seconds: float, settings: Settings
) -> dict[str, Any]:
    """A preset's network alone, with random weights, in the precision in which it is served."""
    device = torch.device(settings.device)
    network = place_network(build_network(preset), device, settings.half_precision)
    backend = choose_backend(network, settings.scan_backend)
    example = network.example(beams, columns)
    run = compiled(network) if settings.compile and device.type == "cuda" else network
    times_ms = time_on_device(lambda: run(example), device, seconds)
    return {"scan_backend": backend, **percentiles(times_ms)}


def _scan_once(backend: str, inputs: list[Tensor], backward: bool) -> None:
    with torch.set_grad_enabled(backward):
        y = load_scan(backend)(*inputs)
        if backward:
            torch.autograd.grad(y, inputs, y.detach())


def bench_scan(seconds: float, device: torch.device) -> dict[str, dict[str, float]]:
    """Median microseconds of SS2D alone, on each back end that is installed."""
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    rows: dict[str, dict[str, float]] = {}
    for height, width, channels in STAGE_SHAPES:
        block = VSSBlock(channels).to(device)
        shapes = [(channels,), block.x_proj.shape[:2]]
        inputs = [torch.randn(1, height, width, *s, device=device, dtype=dtype) for s in shapes]
        inputs += [block.dt_proj, block.dt_bias, block.a_log, block.d_skip]
        inputs = [tensor.requires_grad_() for tensor in inputs]
        row = rows[f"{height}x{width}x{channels}"] = {}
        for backend in BACKENDS[device.type]:
            try:
                load_scan(backend)
            except ImportError:
                continue
            for name, backward in ((f"{backend}_us", False), (f"{backend}_with_backward_us", True)):
                work = partial(_scan_once, backend, inputs, backward)
                row[name] = 1e3 * float(np.median(time_on_device(work, device, seconds / 24, 10)))
    return rows
