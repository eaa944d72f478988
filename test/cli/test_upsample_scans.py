from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.sensor.profiles import load_sensor
from srmamba_ros.io.bags import open_bag, read_sweeps
from srmamba_ros.io.bags.clouds import CLOUD_TYPE
from srmamba_ros.io.bags.topics import standard_types
from srmamba_ros.io.scans import list_scans, read_scan, write_scan
from srmamba_ros.simulation import simulate_drive


def assert_densified(sweep, path):
    dense = read_scan(path)
    measured = dense[dense["confidence"] == 1]
    assert sorted(xyz_of(measured).tolist()) == sorted(xyz_of(sweep).tolist())
    assert len(dense) > 2 * len(sweep)


def write_kitti(path, sweep):
    np.column_stack([xyz_of(sweep), sweep["intensity"]]).tofile(path)


def test_a_file_gains_points_and_a_rerun_replaces_its_own_output(srmamba, drive):
    write_scan("in.pcd", drive[0])
    assert srmamba("upsample", "in.pcd", "out.pcd").code == 0
    assert_densified(drive[0], "out.pcd")
    result = srmamba("upsample", "in.pcd", "out.pcd", "--min-confidence", 1, "--sensor", "VLP-16")
    assert "1.00x" in result.out
    assert len(read_scan("out.pcd")) == len(drive[0])


def test_a_folder_may_mix_sensors_layouts_and_equal_stems(srmamba, drive):
    eight = next(simulate_drive(replace(load_sensor("m8"), columns=600), 1))
    write_scan("in/a.pcd", drive[0])
    write_kitti("in/a.bin", drive[1])
    write_scan("in/a.bin.pcd", drive[2])
    write_scan("in/deep/a.pcd", eight)
    assert srmamba("upsample", "in", "out").code == 0
    assert_densified(drive[0], "out/a.pcd")
    assert_densified(drive[2], "out/a.bin.pcd")
    assert_densified(drive[1], "out/a.bin.pcd.pcd")
    assert_densified(eight, "out/deep/a.pcd")


def test_bad_files_are_named_and_the_others_are_written(srmamba, drive, not_rings):
    write_scan("in/2.pcd", not_rings)
    write_scan("in/3.pcd", drive[0])
    Path("in/1.pcd").write_bytes(Path("in/3.pcd").read_bytes()[:-100])
    result = srmamba("upsample", "in", "out")
    assert result.code == 1
    cut, refused, summary = result.err.splitlines()
    assert "1.pcd: cut short" in cut
    assert "2.pcd" in refused
    assert "2 of 3 files failed" in summary
    assert list_scans("out") == [Path("out/3.pcd")]


def test_output_inside_the_input_folder_is_not_upsampled_again(srmamba, drive):
    write_scan("in/a.pcd", drive[0])
    for _ in range(2):
        assert srmamba("upsample", "in", "in/dense").code == 0
    assert list_scans("in") == [Path("in/a.pcd"), Path("in/dense/a.pcd")]


def test_every_format_is_densified_and_other_files_are_noted(srmamba, drive):
    write_scan("in/a.ply", drive[0])
    np.save("in/b.npy", xyz_of(drive[1]))
    np.savetxt("in/c.csv", xyz_of(drive[2]), delimiter=",")
    xyz_of(drive[3]).astype(np.float64).tofile("in/d.bin")
    Path("in/README.txt").write_text("Four scans.")
    result = srmamba("upsample", "in", "out", "--format", "ply")
    assert result.code == 0
    assert "left out 1 file with no sweep, such as in/README.txt" in result.err
    for sweep, stem in zip(drive, "abcd", strict=True):
        assert_densified(sweep, f"out/{stem}.ply")


@pytest.mark.parametrize("name", ["veloview_export.csv", "filler_999.txt"])
def test_real_text_scans_need_no_options(srmamba, lidar, name):
    assert srmamba("upsample", lidar / "field" / name, "out.ply").code == 0
    dense = read_scan("out.ply")
    assert set(range(61)) <= set(dense["ring"].tolist()) <= set(range(64))


def test_the_option_settles_a_bin_whose_values_do_not(srmamba, drive):
    np.random.default_rng(0).permutation(xyz_of(drive[0])).tofile("in.bin")
    assert "give --bin-layout" in srmamba("upsample", "in.bin", "out.pcd").err
    assert srmamba("upsample", "in.bin", "out.pcd", "--bin-layout", "3xfloat32").code == 0
    assert_densified(drive[0], "out.pcd")


def test_the_viewpoint_is_kept(srmamba, drive):
    viewpoint = "1.5 -2 0.123456789012 0.707107 0 0 0.707107"
    write_scan("in.pcd", drive[0], viewpoint=viewpoint)
    for output in ("out.pcd", "out.ply"):
        assert srmamba("upsample", "in.pcd", output).code == 0
        assert f"VIEWPOINT {viewpoint}\n".encode() in Path(output).read_bytes()


@pytest.mark.parametrize(
    ("name", "message"), [("1", "from another scan"), ("7", "output of other scans")]
)
def test_another_drive_neither_replaces_an_output_nor_joins_it(srmamba, drive, name, message):
    write_scan("a/1.pcd", drive[0])
    assert srmamba("upsample", "a", "out").code == 0
    before = Path("out/1.pcd").read_bytes()
    Path("a").rename("moved")
    write_scan(f"a/{name}.pcd", drive[1])
    write_scan("a/0.pcd", drive[2])
    result = srmamba("upsample", "a", "out")
    assert result.code == 1
    assert message in result.err
    assert [path.read_bytes() for path in list_scans("out")] == [before]
    write_scan("moved/2.pcd", drive[3])
    assert srmamba("upsample", "moved", "out").code == 0


@pytest.mark.parametrize("fault", ["covered", "millimetres", "no returns", "empty", "upsampled"])
def test_a_scan_that_gains_nothing_fails_alone_and_after_a_good_one(srmamba, drive, fault):
    write_scan("in/1.pcd", drive[0])
    bad, range_m = drive[1].copy(), np.linalg.norm(xyz_of(drive[1]), axis=1)
    for axis in "xyz":
        bad[axis] *= {"covered": 0.2 / range_m, "millimetres": 1000, "no returns": 0}.get(fault, 1)
    if fault == "upsampled":
        assert srmamba("upsample", "in/1.pcd", "in/2.pcd").code == 0
    else:
        write_scan("in/2.pcd", bad[:0] if fault == "empty" else bad)
    for source in ("in/2.pcd", "in"):
        result = srmamba("upsample", source, "out")
        assert result.code == 1
        assert "in/2.pcd: " in result.err
    assert list_scans("out") == [Path("out/1.pcd")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in/a.pcd in/a.pcd", "is an input"),
        ("in in", "is an input"),
        ("in link", "is an input"),
        ("in other", "exists already"),
        ("in/a.pcd other/a.pcd", "exists already"),
        ("in/a.pcd out.las", "or one file (.pcd, .ply, .bin, .npy)"),
        ("in/a.pcd out.pcd.bin", "read as nuScenes"),
        ("in in/dense --format bin", "would be taken for its scans"),
        ("in out.bag", "an .mcap file"),
        ("in/a.pcd out.db3", "an .mcap file"),
        ("in out.pcd", "is a folder"),
        ("in/a.pcd in/a.pcd/out.pcd", "in/a.pcd"),
        ("missing.pcd out", "does not exist"),
        ("empty out", "neither a scan"),
        ("in out --sensor vlp17", "vlp16"),
        ("in out --min-confidence 80", "from 0 to 1"),
        ("in out --weights missing.safetensors", "missing.safetensors"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(srmamba, drive, arguments, message):
    write_scan("in/a.pcd", drive[0])
    write_scan("other/a.pcd", drive[1])
    Path("link").symlink_to("in")
    Path("empty").mkdir()
    before = {path: path.read_bytes() for path in list_scans(".")}
    result = srmamba("upsample", *arguments.split())
    assert result.code == 1
    assert len(result.err.splitlines()) == 1
    assert message in result.err
    assert {path: path.read_bytes() for path in list_scans(".")} == before


def test_padding_the_numbers_in_names_changes_no_cloud(srmamba, drive):
    for number, sweep in enumerate(drive, 8):
        write_scan(f"plain/{number}.pcd", sweep)
        write_scan(f"padded/{number:02d}.pcd", sweep)
    for name in ("plain", "padded"):
        assert srmamba("upsample", name, f"{name}_out").code == 0
    for number in range(8, 12):
        padded = Path(f"padded_out/{number:02d}.pcd").read_bytes()
        assert Path(f"plain_out/{number}.pcd").read_bytes() == padded


def test_bin_and_npy_hold_the_points_that_pcd_does(srmamba, drive):
    for number, sweep in enumerate(drive[:2]):
        write_scan(f"in/{number}.pcd", sweep)
    for kind in ("pcd", "bin", "npy"):
        assert srmamba("upsample", "in", kind, "--format", kind).code == 0
        assert srmamba("upsample", "in/0.pcd", f"0.{kind}").code == 0
        assert Path(f"0.{kind}").read_bytes() == Path(f"{kind}/0.{kind}").read_bytes()
    dense = read_scan("pcd/1.pcd")
    assert np.array_equal(np.load("npy/1.npy"), dense)
    kitti = np.fromfile("bin/1.bin", np.float32).reshape(-1, 4)
    assert np.array_equal(kitti[:, :3], xyz_of(dense))
    assert kitti[:, 3] == pytest.approx(dense["intensity"] / 255)
    assert np.array_equal(xyz_of(read_scan("bin/1.bin")), xyz_of(dense))


def test_only_a_rerun_replaces_a_npy_and_it_is_not_upsampled_again(srmamba, drive):
    write_scan("a.pcd", drive[0])
    write_scan("b.pcd", drive[1])
    for _ in range(2):
        assert srmamba("upsample", "a.pcd", "out.npy").code == 0
    assert "from another scan" in srmamba("upsample", "b.pcd", "out.npy").err
    assert "already upsampled" in srmamba("upsample", "out.npy", "again.pcd").err
    np.save("mine.npy", np.load("out.npy"))
    assert "exists already" in srmamba("upsample", "a.pcd", "mine.npy").err


def test_a_bin_is_never_replaced_nor_joined_by_another_drive(srmamba, drive):
    write_scan("a/1.pcd", drive[0])
    write_scan("b/2.pcd", drive[1])
    assert srmamba("upsample", "a", "out", "--format", "bin").code == 0
    before = Path("out/1.bin").read_bytes()
    for source, message in [("a", "exists already"), ("b", "holds other .bin scans")]:
        result = srmamba("upsample", source, "out", "--format", "bin", "--min-confidence", 1)
        assert result.code == 1
        assert message in result.err
    assert [path.read_bytes() for path in list_scans("out")] == [before]


def test_no_kitti_output_is_named_as_nuscenes_scans_are(srmamba, drive):
    for name, sweep in zip(("a.bin", "a.pcd", "b.pcd.ply"), drive, strict=False):
        write_scan(f"in/{name}", sweep)
    assert srmamba("upsample", "in", "out", "--format", "bin").code == 0
    assert [path.name for path in list_scans("out")] == ["a.bin", "a_pcd.bin", "b_pcd.bin"]


@pytest.mark.parametrize(
    ("stems", "stamps_ms"),
    [
        (["9", "10", "11"], [10**12, 10**12 + 200]),
        (["1700000000.05", "1700000000.1", "1700000000.15"], [17 * 10**11 + n for n in (50, 150)]),
    ],
    ids=["counted", "timed"],
)
def test_scans_become_a_bag_with_a_gap_for_one_that_fails(srmamba, drive, stems, stamps_ms):
    sweeps = [sweep.copy() for sweep in drive[:3]]
    sweeps[0]["x"][7] = np.nan
    for stem, sweep in zip(stems, sweeps, strict=True):
        write_scan(f"in/{stem}.pcd", sweep)
    Path(f"in/{stems[1]}.pcd").write_text("damaged")
    result = srmamba("upsample", "in", "drive.mcap")
    assert result.code == 1
    assert "1 of 3 files failed" in result.err
    assert Path("drive.mcap").is_file()
    srmamba("upsample", "in", "out")
    for topic, clouds in [
        ("/points", sweeps[::2]),
        ("/points_dense", map(read_scan, list_scans("out"))),
    ]:
        for read, ms, cloud in zip(
            read_sweeps("drive.mcap", topic), stamps_ms, clouds, strict=True
        ):
            assert read[:2] == (ms * 10**6, "lidar")
            assert np.array_equal(read[2].tolist(), cloud.tolist(), equal_nan=True)
    with open_bag("drive.mcap") as bag:
        sent = [standard_types().deserialize_cdr(m.data, CLOUD_TYPE) for m in bag.messages()]
    assert [cloud.is_dense for cloud in sent] == [False, True, True, True]


def test_a_bag_of_one_scan_is_never_replaced_and_a_failure_leaves_none(srmamba, drive, not_rings):
    write_scan("good.pcd", drive[0])
    write_scan("bad.pcd", not_rings)
    assert srmamba("upsample", "bad.pcd", "out.mcap").code == 1
    assert sorted(path.name for path in Path().iterdir()) == ["bad.pcd", "good.pcd"]
    result = srmamba("upsample", "good.pcd", "out.mcap", "--format", "bin")
    assert result.code == 0
    assert "--format has no effect" in result.err
    before = Path("out.mcap").read_bytes()
    assert "exists already" in srmamba("upsample", "good.pcd", "out.mcap").err
    assert Path("out.mcap").read_bytes() == before
