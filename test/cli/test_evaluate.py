import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from srmamba_ros import Upsampler
from srmamba_ros.core.sensor.profiles import load_sensor, save_sensor
from srmamba_ros.io.bags import read_sweeps
from srmamba_ros.io.scans import write_scan
from srmamba_ros.simulation import simulate_drive

METHODS = ["input alone", "nearest", "linear", "gated plane", "model"]
ON_A_DRIVE = [*METHODS[:-1], "accumulated", "no memory", "model"]
SENSOR = replace(load_sensor("hdl32e"), columns=600)
HINDSIGHT = "--protocol", "hindsight"


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    for index, points in enumerate(simulate_drive(SENSOR, 5)):
        write_scan(folder / f"{index}.pcd", points)
    return folder


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sparse")
    for index, points in enumerate(simulate_drive(replace(load_sensor("vlp16"), columns=600), 12)):
        write_scan(folder / f"{index:02}.pcd", points)
    return folder


@pytest.fixture
def answered(monkeypatch):
    """Each sweep that reaches an upsampler, with the target that it then has."""
    calls, answer = [], Upsampler.answer

    def watched(upsampler, sweep):
        if upsampler.memory_sweeps:  # A copy without memory is scored beside it.
            calls.append((sweep, upsampler.target))
        return answer(upsampler, sweep)

    monkeypatch.setattr(Upsampler, "answer", watched)
    return calls


def scored(srmamba, *arguments):
    run = srmamba("evaluate", *arguments, "--json", "scores.json")
    assert run.code == 0, run.err
    return json.loads(Path("scores.json").read_text()), run.out


def test_a_folder_gives_a_table_json_and_a_report_that_needs_no_other_file(srmamba, dense):
    summary, out = scored(srmamba, dense, "--max-sweeps", 2, "--report", "out/report.html")
    overall = summary["overall"]
    assert (summary["version"], summary["sweeps"], list(overall)) == (1, 2, ON_A_DRIVE)
    assert overall["model"]["iou"] > overall["linear"]["iou"]
    assert overall["model"]["iou"] > overall["input alone"]["iou"]
    assert len(summary["bands"]["model"]["iou"]) == len(summary["bands_from_m"])
    page = Path("out/report.html").read_text(encoding="utf-8")
    for method in ON_A_DRIVE:
        assert f"{overall[method]['iou']:.4f}" in out
        assert f"{overall[method]['iou']:.4f}" in page
    assert [link[:5] for link in re.findall(r'(?:src|href)="([^"]*)', page)] == ["data:"] * 6


def test_a_drive_shows_what_memory_and_accumulating_add_and_what_objects_lose(srmamba, dense):
    summary, out = scored(srmamba, dense, "--no-target")
    alone, _ = scored(srmamba, dense, "--no-target", "--memory-sweeps", 0)
    overall, last = summary["overall"], summary["by_sweep"][-1]["scores"]
    assert list(alone["overall"]) == METHODS
    assert overall["no memory"] == alone["overall"]["model"]
    assert overall["model"]["coverage"] > overall["no memory"]["coverage"]
    assert 3.5 < last["accumulated"]["density"] < 4.2
    assert last["accumulated"]["coverage"] > last["input alone"]["coverage"] + 0.1
    assert f"Of {summary['memory_on_objects']['objects']} objects" in out
    assert alone["memory_on_objects"] is None


def test_the_curve_passes_through_the_score_at_the_chosen_confidence(srmamba, dense):
    summary, _ = scored(srmamba, dense, "--max-sweeps", 2, "--min-confidence", 0.6)
    curve = {point.pop("min_confidence"): point for point in summary["confidence"]["curve"]}
    assert curve[0.6] == pytest.approx(
        {key: summary["overall"]["model"][key] for key in curve[0.6]}
    )
    assert curve[0]["density"] > curve[0.6]["density"] > curve[0.95]["density"]


def test_the_paper_protocol_gives_mae_in_units_of_80_m(srmamba, dense):
    summary, out = scored(srmamba, dense / "0.pcd", "--protocol", "paper", "--min-confidence", 0)
    assert 0 < summary["overall"]["model"]["mae"] < summary["overall"]["input alone"]["mae"] < 0.5
    assert summary["confidence"] is None
    assert "other scans" in out


def test_a_bag_of_a_16_beam_sensor_is_scored_on_four(srmamba):
    save_sensor(replace(load_sensor("vlp16"), columns=450), "small.yaml")
    assert srmamba("simulate", "drive.mcap", "--sweeps", 2, "--sensor", "small.yaml").code == 0
    summary, out = scored(srmamba, "drive.mcap", "--topic", "/points", "--sensor", "vlp16")
    assert [sweep["beams"] for sweep in summary["by_sweep"]] == [16, 16]
    assert summary["overall"]["model"]["density"] > 1
    assert "all methods do worse" in out
    assert "--protocol hindsight" in out


def test_hindsight_scores_all_16_beams_in_the_terminal_json_and_report(srmamba, sparse):
    summary, out = scored(srmamba, sparse, *HINDSIGHT, "--max-sweeps", 1, "--report", "r.html")
    overall, page = summary["overall"], Path("r.html").read_text(encoding="utf-8")
    assert [sweep["beams"] for sweep in summary["by_sweep"]] == [16]
    assert list(overall) == list(summary["bands"]) == ["measured returns", *METHODS[1:]]
    assert overall["linear"]["refuted"] > overall["gated plane"]["refuted"]
    assert overall["nearest"]["refuted"] > overall["measured returns"]["refuted"]
    assert summary["verdict"].startswith("Upsampling")
    for shown in (out, page):
        assert summary["verdict"] in shown
        assert "10–20" in shown
        assert all(f"{scores['refuted']:.2%}" in shown for scores in overall.values())
    assert page.count("data:image/png") == 2


def test_hindsight_says_that_a_real_sensor_on_a_desk_hardly_moved(srmamba, lidar):
    summary, out = scored(srmamba, lidar / "sparse/vlp16_office", *HINDSIGHT, "--report", "r.html")
    assert (summary["sweeps"], summary["still"]) == (0, 1)
    assert summary["verdict"].startswith("The sensor hardly moved")
    assert summary["verdict"] in out
    assert summary["verdict"] in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["evaluate", "odometry"])
def test_a_bag_reaches_the_model_once_with_its_stamps_and_one_target(srmamba, answered, command):
    if command == "odometry":
        pytest.importorskip("kiss_icp", reason="pip install kiss-icp")
    save_sensor(SENSOR, "small.yaml")
    assert srmamba("simulate", "drive.mcap", "--sweeps", 3, "--sensor", "small.yaml").code == 0
    assert srmamba(command, "drive.mcap", "--json", "scores.json").code == 0
    sent = [(stamp_ns, frame_id) for stamp_ns, frame_id, _ in read_sweeps("drive.mcap")]
    assert [(sweep.stamp_ns, sweep.frame_id) for sweep, _ in answered] == sent
    assert len({target for _, target in answered}) == 1


def test_each_sensor_of_a_mixed_folder_scores_as_it_does_alone(srmamba, dense):
    other = replace(SENSOR, elevation_rad=SENSOR.elevation_rad + np.radians(0.1))
    write_scan("other.pcd", next(simulate_drive(other, 1, seed=1)))
    mixed, alone = (scored(srmamba, *first, "other.pcd")[0] for first in ([dense / "0.pcd"], []))
    assert mixed["by_sweep"][1] == alone["by_sweep"][0]


def test_a_simulated_sensor_is_scored_against_four_times_its_beams(srmamba):
    save_sensor(replace(load_sensor("vlp16"), columns=450), "small.yaml")
    summary, _ = scored(srmamba, "--simulate", 2, "--sensor", "small.yaml", "--kind", "room")
    assert [sweep["beams"] for sweep in summary["by_sweep"]] == [64, 64]
    assert summary["overall"]["model"]["iou"] > 1.3 * summary["overall"]["input alone"]["iou"]


def test_unusable_sweeps_are_named_and_the_rest_scored(srmamba, dense, not_rings):
    write_scan("noise.pcd", not_rings)
    Path("cut.bin").write_bytes(b"12345")
    summary, out = scored(srmamba, "noise.pcd", "cut.bin", dense / "0.pcd")
    assert summary["sweeps"] == 1
    assert [cause.split(":")[0] for cause in summary["left_out"]] == ["noise.pcd", "cut.bin"]
    assert "Left out: 2" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "either DATA or --simulate"),
        (["noise.pcd"], "not made of rings"),
        (["empty"], "neither a scan"),
        (["noise.pcd", "--kind", "room"], "--kind is for --simulate"),
        (["--simulate", 1, *HINDSIGHT], "needs a drive"),
        (["--simulate", 1, "--kind", "moon"], "choose from"),
        (["--simulate", 1, "--min-confidence", 2], "from 0 to 1"),
        (["--report", "noise.pcd", "."], "name of a scan"),
    ],
)
def test_a_mistake_is_explained_and_nothing_is_written(srmamba, not_rings, arguments, cause):
    write_scan("noise.pcd", not_rings)
    Path("empty").mkdir()
    run = srmamba("evaluate", *arguments, "--json", "scores.json")
    assert run.code
    assert cause in run.err
    assert sorted(path.name for path in Path().iterdir()) == ["empty", "noise.pcd"]


def test_real_sweeps_of_mixed_sensors_are_all_upsampled(srmamba, lidar):
    names = ["nuscenes/val/n015-2018-08-02", "sparse/xt16_autoware.pcd", "sparse/ouster_8beam.pcd"]
    summary, _ = scored(srmamba, *(lidar / name for name in names))
    assert [sweep["beams"] for sweep in summary["by_sweep"]] == [32, 16, 8]
    assert summary["left_out"] == summary["not_upsampled"] == []


def test_odometry_follows_a_drive_three_ways(srmamba, dense):
    pytest.importorskip("kiss_icp", reason="pip install kiss-icp")
    run = srmamba("odometry", dense, "--json", "drift.json")
    assert run.code == 0, run.err
    result = json.loads(Path("drift.json").read_text())
    ends = {name: np.array(poses)[-1, :3, 3] for name, poses in result["poses"].items()}
    assert ends["dense"][0] == pytest.approx(4 * 0.8, abs=0.5)
    for name in ("thinned", "upsampled"):
        apart_m = np.linalg.norm(ends[name] - ends["dense"])
        assert result["drift"][name]["end_m"] == pytest.approx(apart_m)
        assert f"{apart_m:.3f}" in run.out
    assert "several sweeps" in srmamba("odometry", dense / "0.pcd").err


def test_odometry_of_a_16_beam_drive_compares_it_whole_with_its_dense_cloud(
    srmamba, sparse, answered
):
    pytest.importorskip("kiss_icp", reason="pip install kiss-icp")
    run = srmamba("odometry", sparse, "--max-sweeps", 5, "--json", "misfit.json")
    assert run.code == 0, run.err
    assert [len(np.unique(sweep.points["ring"])) for sweep, _ in answered] == [16] * 5
    result = json.loads(Path("misfit.json").read_text())
    assert list(result["misfit"]) == ["raw", "upsampled"]
    for name, scores in result["misfit"].items():
        error_m = np.linalg.norm(np.array(result["poses"][name])[-1, :2, 3] - [4 * 0.8, 0.04])
        assert scores["misfit_m"] == pytest.approx(error_m, abs=0.1)
        assert f"{scores['misfit_m']:.3f}" in run.out


def test_odometry_says_what_to_install(srmamba, dense, monkeypatch):
    monkeypatch.setitem(sys.modules, "kiss_icp.config", None)
    assert "pip install kiss-icp" in srmamba("odometry", dense).err


def test_a_file_name_that_is_not_utf_8_costs_neither_report_nor_json(srmamba, dense):
    name = Path(os.fsdecode(b"stra\xdfe.pcd"))
    name.write_bytes((dense / "0.pcd").read_bytes())
    summary, _ = scored(srmamba, name, "--report", "report.html")
    assert summary["data"] == ["stra\\xdfe.pcd"]
    assert "stra\\xdfe.pcd" in Path("report.html").read_text(encoding="utf-8")
