"""On a CUDA device: every path against the CPU, with no step down."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.model import graphs
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.simulation import simulate_drive

pytestmark = pytest.mark.cuda


@pytest.fixture(scope="module")
def drive():
    return list(simulate_drive(replace(load_sensor("vlp16"), columns=1800), 3))


@pytest.mark.parametrize("memory_sweeps", [0, 10])
@pytest.mark.parametrize(
    ("backend", "fuse"),
    [("triton", False), ("mamba_ssm", False), ("torch", False), ("triton", True)],
)
def test_a_graph_gives_the_cpu_result(drive, backend, fuse, memory_sweeps, caplog):
    pytest.importorskip(backend)
    gpu = Upsampler(device="cuda", scan_backend=backend, compile=fuse, memory_sweeps=memory_sweeps)
    cpu = Upsampler(device="cpu", half_precision=False, memory_sweeps=memory_sweeps)
    results = [gpu(sweep) for sweep in drive]  # Later sweeps must not overwrite earlier results.
    assert not caplog.text
    assert gpu.scan_backend == backend
    assert gpu.first_stage.path == ("cuda compile" if fuse else "cuda graph")
    for sweep, dense in zip(drive, results, strict=True):
        expected = cpu(sweep)
        assert len(dense) == pytest.approx(len(expected), rel=0.005)
        assert np.mean(distance_to(xyz_of(expected), xyz_of(dense)) < 0.005) > 0.95


def test_a_capture_that_fails_half_way_leaves_the_device_usable():
    ones, stream = torch.ones(4, device="cuda"), torch.cuda.current_stream()
    with pytest.raises(RuntimeError):
        graphs.capture(lambda: (ones + 1).sum().item())
    assert torch.cuda.current_stream() == stream
    assert (ones + 1).sum().item() == 8


def test_closing_frees_the_device_without_the_collector(drive):
    allocated = []
    gc.disable()
    try:
        for _ in range(3):
            upsampler = Upsampler(device="cuda")
            upsampler(drive[0])
            upsampler.close()
            allocated.append(torch.cuda.memory_allocated())
    finally:
        gc.enable()
    assert allocated[2] <= allocated[0]
