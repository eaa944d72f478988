import json
import subprocess

import numpy as np
import pytest

from harness import CHILD_ENVIRONMENT, EXECUTABLES, PATIENCE_S, RunningNode, points_of
from srmamba_ros.io.scans import read_scan, write_scan
from srmamba_ros.replay import feed
from srmamba_ros.replay.integrity import Returns
from srmamba_ros.replay.report import Trip, failure, summarise


def replay(*arguments, **environment):
    return subprocess.run(
        [EXECUTABLES / "replay", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=CHILD_ENVIRONMENT | environment,
        timeout=2 * PATIENCE_S,
    )


def test_a_looped_folder_with_bad_messages_is_accounted_for(tmp_path):
    scans, report, picture = tmp_path / "scans", tmp_path / "report.json", tmp_path / "out.png"
    scans.mkdir()
    write_scan(scans / "0.pcd", points_of())
    with RunningNode(tmp_path, autostart=True) as node:
        node.start_driver()
        node.densify(feed.sweep_of(read_scan(scans / "0.pcd"), "lidar"))
        options = ["--loop", "--sweeps", 61, "--rate", 20, "--bad-every", 5, "--timeline"]
        options += ["--namespace", node.namespace, "--wait", PATIENCE_S]
        run = replay(scans, *options, "--json", report, "--picture", picture)
        wrong_topic = replay(scans, *options, "--input", "elsewhere")
    assert run.returncode == 0, run.stderr
    summary = json.loads(report.read_text())
    fates = [summary[fate] for fate in ("densified", "passed_through", "rejected", "skipped")]
    assert summary["sent"] == sum(fates) == 61
    assert summary["returns_checked"] >= summary["densified"] * len(points_of()) > 0
    assert summary["returns_missing"] == 0
    assert summary["density"] > 1.5
    assert all(row["node_mb"] > 100 for row in summary["timeline"])
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert wrong_topic.returncode == 1
    assert f"Use --input {node.namespace}/points" in wrong_topic.stderr


def test_a_node_that_it_starts_and_cannot_configure_is_reported():
    """Zenoh cannot be kept on this machine, so the run must not use it, installed or not."""
    options = ["--start-node", "--param", "device=abacus", "--sweeps", 1]
    run = replay(*options, RMW_IMPLEMENTATION="rmw_zenoh_cpp")
    assert run.returncode == 1
    assert "says: Cannot configure: unknown device 'abacus'" in run.stderr
    assert "Traceback" not in run.stderr


def test_it_says_when_no_node_runs():
    run = replay("--sweeps", 1, "--wait", 0.1, "--namespace", "nobody")
    assert run.returncode == 1
    assert "/nobody/srmamba is not running" in run.stderr


@pytest.mark.parametrize("length", [2, 3, 5])
def test_a_loop_repeats_every_sweep_however_few_are_preloaded(monkeypatch, length):
    monkeypatch.setattr(feed, "PRELOADED_SWEEPS", 3)
    sweeps = feed.feed(lambda: (points_of()[: n + 1] for n in range(length)), "lidar", loop=True)
    widths = [next(sweeps).message.width for _ in range(3 * length)]
    assert widths == [*range(1, length + 1)] * 3


def test_a_dropped_altered_or_unmarked_return_is_found_missing():
    sweep = points_of()[[*range(100), 99]]
    cloud = np.ones(len(sweep), [*sweep.dtype.descr, ("confidence", "f4")])
    cloud[list(sweep.dtype.names)] = sweep
    cloud["ring"] *= 4
    returns = Returns(sweep)
    assert returns.missing_from(cloud[::-1]) == 0
    assert returns.missing_from(cloud[:-1]) == 1  # one of two equal returns
    cloud["time"][3] = np.nextafter(cloud["time"][3], np.float32(1))
    cloud["confidence"][4] = 0.99
    cloud["intensity"][[5, 6]] = -1
    assert returns.missing_from(cloud) == 4
    assert returns.missing_from(cloud[["x", "y", "z"]]) == len(sweep)


def test_a_stage_that_the_first_sweep_skips_is_reported():
    stages = [{"network": 9}, *[{"network": 9, "memory": 4}] * 2]
    trips = [Trip(0.0, "densified", latency_ms=20.0, stage_ms=each) for each in stages]
    assert summarise(trips)["stage_ms"] == {"network": 9, "memory": 4}


def test_a_sweep_that_nobody_accounts_for_fails_the_run():
    back = {"latency_ms": 10.0, "points_in": 10, "points_out": 35}
    trips = [
        Trip(0.0, "passed_through", "Calibrating", latency_ms=1.0, points_in=10, points_out=10),
        Trip(0.1),
        Trip(0.2, "densified", skipped_before=1, **back),
        Trip(0.3, "rejected"),
    ]
    summary = summarise(trips)
    assert (summary["skipped"], summary["lost"], summary["density"]) == (1, 0, 3.5)
    assert failure(summary) is None
    no_cloud = Trip(0.4, "densified")
    assert "2 sweeps are unaccounted for" in failure(summarise([*trips, no_cloud, Trip(0.5)]))
    assert "intact" in failure(summarise([*trips, Trip(0.4, "densified", missing=1, **back)]))
