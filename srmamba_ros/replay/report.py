"""What became of each sweep, summed up."""

from collections import Counter
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

TIMELINE_ROWS = 15


@dataclass
class Trip:
    """One sweep's way to the node and back."""

    sent_s: float
    outcome: str | None = None
    reason: str = ""
    skipped_before: int = 0
    stage_ms: dict[str, float] = field(default_factory=dict)
    latency_ms: float | None = None
    points_in: int = 0
    points_out: int = 0
    missing: int = 0
    node_mb: float = 0.0

    @property
    def is_back(self) -> bool:
        return self.outcome == "rejected" or None not in (self.outcome, self.latency_ms)


def summarise(trips: list[Trip]) -> dict[str, Any]:
    """`skipped` is the node's own count, so `lost` is whatever nobody accounts for."""
    outcomes = Counter(trip.outcome for trip in trips if trip.is_back)
    counts = {name: outcomes[name] for name in ("densified", "passed_through", "rejected")}
    counts["skipped"] = sum(trip.skipped_before for trip in trips)
    dense = _densified(trips)
    arrivals_s = [t.sent_s + t.latency_ms / 1e3 for t in trips if t.latency_ms is not None]
    span_s = arrivals_s[-1] - arrivals_s[0] if arrivals_s else 0
    size = -(-len(trips) // TIMELINE_ROWS)
    return {
        "sent": len(trips),
        **counts,
        "lost": len(trips) - sum(counts.values()),
        "sent_before_first_densified": trips.index(dense[0]) if dense else len(trips),
        "output_rate_hz": (len(arrivals_s) - 1) / span_s if span_s else 0.0,
        "latency_ms": _latency_ms(dense),
        "stage_ms": {
            stage: median(trip.stage_ms.get(stage, 0.0) for trip in dense)
            for stage in max((trip.stage_ms for trip in dense), key=len, default={})
        },
        "density": sum(t.points_out for t in dense) / max(sum(t.points_in for t in dense), 1),
        "returns_checked": sum(trip.points_in for trip in trips),
        "returns_missing": sum(trip.missing for trip in trips),
        "reasons": dict(Counter(trip.reason.split(":")[0] for trip in trips if trip.reason)),
        "timeline": [
            {
                "from_s": trips[start].sent_s - trips[0].sent_s,
                "node_mb": max(trip.node_mb for trip in trips[start : start + size]),
                "latency_ms": _latency_ms(_densified(trips[start : start + size])),
            }
            for start in range(0, len(trips), size)
        ],
    }


def failure(summary: dict[str, Any]) -> str | None:
    if summary["returns_missing"]:
        return f"{summary['returns_missing']:,} measured returns did not come back intact."
    if summary["lost"]:
        return (
            f"{summary['lost']} sweeps are unaccounted for. Check that the node stayed active, "
            "that nothing else publishes to it, and that --output is its topic."
        )
    if not summary["densified"]:
        return "No sweep was densified. Send more sweeps, or see the node's log for the reason."
    return None


def print_report(summary: dict[str, Any], timeline: bool) -> None:
    intact = summary["returns_checked"] - summary["returns_missing"]
    rows = {
        "Sent": f"{summary['sent']} sweeps",
        "Densified": f"{summary['densified']}, after {summary['sent_before_first_densified']} "
        "at the start that were not",
        "Passed through": summary["passed_through"],
        "Rejected": summary["rejected"],
        "Skipped": summary["skipped"],
        "Lost": summary["lost"],
        "Reasons": ", ".join(f"{why} ({times})" for why, times in summary["reasons"].items()),
        "Output rate": f"{summary['output_rate_hz']:.1f} Hz",
        "Latency, ms": _listed(summary["latency_ms"]),
        "Median stages, ms": _listed(summary["stage_ms"]),
        "Density": f"{summary['density']:.2f}×",
        "Measured returns": f"{intact:,} of {summary['returns_checked']:,} intact",
    }
    table = Table(show_header=False, box=None)
    for name, value in rows.items():
        table.add_row(name, str(value))
    console = Console(markup=False, highlight=False)
    console.print(table)
    if timeline:
        table = Table("From, s", "Node's memory, MB", "Latency, ms", box=None)
        for row in summary["timeline"]:
            table.add_row(
                f"{row['from_s']:.0f}", f"{row['node_mb']:.0f}", _listed(row["latency_ms"])
            )
        console.print(table)


def _densified(trips: list[Trip]) -> list[Trip]:
    return [trip for trip in trips if trip.outcome == "densified" and trip.is_back]


def _latency_ms(trips: list[Trip]) -> dict[str, float]:
    values = [trip.latency_ms for trip in trips if trip.latency_ms is not None]
    ranks = {"p50": 50, "p90": 90, "p99": 99, "max": 100} if values else {}
    return {name: float(np.percentile(values, rank)) for name, rank in ranks.items()}


def _listed(values: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in values.items())
