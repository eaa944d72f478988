"""Calibrating with a profile or a pose, and without the one that is needed."""

from dataclasses import replace

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.sensor.calibration import assign_beams, calibrate
from srmamba_ros.core.sensor.profiles import load_sensor, sensor_names
from srmamba_ros.simulation import sensor_pose
from sweep_shapes import (
    VLP16,
    assert_same_beams,
    both_ways,
    sweep,
    timer_driven,
)

MOUNT = sensor_pose((1.2, -0.3, 1.8), yaw=0.5, pitch=0.1, roll=-0.03)


@both_ways
@pytest.mark.parametrize("name", sensor_names())
def test_a_profile_keeps_its_beams_and_gains_columns(view, name):
    profile = load_sensor(name)
    sensor = calibrate(view(sweep(replace(profile, columns=500))), profile).sensor
    assert (sensor.name, sensor.columns) == (profile.name, 500)
    assert np.array_equal(sensor.elevation_rad, profile.elevation_rad)
    assert np.array_equal(sensor.height_m, profile.height_m)


def test_a_profiles_columns_and_phases_yield_to_a_sweep_that_contradicts_them():
    assert calibrate(sweep(replace(VLP16, columns=1800)), VLP16).sensor.columns == 1800
    shifted = calibrate(sweep(replace(VLP16, phase=np.full(16, 0.3))), VLP16).sensor
    assert shifted.phase == pytest.approx(np.full(16, 0.3), abs=0.01)
    timed = replace(VLP16, columns=1809)
    assert calibrate(timer_driven(0.1995, 1, np.zeros(16)), timed).sensor.columns == 1809


@both_ways
@pytest.mark.parametrize("name", ["c16", "puck-hires", "os1-16", "m8", "hdl32e", "hdl64e"])
def test_another_sensors_profile_is_refused(view, name):
    with pytest.raises(
        CalibrationError, match=r"does not fit.*shows 16 beams from -15.0° to 15.0°"
    ):
        calibrate(view(sweep()), load_sensor(name))


@pytest.mark.parametrize("setting", ["sensor", "target"])
def test_a_misfit_blames_the_setting_that_was_given(setting):
    with pytest.raises(CalibrationError, match=f"does not fit.*Leave the {setting} out"):
        Upsampler(**{setting: "hdl64e"}, device="cpu")(sweep())


@both_ways
def test_a_pose_from_the_caller_or_the_profile_brings_base_link_back(view):
    mounted = replace(VLP16, pose=MOUNT)
    points = sweep(mounted)
    for calibration in (calibrate(view(points), pose=MOUNT), calibrate(view(points), mounted)):
        assert_same_beams(calibration.sensor, VLP16)
        assert np.array_equal(calibration.sensor.pose, MOUNT)
        assert np.array_equal(assign_beams(view(points), calibration), points["ring"])


@both_ways
@pytest.mark.parametrize(
    "pose",
    [
        MOUNT,
        sensor_pose((0, 0, 1.8)),
        sensor_pose((0.1, 0, 0.4)),
        sensor_pose((0, 0, 0), pitch=0.05),
    ],
    ids=["car", "mast", "small robot", "tilted"],
)
@pytest.mark.parametrize("profile", [None, VLP16], ids=["calibrated", "profile"])
def test_a_moved_cloud_with_no_pose_is_refused(view, pose, profile):
    with pytest.raises(CalibrationError, match="give the sensor's pose"):
        calibrate(view(sweep(replace(VLP16, pose=pose))), profile)
