"""Where and how the network runs: the device, the precision and the scan back end."""

import logging
import os
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor

from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.core.model.network import Network, PaperNetwork
from srmamba_ros.core.model.scan import BACKENDS, backends_from
from srmamba_ros.core.model.unet import blocks_of, use_scan

log = logging.getLogger("srmamba_ros")
GPU_FILES = (Path("/dev/nvidiactl"), Path("/dev/nvhost-gpu"), Path("/dev/nvgpu"))
"""NVIDIA's driver makes one of these: the first on a PC, the others on a Jetson."""
TOLERANCES = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 5e-2}
"""How far a faster way to run the network may be from the reference, as a share of its output."""


def choose_device(name: str) -> torch.device:
    return find_device(name)[0]


def find_device(name: str) -> tuple[torch.device, str]:
    """The device, and why `auto` could not take this machine's GPU, if it has one."""
    if name != "auto":
        return _named_device(name), ""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_gpu = torch.cuda.is_available() or (any(map(Path.exists, GPU_FILES)) and not is_hidden)
    try:
        return _named_device("cuda" if has_gpu else "cpu"), ""
    except ConfigurationError as error:
        cause = f"this machine has an NVIDIA GPU, but {error}"
        log.warning("running on the CPU, which is far slower, because %s", cause)
        return torch.device("cpu"), cause


def _named_device(name: str) -> torch.device:
    kind, colon, index = name.partition(":")
    if kind not in BACKENDS or (colon and not index.isdigit()):
        raise ConfigurationError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if kind == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ConfigurationError(f"device {name!r} is not available: {_why_no_cuda()}")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise ConfigurationError(f"device {name!r} is not available: PyTorch sees {count} GPUs")
    device = torch.device("cuda", int(index or 0))
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        raise ConfigurationError(
            f"PyTorch {torch.__version__} cannot run on device {name!r} "
            f"({str(error).splitlines()[0]}); install a build that has kernels for this GPU"
        ) from error
    return device


def _why_no_cuda() -> str:
    if torch.version.cuda is None:
        return (
            f"PyTorch {torch.__version__} is built without CUDA; install a CUDA build, on a "
            "Jetson the one for its JetPack, or set device to cpu"
        )
    return (
        f"PyTorch {torch.__version__} needs a driver for CUDA {torch.version.cuda}, and finds "
        "none; update the NVIDIA driver (CUDA 13 needs 580 or later), install a PyTorch for the "
        "CUDA version that nvidia-smi shows, or set device to cpu"
    )


def has_bf16(device: torch.device) -> bool:
    """Whether the device computes in bf16 itself. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # JetPack's PyTorch lacks this function, as its processors lack AVX-512.
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def halve(network: Network, dtype: torch.dtype = torch.float16) -> None:
    """To 16 bits, but for the norms that take the scans' fp32 results."""
    network.to(dtype)
    for block in blocks_of(network):
        block.out_norm.float()


def place_network(network: Network, device: torch.device, half_precision: bool = True) -> Network:
    """Ready to serve: channels-last, and in 16 bits where those are faster.

    That is fp16 on a GPU, which a T4 has too, and bf16 on a CPU that computes in it.
    """
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    network.eval().requires_grad_(False)
    if half_precision and device.type == "cuda":
        halve(network)
    elif half_precision and has_bf16(device) and _bears_bf16(network):
        halve(network, torch.bfloat16)
    return network


def _bears_bf16(network: Network) -> bool:
    # Range itself flows through the paper's networks, and bf16 would round it to decimetres.
    if isinstance(network, PaperNetwork):
        return False
    halved, example = deepcopy(network), network.example(16, 256)
    halve(halved, torch.bfloat16)
    error = _error_of(halved(example), network(example))
    if not (is_close := error < TOLERANCES[torch.bfloat16]):
        log.warning("in bf16 the network is off by %.2g; running it in fp32", error)
    return is_close


def _error_of(output: Tensor, expected: Tensor) -> float:
    return float((output.float() - expected).norm() / expected.norm())


@torch.no_grad()
def choose_backend(network: Network, first: str) -> str:
    """Put `network` on the first back end that agrees with the reference on one small sweep."""
    example = network.example(16, 256)
    *fast, reference = backends_from(first, example.device.type)
    use_scan(network, reference)
    expected = network(example).float()
    tolerance = TOLERANCES[example.dtype]
    for backend in fast:
        try:
            use_scan(network, backend)
            error = _error_of(network(example), expected)
        except Exception as failure:  # A missing library, compiler or kernel each has its own.
            log.warning("scan back end %s failed (%r); trying the next one", backend, failure)
            continue
        if error < tolerance:
            return backend
        log.warning("scan back end %s is off by %.2g; trying the next one", backend, error)
    if fast:
        log.warning("running on the %s scan back end, which is several times slower", reference)
    use_scan(network, reference)
    return reference


def on_device(device: torch.device) -> torch.cuda.device:
    """A context in which kernels launch on `device`. It does nothing for the CPU."""
    return torch.cuda.device(device.index if device.type == "cuda" else -1)
