import os
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from srmamba_ros.core.cloud.fields import xyz_of
from srmamba_ros.io.scans import read_scan, write_scan
from srmamba_ros.io.sweeps import iter_sweeps

chunk = pytest.importorskip("rerun.chunk", reason="needs a recent rerun-sdk, to read recordings")


def as_array(cell):
    values = cell.values
    if getattr(values.type, "list_size", None) == 3:
        return values.flatten().to_numpy().reshape(-1, 3)
    return values.to_numpy(zero_copy_only=False)


def recorded(path):
    """The values of each entity and component, by time in milliseconds."""
    series = defaultdict(dict)
    for part in chunk.RrdReader(path).stream():
        batch = part.to_record_batch()
        if "time" in batch.schema.names:
            times_ms = np.rint(batch["time"].cast("int64").to_numpy() / 1e6).astype(int).tolist()
            for name in batch.schema.names:
                if ":" in name:
                    key = str(part.entity_path), name.partition(":")[2]
                    series[key].update(zip(times_ms, map(as_array, batch[name]), strict=True))
    return series


def test_raw_and_dense_scans_show_the_clouds_that_upsample_writes(srmamba, drive):
    write_scan("in/0.pcd", drive[0])
    write_scan("in/1.pcd", drive[1])
    assert srmamba("upsample", "in", "dense").code == 0
    for source in ("in", "dense"):
        assert "Saved 2 sweeps" in srmamba("view", source, "--save", f"{source}.rrd").out
        series = recorded(f"{source}.rrd")
        for time_ms, dense in zip((0, 100), iter_sweeps("dense"), strict=True):
            measured = dense["confidence"] == 1
            for entity, chosen in [("measured", measured), ("predicted/confidence", ~measured)]:
                shown = series[f"/cloud/{entity}", "positions"][time_ms]
                assert np.array_equal(shown, xyz_of(dense[chosen]))
            assert len(set(series["/cloud/predicted/confidence", "colors"][time_ms])) > 10
            assert len(set(series["/cloud/predicted/intensity", "colors"][time_ms])) > 10
        assert len(series["/range/input", "buffer"]) == len(series["/range/output", "buffer"]) == 2
        assert len(series["/upsampling_ms", "scalars"]) == (2 if source == "in" else 0)


def test_a_bag_needs_no_topic_whether_raw_or_dense(srmamba):
    assert srmamba("simulate", "raw.mcap", "--sweeps", 2, "--sensor", "m8").code == 0
    assert srmamba("upsample", "raw.mcap", "dense.mcap").code == 0
    clouds = []
    for name in ("raw", "dense"):
        assert srmamba("view", f"{name}.mcap", "--save", f"{name}.rrd").code == 0
        clouds.append(recorded(f"{name}.rrd")["/cloud/predicted/intensity", "positions"])
    assert np.array_equal(clouds[0][100], clouds[1][100])
    assert sorted(clouds[0]) == [0, 100]
    assert len(clouds[0][100]) > 1000


def test_a_cloud_that_cannot_be_upsampled_is_shown_with_the_cause(srmamba, not_rings):
    write_scan("in/0.pcd", not_rings)
    write_scan("in/1.pcd", not_rings[:0])
    Path("in/2.pcd").touch()
    write_scan("in/3.pcd", not_rings[["x", "y"]])
    result = srmamba("view", "in", "--save", "out.rrd")
    assert result.code == 1
    assert "2.pcd: not a PCD" in result.err
    assert "3.pcd: points need a floating-point field z" in result.err
    series = recorded("out.rrd")
    assert np.array_equal(series["/cloud/measured", "positions"][0], xyz_of(not_rings))
    assert series["/sweep", "text"][0][0].splitlines()[1] in result.err


@pytest.mark.parametrize("numbering", ["from the bottom", "from the top"])
def test_range_images_have_the_top_beam_first_and_ahead_in_the_middle(srmamba, drive, numbering):
    from srmamba_ros.cli.view_rerun import range_images

    sweep = drive[0].copy()
    sweep["ring"] = sweep["ring"] if "bottom" in numbering else 15 - sweep["ring"]
    write_scan("in.pcd", sweep)
    assert srmamba("upsample", "in.pcd", "out.pcd").code == 0
    dense = read_scan("out.pcd")
    sparse_m, dense_m = range_images(dense, dense["confidence"] < 1)
    assert sparse_m.shape == dense_m.shape == (64, 450)
    wedge = dense[dense["x"] > abs(dense["y"])]
    assert range_images(wedge, wedge["confidence"] < 1)[1].shape[1] == 450
    assert np.array_equal(sparse_m[3::4], dense_m[3::4])
    lowest = xyz_of(drive[0][drive[0]["ring"] == 0])
    for column, axis in [(225, 0), (112, 1)]:
        range_m = np.linalg.norm(lowest, axis=1)
        facing = np.argmax(lowest[:, axis] / range_m)
        assert dense_m[-1, column - 1 : column + 2].max() == pytest.approx(range_m[facing], 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [("", "--save"), ("--save old.rrd", "exists already"), ("--save new.pcd", "ends in .rrd")],
)
def test_a_mistake_is_named_and_changes_no_file(srmamba, drive, monkeypatch, options, message):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    write_scan("in.pcd", drive[0])
    Path("old.rrd").write_text("kept")
    result = srmamba("view", "in.pcd", *options.split())
    assert result.code == 1
    assert message in result.err
    assert sorted(path.name for path in Path().iterdir()) == ["in.pcd", "old.rrd"]
    assert Path("old.rrd").read_text() == "kept"


def test_the_viewer_starts_with_usage_statistics_off_and_no_setting_changed(
    monkeypatch, tmp_path, capfd
):
    from srmamba_ros.cli.view_rerun import _window

    home, popen = tmp_path / "home", subprocess.Popen
    home.mkdir()
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setenv("RUST_LOG", "re_analytics=debug")
    # With --version, the real viewer sets up its statistics and then opens no window.
    monkeypatch.setattr(
        subprocess, "Popen", lambda command, **options: popen([*command, "--version"], **options)
    )
    with _window(0) as window:
        window.wait()
    assert "Analytics disabled" in capfd.readouterr().err
    assert not list(home.iterdir())
    assert "CI" not in os.environ
