import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.scans import write_scan
from srmamba_ros.io.sweeps import iter_sweeps
from srmamba_ros.simulation import KINDS


def test_help_imports_no_heavy_library():
    script = "import sys, srmamba_ros.cli.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "numba", "rosbags", "matplotlib", "rerun"} & set(modules)


@pytest.mark.parametrize(("inherited", "code"), [("SIG_DFL", 128 + signal.SIGHUP), ("SIG_IGN", 0)])
def test_a_hangup_unwinds_the_command_except_under_nohup(inherited, code):
    script = (
        "import signal; from srmamba_ros.cli.app import app, main;"
        f"signal.signal(signal.SIGHUP, signal.{inherited});"
        "app.command('hang-up')(lambda: signal.raise_signal(signal.SIGHUP)); main()"
    )
    assert subprocess.run([sys.executable, "-c", script, "hang-up"]).returncode == code


def test_calibrate_passes_over_a_covered_sensor_and_its_profile_is_usable(srmamba, drive):
    for index, sweep in enumerate([drive[0][:5], *drive[:2]]):
        write_scan(f"in/{index}.pcd", sweep)
    for _ in range(2):
        assert "16 beams" in srmamba("calibrate", "in", "-o", "new/sensor.yaml").out
    elevation_deg = np.degrees(load_sensor("new/sensor.yaml").elevation_rad)
    assert elevation_deg == pytest.approx(np.arange(-15, 16, 2), abs=0.02)
    assert srmamba("upsample", "in/1.pcd", "out", "--sensor", "new/sensor.yaml").code == 0


def test_calibrate_takes_a_bin_layout(srmamba, drive):
    np.pad(xyz_of(drive[0]), [(0, 0), (0, 5)], constant_values=-1).tofile("in.bin")
    result = srmamba("calibrate", "in.bin", "-o", "sensor.yaml", "--bin-layout", "8xfloat32")
    assert "16 beams" in result.out


def test_calibrate_does_not_take_predicted_beams_for_a_sensors(srmamba, drive):
    write_scan("raw.pcd", drive[0])
    assert srmamba("upsample", "raw.pcd", "dense.pcd").code == 0
    assert "already upsampled" in srmamba("calibrate", "dense.pcd", "-o", "sensor.yaml").err


def test_calibrate_refuses_other_clouds_and_keeps_other_files(srmamba, drive, not_rings):
    write_scan("good.pcd", drive[0])
    write_scan("bad.pcd", not_rings)
    assert srmamba("calibrate", "bad.pcd", "-o", "sensor.yaml").code == 1
    assert not Path("sensor.yaml").exists()
    assert "exists already" in srmamba("calibrate", "good.pcd", "-o", "good.pcd").err


def test_simulate_writes_the_same_sweeps_in_each_format(srmamba):
    written = []
    for output in ("scans", "drive.mcap", "one.pcd", "one.ply", "one.npy"):
        assert srmamba("simulate", output, "--sweeps", 2, "--sensor", "m8").code == 0
        written.append([sweep.tobytes() for sweep in iter_sweeps(output)])
    scans, bag, one, ply, npy = written
    assert scans == bag
    assert one == ply == npy == scans[:1] != scans[1:]
    assert "exists already" in srmamba("simulate", "scans").err


def test_simulate_offers_every_kind_of_scene(srmamba):
    assert all(kind in srmamba("simulate", "--help").out for kind in KINDS)
    assert srmamba("simulate", "room.pcd", "--scene", "room").code == 0
    assert np.median(np.abs(next(iter_sweeps("room.pcd"))["x"])) < 4
    assert "choose from drive" in srmamba("simulate", "out", "--scene", "moon").err
