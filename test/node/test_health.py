"""What the diagnostics make of a run of answers."""

from srmamba_ros.node import health
from srmamba_ros.node.health import BEHIND, CALIBRATING, WAITING, Health, Problem

REFUSED = Problem("Cannot upsample this cloud", "it has no rings")


def after(*problems):
    state = Health()
    for problem in problems:
        state.record(problem)
    return state


def test_all_is_well_only_once_a_sweep_was_densified():
    assert after().report() == WAITING
    assert after(None).report() is None


def test_one_bad_sweep_shows_in_one_report():
    state = after(None, REFUSED, None)
    assert [state.report(), state.report()] == [REFUSED, None]


def test_a_refusal_outranks_the_backlog_that_it_causes():
    state = after(REFUSED, CALIBRATING, BEHIND)
    assert state.report() == REFUSED
    assert state.report().summary == BEHIND.summary


def test_being_behind_is_reported_with_its_share_until_it_is_past(monkeypatch):
    state = after(None, BEHIND, None, None)
    for _ in range(2):
        assert str(state.report()).startswith("Behind: 1 of the last 4 sweeps (25%)")
    assert "memory_sweeps" in str(state.report())
    assert "memory_sweeps" not in str(state.report(has_memory=False))
    monkeypatch.setattr(health, "BEHIND_WINDOW_S", -1)
    assert state.report() is None
