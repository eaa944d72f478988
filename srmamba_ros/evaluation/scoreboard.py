"""Scores the model and the baselines sweep by sweep, and sums the scores up."""

import math
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.cloud.sweep import Sweep
from srmamba_ros.core.errors import CalibrationError
from srmamba_ros.core.upsampler import Upsampler
from srmamba_ros.data.dense import DenseSweep
from srmamba_ros.evaluation import objects
from srmamba_ros.evaluation.baselines import INPUT
from srmamba_ros.evaluation.confidence import ConfidenceStudy
from srmamba_ros.evaluation.measured import MeasuredTrial, densify
from srmamba_ros.evaluation.metrics import BAND_M, BANDS, Output, Tally, Truth, mean_scores
from srmamba_ros.evaluation.paper import PaperTrial

FORMAT_VERSION = 1
MODEL, WITHOUT_MEMORY, ACCUMULATED = "model", "no memory", "accumulated"
PROTOCOLS: dict[str, type[MeasuredTrial | PaperTrial]] = {
    "measured": MeasuredTrial,
    "paper": PaperTrial,
}
_NOTHING_NEW = np.zeros(0, [(name, "f4") for name in ("x", "y", "z", "ring", "confidence")])


class Example(NamedTuple):
    name: str
    truth: Truth
    outputs: dict[str, Output]


class Scoreboard:
    """Keeps a few numbers of each sweep, and the first sweep whole for the report's pictures."""

    def __init__(self, upsampler: Upsampler, protocol: str, study_confidence: bool = False) -> None:
        self.upsampler, self.protocol = upsampler, protocol
        self.example: Example | None = None
        self._study = ConfidenceStudy() if study_confidence and protocol == "measured" else None
        self._sweeps: list[dict[str, Any]] = []
        self._pooled: dict[str, np.ndarray] = {}
        self._not_upsampled: list[str] = []
        self._object_losses: list[np.ndarray] = []

    def add(self, name: str, sweep: DenseSweep, sent: Sweep | None = None) -> None:
        """The upsampler's target, calibration and memory are taken as they stand."""
        trial = PROTOCOLS[self.protocol](sweep)
        outputs = trial.baselines()
        if isinstance(trial, PaperTrial):
            outputs[MODEL] = trial.model(self.upsampler)
        else:
            # A copy shares the network and the table, and leaves the memory of the original be.
            forgetful = copy(self.upsampler)
            forgetful.memory_sweeps = 0
            cloud = self._densify(name, sweep, sent)
            if self._study:
                self._study.add(
                    trial.truth, trial.output_of(cloud), trial.added(cloud)["confidence"]
                )
            kept = cloud["confidence"] >= self.upsampler.min_confidence
            model = trial.output_of(cloud[kept])
            outputs |= {ACCUMULATED: outputs[INPUT], WITHOUT_MEMORY: model, MODEL: model}
            if cloud is not _NOTHING_NEW and len(self.upsampler.history.sweeps) > 1:
                outputs[ACCUMULATED] = trial.accumulated(self.upsampler.history)
                alone = trial.output_of(densify(forgetful, sweep, sent))
                outputs[WITHOUT_MEMORY] = alone
                self._object_losses.append(objects.losses(trial.truth, alone.xyz, model.xyz))
        scores, distinct = {}, {id(output): output for output in outputs.values()}
        tallies = {key: trial.truth.tally(output) for key, output in distinct.items()}
        for method, output in outputs.items():
            tally = tallies[id(output)]
            tally = tally._replace(
                error_m=tally.error_m / trial.MAE_UNIT_M,
                matched_error_m=tally.matched_error_m / trial.MAE_UNIT_M,
            )
            scores[method] = tally.overall()
            self._pooled[method] = self._pooled.get(method, 0) + np.array(tally)
        self._sweeps.append({"name": name, "beams": sweep.sensor.beams, "scores": scores})
        self.example = self.example or Example(plain(name), trial.truth, outputs)

    def _densify(self, name: str, sweep: DenseSweep, sent: Sweep | None) -> Points:
        """Down to confidence 0 for the curve: a second run would find the sweep in its memory."""
        usual = self.upsampler.min_confidence
        self.upsampler.min_confidence = 0.0 if self._study else usual
        try:
            return densify(self.upsampler, sweep, sent)
        except CalibrationError as error:
            # The node would pass this sweep through, so that is what the model is scored on.
            self._not_upsampled.append(f"{name}: {error}")
            return _NOTHING_NEW
        finally:
            self.upsampler.min_confidence = usual

    def summary(self) -> dict[str, Any]:
        """Ready for JSON. Overall scores are means over sweeps; those of a band pool all points."""
        # Where no sweep had a past, these two would only repeat other methods.
        left_out = () if self._object_losses else (ACCUMULATED, WITHOUT_MEMORY)
        pooled = {method: sums for method, sums in self._pooled.items() if method not in left_out}
        losses = self._object_losses
        return plain(
            {
                **run_of(self.upsampler),
                "protocol": self.protocol,
                "sweeps": len(self._sweeps),
                "not_upsampled": self._not_upsampled,
                "overall": {
                    method: mean_scores([sweep["scores"][method] for sweep in self._sweeps])
                    for method in pooled
                },
                "bands_from_m": np.arange(BANDS) * BAND_M,
                "bands": {method: Tally(*sums).by_band() for method, sums in pooled.items()},
                "memory_on_objects": objects.summary_of(np.hstack(losses)) if losses else None,
                "confidence": self._study.summary() if self._study else None,
                "by_sweep": self._sweeps,
            }
        )


def run_of(upsampler: Upsampler) -> dict[str, Any]:
    """What a summary says of how it was made."""
    return {
        "version": FORMAT_VERSION,
        "weights": str(upsampler.settings.weights or "shipped"),
        "preset": upsampler.checkpoint.preset,
        "device": upsampler.device,
        "min_confidence": upsampler.min_confidence,
        "memory_sweeps": upsampler.settings.memory_sweeps,
    }


def plain(value: Any) -> Any:
    """With Python's own types throughout, None for NaN, and file names that UTF-8 can hold."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
