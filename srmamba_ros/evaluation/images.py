"""The first stage and its rules, on an image that a protocol has made in its own way."""

from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.dense import DenseImage, Mask
from srmamba_ros.core.image.haze import scattered_returns
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.memory.withholding import withhold
from srmamba_ros.core.model.first_stage import FirstStage
from srmamba_ros.core.pipeline import is_confident
from srmamba_ros.core.sensor.beams import Sensor


def densify_image(
    first_stage: FirstStage, measured: RangeImage, dense_sensor: Sensor, min_confidence: float
) -> tuple[DenseImage, Mask]:
    """`measured` is (H, W). Also which points the node would publish."""
    dense, range_m = first_stage(measured, Beams.of(dense_sensor)), measured.range_m.numpy().copy()
    is_offered, _ = withhold(dense, range_m, scattered_returns(range_m))
    return dense, (dense.range_m > 0) & is_offered & is_confident(dense, min_confidence)
