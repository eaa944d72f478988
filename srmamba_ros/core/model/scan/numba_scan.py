"""The scan on the CPU: sequential along each direction, vectorised across channels."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numba import float32, int32
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from srmamba_ros.core.jit import jit
from srmamba_ros.core.model.scan import fused
from srmamba_ros.core.threads import in_parallel

Array = NDArray[np.float32]
_loop, _inlined = partial(jit, fastmath=True), partial(jit, fastmath=True, inline="always")
BLOCK = 64
"""Pixels whose Δ is worked out in one flat loop, in buffers that stay in the L1 cache."""


@intrinsic
def _float_from_bits(_context: Any, _bits: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(float32))

    return float32(int32), build


@_inlined
def _exp_negative(x: Any) -> Any:
    """exp(−x) for x ≥ 0, to 3e-6. LLVM cannot vectorise a call to libm."""
    power = min(x, float32(40)) * float32(-1.4426950409)
    whole = np.floor(power + float32(0.5))
    f = (power - whole) * float32(0.6931471806)
    tail = float32(1 / 6) + f * (float32(1 / 24) + f * float32(1 / 120))
    series = float32(1) + f * (float32(1) + f * (float32(0.5) + f * tail))
    bits = int32((np.int32(whole) + 127) << 23)
    return series * _float_from_bits(bits)  # type: ignore[call-arg]


@_inlined
def _softplus(x: Any) -> Any:
    """max(x, 0) + log(1 + e) with e = exp(−|x|), the logarithm as 2·atanh(e / (2 + e))."""
    e = _exp_negative(abs(x))
    s = e / (float32(2) + e)
    q = s * s
    tail = float32(2 / 5) + q * (float32(2 / 7) + q * float32(2 / 9 + 0.02))
    return max(x, float32(0)) + s * (float32(2) + q * (float32(2 / 3) + q * tail))


@_loop
def _scan_order(direction: int, height: int, width: int) -> NDArray[np.int64]:
    pixels = np.arange(height * width)
    if direction % 2:
        pixels = pixels.reshape(height, width).T.flatten()
    return pixels[::-1].copy() if direction >= 2 else pixels


@_loop
def _discretise(
    projected: Array, pixels: NDArray[np.int64], direction: int, dt_proj: Array, dt_bias: Array,
    rates: Array, delta: Array, decay: Array,
) -> None:  # fmt: skip
    """Fill the first len(pixels) rows of `delta` and `decay`. `rates` has their shape."""
    rank, channels = dt_proj.shape
    for t in range(len(pixels)):
        row = delta[t]
        for c in range(channels):
            row[c] = dt_bias[c]
        for r in range(rank):
            value, weights = projected[pixels[t], direction, r], dt_proj[r]
            for c in range(channels):
                row[c] += value * weights[c]
    flat_delta, flat_decay, flat_rates = delta.ravel(), decay.ravel(), rates.ravel()
    for i in range(len(pixels) * channels):
        flat_delta[i] = _softplus(flat_delta[i])
    for i in range(len(pixels) * channels):
        flat_decay[i] = _exp_negative(flat_delta[i] * flat_rates[i])


@_loop
def _repeated(row: Array, times: int) -> Array:
    rows = np.empty((times, len(row)), np.float32)
    for t in range(times):
        for c in range(len(row)):
            rows[t, c] = row[c]
    return rows


@_loop
def _add_direction(
    u: Array, projected: Array, direction: int, width: int, dt_proj: Array, dt_bias: Array,
    rate: Array, d_skip: Array, y: Array,
) -> None:  # fmt: skip
    length, channels = u.shape
    order = _scan_order(direction, length // width, width)
    rates = _repeated(rate, BLOCK)
    delta, decay, h = np.empty_like(rates), np.empty_like(rates), np.zeros_like(rate)
    for start in range(0, length, BLOCK):
        pixels = order[start : start + BLOCK]
        _discretise(projected, pixels, direction, dt_proj, dt_bias, rates, delta, decay)
        for t, pixel in enumerate(pixels):
            b, c_out = projected[pixel, direction, -2], projected[pixel, direction, -1]
            x, out, step, keep = u[pixel], y[pixel], delta[t], decay[t]
            for c in range(channels):
                h[c] = keep[c] * h[c] + step[c] * b * x[c]
                out[c] += c_out * h[c] + d_skip[c] * x[c]


@_loop
def _direction_gradients(
    u: Array, projected: Array, direction: int, width: int, dt_proj: Array, dt_bias: Array,
    rate: Array, d_y: Array, d_u: Array, d_delta: Array, d_bc: Array, d_a_log: Array,
) -> None:  # fmt: skip
    length, channels = u.shape
    order = _scan_order(direction, length // width, width)
    delta, decay = np.empty_like(u), np.empty_like(u)
    rates = _repeated(rate, length)
    _discretise(projected, order, direction, dt_proj, dt_bias, rates, delta, decay)
    h = np.zeros((length + 1, channels), np.float32)
    for t, pixel in enumerate(order):
        b, before, after = projected[pixel, direction, -2], h[t], h[t + 1]
        for c in range(channels):
            after[c] = decay[t, c] * before[c] + delta[t, c] * b * u[pixel, c]
    d_h = np.zeros_like(rate)
    for t in range(length - 1, -1, -1):
        pixel = order[t]
        b, c_out = projected[pixel, direction, -2], projected[pixel, direction, -1]
        x, d_out, step, keep, before, after = (
            u[pixel],
            d_y[pixel],
            delta[t],
            decay[t],
            h[t],
            h[t + 1],
        )
        d_x, d_step = d_u[pixel], d_delta[pixel]
        d_b = d_c = float32(0)
        for c in range(channels):
            d_h[c] += d_out[c] * c_out
            d_x[c] = d_h[c] * step[c] * b
            d_b += d_h[c] * step[c] * x[c]
            d_c += d_out[c] * after[c]
        for c in range(channels):
            through_decay = -d_h[c] * keep[c] * before[c] * rate[c]
            d_a_log[c] += through_decay * step[c]
            sigmoid = float32(1) - _exp_negative(step[c])
            d_step[c] = (through_decay + d_h[c] * b * x[c]) * sigmoid
            d_h[c] *= keep[c]
        d_bc[pixel, 0], d_bc[pixel, 1] = d_b, d_c


def _arrays(*tensors: Tensor) -> list[Array]:
    return [tensor.detach().float().contiguous().numpy() for tensor in tensors]


def _run_forward(
    u: Tensor, projected: Tensor, dt_proj: Tensor, dt_bias: Tensor, a_log: Tensor, d_skip: Tensor
) -> Tensor:
    pixels, values, weights, bias, rate, skip = _arrays(
        u.flatten(1, 2), projected.flatten(1, 2), dt_proj.mT, dt_bias, a_log.exp(), d_skip
    )
    y, width = np.zeros_like(pixels), u.shape[2]

    def scan_image(i: int) -> None:
        for k in range(4):
            _add_direction(
                pixels[i], values[i], k, width, weights[k], bias[k], rate[k], skip[k], y[i]
            )

    # One image takes less time than handing half of it to another thread would.
    in_parallel(scan_image, len(u))
    return torch.from_numpy(y).view(1, *u.shape)


def _run_backward(
    u: Tensor, projected: Tensor, dt_proj: Tensor, dt_bias: Tensor, a_log: Tensor, d_skip: Tensor,
    d_y: Tensor,
) -> fused.Gradients:  # fmt: skip
    pixels, values = u.flatten(1, 2), projected.flatten(1, 2).float()
    batch, length, channels = pixels.shape
    d_u, d_delta = torch.empty(2, 4, batch, length, channels)
    d_bc, d_a_log = torch.empty(4, batch, length, 2), torch.zeros(4, batch, channels)
    images = _arrays(pixels, values, d_y.flatten(1, 2))
    weights = _arrays(dt_proj.mT, dt_bias, a_log.exp())
    gradients = _arrays(d_u, d_delta, d_bc, d_a_log)

    def add_gradients(job: int) -> None:
        i, k = divmod(job, 4)
        x, low_rank, d_out = (each[i] for each in images)
        own, outputs = [each[k] for each in weights], [each[k, i] for each in gradients]
        _direction_gradients(x, low_rank, k, u.shape[2], *own, d_out, *outputs)

    in_parallel(add_gradients, 4 * batch)
    d_values = torch.cat([d_delta @ dt_proj[:, None].float(), d_bc], dim=3)
    d_d_skip = (d_y.float() * u).sum((0, 1, 2)).expand(4, -1)
    return (
        (d_u.sum(0).view(u.shape) + d_y * d_skip.sum(0)),
        d_values.permute(1, 2, 0, 3).contiguous().view(projected.shape),
        (d_delta.mT @ values[..., :-2].permute(2, 0, 1, 3)).sum(1),
        torch.stack([d_delta.sum((1, 2)), d_a_log.sum(1), d_d_skip]),
    )


fused.register("CPU", _run_forward, _run_backward)


def scan(*inputs: Tensor) -> Tensor:
    """Defined here, so that unpickling a network imports this module, and registers the kernel."""
    return fused.scan(*inputs)
