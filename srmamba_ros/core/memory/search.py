"""The motion between two consecutive sweeps, with no last motion to go by."""

import math

import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import NEAR_M
from srmamba_ros.core.image.tensors import shift_rows
from srmamba_ros.core.memory.alignment import FROM_A_SEARCH, align, samples_of
from srmamba_ros.core.memory.motion import Motion, pose_of
from srmamba_ros.core.memory.view import View

CELLS = 256
CELL_SHARE = 0.03
"""A cell's side, as a share of the mean range of what stands upright, so that rooms work too."""
FARTHEST_M = 7.0
"""30 m/s at 5 Hz, and a little."""
TURNS_RAD = [math.radians(degrees) for degrees in range(-24, 25, 2)]
GUESSES = 4
"""A street repeats itself, and traffic moves with the sensor, so the best match may be wrong."""
BENT_M = 3.0
"""The fit finds a shorter travel during one sweep by itself."""


def search(other: View, onto: View) -> Tensor:
    """The likeliest level poses (GUESSES, 4, 4), by matching maps of what stands upright."""
    weight, onto_weight = _upright(other), _upright(onto)
    cell_m = CELL_SHARE * (onto.image.range_m.flatten() @ onto_weight) / onto_weight.sum()
    cell_m = cell_m.nan_to_num(1.0).clamp(max=0.5)
    twists = torch.zeros(len(TURNS_RAD), 6, device=weight.device)
    twists[:, 2] = twists.new_tensor(TURNS_RAD)
    turned = pose_of(twists)[:, :2, :2] @ other.xyz[:2].flatten(1)
    maps, onto_map = (
        torch.fft.rfft2(_from_above(xy / cell_m, each))
        for xy, each in ((turned, weight), (onto.xyz[None, :2].flatten(2), onto_weight))
    )
    matches, turn = torch.fft.irfft2(onto_map * maps.conj()).max(0)

    shift_m = torch.fft.fftfreq(CELLS, 1 / CELLS, device=weight.device) * cell_m
    around = torch.stack([matches.roll((i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)])
    is_peak = (matches == around.amax(0)) & (torch.hypot(shift_m[:, None], shift_m) < FARTHEST_M)
    best = (matches * is_peak).flatten().topk(GUESSES).indices
    found = twists[turn.flatten()[best]]
    found[:, 3], found[:, 4] = shift_m[best // CELLS], shift_m[best % CELLS]
    return pose_of(found)


def _upright(view: View) -> Tensor:
    """(H·W,): 1 for a return with another straight above it. Rings on the ground never move."""
    step = shift_rows(view.xyz, 1) - view.xyz
    is_return = view.image.range_m > NEAR_M
    is_steep = torch.hypot(step[0], step[1]) < step[2]
    return (is_steep & is_return & shift_rows(is_return, 1)).flatten().float()


def _from_above(xy: Tensor, weight: Tensor) -> Tensor:
    """(S, CELLS, CELLS): which cells hold a point of (S, 2, N). The map wraps around."""
    cell = xy.round().long().remainder(CELLS)
    counts = xy.new_zeros(len(xy), CELLS**2)
    counts.scatter_add_(1, cell[:, 0] * CELLS + cell[:, 1], weight.expand(len(xy), -1))
    return counts.clamp(max=1).view(-1, CELLS, CELLS)


def search_step(other: View, onto: View) -> Motion | None:
    """The motion from a sweep to the frame of `onto`, if there is one that fits."""
    poses = search(other, onto)
    # A raw sweep is bent by the whole step, one way or the other as the sensor spins.
    step_m = poses[:, :3, 3].norm(dim=1)
    is_bent = step_m > BENT_M
    guesses = Motion.travelling(
        torch.cat([poses, poses[is_bent], poses[is_bent]]),
        torch.cat([torch.zeros_like(step_m), step_m[is_bent], -step_m[is_bent]]),
    )
    samples = samples_of(other)[:, None].expand(-1, len(guesses.pose), -1)
    motion, fit, _ = align(samples, guesses, onto, effort=FROM_A_SEARCH)
    return motion.only([int(fit.argmax())]).as_guess() if fit.any() else None
