from pathlib import Path

import pytest

from srmamba_ros.io.bag_paths import bag_files
from srmamba_ros.io.names import stamps_in_names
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


@pytest.mark.parametrize(
    ("names", "stamps_ns"),
    [
        ("1700000000.pcd 1700000000.25.pcd", [0, 250_000_000]),
        ("1700000000123.bin 1700000000123456789.bin", [123_000_000, 123_456_789]),
        ("n015-2018-07-24__LIDAR_TOP__1700000000647951.pcd.bin", [647_951_000]),
        ("cloud_1700000000_000000042.pcd", [42]),
        ("0000000001.bin 0000000002.bin", None),
        ("20240131235959.pcd", None),
        ("2700000000.pcd", None),
        ("1700000000.pcd last.pcd", None),
        ("a/1700000001.pcd b/1700000000.pcd", None),
        ("1700000000_1.pcd 1700000000_2.pcd", None),
    ],
)
def test_names_give_stamps_only_if_all_are_rising_unix_times(names, stamps_ns):
    expected = stamps_ns and [17 * 10**17 + ns for ns in stamps_ns]
    assert stamps_in_names([Path(name) for name in names.split()]) == expected
