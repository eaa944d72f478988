"""One sweep, from its bytes to the dense cloud's records.

Each step is a tensor operation whose shape does not depend on the data, and nothing reads a value
back, so the same code runs on a CPU and is captured as a CUDA graph.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR, NO_RETURN_M, Points
from srmamba_ros.core.cloud.layout import bytes_of
from srmamba_ros.core.cloud.merge import Predicted, dense_ring, merge, read_returns
from srmamba_ros.core.image.candidates import NEW_BEAMS, Beams
from srmamba_ros.core.image.occupancy import count_fit
from srmamba_ros.core.image.projection import (
    Projection,
    Projector,
    RangeImage,
    compensate_sources,
)
from srmamba_ros.core.image.sector import Sector
from srmamba_ros.core.image.tensors import pick, shift_rows
from srmamba_ros.core.memory.evidence import Rows
from srmamba_ros.core.memory.past import Recalled
from srmamba_ros.core.memory.second_stage import refine
from srmamba_ros.core.memory.view import View
from srmamba_ros.core.model.checkpoint import Checkpoint
from srmamba_ros.core.model.decoding import back_project
from srmamba_ros.core.model.prediction import Prediction, estimate, prediction_of
from srmamba_ros.core.sensor.fit import Fit
from srmamba_ros.core.settings import Settings
from srmamba_ros.core.source import Source

_NEAREST_M = 1.2 * NO_RETURN_M
"""Whatever `min_range_m` is, no new point may be near enough to read as an empty slot."""


class Output(NamedTuple):
    records: Tensor
    order: Tensor
    """Of the records, the kept ones first."""
    counts: Tensor
    """The points kept, the new pixels for which the network gave no number, then the `Fit`."""


class _Returns(NamedTuple):
    xyz: Tensor
    """(3, N), in the sensor's frame."""
    ring: Tensor | None
    present: Tensor
    seeds: Tensor
    """Those that are present and within the range limits."""


class Seen(NamedTuple):
    """A sweep, read and projected."""

    records: Tensor
    """The sweep's, then a spare one for each new pixel."""
    returns: _Returns
    projection: Projection


class Pipeline:
    """The work for one calibrated sensor in one layout, on the device of the network."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, source: Source) -> None:
        self.device = next(checkpoint.network.parameters()).device
        self.checkpoint, self.settings = checkpoint, settings
        self.layout, self.restated = source.layout, source.restated
        calibration = source.calibration
        self.sensor = calibration.sensor
        self.projector = Projector(calibration, self.device)
        beams, columns = self.projector.shape

        self.beams = Beams.of(source.dense, self.device)
        self.rows = Rows.of(self.beams)
        # The dense sensor may end before the third beam above the top measured one.
        above = np.arange(1, FACTOR)[:, None, None]
        self.exists = self._tensor(FACTOR * np.arange(beams)[:, None] + above < source.dense.beams)

        self.keeps_rings, self.from_top = calibration.rings is not None, source.from_top
        self.largest_ring = int(source.rings.max())
        new_rings = dense_ring(source.rings, self.from_top)[:, None]
        new_rings = new_rings + (-above if self.from_top else above)
        self.new_rings = self._tensor(new_rings)
        self.whole, self.turning = Sector.whole(columns), -1 if calibration.clockwise else 1
        pose = calibration.sensor.pose
        self.pose = None if np.array_equal(pose, np.eye(4)) else self._tensor(pose[:3, :, None])

    def see(self, raw: Tensor, count: Tensor | int) -> Seen:
        """The first `count` rows of `raw` (N, point size)."""
        records = self.layout.widen(raw, spare_rows=self.new_rings.numel() * self.whole.width)
        returns = self._read(records[: len(raw)], count)
        return Seen(records, returns, self.projector(returns.xyz, returns.ring, returns.seeds))

    def view_of(self, image: RangeImage, seam_rad: Tensor) -> View:
        return View.on_beams(image, self.projector.table[:3], seam_rad)

    def densify(
        self,
        seen: Seen,
        min_confidence: Tensor,
        sector: Sector,
        past: Recalled | None = None,
        done: Callable[[str], None] = lambda _: None,
    ) -> Output:
        """New points go in `sector` only. `done` is told as each stage ends."""
        records, returns, projection = seen
        image = RangeImage(*(plane[None, None] for plane in sector.image_of(projection.image)))
        new = estimate(self.checkpoint, image, self.beams, done)
        overflowed = new.confidence.isnan().count_nonzero()
        if past:
            new = refine(self.checkpoint.refiner, new, self.beams, self.rows, past, sector)
            done("memory")
        predicted = self._as_points(prediction_of(new, self.beams), min_confidence, seen, sector)
        done("decode")
        rings = self._dense_rings(returns, projection)
        order, kept = merge(self.layout, records, returns.present, rings, predicted)
        counts = torch.stack([kept.count_nonzero(), overflowed, *_fit_of(seen)])
        return Output(records, order, counts)

    @torch.inference_mode()
    def fit_of(self, points: Points) -> Fit:
        """How well the table describes a sweep, without running the network."""
        raw = torch.tensor(bytes_of(points), device=self.device)
        return Fit(*map(int, _fit_of(self.see(raw, len(points)))))

    def _read(self, records: Tensor, count: Tensor | int) -> _Returns:
        xyz, present = read_returns(self.layout, records)
        present &= torch.arange(len(records), device=self.device) < count
        if self.pose is not None:
            xyz = (self.pose[:, :3] * (xyz - self.pose[:, 3])[:, None]).sum(0)
        ring = self.layout.ring.read(records).long() if self.keeps_rings else None
        return _Returns(xyz, ring, present, present & self._in_range(xyz.square().sum(0).sqrt()))

    def _as_points(
        self, new: Prediction, min_confidence: Tensor, seen: Seen, sector: Sector
    ) -> Predicted:
        keep = new.kept(min_confidence) & self.exists & self._in_range(new.image.range_m)
        range_m, source = (
            sector.of(seen.projection.image.range_m),
            sector.of(seen.projection.source),
        )
        below = compensate_sources(range_m, source, self.checkpoint.compensation)
        above = shift_rows(below, 1)
        order = self._column_order(seen, sector)

        def in_sweep_order(planes: Tensor) -> Tensor:
            planes = planes.expand(*planes.shape[:-3], NEW_BEAMS, *below.shape)
            return planes.gather(-1, order.expand(planes.shape)).flatten(-4)

        xyz = in_sweep_order(back_project(new.image, self.beams))
        return Predicted(
            xyz if self.pose is None else (self.pose[:, :3] * xyz).sum(1) + self.pose[:, 3],
            self.new_rings.expand(-1, -1, sector.width).flatten(),
            in_sweep_order(new.confidence),
            in_sweep_order(keep),
            in_sweep_order(above.where(new.from_above, below)),
            in_sweep_order(below.where(new.candidates.has_below, above)),
            [(field.name, field(xyz)) for field in self.restated],
        )

    def _column_order(self, seen: Seen, sector: Sector) -> Tensor:
        """Each new ring starts where the sweep does, and turns the same way."""
        x, y, _ = pick(seen.returns.xyz, seen.projection.fits.byte().argmax()[None])
        start = (torch.atan2(y, x) / self.beams.column_rad.view(1)).round().long()
        steps = self.turning * torch.arange(sector.width, device=self.device)
        return ((start - sector.first) % sector.turn + steps) % sector.width

    def _dense_rings(self, returns: _Returns, projection: Projection) -> Tensor:
        """Of the measured points. Consumers index by ring unchecked, so none is past the table."""
        ring = projection.beam if returns.ring is None else returns.ring.clamp(0, self.largest_ring)
        return dense_ring(ring, self.from_top)

    def _in_range(self, range_m: Tensor) -> Tensor:
        nearest_m = max(self.settings.min_range_m, _NEAREST_M)
        return (range_m >= nearest_m) & (range_m <= self.settings.max_range_m)

    def _tensor(self, values: np.ndarray) -> Tensor:
        dtype = torch.float32 if values.dtype.kind == "f" else None
        return torch.tensor(values, dtype=dtype, device=self.device)


def _fit_of(seen: Seen) -> Sequence[Tensor]:
    return count_fit(seen.returns.present, seen.returns.seeds, seen.projection)
