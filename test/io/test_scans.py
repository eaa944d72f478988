import os
import struct
import tracemalloc

import lzf
import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.errors import CloudError
from srmamba_ros.io.scans import SUFFIXES, list_scans, read_scan, write_scan
from srmamba_ros.io.sweeps import find_scans, is_bag, iter_sweeps

XYZ = [(axis, "<f4") for axis in "xyz"]
POINTS = np.array(
    [(i + 0.5, -i, 0.25, (i, 100 + i), i % 4) for i in range(40)],
    [*XYZ, ("stamp", "<u4", (2,)), ("ring", "<u2")],
)
HEADER = """# .PCD v0.7
VERSION 0.7
FIELDS x y z stamp ring
SIZE 4 4 4 4 2
TYPE F F F U U
COUNT 1 1 1 2 1
WIDTH 40
HEIGHT 1
VIEWPOINT 0 0 0 1 0 0 0
POINTS 40
DATA {}
"""
ENCODINGS = ["ascii", "binary", "binary_compressed"]


def body(encoding):
    if encoding == "ascii":
        return "".join(f"{x} {y} {z} {t[0]} {t[1]} {r}\n" for x, y, z, t, r in POINTS).encode()
    if encoding == "binary":
        return POINTS.tobytes()
    planes = b"".join(POINTS[name].tobytes() for name in POINTS.dtype.names)
    compressed = lzf.compress(planes, 2 * len(planes))
    return struct.pack("<II", len(compressed), len(planes)) + compressed


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "edits",
    [
        {},
        {"\n": "\r\n"},
        {"WIDTH 40\nHEIGHT 1": "WIDTH 0\nHEIGHT 0"},
        {"POINTS 40\n": "", "VERSION 0.7": "VERSION .6"},
        {"z stamp": "z no stamp", "4 2": "4 4 2", "F U": "F F U", "1 2": "1 0 2"},
    ],
    ids=["plain", "crlf", "width 0", "no points line", "count 0"],
)
def test_pcd_opens_as_tools_write_it(read, encoding, edits):
    header = HEADER.format(encoding)
    for old, new in edits.items():
        header = header.replace(old, new)
    points = read(header.encode() + body(encoding))
    assert points.dtype == POINTS.dtype
    assert points.tobytes() == POINTS.tobytes()


def test_ascii_rows_may_have_tabs_trailing_blanks_and_crlf(read):
    rows = body("ascii").replace(b" ", b" \t").replace(b"\n", b" \r\n") + b"\r\n"
    assert read(HEADER.format("ascii").encode() + rows).tobytes() == POINTS.tobytes()


def test_pcl_padding_fields_and_page_filling_are_dropped(read):
    header = (
        b"FIELDS x y z _ ring _\nSIZE 4 4 4 1 2 1\nTYPE F F F U U U\nCOUNT 1 1 1 4 1 14\n"
        b"WIDTH 1\nHEIGHT 1\nPOINTS 1\nDATA binary\n"
    )
    points = read(header + struct.pack("<3f4xH14x", 1, 2, 3, 7) + bytes(3000))
    assert points.dtype.names == ("x", "y", "z", "ring")
    assert points.tolist() == [(1, 2, 3, 7)]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_truncated_pcd_is_an_error_wherever_it_is_cut(read, encoding):
    content = HEADER.format(encoding).encode() + body(encoding)
    for length in range(0, len(content) - 2, 11):
        with pytest.raises(CloudError, match=r"scan\.pcd"):
            read(content[:length])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_points_beyond_the_announced_count_are_not_dropped_silently(read, encoding):
    with pytest.raises(CloudError, match="announces 30 points, the file has 40"):
        read(HEADER.format(encoding).replace("40", "30").encode() + body(encoding))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("SIZE 4 4 4 4 2\n", "", "no SIZE line"),
        ("4 4 2", "4 2", "differ in length"),
        ("U U", "U F", "no PCD type"),
        ("POINTS 40", "POINTS 4000000000", "more than a sweep holds"),
        ("POINTS 40", "POINTS -1", "negative"),
        ("stamp", "x", "not a valid PCD"),
        ("COUNT 1 1 1 2 1", "COUNT 0 0 0 0 0", "no field with values"),
        ("x y z stamp ring", "_ _ _ _ _", "no field with values"),
        ("COUNT 1 1 1 2 1", "COUNT 1 1 1 1000000 1", "past the limit"),
    ],
)
def test_a_bad_header_is_named(read, old, new, message):
    with pytest.raises(CloudError, match=message):
        read(HEADER.format("binary").replace(old, new).encode() + body("binary"))


def test_kitti_and_nuscenes_keep_their_values(read):
    values = np.arange(20, dtype="<f4")
    assert read(values.tobytes(), "a.bin")[1].tolist() == (4, 5, 6, 7)
    nuscenes = read(values.tobytes(), "a.pcd.bin")
    assert nuscenes[1].tolist() == (5, 6, 7, 8, 9)
    assert nuscenes.dtype["ring"] == np.uint16
    for name in ("a.bin", "a.pcd.bin"):
        with pytest.raises(CloudError, match="cut short"):
            read(values.tobytes()[:-4], name)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_a_padded_big_endian_sweep_is_written_packed(tmp_path, count):
    padded = POINTS[:count].astype(np.dtype(POINTS.dtype.newbyteorder(">").descr, align=True))
    write_scan(tmp_path / "new" / "scan.pcd", padded)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["scan.pcd"]
    assert read_scan(tmp_path / "new" / "scan.pcd").tobytes() == POINTS[:count].tobytes()


def test_listing_is_recursive_sorted_and_skips_hidden_files(tmp_path):
    names = ["a/2.PCD", "b.bin", "c.pcd.bin"]
    (tmp_path / "a").mkdir()
    for name in [*names, "._b.bin", "notes.txt"]:
        (tmp_path / name).touch()
    assert list_scans(tmp_path) == [tmp_path / name for name in names]


def write_sidecars(folder):
    """What KITTI and a SLAM run keep beside their scans."""
    rng, angle = np.random.default_rng(0), np.linspace(0, 6, 900)
    path = np.column_stack([80 * np.sin(angle), 50 - 50 * np.cos(angle), angle / 9])
    for name in ("oxts", "label_2"):
        (folder / name).mkdir(parents=True)
    np.savetxt(folder / "oxts/0000000000.txt", rng.normal(size=(1, 30)))
    np.savetxt(folder / "poses.txt", rng.normal(size=(900, 12)))
    np.savetxt(folder / "times.txt", angle)
    np.savetxt(folder / "trajectory.csv", path, delimiter=",", header="x,y,z", comments="")
    np.save(folder / "labels.npy", np.arange(900))
    write_scan(folder / "map.ply", rng.uniform(-9, 9, 9000).astype("<f4").view(XYZ))
    (folder / "label_2/000000.txt").write_text("Car 0.00 0 -1.58 587.01 173.33 614.12 200.12\n")
    (folder / "timestamps.txt").write_text("2011-09-26 13:02:25.964389445\n" * 300)
    (folder / "calib.txt").write_text("R: 7.5e-03 -9.9e-01 -6.1e-04\nT: -4.0e-03 -7.6e-02 0.2\n")
    (folder / "README.txt").write_text("Each point is\nx y z\nin metres.\n")


@pytest.mark.parametrize("suffix", [".bin", ".txt", ".npy"])
def test_a_data_sets_other_files_are_not_listed_but_its_damaged_scans_are(tmp_path, sweep, suffix):
    write_sidecars(tmp_path)
    scans = [tmp_path / f"{index:06d}{suffix}" for index in range(3)]
    save = {".bin": lambda path, xyz: xyz.tofile(path), ".txt": np.savetxt, ".npy": np.save}[suffix]
    save(scans[0], xyz_of(sweep))
    scans[1].touch()
    scans[2].touch()
    assert list_scans(tmp_path) == scans


def test_a_covered_scan_and_one_in_millimetres_are_listed(tmp_path, sweep):
    write_scan(tmp_path / "covered.ply", sweep[:5])
    np.save(tmp_path / "office.npy", 1000 * xyz_of(sweep))
    assert list_scans(tmp_path) == [tmp_path / "covered.ply", tmp_path / "office.npy"]


def test_with_no_good_scan_the_bad_ones_are_found_so_that_each_is_explained(tmp_path):
    (tmp_path / "1.csv").write_text("x,y,z\n1,2,3\n")
    assert find_scans(tmp_path) == [tmp_path / "1.csv"]


def test_notes_and_poses_beside_bag_files_leave_them_a_bag(tmp_path):
    write_sidecars(tmp_path)
    (tmp_path / "drive_0.mcap").touch()
    assert is_bag(tmp_path)


@pytest.mark.parametrize(
    ("suffix", "start", "size", "message"),
    [
        *((suffix, "", 8e9, "more than a sweep holds") for suffix in SUFFIXES),
        (".pcd", HEADER.format("binary").replace("40", "9000000"), 2e8, "more than a sweep holds"),
        (".pcd", "", 2e8, "no DATA line"),
        (".pcd", HEADER.format("ascii"), 2e8, "line 12 is too long"),
        (".ply", "ply\nelement vertex 9000000\nend_header\n", 2e8, "past the limit"),
        (".csv", "x,y,z\n", 2e8, "line 2 is too long"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_huge_file_is_refused_before_it_is_read(tmp_path, suffix, start, size, message):
    path = tmp_path / f"map{suffix}"
    path.write_text(start)
    os.truncate(path, int(size))
    tracemalloc.start()
    try:
        with pytest.raises(CloudError, match=message):
            read_scan(path)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()
        path.unlink()


def test_a_pipe_is_refused_rather_than_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.bin")
    with pytest.raises(CloudError, match="not a regular file"):
        read_scan(tmp_path / "a.bin")


def test_every_real_scan_opens(lidar):
    paths = list_scans(lidar)
    assert paths
    for path in paths:
        points = read_scan(path, "8xfloat32" if path.stem.endswith("8_floats") else None)
        assert len(points) > 8000
        assert 0.5 < np.nanmedian(np.hypot(points["x"], points["y"])) < 50


def test_a_folder_of_bags_is_answered_with_a_bag_to_name(tmp_path):
    (tmp_path / "monday").mkdir()
    (tmp_path / "monday" / "monday_0.mcap").touch()
    with pytest.raises(CloudError, match=r"folder of bags.*monday$"):
        iter_sweeps(tmp_path)
