"""The pipeline with its formulas fused, against PyTorch's own operations."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.evaluation.metrics import distance_to
from srmamba_ros.simulation import simulate_drive

AFTER_WARMING_UP = """
from dataclasses import replace
from srmamba_ros import Upsampler
from srmamba_ros.core import fusion
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.simulation import simulate_drive

upsampler = Upsampler(device="cpu")
upsampler.warm_up()
assert upsampler.calibration is None
del fusion._compiled
drive = simulate_drive(replace(load_sensor("vlp16"), columns=1800), 3)
assert [upsampler.answer(Sweep.of(each)).memory.sweeps_used for each in drive] == [0, 1, 2]
"""


@pytest.mark.parametrize("memory_sweeps", [0, 10])
@pytest.mark.parametrize(("name", "fields"), [("vlp16", "x y z ring time"), ("m8", "x y z")])
def test_every_formula_fuses_and_the_clouds_agree(name, fields, memory_sweeps, caplog):
    fused, plain = (
        Upsampler(
            device="cpu", scan_backend=backend, half_precision=False, memory_sweeps=memory_sweeps
        )
        for backend in ("numba", "torch")
    )
    for points in simulate_drive(replace(load_sensor(name), columns=901), 4):
        result, expected = (
            each.answer(Sweep.of(points[fields.split()])) for each in (fused, plain)
        )
    assert not caplog.text
    assert result.memory.sweeps_used == expected.memory.sweeps_used == min(memory_sweeps, 3)
    assert len(result.points) == pytest.approx(len(expected.points), rel=0.002)
    assert np.mean(distance_to(xyz_of(expected.points), xyz_of(result.points)) < 0.003) > 0.99


def test_after_warming_up_a_vlp16_drive_compiles_nothing():
    """In a process of its own, as loops outlive the tests that made them."""
    subprocess.run([sys.executable, "-c", AFTER_WARMING_UP], check=True)


@pytest.mark.parametrize(
    "settings", [{"sensor": "m8"}, {"target": "hdl64e"}, {"max_range_m": 1.0, "memory_sweeps": 1}]
)
def test_warming_up_leaves_nothing_behind_whatever_the_settings(settings, caplog):
    upsampler = Upsampler(device="cpu", **settings)
    upsampler.warm_up()
    assert upsampler.calibration is None
    assert not caplog.text
