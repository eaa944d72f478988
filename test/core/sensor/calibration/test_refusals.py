"""Clouds that cannot be measured."""

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import norm, xyz_of
from srmamba_ros.core.cloud.limits import MAX_POINTS
from srmamba_ros.core.errors import CalibrationError, CloudError
from srmamba_ros.core.sensor.calibration import calibrate
from sweep_shapes import (
    VLP16,
    along,
    sweep,
    timer_driven,
    with_xyz,
)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: p[:0], "Uncover the sensor"),
        (lambda p: with_xyz(p, xyz_of(p) * np.nan), "Uncover the sensor"),
        (lambda p: with_xyz(p, xyz_of(p) / 400), "Uncover the sensor"),
        (lambda p: with_xyz(p, 0.4 * xyz_of(p) / norm(xyz_of(p))[:, None]), "Uncover the sensor"),
        (lambda p: p[p["ring"] == 3], "one beam"),
        (lambda p: with_xyz(p, xyz_of(p) * 1000), "in millimetres"),
        (lambda p: with_xyz(p, xyz_of(p) * 100), "or centimetres"),
    ],
    ids=["empty", "all NaN", "covered", "in a box", "2D scanner", "millimetres", "centimetres"],
)
@pytest.mark.parametrize("profile", [None, VLP16], ids=["calibrated", "profile"])
def test_a_cloud_that_cannot_be_measured_is_refused(spoil, cause, profile):
    with pytest.raises(CalibrationError, match=cause):
        calibrate(spoil(sweep()), profile)


def test_a_view_from_high_above_the_ground_is_not_taken_for_centimetres():
    azimuth, elevation = np.meshgrid(np.arange(900) / 900 * 2 * np.pi, VLP16.elevation_rad)
    assert calibrate(along(azimuth, elevation, 170 + 70 * np.sin(azimuth))).sensor.beams == 16


def test_clouds_past_the_limits_are_refused():
    with pytest.raises(CloudError, match="the limit is"):
        calibrate(np.broadcast_to(sweep()[0], MAX_POINTS + 1))
    with pytest.raises(CalibrationError, match="the limits are"):
        calibrate(timer_driven(0.01, 0.05, np.zeros(16)))
