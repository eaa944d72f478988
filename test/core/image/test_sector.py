"""A cropped cloud is densified only where it has returns, and loses nothing by that."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.image.sector import MARGIN, Sector
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.simulation import simulate_drive

SENSOR = replace(load_sensor("vlp16"), columns=1024)


@settings(derandomize=True, deadline=None)
@given(st.integers(64, 700), st.lists(st.integers(0, 10**4), max_size=4))
def test_a_sector_holds_every_return_with_a_margin(turn, columns):
    range_m = torch.zeros(2, turn)
    range_m[1, [column % turn for column in columns]] = 1
    sector = Sector.with_returns(range_m)
    cut = sector.of(range_m)
    assert cut.shape == (2, sector.width)
    assert cut.sum() == range_m.sum()
    assert sector == Sector.whole(turn) or not (cut[:, :MARGIN].any() or cut[:, -MARGIN:].any())


@pytest.mark.parametrize("heading_rad", [0.5, 2.0, np.pi])
def test_a_quarter_turn_gives_the_points_that_the_whole_image_would(heading_rad, monkeypatch):
    def results():
        upsampler = Upsampler(sensor=SENSOR, device="cpu")
        for sweep in simulate_drive(SENSOR, 3):
            turned = (sweep["x"] + 1j * sweep["y"]) * np.exp(-1j * heading_rad)
            yield upsampler.answer(Sweep.of(sweep[np.abs(np.angle(turned)) < np.pi / 4]))

    cut = list(results())
    monkeypatch.setattr(Sector, "with_returns", lambda range_m: Sector.whole(range_m.shape[1]))
    for ours, whole in zip(cut, results(), strict=True):
        assert ours.memory.sweeps_used == whole.memory.sweeps_used
        assert len(ours.points) == pytest.approx(len(whole.points), rel=0.02)
        assert np.mean(distance_to(xyz_of(whole.points), xyz_of(ours.points)) < 0.05) > 0.97
        assert np.all(np.diff(ours.points["time"]) >= 0)
    assert cut[-1].memory.sweeps_used
