"""What `min_confidence` trades, and whether a confidence is the probability that it claims."""

from typing import Any

import numpy as np

from srmamba_ros.core.model.decoding import SURFACE_M
from srmamba_ros.evaluation.metrics import (
    GHOST_M,
    OF_RETURNS,
    Floats,
    Output,
    Truth,
    mean_scores,
)

THRESHOLDS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.8, 0.9, 0.95)
CURVE = ("iou", "cd", *OF_RETURNS)
DECILES = 10


class ConfidenceStudy:
    """Gathers, sweep by sweep, the points that the model predicts at `min_confidence` 0."""

    def __init__(self) -> None:
        self._curves: list[list[dict[str, float]]] = []
        self._sums = np.zeros((4, DECILES))

    def add(self, truth: Truth, output: Output, confidence: Floats) -> None:
        tallies = truth.tallies(output, (confidence >= least for least in THRESHOLDS))
        scores = [tally.overall() for tally in tallies]
        self._curves.append([{name: each[name] for name in CURVE} for each in scores])
        off_m = truth.off_surface_m(output.xyz)
        decile = (confidence * DECILES).astype(np.int64).clip(max=DECILES - 1)
        for row, weights in enumerate((None, confidence, off_m < SURFACE_M, off_m <= GHOST_M)):
            self._sums[row] += np.bincount(decile, weights, minlength=DECILES)

    def summary(self) -> dict[str, Any]:
        """The curve is a mean over sweeps, like the overall scores. Deciles pool all points."""
        counts = self._sums[0]
        means = self._sums[1:] / np.where(counts > 0, counts, np.nan)
        return {
            "curve": [
                {"min_confidence": threshold, **mean_scores(scores)}
                for threshold, *scores in zip(THRESHOLDS, *self._curves, strict=True)
            ],
            "calibration": [
                {
                    "from": decile / DECILES,
                    "to": (decile + 1) / DECILES,
                    "points": int(counts[decile]),
                    "confidence": means[0, decile],
                    "on_surface": means[1, decile],
                    "not_ghost": means[2, decile],
                }
                for decile in range(DECILES)
            ],
        }
