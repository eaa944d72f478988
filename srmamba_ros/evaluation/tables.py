"""Scores as rows of text, for the terminal and the report."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from srmamba_ros.evaluation.baselines import GATED
from srmamba_ros.evaluation.objects import MAX_LOSS
from srmamba_ros.evaluation.scoreboard import MODEL

Rows = list[list[str]]
"""The first is the heading."""

COLUMNS = {
    "density": ("Density", "{:.2f}×"),
    "coverage": ("Coverage", "{:.1%}"),
    "off_surface": ("Off surface", "{:.2%}"),
    "object_density": ("Object density", "{:.2f}×"),
    "object_coverage": ("Object coverage", "{:.1%}"),
    "object_off_surface": ("Object off surface", "{:.2%}"),
    "iou": ("IoU", "{:.4f}"),
    "cd": ("CD", "{:.4f}"),
    "mae": ("MAE", "{:.4f}"),
    "precision": ("Precision", "{:.3f}"),
    "recall": ("Recall", "{:.3f}"),
    "f1": ("F1", "{:.3f}"),
    "ghosts": ("Ghosts", "{:.2%}"),
    "see_through": ("See-through", "{:.2%}"),
    "hanging": ("Hanging", "{:.2%}"),
    "object_ghosts": ("Object ghosts", "{:.2%}"),
    "matched_mae": ("Matched MAE", "{:.4f}"),
    "per_return": ("Per return", "{:.2f}"),
    "confirmed_per_return": ("Confirmed per return", "{:.2f}"),
    "confirmed": ("Confirmed", "{:.1%}"),
    "refuted": ("Refuted", "{:.2%}"),
    "points": ("Points", "{:,}"),
    "confidence": ("Mean confidence", "{:.1%}"),
    "on_surface": ("Within 0.1 m", "{:.1%}"),
    "not_ghost": ("Within 0.3 m", "{:.1%}"),
    "drift": ("Drift", "{:.2%}"),
    "end_m": ("At the end, m", "{:.3f}"),
    "end_deg": ("At the end, °", "{:.3f}"),
    "rms_m": ("RMS, m", "{:.3f}"),
    "step_rms_m": ("RMS of a step, m", "{:.4f}"),
    "misfit_m": ("Misfit, m", "{:.3f}"),
    "misfit_deg": ("Misfit, °", "{:.3f}"),
}
NARROW = ("density", "coverage", "off_surface", "object_coverage", "object_off_surface", "iou")
METHODS_ACROSS = 5
"""Of these two, as many as fit a terminal."""


def score_rows(corner: str, scores: Mapping[str, Mapping[str, Any]]) -> Rows:
    """A row for each entry of `scores`, and a column for each of its known figures."""
    keys = [key for key in COLUMNS if key in next(iter(scores.values()), ())]
    return [[corner, *(COLUMNS[key][0] for key in keys)]] + [
        [name, *(_cell(key, values[key]) for key in keys)] for name, values in scores.items()
    ]


def band_rows(summary: Mapping[str, Any], method: str, keys: Collection[str] = COLUMNS) -> Rows:
    """One method by distance, in the bands that have a score."""
    starts, scores = summary["bands_from_m"], summary["bands"][method]
    names = [*map("{}–{}".format, starts, starts[1:]), f"{starts[-1]}+"]
    bands = {
        name: {key: values[band] for key, values in scores.items() if key in keys}
        for band, name in enumerate(names)
        if next(iter(scores.values()))[band] is not None
    }
    return score_rows("Range, m", bands)


def transposed(rows: Rows) -> Rows:
    """Ten scores side by side are too wide for a terminal."""
    return [list(column) for column in zip(*rows, strict=True)]


def print_rows(rows: Rows) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    Console(markup=False, highlight=False).print(table)


def print_summary(summary: Mapping[str, Any]) -> None:
    print(*describe(summary), "", sep="\n")
    rows = score_rows("", summary["overall"])
    if summary["protocol"] != "hindsight":
        heading, *methods = rows
        for some in filter(None, (methods[:-METHODS_ACROSS], methods[-METHODS_ACROSS:])):
            print_rows(transposed([heading, *some]))
            print()
        print("The model by distance:\n")
        print_rows(band_rows(summary, MODEL, NARROW))
        return
    if summary["sweeps"]:
        print_rows(rows)
        for method in (GATED, MODEL):
            print(f"\nThe {method} by distance:\n")
            print_rows(band_rows(summary, method))
        print()
    print(summary["verdict"])


def describe(summary: Mapping[str, Any]) -> Iterable[str]:
    """What was scored and how, and what was not."""
    beams = sorted({sweep["beams"] for sweep in summary["by_sweep"]})
    is_thinned = summary["protocol"] != "hindsight"
    scored = f"{summary['sweeps']} sweep{'s' * (summary['sweeps'] != 1)}"
    if beams:
        scored += f" of {', '.join(map(str, beams))} beams"
    yield (
        f"{scored}{', given every fourth' if is_thinned else ' scored'}. "
        f"Protocol {summary['protocol']}, {describe_model(summary)}."
    )
    if is_thinned and beams[0] < 32:
        yield "The gaps here are four times those of the whole sensor, so all methods do worse."
        yield "To score what the node makes of all its beams, use --protocol hindsight on a drive."
    if cost := summary.get("memory_on_objects"):
        yield (
            f"Of {cost['objects']:,} objects, counted in each sweep, memory takes over "
            f"{MAX_LOSS:.0%} of the right new points off {cost['losing']:,}. The worst loses "
            f"{cost['worst_loss']:.0%}."
        )
    if summary["protocol"] == "paper":
        yield "MAE is of range / 80 m. Published figures were measured on other scans."
    for key, cause in (("still", "the sensor hardly moved"), ("unaligned", "alignment failed")):
        if summary.get(key):
            yield f"Not scored, as {cause}: {summary[key]}."
    for key, fate in (("left_out", "Left out"), ("not_upsampled", "Scored as the input alone")):
        if causes := summary[key]:
            yield f"{fate}: {len(causes)}. The first is {causes[0]}"


def describe_model(run: Mapping[str, Any]) -> str:
    return (
        f"{run['weights']} weights, min_confidence {run['min_confidence']:g}, "
        f"memory_sweeps {run['memory_sweeps']}"
    )


def _cell(key: str, value: float | None) -> str:
    return "–" if value is None else COLUMNS[key][1].format(value)
