"""A dense sweep as a range image: on its own beams and columns, or as the paper makes it."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from srmamba_ros.core.image.projection import Projection, Projector
from srmamba_ros.core.sensor.beams import Calibration, Sensor
from srmamba_ros.data.dense import DenseSweep

PAPER_COLUMNS = 1024
PAPER_CLIP_M = 100.0


def project_dense(sweep: DenseSweep) -> Projection:
    """The sweep on its known beams."""
    return project_beams(sweep.sensor, sweep.local(sweep.points), sweep.beam)


def project_beams(sensor: Sensor, xyz: NDArray[np.float32], beam: NDArray[np.int64]) -> Projection:
    calibration = Calibration(sensor, np.arange(sensor.beams), clockwise=False)
    seeds = torch.ones(len(xyz), dtype=torch.bool)
    project = Projector(calibration)
    return project(
        torch.from_numpy(xyz.T.astype(np.float32, order="C")), torch.from_numpy(beam), seeds
    )


def paper_sensor(sweep: DenseSweep) -> Sensor:
    """The sweep's real beams, on the protocol's columns."""
    return replace(sweep.sensor, columns=PAPER_COLUMNS, phase=np.zeros(sweep.sensor.beams))


def paper_image(sweep: DenseSweep) -> Tensor:
    """The dense range image (beams, 1024) in metres, bottom beam first, with its holes filled."""
    image = project_dense(sweep._replace(sensor=paper_sensor(sweep))).image
    return fill_holes(image.range_m.clamp(max=PAPER_CLIP_M))


def fill_holes(range_m: Tensor) -> Tensor:
    """Each hole of (H, W) takes the nearest return below it, else the nearest above."""
    for _ in ("from below", "from above"):
        nearest = (torch.arange(len(range_m))[:, None] * (range_m > 0)).cummax(0).values
        range_m = range_m.gather(0, nearest).flip(0)
    return range_m
