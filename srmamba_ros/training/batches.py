"""Random crops of dense range images, drawn on the training device.

One dense scan holds many sparse sensors: any starting beam, any beam stride, and coarser columns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.training.augment import Augmenter
from srmamba_ros.training.cache import Entry
from srmamba_ros.training.data import can_feed
from srmamba_ros.training.recipe import Recipe

SPARE_BEAM_RAD = math.radians(0.5)
"""The spacing given to rows above a scan's top beam, which have no truth."""


class Batch(NamedTuple):
    measured: RangeImage
    """(B, 1, H, W)."""
    truth: RangeImage
    """(B, 4, H, W): each measured beam and the three above it."""
    beams: Beams
    known: Tensor
    """(B, 4, H, 1): whether the dense sensor has that beam."""


class Sampler:
    """Holds a pool of scans on `device`, in fixed buffers.

    Drawing reads nothing back from the device, so it can be part of a CUDA graph.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        weights: Sequence[float] | None,
        recipe: Recipe,
        device: torch.device,
    ) -> None:
        self.entries, self.recipe, self.device = entries, recipe, device
        self.weights = torch.tensor(weights or [1.0] * len(entries))
        most = max(entry.beams for entry in entries)
        self.rows = [rows for rows in recipe.beams if can_feed(most, rows)]
        slots = min(len(entries), recipe.pool_sweeps)
        sizes = [entry.beams * entry.columns for entry in entries]
        pixels = sum(sizes) if slots == len(entries) else slots * max(sizes)
        types = (torch.float32, torch.float16, torch.float16)
        self.pixels = [torch.zeros(pixels, dtype=dtype, device=device) for dtype in types]
        self.table = torch.zeros(3, slots, most, device=device)
        self.slots = torch.zeros(3, slots, dtype=torch.int64, device=device)
        self.ladders = torch.zeros(len(self.rows), slots, device=device)
        if slots == len(entries):
            self._load(entries, self.weights)
        self.refill()

    def refill(self) -> None:
        """Draw the pool anew, unless it holds everything."""
        slots = self.slots.shape[1]
        if slots < len(self.entries):
            pool = [self.entries[i] for i in self.weights.multinomial(slots, replacement=True)]
            pool[0] = max(self.entries, key=lambda entry: entry.beams)  # It feeds any height.
            self._load(pool, torch.ones(slots))

    def _load(self, pool: Sequence[Entry], weights: Tensor) -> None:
        first, slots = 0, []
        for slot, entry in enumerate(pool):
            image, sensor = entry.load()
            for buffer, plane in zip(self.pixels, image, strict=True):
                buffer[first : first + plane.numel()] = plane.flatten()
            table = np.array([sensor.elevation_rad, sensor.height_m, sensor.phase], np.float32)
            self.table[:, slot, : entry.beams] = torch.from_numpy(table)
            slots.append((first, entry.beams, entry.columns))
            first += entry.beams * entry.columns
        self.slots.copy_(torch.tensor(slots).T)
        feeds = torch.tensor(
            [[can_feed(entry.beams, rows) for entry in pool] for rows in self.rows]
        )
        self.ladders.copy_((weights * feeds).cumsum(1))

    def draw(self, rows: int) -> Batch:
        """`rows`, the number of measured beams, is one of `self.rows`."""
        vary = Augmenter(self.recipe.batch, self.device, self.recipe.augment)
        ladder = self.ladders[self.rows.index(rows)]
        scan = torch.searchsorted(ladder, vary.uniform(1e-6, 1) * ladder[-1])
        first_pixel, beams, width = self.slots[:, scan]

        start, stride = vary.beam_ladder(beams, rows)
        wanted = (start + dense_rows(rows, self.device) * stride).round().long()
        row, known = wanted.minimum(beams - 1), wanted < beams
        spare_rad, upright = (wanted - row) * SPARE_BEAM_RAD, vary.upright()
        row = row.where(upright > 0, beams - 1 - row)
        elevation, height, phase = self.table[:, scan, row]
        elevation, height = vary.misaimed(elevation * upright + spare_rad), height * upright

        hop = vary.column_hop(width)
        steps = hop * torch.arange(self.recipe.columns, device=self.device)
        pixel = first_pixel + row * width + ((vary.uniform() * width).long() + steps) % width
        range_m, tilt, offset = (plane[pixel].float() * known for plane in self.pixels)

        scale = vary.scale()
        dense = Beams(elevation, height * scale, phase / hop, math.tau / width * hop.abs())
        truth = RangeImage(vary.noisier(range_m * scale), tilt * upright, offset / hop)
        seen_m = vary.dusty(truth.range_m[:, :1], elevation[:, :1], dense.column_rad)
        survives = vary.survivors(seen_m)
        measured = (seen_m, truth.tilt_rad[:, :1], truth.offset[:, :1])
        return Batch(RangeImage(*(plane * survives for plane in measured)), truth, dense, known)


def dense_rows(rows: int, device: torch.device) -> Tensor:
    """(4, H, 1): the row of the dense image for each measured beam and the three above it."""
    return torch.arange(FACTOR * rows, device=device).view(rows, FACTOR, 1).transpose(0, 1)
