"""The report's curves and pictures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from srmamba_ros.evaluation.baselines import INPUT
from srmamba_ros.evaluation.hindsight import MEASURED, Judged
from srmamba_ros.evaluation.metrics import BAND_M, Xyz, distance_to
from srmamba_ros.evaluation.picture import oblique_view
from srmamba_ros.evaluation.scoreboard import MODEL, Example
from srmamba_ros.evaluation.tables import COLUMNS

ERROR_M = 0.2
TRUTH = "truth"
_COLOURS = ("#0050c8", "#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#777777")
"""From the last method, which is the model, backwards."""


def by_distance(summary: Mapping[str, Any]) -> Figure:
    keys = [key for key in COLUMNS if key in summary["bands"][MODEL]]
    rows, columns = (-(-len(keys) // 3), 3) if len(keys) > 4 else (2, 2)
    figure = Figure(figsize=(12, 3 + 2 * rows), layout="constrained")
    middles_m = np.array(summary["bands_from_m"]) + BAND_M / 2
    panels = figure.subplots(rows, columns, sharex=True)
    for axes, key in zip(panels.flat, keys, strict=False):
        for (method, scores), colour in zip(
            reversed(summary["bands"].items()), _COLOURS, strict=False
        ):
            values, width = np.array(scores[key], float), 2.5 if method == MODEL else 1.2
            axes.plot(middles_m, values, ".-", color=colour, linewidth=width, label=method)
        axes.set_title(COLUMNS[key][0])
        axes.grid(alpha=0.3)
        if key == "cd":
            axes.set_yscale("log")
        if COLUMNS[key][1].endswith("%}"):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel("Range, m")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=7)
    return figure


def confidence(summary: Mapping[str, Any]) -> Figure:
    figure = Figure(figsize=(12, 4.5), layout="constrained")
    trade, calibration = figure.subplots(1, 2)
    curve = _columns(summary["confidence"]["curve"])
    trade.plot(curve["off_surface"], curve["density"], ".-", color=_COLOURS[0])
    for least, *at in zip(
        curve["min_confidence"], curve["off_surface"], curve["density"], strict=True
    ):
        trade.annotate(f"{least:g}", at, (4, -9), textcoords="offset points", size=8)
    for (method, scores), colour in zip(
        reversed(summary["overall"].items()), _COLOURS, strict=False
    ):
        trade.plot(scores["off_surface"], scores["density"], "D", color=colour, label=method)
    trade.set(title="By min_confidence", xlabel="Off surface", ylabel="Density")

    deciles = _columns(summary["confidence"]["calibration"])
    calibration.fill_between([0, 1], [-0.05, 0.95], [0.05, 1.05], color="0.9", label="± 5 points")
    for key in ("on_surface", "not_ghost"):
        calibration.plot(deciles["confidence"], deciles[key], ".-", label=COLUMNS[key][0])
    calibration.set(title="Calibration", xlabel="Confidence", ylabel="Observed", ylim=(0, 1))
    for axis in (trade.xaxis, calibration.xaxis, calibration.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    for axes in (trade, calibration):
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    return figure


def range_images(example: Example) -> Figure:
    shown_methods = INPUT, "nearest", "linear", "gated plane", MODEL
    images = {method: example.outputs[method].range_m for method in shown_methods}
    images[TRUTH] = real_m = example.truth.range_m
    scale = LogNorm(*np.percentile(real_m[real_m > 0], [0.5, 99.5]))
    colours = colormaps["turbo"].with_extremes(bad="black")
    figure = Figure(figsize=(12, 8), layout="constrained")
    panels = figure.subplots(len(images))
    for axes, (name, range_m) in zip(panels, images.items(), strict=True):
        # As seen from the sensor: +x in the middle, and its left on the left.
        panorama = np.roll(range_m, range_m.shape[1] // 2, axis=1)[::-1, ::-1]
        shown = axes.imshow(panorama, colours, scale, aspect="auto", interpolation="nearest")
        axes.set(xticks=[], yticks=[], ylabel=name)
    bar = figure.colorbar(shown, ax=panels, label="Range, m", aspect=50, pad=0.01, format="%g")
    bar.ax.yaxis.set_minor_formatter("{x:g}")
    return figure


def views(example: Example, oblique: bool) -> Figure:
    """The input, the best baseline, the model and the truth, coloured by height."""
    clouds = {name: _cloud(example, name) for name in (INPUT, "gated plane", MODEL)}
    clouds[TRUTH] = example.truth.xyz
    low_m, high_m = np.percentile(clouds[TRUTH][:, 2], [3, 97])
    panels = {
        name: (xyz, colormaps["viridis"](np.interp(xyz[:, 2], (low_m, high_m + 0.01), (0, 0.9))))
        for name, xyz in clouds.items()
    }
    return _scatter(example.truth.xyz, panels, oblique)


def error_map(example: Example) -> Figure:
    """Grey within `ERROR_M` of a real return, and red beyond."""
    panels = {}
    for name in ("nearest", "linear", "gated plane", MODEL):
        xyz = _cloud(example, name)
        wrong = distance_to(example.truth.xyz, xyz) > ERROR_M
        colours = np.where(wrong[:, None], (0.9, 0, 0), (0.7, 0.7, 0.7))
        panels[f"{name}: {wrong.mean():.1%} red"] = xyz, colours
    return _scatter(example.truth.xyz, panels, oblique=True)


def verdict_map(example: Judged) -> Figure:
    """Each method's points: green if confirmed, red if refuted, and else grey."""
    panels = {}
    for name, (xyz, confirmed, refuted) in example.verdicts.items():
        if name != MEASURED:
            colours = np.array([(0.75, 0.75, 0.75), (0.3, 0.7, 0.55), (0.9, 0, 0)])
            title = f"{name}: {confirmed.sum():,} confirmed, {refuted.sum():,} refuted"
            panels[title] = xyz, colours[confirmed + 2 * refuted]
    return _scatter(example.verdicts[MEASURED].xyz, panels, oblique=True)


def _cloud(example: Example, method: str) -> Xyz:
    xyz = np.vstack([example.truth.measured, example.outputs[method].xyz])
    return xyz[xyz.any(axis=1)]


def _scatter(framed: Xyz, panels: dict[str, tuple[Xyz, np.ndarray]], oblique: bool) -> Figure:
    x, y, _ = framed.T
    reach_m = max(float(np.percentile(np.hypot(x, y), 80)), 1.0)
    figure = Figure(figsize=(12, 8.6), layout="constrained")
    for axes, (name, (xyz, colours)) in zip(
        figure.subplots(2, 2).flat, panels.items(), strict=True
    ):
        if oblique:
            across, up, depth = oblique_view(xyz, reach_m)
            order = np.argsort(-depth)[: np.count_nonzero(depth > 0.2 * reach_m)]
            axes.set(xlim=(-0.6, 0.6), ylim=(-0.4, 0.4), xticks=[], yticks=[])
        else:
            across, up, height = xyz.T.astype(np.float64)
            order = np.argsort(height)
            axes.set(xlim=(-1.8 * reach_m, 1.8 * reach_m), ylim=(-1.2 * reach_m, 1.2 * reach_m))
        axes.scatter(across[order], up[order], 0.6, colours[order], linewidths=0)
        axes.set(title=name, aspect="equal")
    return figure


def _columns(rows: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    return {key: np.array([row[key] for row in rows], float) for key in rows[0]}
