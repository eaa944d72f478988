"""The fused kernels as one PyTorch operator: Numba's on the CPU and Triton's on CUDA."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Gradients = tuple[Tensor, Tensor, Tensor, Tensor]
"""In fp32: of u, projected and dt_proj, then of dt_bias, a_log and d_skip stacked as (3, 4, C)."""

_INPUTS = "Tensor u, Tensor projected, Tensor dt_proj, Tensor dt_bias, Tensor a_log, Tensor d_skip"
_library = torch.library.Library("srmamba", "DEF")
_library.define(f"scan({_INPUTS}) -> Tensor")
_library.define(f"scan_backward({_INPUTS}, Tensor d_y) -> (Tensor, Tensor, Tensor, Tensor)")


def register(
    device: str, forward: Callable[..., Tensor], backward: Callable[..., Gradients]
) -> None:
    """`forward` returns planes that sum to y, so that a compiler can fuse the sum into its use."""
    for name, kernel in (("scan", forward), ("scan_backward", backward)):
        _library.impl(
            name, lambda *inputs, run=kernel: run(*map(Tensor.contiguous, inputs)), device
        )


def _empty_planes(u: Tensor, *_: Tensor) -> Tensor:
    """One plane for each direction on a GPU, and one for all on a CPU."""
    return u.new_empty((1 if u.is_cpu else 4, *u.shape), dtype=torch.float32)


def zero_gradients(u: Tensor, projected: Tensor, dt_proj: Tensor, *_: Tensor) -> Gradients:
    shapes = (u.shape, projected.shape, dt_proj.shape, (3, *dt_proj.shape[:2]))
    d_u, d_projected, d_dt_proj, d_rest = (u.new_zeros(s, dtype=torch.float32) for s in shapes)
    return d_u, d_projected, d_dt_proj, d_rest


torch.library.register_fake("srmamba::scan", _empty_planes, lib=_library)
torch.library.register_fake("srmamba::scan_backward", zero_gradients, lib=_library)


def _forward(*inputs: Tensor) -> Tensor:
    planes = torch.ops.srmamba.scan(*inputs)
    return planes.sum(0) if len(planes) > 1 else planes[0]


class _Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.save_for_backward(*inputs)
        return _forward(*inputs)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, ...]:
        *gradients, d_rest = torch.ops.srmamba.scan_backward(*ctx.saved_tensors, d_y)
        return *gradients, *d_rest.unbind(0)


def scan(*inputs: Tensor) -> Tensor:
    if torch.is_grad_enabled():
        return _Scan.apply(*inputs)
    return _forward(*inputs)
