"""Draws frames in Rerun: in a window, or into a recording."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import rerun as rr
import rerun.blueprint as rrb
from matplotlib import colormaps

from srmamba_ros.cli.view_frames import Frame
from srmamba_ros.core.atomic import require_unused, staged
from srmamba_ros.core.cloud.fields import (
    FACTOR,
    RING_NAMES,
    Points,
    find_field,
    has_return,
    norm,
    xyz_of,
)
from srmamba_ros.core.cloud.limits import MAX_BEAMS
from srmamba_ros.core.cloud.provenance import confidence_name, is_predicted
from srmamba_ros.core.errors import ConfigurationError

_MEASURED, _PREDICTED, _BACKGROUND = (235, 235, 235), (255, 150, 40), (16, 18, 24)
_LOOPBACK = "127.0.0.1"
_RADIUS = rr.Radius.ui_points(0.8)
_USUAL_PERIOD_NS = 10**8
"""Between sweeps that have no stamps, or whose stamps do not advance."""
_IMAGE_COLUMNS = 1024
"""At most: about as many as the view has pixels."""
_SCALE_PERCENTILE = 95
"""Colours and the camera span this much of the first sweep, so that outliers do not set them."""


class Viewer:
    def __init__(self, recording: rr.RecordingStream, window: subprocess.Popen | None) -> None:
        self._recording, self._window = recording, window
        self._far_m = self._bright = 0.0
        self._elapsed_ns, self._stamp_ns = -_USUAL_PERIOD_NS, 0
        self.shown = 0

    def show(self, frame: Frame) -> bool:
        """False once the user has closed the window."""
        if self._window and self._window.poll() is not None:
            return False
        self._advance(frame.stamp_ns or 0)
        points = frame.points[has_return(xyz_of(frame.points))]
        xyz, predicted = xyz_of(points), is_predicted(points)
        if len(points) and not self._far_m:
            # Measured points may include a driver's far filler for no return.
            real = xyz[predicted] if predicted.any() else xyz
            self._far_m = float(np.percentile(norm(real), _SCALE_PERCENTILE))
            timed = frame.upsampling_ms is not None or frame.fault is not None
            self._recording.send_blueprint(_blueprint(self._far_m, timed))
        self._draw_clouds(points, xyz, predicted)
        self._draw_images(None if frame.fault else range_images(points, predicted))
        log = self._recording.log
        if frame.upsampling_ms is not None:
            log("upsampling_ms", rr.Scalars(frame.upsampling_ms))
        counts = f"{(~predicted).sum():,} measured, {predicted.sum():,} predicted"
        name = os.fsencode(frame.name).decode(errors="replace")
        log("sweep", rr.TextDocument(f"{name}\n{frame.fault or counts}"))
        self.shown += 1
        return True

    def _advance(self, stamp_ns: int) -> None:
        step_ns = stamp_ns - self._stamp_ns
        self._elapsed_ns += step_ns if self.shown and step_ns > 0 else _USUAL_PERIOD_NS
        self._stamp_ns = stamp_ns
        self._recording.set_time("time", duration=np.timedelta64(self._elapsed_ns, "ns"))

    def _draw_clouds(self, points: Points, xyz: np.ndarray, predicted: np.ndarray) -> None:
        intensity = _values(points, find_field(points.dtype, ("intensity", "reflectivity")))
        if len(points) and not self._bright:
            self._bright = float(np.percentile(intensity, _SCALE_PERCENTILE))
        by_intensity = _colours("turbo", 0.1 + 0.8 * intensity / (self._bright or 1))
        confidence = _values(points, confidence_name(points.dtype))
        for entity, chosen, colours in (
            ("measured", ~predicted, by_intensity),
            ("predicted/intensity", predicted, by_intensity),
            ("predicted/confidence", predicted, _colours("plasma", confidence)),
        ):
            cloud = rr.Points3D(xyz[chosen], colors=colours[chosen], radii=_RADIUS)
            self._recording.log(f"cloud/{entity}", cloud)

    def _draw_images(self, images: tuple[np.ndarray, np.ndarray] | None) -> None:
        for index, entity in enumerate(("range/input", "range/output")):
            if images is None:
                self._recording.log(entity, rr.Clear(recursive=False))
            else:
                image = rr.DepthImage(images[index], colormap="turbo", depth_range=(0, self._far_m))
                self._recording.log(entity, image)


@contextmanager
def open_viewer(save: Path | None) -> Iterator[Viewer]:
    """A window, which the block's end waits for, or else the new recording `save`."""
    recording, window = rr.RecordingStream("srmamba", recording_id=uuid4()), None
    with ExitStack() as stack:
        if save:
            if save.suffix != ".rrd":
                raise ConfigurationError(f"cannot write {save}: a recording's name ends in .rrd")
            require_unused(save)
            recording.save(stack.enter_context(staged(save)))
        else:
            with socket.create_server((_LOOPBACK, 0)) as probe:
                port = probe.getsockname()[1]
            window = stack.enter_context(_window(port))
            recording.connect_grpc(f"rerun+http://{_LOOPBACK}:{port}/proxy")
        stack.callback(recording.disconnect)
        yield Viewer(recording, window)


def range_images(points: Points, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Metres (rings, columns) of the measured returns and of all, top first, ahead in the middle.

    A measured beam fills four rows of the first, so that the two line up.
    """
    ring = _values(points, find_field(points.dtype, RING_NAMES)).astype(np.int64)
    if not len(ring) or ring.min() < 0 or ring.max() >= FACTOR * MAX_BEAMS:
        return None
    xyz = xyz_of(points)
    range_m = norm(xyz)
    counts = np.bincount(ring, minlength=(ring.max() // FACTOR + 1) * FACTOR)
    seen = np.flatnonzero(counts)
    sine = np.bincount(ring, xyz[:, 2] / range_m)[seen] / counts[seen]
    # Rings may be numbered from the top, or in firing order.
    rings = np.argsort(np.interp(np.arange(len(counts)), seen, sine), kind="stable")[::-1]
    turn = 0.5 - np.arctan2(xyz[:, 1], xyz[:, 0]) / (2 * np.pi)
    steps = np.diff(np.sort(turn[ring == counts.argmax()]))
    columns = round(1 / max(np.median(steps) if len(steps) else 0, 1 / _IMAGE_COLUMNS))
    column = (turn * columns).astype(np.int64) % columns
    sparse, dense = (np.zeros((len(counts), columns), np.float32) for _ in range(2))
    sparse[ring[~predicted] // FACTOR, column[~predicted]] = range_m[~predicted]
    dense[ring, column] = range_m
    return sparse[rings // FACTOR], dense[rings]


def _viewer_environment() -> dict[str, str]:
    """Ours, with usage statistics off. Under `CI`, Rerun sends none and changes no settings."""
    environment = {"RUST_LOG": "error", **os.environ, "CI": "1"}
    environment.pop("FORCE_RERUN_ANALYTICS", None)  # It would outrank `CI`.
    return environment


@contextmanager
def _window(port: int) -> Iterator[subprocess.Popen]:
    """Rerun's viewer. Unlike `rerun.spawn`, this needs no PATH, and tells when it is closed."""
    advice = "write a recording with --save, and open it with `rerun` on a machine with a screen"
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        raise ConfigurationError(f"there is no display; {advice}")
    command = [sys.executable, "-m", "rerun", "--bind", _LOOPBACK, "--port", str(port)]
    window = subprocess.Popen(
        [*command, "--hide-welcome-screen"],
        env=_viewer_environment(),
        start_new_session=True,  # The viewer itself is its child, and must end with it.
    )
    try:
        yield window
        window.wait()
    finally:
        if window.poll() is None:
            os.killpg(window.pid, signal.SIGTERM)
    if window.returncode:
        raise ConfigurationError(f"Rerun's viewer failed; {advice}")


def _values(points: Points, name: str | None) -> np.ndarray:
    """A field as finite numbers, or ones if the cloud lacks it."""
    if name is None or points[name].ndim > 1:
        return np.ones(len(points), np.float32)
    return np.nan_to_num(points[name].astype(np.float32), posinf=0, neginf=0)


def _colours(colormap: str, shares: np.ndarray) -> np.ndarray:
    """0xRRGGBBAA for each share, from 0 to 1."""
    table = colormaps[colormap](np.arange(256), bytes=True).view(">u4")[:, 0].astype(np.uint32)
    return table[(255 * shares.clip(0, 1)).astype(np.uint8)]


def _blueprint(far_m: float, timed: bool) -> rrb.Blueprint:
    def pair(name: str, predicted: str, flat: dict[str, tuple[int, int, int]]) -> rrb.Horizontal:
        overrides: dict[Any, Any] = {
            f"/cloud/{entity}": rr.Points3D.from_fields(colors=rgb) for entity, rgb in flat.items()
        }
        views = [
            rrb.Spatial3DView(
                name=title,
                contents=[f"/cloud/{entity}" for entity in entities],
                overrides=overrides,
                background=_BACKGROUND,
                line_grid=False,
                eye_controls=rrb.EyeControls3D(
                    position=np.multiply(far_m, (-0.6, 0, 0.45)), look_target=(0, 0, 0)
                ),
            )
            for title, entities in (("Input", ["measured"]), ("Output", ["measured", predicted]))
        ]
        return rrb.Horizontal(*views, name=name)

    white = {"measured": _MEASURED}
    confidence = "predicted/confidence"
    clouds = rrb.Tabs(
        pair("Measured or predicted", confidence, {**white, confidence: _PREDICTED}),
        pair("Confidence", confidence, white),
        pair("Intensity", "predicted/intensity", {}),
    )
    images = rrb.Vertical(
        rrb.Spatial2DView(origin="range/input", name="Input range"),
        rrb.Spatial2DView(origin="range/output", name="Output range"),
    )
    figures: list[rrb.View] = [rrb.TextDocumentView(origin="sweep", name="Sweep")]
    if timed:
        figures.append(rrb.TimeSeriesView(origin="upsampling_ms", name="Time a sweep (ms)"))
    below = rrb.Horizontal(images, rrb.Vertical(*figures), column_shares=[3, 1])
    return rrb.Blueprint(
        rrb.Vertical(clouds, below, row_shares=[5, 2]),
        rrb.TimePanel(state="collapsed", timeline="time", loop_mode="all"),
        collapse_panels=True,
    )
