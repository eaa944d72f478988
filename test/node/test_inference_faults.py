"""Measured returns keep flowing whatever happens to inference. `Probe.answer` checks each sweep."""

import pytest
from numpy.lib.recfunctions import repack_fields

from harness import DENSIFIED, PASSED_THROUGH, RunningNode, points_of, sweep, unanswered, values

# isort: split
from diagnostic_msgs.msg import DiagnosticStatus

from srmamba_ros.node.health import LASTING_SWEEPS
from srmamba_ros.replay.feed import sweep_of


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    with RunningNode(
        folder, faulty=True, autostart=True, device="cpu", input_timeout_s=3600
    ) as node:
        node.start_driver()
        yield node


@pytest.fixture
def node(shared_node):
    shared_node.densify(sweep())
    yield shared_node
    shared_node.inject("")
    assert shared_node.set("deadline_s", 60).successful


def assert_recovers(node, good=None):
    node.inject("")
    assert node.set("deadline_s", 60).successful
    node.densify(good or sweep())
    assert node.status(lambda status: status.level == DiagnosticStatus.OK).message == "Densifying"


def test_running_out_of_memory_costs_one_sweep(node):
    node.inject("out of memory")
    stats, points = node.exchange(sweep())
    assert stats.outcome == PASSED_THROUGH
    assert "CUDA out of memory" in stats.reason
    assert node.status(lambda s: "out of memory" in s.message).level == DiagnosticStatus.WARN
    node.inject("")
    stats, dense = node.exchange(sweep())
    assert stats.outcome == DENSIFIED
    assert points.dtype == dense.dtype


def test_a_lasting_failure_is_an_error(node):
    node.inject("poisoned")
    for _ in range(2 * LASTING_SWEEPS):
        assert node.exchange(sweep())[0].outcome == PASSED_THROUGH
    status = node.status(lambda status: status.level == DiagnosticStatus.ERROR)
    assert "illegal memory access" in status.message
    assert "illegal memory access" in node.log()
    assert_recovers(node)


@pytest.mark.parametrize(("fault", "deadline_s"), [("hang", 0.2), ("", 0.001)])
def test_an_overrun_is_an_error_and_holds_up_no_further_sweep(node, fault, deadline_s):
    assert node.set("deadline_s", deadline_s).successful
    node.inject(fault)
    node.send_until(sweep(), lambda stats: "deadline" in stats.reason)
    if fault:  # A node that waited for each sweep would now take minutes over these.
        assert node.set("deadline_s", 60).successful
    for _ in range(5):
        assert "deadline" in node.exchange(sweep())[0].reason
    assert "deadline" in node.status(lambda s: s.level == DiagnosticStatus.ERROR).message
    assert_recovers(node)


def test_a_node_that_is_behind_passes_sweeps_through_in_order_and_warns(node):
    node.inject("busy")
    good = sweep()
    first = node.send(good)
    node.wait(lambda: "suffering busy" in node.log(), "the sweep begin")
    assert node.state() == "active"
    assert node.set("input_timeout_s", 3000).successful
    stamps = [first, *(node.send(good) for _ in range(4))]
    node.status(lambda status: unanswered(status) == 5)
    assert first not in node.stats
    node.inject("")
    answers = [node.answer(good, stamp)[0] for stamp in stamps]
    assert [stats.outcome for stats in answers] == [DENSIFIED, *[PASSED_THROUGH] * 3, DENSIFIED]
    assert list(node.clouds)[-5:] == stamps
    assert answers[1].reason.startswith("Behind")
    status = node.status(lambda status: status.message.startswith("Behind: 3 of the last"))
    assert status.level == DiagnosticStatus.WARN
    assert "lower the sweep rate" in status.message


@pytest.mark.parametrize(
    ("fault", "reason", "deadline_s"),
    [("hang in calibration", "Calibrating", 0.2), ("calibration fails", "out of memory", 60)],
)
def test_sweeps_pass_through_until_calibrating_succeeds(node, fault, reason, deadline_s):
    new_layout = sweep_of(repack_fields(points_of()[["x", "y", "z", "ring"]]), "lidar")
    assert node.set("deadline_s", deadline_s).successful
    node.inject(fault)
    node.send_until(new_layout, lambda stats: reason in stats.reason)
    for _ in range(5):
        assert reason in node.exchange(new_layout)[0].reason
    assert_recovers(node, new_layout)


def test_cleanup_escapes_a_hung_device(node):
    assert node.set("deadline_s", 0.2).successful
    node.inject("hang")
    node.send_until(sweep(), lambda stats: "deadline" in stats.reason)
    for step in ("deactivate", "cleanup", "configure", "activate"):
        assert node.change(step)
    node.start_driver()
    assert_recovers(node)


def test_a_node_whose_gpu_fails_at_configure_densifies_on_the_cpu_and_warns(tmp_path):
    (tmp_path / "fault").write_text("broken gpu")
    with RunningNode(tmp_path, faulty=True, autostart=True, device="cpu") as node:
        node.start_driver()
        node.densify(sweep())
        status = node.status(lambda status: status.message.startswith("Running on the CPU"))
        assert (status.level, values(status)["path"]) == (DiagnosticStatus.WARN, "cpu")
        assert "ZeroDivisionError" in status.message
        assert "stepping down to cpu" in node.log()
