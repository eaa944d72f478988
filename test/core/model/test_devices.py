from dataclasses import replace

import numpy as np
import pytest
import torch

from srmamba_ros import Upsampler
from srmamba_ros.core import build_network
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.model import devices
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.simulation import simulate_sweep

CPU = torch.device("cpu")


@pytest.fixture
def gpu_without_kernels(monkeypatch):
    """A build of PyTorch that sees a GPU and cannot run on it."""
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU works")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_auto_falls_back_loudly_from_a_gpu_that_pytorch_cannot_use(gpu_without_kernels, caplog):
    assert devices.choose_device("auto") == CPU
    assert "running on the CPU" in caplog.text
    assert "kernels for this GPU" in caplog.text


def test_such_a_gpu_is_refused_when_it_is_named(gpu_without_kernels):
    with pytest.raises(ConfigurationError, match="cannot run on device 'cuda'"):
        devices.choose_device("cuda")


@pytest.fixture
def unusable_gpu(monkeypatch, tmp_path):
    """NVIDIA's driver is there, and PyTorch finds no device."""
    monkeypatch.setattr(devices, "GPU_FILES", [tmp_path])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.parametrize(("cuda", "cure"), [(None, "install a CUDA build"), ("13.0", "580")])
def test_a_gpu_that_pytorch_does_not_find_is_named_with_the_cure(
    unusable_gpu, monkeypatch, caplog, cuda, cure
):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    first_stage = Upsampler(scan_backend="triton").first_stage
    assert (first_stage.path, first_stage.scan_backend) == ("cpu", "numba")
    assert "has an NVIDIA GPU" in caplog.text
    assert cure in first_stage.why_not_gpu


def test_nothing_is_said_of_a_gpu_that_was_not_wanted(unusable_gpu, monkeypatch):
    assert devices.find_device("cpu") == (CPU, "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.find_device("auto") == (CPU, "")


def test_a_pytorch_that_cannot_tell_of_bf16_runs_in_fp32(monkeypatch):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert precision_of(Upsampler(device="cpu").checkpoint.network) == torch.float32


@pytest.fixture
def bf16(monkeypatch):
    """Any CPU computes in bf16, if slowly."""
    monkeypatch.setattr(devices, "has_bf16", lambda _: True)


def precision_of(network):
    return next(network.parameters()).dtype


def test_a_cpu_with_bf16_uses_it_and_gives_nearly_the_same_points(bf16):
    half, full = (Upsampler(device="cpu", half_precision=each) for each in (True, False))
    assert precision_of(half.checkpoint.network) == torch.bfloat16
    assert precision_of(full.checkpoint.network) == torch.float32
    assert half.scan_backend == "numba"
    sweep = simulate_sweep(replace(load_sensor("vlp16"), columns=512), 0, "street")
    dense, expected = half(sweep), full(sweep)
    assert len(dense) == pytest.approx(len(expected), rel=0.005)
    assert np.mean(distance_to(xyz_of(expected), xyz_of(dense)) < 0.01) > 0.98


def test_weights_that_bf16_would_spoil_stay_in_fp32(bf16, caplog):
    network = build_network("compact")
    with torch.no_grad():  # Two large terms that cancel.
        network.refine.bias[:2], network.out.weight[:, :2] = 1000, torch.tensor([1.0, -1.0])
        network.refine.bias[0] += 1
    assert precision_of(devices.place_network(network, CPU)) == torch.float32
    assert "running it in fp32" in caplog.text


def test_the_papers_networks_stay_in_fp32(bf16):
    network = devices.place_network(build_network("srmamba-narrow"), CPU)
    assert precision_of(network) == torch.float32
