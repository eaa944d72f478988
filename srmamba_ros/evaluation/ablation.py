"""Scores a checkpoint on the kind of image that it was trained on."""

from collections.abc import Sequence

from srmamba_ros.core.cloud.fields import FACTOR
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.model.first_stage import FirstStage
from srmamba_ros.core.settings import Settings
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.data.scans import Imaging, scan_of
from srmamba_ros.evaluation.images import densify_image
from srmamba_ros.evaluation.measured import MeasuredTrial
from srmamba_ros.evaluation.metrics import mean_scores


def score_variant(
    first_stage: FirstStage, imaging: Imaging, sweeps: Sequence[DenseSweep]
) -> dict[str, float]:
    """The `measured` protocol, with the input projected as the checkpoint was trained to see it."""
    scores = []
    for sweep in sweeps:
        image, sensor = scan_of(sweep, imaging)
        measured = RangeImage(*(plane[::FACTOR] for plane in image))
        dense, keep = densify_image(first_stage, measured, sensor, Settings.min_confidence)
        trial = MeasuredTrial(sweep)
        scores.append(trial.truth.tally(trial.output_at(dense.xyz, keep)).overall())
    return mean_scores(scores)
