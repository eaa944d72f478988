import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.core.errors import CloudError
from srmamba_ros.io.sweeps import iter_sweeps

ROWS = "1.5,-2,0.25,7\n3,4.5,-1e-01,8\n"
CLEAN = "x,y,z,intensity\n" + ROWS
POINTS = np.array(
    [(1.5, -2, 0.25, 7), (3, 4.5, -0.1, 8)], [(n, "<f4") for n in ("x", "y", "z", "intensity")]
)
SAVED = {
    "clean": CLEAN,
    "no header": ROWS,
    "numpy": "# x y z intensity\n" + ROWS.replace(",", " "),
    "numpy with commas below spaces": "# x y z intensity\n" + ROWS,
    "numpy with a comment": "# my first lidar scan\n" + ROWS.replace(",", " "),
    "numpy with a remark": "# x y z in metres, then intensity\n" + ROWS,
    "numpy with a lead": "# Columns: x y z intensity\n" + ROWS,
    "cloudcompare": "//X,Y,Z,Intensity\n2\n" + ROWS,
    "lidarview": '"Points:0","Points:1","Points:2","intensity"\n' + ROWS,
    "units": "X (m) Y (m) Z [m] Intensity\n" + ROWS.replace(",", "  "),
    "other order": "intensity,z,y,x\n7,0.25,-2,1.5\n8,-0.1,4.5,3\n",
    "words": "x,y,z,kind,intensity\n1.5,-2,0.25,parked car,7\n3,4.5,-0.1,road,8\n",
    "quoted": "".join('"' + row.replace(",", '","') + '"\n' for row in CLEAN.split()),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": ROWS.replace(",", " ").replace(".", ","),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "title": "Scan of the yard, 2024\n\n" + CLEAN,
    "title and no header": "Scan of the yard\n" + ROWS.replace(",", " "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n , ,,\n"),
    "footer": CLEAN + "# 2 points\n",
    "no last newline": CLEAN.strip(),
    **{f"separator {s!r}": CLEAN.replace(",", s) for s in (";", "\t", "|", " ", ", ", " \t ")},
    **{f"newline {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r")},
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("way", SAVED)
def test_a_table_is_the_same_however_it_was_saved(read, way, encoding):
    points = read(SAVED[way].encode(encoding), "scan.csv")
    assert points.dtype == POINTS.dtype
    assert points.tolist() == POINTS.tolist()


def test_veloviews_columns_get_the_usual_names_and_its_coordinates_come_once(read):
    points = read(
        b"Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2,X,Y,Z,laser_id,distance_m,vertical_angle,"
        b"timestamp\n3,4,0.1,3.0000001,4,0.1,14,5.001,1,3599999999\n",
        "frame.csv",
    )
    assert points.dtype.names == ("x", "y", "z", "laser_id", "distance", "elevation", "timestamp")
    assert points.tolist()[0][3:] == (14, 5.001, 1, 3599999999)


def test_rings_nanoseconds_and_the_empty_cells_of_pandas_keep_their_meaning(read):
    points = read(b",x,y,z,ring,t\n0,,,,3,1700000000123456789\n1,1,2,3,4.0,7\n", "frame.csv")
    assert np.isnan(points["x"][0])
    assert points["ring"].dtype == np.uint16
    assert points[["ring", "t"]].tolist() == [(3, 1700000000123456789), (4, 7)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "none of its first rows"),
        ("Some notes\nabout a drive\n", "numbers for x, y and z; one is 'about a drive"),
        ("time,lat,lon,height\n" + ROWS, "names no x, y and z: 'time,lat"),
        ("z,y,x\n" + ROWS, "header has 3 columns, and line 2 has 4"),
        (CLEAN + "\n" + ROWS * 7000 + "1,2", "line 14,005 is cut short"),
        (CLEAN + "1,two,3,4\n", "line 4 .* '1,two,3,4'"),
        (CLEAN.replace("1.5", "1.5m"), "line 2 .* '1.5m"),
        (ROWS.replace("-2", "two"), "line 1 .* '1.5,two"),
        (CLEAN.replace(",7", ",#N/A"), "line 2 .*#N/A"),
        (CLEAN + "#DIV/0!,1,2,3\n", "line 4 .*#DIV"),
        ("x,y,z,distance\n1,2,3,3.7 m\n", "line 2 .*3.7 m"),
        (CLEAN + '1,2,3,"4\n5,6,7,8\n', "not a point"),
        ("x;y;z\n1.5;2;1,234\n", "line 2"),
        ("1 " * 500 + "\n", "500 columns"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_no_scan_is_refused_with_its_line(read, text, message):
    with pytest.raises(CloudError, match=message):
        read(text.encode(), "scan.txt")


def test_reading_stops_at_the_limit(read, monkeypatch):
    monkeypatch.setattr("srmamba_ros.core.cloud.limits.MAX_POINTS", 1500)
    with pytest.raises(CloudError, match="past the limit"):
        read((ROWS * 9000 + "never reached").encode(), "scan.txt")


def test_an_xyz_file_is_a_table_and_a_map_among_them_is_no_scan(tmp_path, sweep):
    np.savetxt(tmp_path / "1.xyz", xyz_of(sweep))
    np.savetxt(tmp_path / "map.xyz", np.random.default_rng(0).uniform(-9, 9, (3000, 3)))
    (points,) = iter_sweeps(tmp_path)
    assert np.array_equal(xyz_of(points), xyz_of(sweep))
