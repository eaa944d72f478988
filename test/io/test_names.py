from pathlib import Path

import pytest

from srmamba_ros.io.bag_paths import bag_files
from srmamba_ros.io.scans import list_scans, write_scan
from srmamba_ros.io.sweeps import iter_sweeps


@pytest.mark.parametrize(
    "names",
    [
        [f"{number}.pcd" for number in range(1, 25)],
        ["scan_9.bin", "scan_10.pcd", "scan_011.pcd", "scan_100.bin"],
        ["scan.9.pcd", "scan.10.pcd"],
        ["99.9.pcd", "100.pcd", "100.05.pcd", "100.125.pcd", "100.2.pcd", "100.25.pcd"],
        ["1700000000.099999999.pcd", "1700000000.1.pcd", "1700000000.100000001.pcd"],
        ["1700000000_99999999.pcd", "1700000000_199999999.pcd", "1700000001_0.pcd"],
        ["2024.01.31-23.59.59.950.pcd", "2024.02.01-00.00.00.050.pcd"],
        ["run2/9.pcd", "run2/10.pcd", "run10/1.pcd"],
        ["7.pcd", "a.pcd", "\u00b2.pcd"],
    ],
    ids=lambda names: ascii(names[-1]),
)
def test_scans_go_in_the_order_of_their_numbers(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.relative_to(tmp_path) for path in list_scans(tmp_path)] == list(map(Path, names))


def test_sweeps_and_the_files_of_a_split_bag_go_in_that_order(tmp_path, sweep):
    for number in range(1, 13):
        write_scan(tmp_path / "scans" / f"{number}.pcd", sweep[:number])
        (tmp_path / f"bag_{number}.db3").touch()
    assert [len(points) for points in iter_sweeps(tmp_path / "scans")] == list(range(1, 13))
    assert [path.stem for path in bag_files(tmp_path)] == [f"bag_{n}" for n in range(1, 13)]
