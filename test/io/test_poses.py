from pathlib import Path

import numpy as np
import pytest

from srmamba_ros.core.errors import ConfigurationError
from srmamba_ros.io.poses import PoseFile
from srmamba_ros.simulation import sensor_pose

START_S = 1_700_000_000
KITTI = "1 0 0 0 0 1 0 0 0 0 1 0\n0 -1 0 2.5e+00 1 0 0 0 0 0 1 0\n"
TUM = f"# time x y z qx qy qz qw\n{START_S} 0 0 0 0 0 0 1\n{START_S}.5 2 0 0 0 0 0.0998 0.995\n"


@pytest.fixture
def read(tmp_path):
    def written(text):
        (tmp_path / "poses.txt").write_bytes(text.encode())
        return PoseFile.read(tmp_path / "poses.txt")

    return written


@pytest.mark.parametrize("text", [KITTI, "\ufeff" + KITTI.replace(" ", ",").replace("\n", "\r\n")])
def test_kitti_poses_go_to_the_sweeps_in_order(read, text):
    poses, second = read(text), sensor_pose((2.5, 0, 0), yaw=np.pi / 2)
    assert poses.of_scans([Path("a"), Path("b")])[1] == pytest.approx(second)
    assert poses.of_sweep(1, 0) == pytest.approx(second)


@pytest.mark.parametrize("after_s", [0, 0.25, 0.7])
def test_tum_poses_are_interpolated_and_carried_on_briefly(read, after_s):
    expected = sensor_pose((4 * after_s, 0, 0), yaw=0.4 * after_s)
    stamp_ns = START_S * 10**9 + int(after_s * 1e9)
    assert read(TUM).of_sweep(1, stamp_ns) == pytest.approx(expected, abs=1e-3)
    assert read(TUM).of_scans([Path(f"{stamp_ns}.pcd")])[0] == pytest.approx(expected, abs=1e-3)


def test_a_sweep_far_from_any_pose_has_none(read):
    poses = read(f"{TUM}{START_S + 9} 3 0 0 0 0 0 1\n")
    assert [poses.of_sweep(1, (START_S + s) * 10**9) for s in (-1, 4, 10)] == [None] * 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "0 lines"),
        ("1 2 3\n4 5 6\n", "2 lines of 3"),
        (KITTI + "1 2\n", "number of columns"),
        ("t x y z\n" + KITTI, "could not convert"),
        (KITTI.replace("1 0 0 0 0 1", "5 0 0 0 0 1"), "must hold a rotation"),
        (TUM.replace("0.995", "3"), "length 1"),
    ],
)
def test_a_file_of_anything_else_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(ConfigurationError, match=f"KITTI's 12 numbers.*{cause}"):
        read(text)


def test_poses_that_cannot_be_matched_to_the_sweeps_are_refused(read):
    with pytest.raises(ConfigurationError, match="2 poses for 3 sweeps"):
        read(TUM).of_scans([Path("1"), Path("2"), Path("3")])
    with pytest.raises(ConfigurationError, match="2 poses for 1 sweeps"):
        read(KITTI).require_for_bag(1)
    with pytest.raises(ConfigurationError, match="on the sweeps' clock"):
        read(TUM).of_sweep(0, 12 * 10**9)
