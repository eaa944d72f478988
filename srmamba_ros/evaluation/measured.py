"""The `measured` protocol: densify every fourth beam, and compare with all the real returns."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import pad

from srmamba_ros.core.cloud.fields import FACTOR, RING_NAMES, TIME_NAMES, Points, find_field, norm
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.image.tensors import interleaved
from srmamba_ros.core.memory.history import SweepHistory
from srmamba_ros.core.memory.reprojection import DenseRows, reproject
from srmamba_ros.core.model.decoding import back_project
from srmamba_ros.core.sensor.beams import Sensor
from srmamba_ros.core.upsampler import Upsampler
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import project_beams, project_dense
from srmamba_ros.data.relabel import EXACT_RAD, stray_rad
from srmamba_ros.data.surfaces import surface_points
from srmamba_ros.evaluation.baselines import interpolate
from srmamba_ros.evaluation.metrics import Output, Tally, Truth, Xyz

ACCUMULATED_SWEEPS = 3
"""With the present one, they hold four times its points."""
STRAY_FACTOR = 1.5
"""A motion-compensated sweep strays up to a fifth more from another's cones than from its own."""
SAME_COLUMNS = 0.02
"""A motor's speed wanders by less."""


class MeasuredTrial:
    """One dense sweep, ready to score what is made of its thinned copy."""

    MAE_UNIT_M = 1.0

    def __init__(self, sweep: DenseSweep) -> None:
        self.sweep, self._image = sweep, project_dense(sweep).image
        xyz, given = sweep.local(sweep.points), sweep.beam % FACTOR == 0
        if exact := sweep.exact:
            lines = surface_points(project_dense(exact).image, exact.sensor)
            surface = np.vstack([exact.local(exact.points), lines])
        else:
            surface = surface_points(self._image, sweep.sensor)
        self.truth = Truth(xyz[given], xyz[~given], self._image.range_m.numpy(), surface)

    def baselines(self) -> dict[str, Output]:
        beams = Beams.of(self.sweep.sensor)
        measured = RangeImage(*(plane[None, None, ::FACTOR] for plane in self._image))
        outputs = {}
        for name, image in interpolate(measured, beams).items():
            in_gaps = torch.cat([back_project(image, beams)[:, 0], image.range_m])
            planes = interleaved(pad(in_gaps, (0, 0, 0, 0, 1, 0))).numpy()
            outputs[name] = self.output_at(planes[:3], planes[3] != 0)
        return outputs

    def accumulated(self, history: SweepHistory) -> Output:
        """The returns of the last sweeps before this one, as memory has registered them."""
        present, *past = history.sweeps[: 1 + ACCUMULATED_SWEEPS]
        rows = DenseRows.of(Beams.of(self.sweep.sensor))
        found = reproject(tuple(past), present.projected.grid, rows)
        beam = found.row.round().clip(0, self.sweep.sensor.beams - 1).astype(np.int64)
        return self._output(found.xyz.T, beam)

    def output_at(self, xyz: Xyz, keep: NDArray[np.bool_]) -> Output:
        """The kept new points of a dense image (3, 4H, W)."""
        beam, column = np.nonzero(keep[: self.sweep.sensor.beams])
        is_new = beam % FACTOR > 0
        return self._output(xyz[:, beam[is_new], column[is_new]].T, beam[is_new])

    def model(self, upsampler: Upsampler) -> Output:
        return self.output_of(densify(upsampler, self.sweep))

    def output_of(self, cloud: Points) -> Output:
        """What the upsampler or the node added to `sweep.thinned()`."""
        new = self.added(cloud)
        return self._output(self.sweep.local(new), _beams_of(new))

    def added(self, cloud: Points) -> Points:
        """The predicted points, less those above the dense sensor's top beam, which has no say."""
        beam = _beams_of(cloud)
        return cloud[(beam % FACTOR != 0) & (beam < self.sweep.sensor.beams)]

    def _output(self, xyz: Xyz, beam: NDArray[np.int64]) -> Output:
        sensor, real_m = self.sweep.sensor, self.truth.range_m
        image = np.zeros_like(real_m)
        behind_m = np.zeros(0)
        if len(xyz):
            projection = project_beams(sensor, xyz, beam)
            image, real = projection.image.range_m.numpy(), real_m.ravel()[projection.pixel]
            own_m = norm(xyz - sensor.height_m[beam, None] * [0, 0, 1])
            behind_m = np.where(real > 0, own_m - real, 0)
        image[::FACTOR] = real_m[::FACTOR]
        return Output(xyz, behind_m, image)


def aim(upsampler: Upsampler, sweep: DenseSweep) -> None:
    """Make the sweep's sensor the target, unless it is already: a new one empties the memory."""
    if upsampler.target is None or not _is_of(upsampler.target, sweep):
        upsampler.target = sweep.sensor


def _is_of(sensor: Sensor, sweep: DenseSweep) -> bool:
    own = sweep.sensor
    if sensor.beams != own.beams or not math.isclose(
        sensor.columns or 0, own.columns or 0, rel_tol=SAME_COLUMNS
    ):
        return False
    return stray_rad(sweep, sensor) < max(STRAY_FACTOR * stray_rad(sweep, own), EXACT_RAD)


def densify(upsampler: Upsampler, sweep: DenseSweep, sent: Sweep | None = None) -> Points:
    """The dense cloud of the thinned sweep, with its coordinates, rings, times and confidence.

    `sent` gives its stamp, frame and pose.
    """
    thinned = sweep.thinned()
    # Autoware's layout has no room for a confidence, and only these fields shape the result.
    found = (find_field(thinned.dtype, names) for names in (RING_NAMES, TIME_NAMES))
    return upsampler(thinned[["x", "y", "z", *filter(None, found)]], *(sent or ())[1:])


def _beams_of(cloud: Points) -> NDArray[np.int64]:
    """A thinned sweep's rings count from the bottom, so those of its dense cloud are beams."""
    return cloud[find_field(cloud.dtype, RING_NAMES) or ""].astype(np.int64)


def score_cloud(sweep: DenseSweep, cloud: Points) -> Tally:
    """Score a cloud that the upsampler or the node made of `sweep.thinned()`."""
    trial = MeasuredTrial(sweep)
    return trial.truth.tally(trial.output_of(cloud))
