"""The `hindsight` protocol: the sweeps that follow one measure what lay between its beams."""

from collections.abc import Iterable
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from srmamba_ros.core.cloud.provenance import is_predicted
from srmamba_ros.core.errors import SrmambaError
from srmamba_ros.core.image.candidates import Beams
from srmamba_ros.core.image.projection import RangeImage
from srmamba_ros.core.model.decoding import back_project
from srmamba_ros.core.upsampler import Upsampler
from srmamba_ros.data.datasets import Take
from srmamba_ros.data.drives import Window, windows
from srmamba_ros.data.images import project_dense
from srmamba_ros.evaluation.baselines import GATED, INPUT, interpolate
from srmamba_ros.evaluation.metrics import BAND_M, BANDS, MIN_BAND_POINTS, Xyz, or_nan
from srmamba_ros.evaluation.scoreboard import MODEL, plain, run_of
from srmamba_ros.evaluation.witnesses import Verdicts, Witnesses, returns_of

LATER_SWEEPS = 10
MIN_ALIGNED = 5
"""With fewer of the later sweeps, too much would count as unknown."""
MIN_SHIFT_GAPS, MIN_SHIFTED = 0.5, 0.25
"""Unless this share of the returns shift this far between the beams, later beams fall near where
the sweep's own did, and confirm only copies of them. Returns at the sensor's height never shift."""
MEASURED = "measured returns"
MIN_GAIN = 0.3
"""Confirmed points for each measured return, under which upsampling is not worth its cost."""
MAX_EXTRA_REFUTED = 0.015
"""Over the share of the measured returns themselves. Linear interpolation's curtains exceed it."""
AHEAD = 1.05
"""A smaller lead over interpolation is not worth running a network for."""


class Judged(NamedTuple):
    name: str
    verdicts: dict[str, Verdicts]


class Hindsight:
    """Keeps a few numbers of each sweep, and the first scored one for the report's picture."""

    def __init__(self, upsampler: Upsampler) -> None:
        self.upsampler = upsampler
        self.example: Judged | None = None
        self._sums: dict[str, np.ndarray] = {}
        self._sweeps: list[dict[str, Any]] = []
        self._not_upsampled: list[str] = []
        self._unaligned = self._still = 0

    def score(self, takes: Iterable[Take]) -> None:
        """The upsampler gets each sweep once, in order, and none ahead of the one being scored."""
        takes, ahead = tee(takes)
        drive = ((take.name, take.sweep) for take in ahead)
        for window, take in zip(windows(drive, LATER_SWEEPS), takes, strict=False):
            predicted = self._predicted(take)
            if window.length < MIN_ALIGNED:
                continue
            if len(window.later) < MIN_ALIGNED:
                self._unaligned += 1
            elif not _has_moved(window):
                self._still += 1
            else:
                self._add(window, predicted)

    def _predicted(self, take: Take) -> Xyz:
        try:
            dense = self.upsampler(*take.sent)
        except SrmambaError as error:  # The node would pass this sweep through.
            self._not_upsampled.append(f"{take.name}: {error}")
            return np.zeros((0, 3), np.float32)
        return take.sweep.local(dense[is_predicted(dense)])

    def _add(self, window: Window, predicted: Xyz) -> None:
        name, sweep, *_ = window.first
        clouds = {MEASURED: sweep.local(sweep.points), **_baselines(window), MODEL: predicted}
        witnesses = Witnesses(window)
        verdicts = {method: witnesses.judge(xyz) for method, xyz in clouds.items()}
        counts = {method: each.by_band() for method, each in verdicts.items()}
        self._sums = {method: self._sums.get(method, 0) + each for method, each in counts.items()}
        self._sweeps.append({"name": name, "beams": sweep.sensor.beams, "scores": _overall(counts)})
        self.example = self.example or Judged(plain(name), verdicts)

    def summary(self) -> dict[str, Any]:
        """Ready for JSON. All scores pool the points of all sweeps."""
        overall = _overall(self._sums)
        return plain(
            {
                **run_of(self.upsampler),
                "protocol": "hindsight",
                "verdict": verdict_on(overall) if overall else self._why_none(),
                "sweeps": len(self._sweeps),
                "not_upsampled": self._not_upsampled,
                "still": self._still,
                "unaligned": self._unaligned,
                "overall": overall,
                "bands_from_m": np.arange(BANDS) * BAND_M,
                "bands": _by_band(self._sums),
                "by_sweep": self._sweeps,
            }
        )

    def _why_none(self) -> str:
        if self._still > self._unaligned:
            cause = "The sensor hardly moved, and later beams fell where earlier ones did"
        elif self._unaligned:
            cause = (
                "The sweeps could not be aligned, as when they are not consecutive or show only a "
                "bare road or tunnel"
            )
        else:
            cause = f"There are fewer than the {MIN_ALIGNED + 1} consecutive sweeps that are needed"
        return f"{cause}, so this recording cannot show whether upsampling helps."


def _baselines(window: Window) -> dict[str, Xyz]:
    beams = Beams.of(window.first.sweep.sensor.densified())
    measured = RangeImage(*(plane[None, None] for plane in project_dense(window.first.sweep).image))
    return {
        name: back_project(image, beams)[:, image.range_m > 0].T.numpy()
        for name, image in interpolate(measured, beams).items()
        if name != INPUT
    }


def _has_moved(window: Window) -> bool:
    """By travel or by tilting. A turn on the spot leaves each return on its beam."""
    _, sweep, projected, _ = window.first
    poses = np.array([np.eye(4), *(motion.pose for _, motion in window.later)], np.float32)
    seen = poses[:, :3, :3].swapaxes(1, 2) @ (returns_of(projected).T - poses[:, :3, 3:])
    elevation_rad = np.arctan2(seen[:, 2], np.hypot(seen[:, 0], seen[:, 1]))
    gap_rad = np.median(np.diff(sweep.sensor.elevation_rad))
    return bool(np.mean(np.ptp(elevation_rad, axis=0) > MIN_SHIFT_GAPS * gap_rad) > MIN_SHIFTED)


def _overall(counts: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    return _scores({method: each.sum(1) for method, each in counts.items()})


def _by_band(counts: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    return _scores(
        {
            method: np.where(counts[MEASURED][0] >= MIN_BAND_POINTS, each, np.nan)[:, 1:]
            for method, each in counts.items()
        }
    )


def _scores(counts: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            method: {
                "per_return": points / or_nan(counts[MEASURED][0]),
                "confirmed_per_return": confirmed / or_nan(counts[MEASURED][0]),
                "confirmed": confirmed / points,
                "refuted": refuted / points,
            }
            for method, (points, confirmed, refuted) in counts.items()
        }


def verdict_on(overall: dict[str, dict[str, Any]]) -> str:
    """Whether upsampling helps, in one sentence."""
    gain, plain_gain = (overall[method]["confirmed_per_return"] for method in (MODEL, GATED))
    refuted, floor = (np.nan_to_num(overall[method]["refuted"]) for method in (MODEL, MEASURED))
    if gain < MIN_GAIN or refuted > floor + MAX_EXTRA_REFUTED:
        opening = "Upsampling does not help here"
    elif gain < AHEAD * plain_gain:
        opening = "Upsampling helps here, but no more than plane interpolation would"
    else:
        opening = "Upsampling helps here"
    return (
        f"{opening}: for each measured return it adds {gain:.2f} points that later sweeps confirm "
        f"(interpolation adds {plain_gain:.2f}), and they refute {refuted:.1%} of its points, "
        f"against {floor:.1%} of the measured ones."
    )
