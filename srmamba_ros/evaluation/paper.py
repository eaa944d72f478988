"""The `paper` protocol, which follows the SRMamba authors' release, for comparing with tables."""

import numpy as np
import torch
from torch import Tensor

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.image.tensors import by_gap
from srmamba_ros.core.upsampler import Upsampler
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.images import paper_image, paper_sensor
from srmamba_ros.evaluation.baselines import interpolate
from srmamba_ros.evaluation.images import densify_image
from srmamba_ros.evaluation.metrics import Floats, Output, Truth, Xyz

NEAREST_M, FARTHEST_M = 2.0, 80.0
"""Predictions outside these become 0, and MAE is in units of the farther."""
ELEVATIONS_DEG = (-24.8, 2.0)


def even_cloud(range_m: Floats) -> Xyz:
    """The points (H, W, 3) of an image, as if the beams were spread evenly over KITTI's span."""
    elevation = np.radians(np.linspace(*ELEVATIONS_DEG, len(range_m)))[:, None]
    azimuth = np.arange(range_m.shape[1]) * (2 * np.pi / range_m.shape[1])
    radius = range_m * np.cos(elevation)
    axes = [radius * np.cos(azimuth), radius * np.sin(azimuth), range_m * np.sin(elevation)]
    return np.stack(axes, axis=-1, dtype=np.float32)


class PaperTrial:
    """One dense sweep, ready to score what is made of every fourth row of its image."""

    MAE_UNIT_M = FARTHEST_M

    def __init__(self, sweep: DenseSweep) -> None:
        self._sensor, image = paper_sensor(sweep), paper_image(sweep)
        self._rows = image[None, None, ::FACTOR]
        self._new = np.arange(len(image)) % FACTOR != 0
        xyz = even_cloud(image.numpy())
        given, withheld = (xyz[rows].reshape(-1, 3) for rows in (~self._new, self._new))
        self.truth = Truth(given, withheld, image.numpy(), voxels_from_minimum=True)

    def baselines(self) -> dict[str, Output]:
        images = interpolate(RangeImage.on_cones(self._rows), Beams.of(self._sensor))
        return {name: self.output_of(image.range_m) for name, image in images.items()}

    def model(self, upsampler: Upsampler) -> Output:
        measured, least = RangeImage.on_cones(self._rows[0, 0]), upsampler.min_confidence
        dense, keep = densify_image(upsampler.first_stage, measured, self._sensor, least)
        range_m = torch.from_numpy(dense.range_m * (keep | (least == 0)))
        return self.output_of(by_gap(range_m)[None, 1:])

    def output_of(self, new_m: Tensor) -> Output:
        """`new_m` is (1, 3, H / 4, W). Pixels with no return stay in the cloud, at the origin."""
        real_m = self.truth.range_m
        image = torch.cat([self._rows, new_m], dim=1)[0].transpose(0, 1).flatten(0, 1)
        image = image.where((image >= NEAREST_M) & (image <= FARTHEST_M), 0.0)
        # MAE is taken on this image, before the input rows are pasted back into the cloud.
        range_m = image[: len(real_m)].numpy()
        behind_m = np.where(real_m > 0, range_m - real_m, 0)[self._new].ravel()
        return Output(even_cloud(range_m)[self._new].reshape(-1, 3), behind_m, range_m)
