"""The scan on CUDA. It reads the four directions in place, with no reordered copies.

Each direction is cut into chunks that run in parallel. A first kernel reduces each chunk to its
total decay and the state that it leaves. In the second, each chunk folds the summaries of those
before it into its starting state, and scans. The backward pass does the same in both directions.
"""

from typing import TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from srmamba_ros.core.model.scan import fused

CHUNK = 64
LANES = 32
WARPS = 4
Block: TypeAlias = tl.tensor


@triton.jit
def _chain(decay_1: Block, h_1: Block, decay_2: Block, h_2: Block) -> tuple:
    return decay_1 * decay_2, h_1 * decay_2 + h_2


@triton.jit
def _chain_back(
    first_2: Block, gain_2: Block, d_h_2: Block, first_1: Block, gain_1: Block, d_h_1: Block
) -> tuple:
    """Join span 1 to the later span 2, whose gradient arrives through its first decay."""
    link = gain_1 * first_2
    return first_1, link * gain_2, d_h_1 + link * d_h_2


@triton.jit
def _load_ranks(
    projected: Block, dt_proj: Block, row: Block, in_image: Block, lane: Block,
    first: tl.constexpr, C: tl.constexpr, R: tl.constexpr,
) -> tuple:  # fmt: skip
    """16 of the R values for Δ, (T, 16), and their weights, (N, 16), each with place and mask."""
    rank = first + tl.arange(0, 16)[None, :]
    at, mask = row[:, None] + rank, in_image[:, None] & (rank < R)
    weight_at = (tl.program_id(2) % 4 * C + lane[:, None]) * R + rank
    weight_mask = (lane < C)[:, None] & (rank < R)
    values = tl.load(projected + at, mask, 0.0)
    weights = tl.load(dt_proj + weight_at, weight_mask, 0.0).to(values.dtype)
    return values, at, mask, weights, weight_at, weight_mask


@triton.jit
def _load_chunk(
    u: Block, projected: Block, dt_proj: Block, dt_bias: Block, a_log: Block,
    height: Block, width: Block, C: tl.constexpr, R: tl.constexpr, T: tl.constexpr, N: tl.constexpr,
) -> tuple:  # fmt: skip
    """This program's T pixels and N channels. Past the end Δ is 0, which keeps the state."""
    direction, length = tl.program_id(2) % 4, height * width
    step = tl.program_id(0) * T + tl.arange(0, T)
    lane = tl.program_id(1) * N + tl.arange(0, N)
    in_image, in_lanes = step < length, lane < C
    step = tl.where(direction >= 2, length - 1 - step, step)
    pixel = tl.where(direction % 2 == 1, step % height * width + step // height, step)
    pixel += tl.program_id(2) // 4 * length
    inside = in_image[:, None] & in_lanes[None, :]
    row, weight = (pixel * 4 + direction) * (R + 2), direction * C + lane

    raw = tl.zeros((T, N), tl.float32) + tl.load(dt_bias + weight, in_lanes, 0.0)[None, :]
    for first in tl.static_range(0, R, 16):
        values, _, _, weights, _, _ = _load_ranks(
            projected, dt_proj, row, in_image, lane, first, C, R
        )
        raw += tl.dot(values, tl.trans(weights), input_precision="ieee")
    delta = tl.where(inside, tl.maximum(raw, 0.0) + tl.log(1.0 + tl.exp(-tl.abs(raw))), 0.0)
    rate = tl.exp(tl.load(a_log + weight, in_lanes, 0.0).to(tl.float32))[None, :]
    b = tl.load(projected + row + R, in_image, 0.0).to(tl.float32)[:, None]
    c = tl.load(projected + row + R + 1, in_image, 0.0).to(tl.float32)[:, None]
    x = tl.load(u + pixel[:, None] * C + lane[None, :], inside, 0.0).to(tl.float32)
    return pixel, in_image, lane, inside, x, delta, rate, b, c


@triton.jit
def _summary(summaries: Block, chunk: Block, lane: Block, C: tl.constexpr) -> Block:
    """Summaries are (B·4, chunks, 3, C): log decay, state passed on, gradient passed back."""
    return summaries + (tl.program_id(2) * tl.num_programs(0) + chunk) * (3 * C) + lane


@triton.jit
def _carried(
    summaries: Block, lane: Block, C: tl.constexpr, N: tl.constexpr, BACK: tl.constexpr
) -> Block:
    """The state that reaches this chunk from earlier ones, or the gradient from later ones."""
    here = tl.program_id(0)
    others = tl.num_programs(0) - 1 - here if BACK else here
    carried, log_gain = tl.zeros((N,), tl.float32), tl.zeros((N,), tl.float32)
    done = others * 0
    while done < others:
        away = done + 1 + tl.arange(0, 64)
        at = _summary(summaries, (here + away if BACK else here - away)[:, None], lane[None, :], C)
        mask = (away <= others)[:, None] & (lane < C)[None, :]
        log_decay = tl.load(at, mask, 0.0)
        between = log_gain[None, :] + tl.cumsum(log_decay, 0) - log_decay
        carried += tl.sum(tl.load(at + (2 * C if BACK else C), mask, 0.0) * tl.exp(between), 0)
        log_gain += tl.sum(log_decay, 0)
        done += 64
    return carried[None, :]


@triton.jit
def summarise_kernel(
    u: Block, projected: Block, dt_proj: Block, dt_bias: Block, a_log: Block, summaries: Block,
    d_y: Block, height: Block, width: Block,
    C: tl.constexpr, R: tl.constexpr, T: tl.constexpr, N: tl.constexpr, BACK: tl.constexpr,
) -> None:  # fmt: skip
    pixel, _, lane, inside, x, delta, rate, b, c = _load_chunk(
        u, projected, dt_proj, dt_bias, a_log, height, width, C, R, T, N
    )
    so_far, total = tl.cumsum(-delta * rate, 0), tl.sum(-delta * rate, 0)
    at = _summary(summaries, tl.program_id(0), lane, C)
    tl.store(at, total, lane < C)
    tl.store(at + C, tl.sum(delta * b * x * tl.exp(total[None, :] - so_far), 0), lane < C)
    if BACK:
        d_out = tl.load(d_y + pixel[:, None] * C + lane[None, :], inside, 0.0).to(tl.float32)
        tl.store(at + 2 * C, tl.sum(d_out * c * tl.exp(so_far), 0), lane < C)


@triton.jit
def forward_kernel(
    u: Block, projected: Block, dt_proj: Block, dt_bias: Block, a_log: Block, summaries: Block,
    d_skip: Block, y: Block, height: Block, width: Block,
    C: tl.constexpr, R: tl.constexpr, T: tl.constexpr, N: tl.constexpr,
) -> None:  # fmt: skip
    pixel, _, lane, inside, x, delta, rate, b, c = _load_chunk(
        u, projected, dt_proj, dt_bias, a_log, height, width, C, R, T, N
    )
    direction = tl.program_id(2) % 4
    gain, h = tl.associative_scan((tl.exp(-delta * rate), delta * b * x), 0, _chain)
    h += gain * _carried(summaries, lane, C, N, False)
    skip = tl.load(d_skip + direction * C + lane, lane < C, 0.0).to(tl.float32)
    row = direction * (tl.num_programs(2) // 4 * height * width) + pixel
    tl.store(y + row[:, None] * C + lane[None, :], c * h + skip[None, :] * x, inside)


@triton.jit
def _add(total: Block, part: Block, mask: Block) -> None:
    tl.atomic_add(total, part, mask, sem="relaxed")


@triton.jit
def backward_kernel(
    u: Block, projected: Block, dt_proj: Block, dt_bias: Block, a_log: Block, summaries: Block,
    d_skip: Block, d_y: Block, d_u: Block, d_projected: Block, d_dt_proj: Block, d_rest: Block,
    height: Block, width: Block, C: tl.constexpr, R: tl.constexpr, T: tl.constexpr, N: tl.constexpr,
) -> None:  # fmt: skip
    pixel, in_image, lane, inside, x, delta, rate, b, c = _load_chunk(
        u, projected, dt_proj, dt_bias, a_log, height, width, C, R, T, N
    )
    decay, fed = tl.exp(-delta * rate), delta * b * x
    gain, h = tl.associative_scan((decay, fed), 0, _chain)
    h += gain * _carried(summaries, lane, C, N, False)
    d_out = tl.load(d_y + pixel[:, None] * C + lane[None, :], inside, 0.0).to(tl.float32)
    ones = tl.full((T, N), 1.0, tl.float32)
    _, gain, d_h = tl.associative_scan((decay, ones, d_out * c), 0, _chain_back, reverse=True)
    d_h += gain * _carried(summaries, lane, C, N, True)

    direction = tl.program_id(2) % 4
    weight, row = direction * C + lane, (pixel * 4 + direction) * (R + 2)
    skip = tl.load(d_skip + weight, lane < C, 0.0).to(tl.float32)[None, :]
    through_decay = -d_h * (h - fed) * rate
    d_raw = (through_decay + d_h * b * x) * (1.0 - tl.exp(-delta))
    _add(d_u + pixel[:, None] * C + lane[None, :], d_h * delta * b + d_out * skip, inside)
    _add(d_projected + row + R, tl.sum(d_h * delta * x, 1), in_image)
    _add(d_projected + row + R + 1, tl.sum(d_out * h, 1), in_image)
    _add(d_rest + weight, tl.sum(d_raw, 0), lane < C)
    _add(d_rest + 4 * C + weight, tl.sum(through_decay * delta, 0), lane < C)
    _add(d_rest + 8 * C + weight, tl.sum(d_out * x, 0), lane < C)
    for first in tl.static_range(0, R, 16):
        values, at, mask, weights, weight_at, weight_mask = _load_ranks(
            projected, dt_proj, row, in_image, lane, first, C, R
        )
        narrow = d_raw.to(values.dtype)
        _add(d_projected + at, tl.dot(narrow, weights, input_precision="ieee"), mask)
        d_weights = tl.dot(tl.trans(narrow), values, input_precision="ieee")
        _add(d_dt_proj + weight_at, d_weights, weight_mask)


def _summarise(inputs: tuple[Tensor, ...], d_y: Tensor | None) -> tuple[tuple, Tensor, tuple]:
    """Run the first kernel. Returns the grid, the summaries and the size arguments."""
    u, _, dt_proj, *_ = inputs
    batch, height, width, channels = u.shape
    grid = (triton.cdiv(height * width, CHUNK), triton.cdiv(channels, LANES), batch * 4)
    sizes = (height, width, channels, dt_proj.shape[2], CHUNK, LANES)
    summaries = u.new_empty((batch * 4, grid[0], 3, channels), dtype=torch.float32)
    if grid[0] > 1:
        summarise_kernel[grid](
            *inputs[:5], summaries, d_y, *sizes, d_y is not None, num_warps=WARPS
        )
    return grid, summaries, sizes


def _run_forward(*inputs: Tensor) -> Tensor:
    grid, summaries, sizes = _summarise(inputs, None)
    y = inputs[0].new_empty((4, *inputs[0].shape), dtype=torch.float32)
    forward_kernel[grid](*inputs[:5], summaries, inputs[5], y, *sizes, num_warps=WARPS)
    return y


def _run_backward(*inputs: Tensor) -> fused.Gradients:
    grid, summaries, sizes = _summarise(inputs, inputs[6])
    gradients = fused.zero_gradients(*inputs)
    backward_kernel[grid](*inputs[:5], summaries, *inputs[5:], *gradients, *sizes, num_warps=WARPS)
    return gradients


fused.register("CUDA", _run_forward, _run_backward)


def scan(*inputs: Tensor) -> Tensor:
    """Defined here, so that unpickling a network imports this module, and registers the kernel."""
    return fused.scan(*inputs)
