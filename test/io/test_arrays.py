import io

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import has_return, xyz_of
from srmamba_ros.core.errors import CloudError, ConfigurationError
from srmamba_ros.io.scans import read_scan, write_scan


def table_of(sweep, width, kind="<f4"):
    names = sweep.dtype.names[:width]
    return np.column_stack([sweep[name] for name in names]).astype(kind)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("order", ["firing", "ring", "with empty slots", "with a filler"])
@pytest.mark.parametrize("kind", ["<f4", "<f8"])
@pytest.mark.parametrize("width", [3, 4, 5, 6])
def test_a_bins_layout_is_found_from_its_values(read, sweep, width, kind, order):
    table = table_of(np.sort(sweep, order=["ring", "time"]) if order == "ring" else sweep, 6, kind)
    if order.startswith("with"):
        table[: len(table) // 2] = table[::5] = 999 if "filler" in order else 0
    table = table[:, :width]
    points = read(table.tobytes(), "a.bin")
    assert points.dtype == [(name, kind) for name in points.dtype.names]
    assert points.shape == (len(table),)
    assert points.tobytes() == table.tobytes()
    with pytest.raises(CloudError, match=f"cut short.* {width}x{np.dtype(kind)}"):
        read(table.tobytes()[:-4], "a.bin")


def test_shuffled_points_are_kittis_or_need_their_layout_given(read, sweep):
    shuffled = np.random.default_rng(0).permutation(sweep)[:6000]
    assert np.array_equal(xyz_of(read(table_of(shuffled, 4).tobytes(), "a.bin")), xyz_of(shuffled))
    for width, kind in [(3, "float32"), (5, "float32"), (3, "float64"), (4, "float64")]:
        content = table_of(shuffled, width, kind).tobytes()
        with pytest.raises(CloudError, match="give --bin-layout"):
            read(content, "a.bin")
        for name in ("a.bin", "a.pcd.bin"):
            points = read(content, name, bin_layout=f"{width}x{kind}")
            assert np.array_equal(xyz_of(points), xyz_of(shuffled))
    with pytest.raises(ConfigurationError, match="such as 5xfloat32"):
        read(b"", "a.bin", bin_layout="2xfloat32")


def padded(sweep, width, kind, padding):
    """As PCL lays points out: x y z 1, then the intensity."""
    table = np.zeros((len(sweep), width), kind)
    if padding == "leftovers":
        table[:] = np.random.default_rng(0).uniform(0, 50, table.shape)
    table[:, :3], table[:, 3], table[:, 4] = xyz_of(sweep), 1, sweep["intensity"]
    return table


@pytest.mark.parametrize("padding", ["zeros", "leftovers"])
@pytest.mark.parametrize("kind", ["float32", "float64"])
@pytest.mark.parametrize("width", [7, 8, 9, 12, 16, 20])
def test_wider_points_are_refused_in_any_order_until_their_layout_is_given(
    read, sweep, width, kind, padding
):
    table, layout = padded(sweep, width, kind, padding), f"{width}x{kind}"
    with pytest.raises(CloudError, match=f"have {width} values.*give --bin-layout {layout}"):
        read(table.tobytes(), "a.bin")
    with pytest.raises(CloudError, match="give --bin-layout"):
        read(np.random.default_rng(0).permutation(table).tobytes(), "a.bin")
    assert np.array_equal(xyz_of(read(table.tobytes(), "a.bin", bin_layout=layout)), xyz_of(sweep))


def test_a_real_dump_of_pcl_points_is_refused_with_the_layout_that_reads_it(lidar):
    path = lidar / "field" / "pcl_pointxyzi_8_floats.bin"
    with pytest.raises(CloudError, match="--bin-layout 8xfloat32"):
        read_scan(path)
    assert has_return(xyz_of(read_scan(path, "8xfloat32"))).sum() == 18_013


def test_kitti_points_of_widely_staggered_beams_are_not_in_doubt(read):
    column, beam = np.divmod(np.arange(16 * 512), 16)
    azimuth = column / 512 * 2 * np.pi + np.radians(11) * (-1) ** beam
    table = np.column_stack([np.cos(azimuth), np.sin(azimuth), beam / 30 - 0.25, beam / 160]) * 9
    assert read(table.astype("<f4").tobytes(), "a.bin").tobytes() == table.astype("<f4").tobytes()


@pytest.mark.filterwarnings("error")
def test_a_nuscenes_scan_whose_fifth_value_is_no_ring_is_refused(read):
    signalling_nan = 0x7F800001
    with pytest.raises(CloudError, match="not a ring number"):
        read(np.array([0, 0, 0, 0, signalling_nan], "<u4").tobytes(), "a.pcd.bin")


@pytest.mark.parametrize(
    "saved",
    [
        lambda table: table,
        lambda table: table.astype(">f8"),
        np.asfortranarray,
        lambda table: table.T,
        lambda table: table.reshape(16, -1, 5),
        lambda table: table.view([(n, "<f4") for n in ("X", "Y", "Z", "Intensity", "laser id")]),
    ],
    ids=["rows", "big-endian doubles", "fortran", "transposed", "organized", "structured"],
)
def test_npy_opens_in_the_shapes_that_scripts_save(read, sweep, saved):
    table = table_of(sweep[:1600], 5)
    points = read(npy(saved(table)), "a.npy")
    assert points.dtype.names[:4] == ("x", "y", "z", "intensity")
    assert np.array_equal(points.tolist(), table)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (npy(np.zeros((64, 1024, 1))), r"shape \(64, 1024, 1\)"),
        (npy(np.zeros((9, 3), np.int32)), "int32"),
        (npy(np.array([{"x": 1}])), "not a .npy file of numbers"),
        (npy(np.zeros(9, "f4,f4")), "no x, y and z, only f0, f1"),
        (npy(np.zeros((9, 3)))[:-1], "cut short"),
        (b"", "cut short"),
    ],
    ids=["image", "integers", "pickle", "other fields", "cut", "empty"],
)
def test_another_npy_is_refused_with_what_it_holds(read, content, message):
    with pytest.raises(CloudError, match=message):
        read(content, "a.npy")


@pytest.mark.parametrize(
    ("fields", "reflectance"),
    [
        ({"intensity": np.float32([0, 51, 255])}, [0, 0.2, 1]),
        ({"intensity": np.float32([0, 0.37, 1])}, [0, 0.37, 1]),
        ({"intensity": np.uint8([0, 1, 1])}, [0, 1 / 255, 1 / 255]),
        ({"intensity": np.float64([np.nan, -3, 900])}, [0, 0, 1]),
        (
            {"intensity": np.float32([9, 900, 9]), "reflectivity": np.uint16([0, 51, 0])},
            [0, 0.2, 0],
        ),
        ({}, [0, 0, 0]),
    ],
    ids=["to 255", "to 1", "dark bytes", "out of range", "ouster", "none"],
)
def test_a_written_bin_has_kittis_floats_and_reflectance(tmp_path, fields, reflectance):
    xyz = np.arange(9.0).reshape(3, 3)
    columns = {**fields, **dict(zip("xyz", xyz.T, strict=True))}
    write_scan(tmp_path / "a.bin", np.rec.fromarrays(list(columns.values()), names=list(columns)))
    written = np.fromfile(tmp_path / "a.bin", "<f4").reshape(-1, 4)
    assert written == pytest.approx(np.column_stack([xyz, reflectance]))
