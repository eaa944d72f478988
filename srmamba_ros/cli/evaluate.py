"""`srmamba evaluate` and `srmamba odometry`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from enum import Enum
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option

from srmamba_ros.cli.console import counted, progress
from srmamba_ros.cli.options import (
    BinLayout,
    Device,
    MemorySweeps,
    MinConfidence,
    Poses,
    Topic,
    Weights,
)
from srmamba_ros.core.settings import Settings

Item = TypeVar("Item")


class Protocol(str, Enum):
    measured = "measured"
    hindsight = "hindsight"
    paper = "paper"


JsonFile = Annotated[
    Path | None, Option("--json", dir_okay=False, help="Write every figure to this file.")
]
DenseSensor = Annotated[
    str | None, Option(help="The recording sensor's profile, by name or path; else calibrated.")
]
MaxSweeps = Annotated[int | None, Option(min=1, help="Stop after this many sweeps.")]


def evaluate(
    data: Annotated[
        list[Path] | None, Argument(exists=True, help="Scan files, folders, data sets or bags.")
    ] = None,
    protocol: Annotated[
        Protocol,
        Option(
            help="measured withholds three beams in four of a dense sensor. hindsight judges each "
            "sweep of your own sparse drive by those after it. paper follows published tables."
        ),
    ] = Protocol.measured,
    json_path: JsonFile = None,
    report: Annotated[
        Path | None, Option(dir_okay=False, help="Write an HTML report to this file.")
    ] = None,
    sensor: DenseSensor = None,
    simulate: Annotated[
        int | None, Option(min=1, help="In place of DATA, score this many scenes for --sensor.")
    ] = None,
    kind: Annotated[str | None, Option(help="The kind of scene to simulate; else any.")] = None,
    has_target: Annotated[
        bool,
        Option(
            "--target/--no-target",
            help="Put the new beams where the withheld ones are, or evenly, as the node does.",
        ),
    ] = True,
    poses: Poses = None,
    weights: Weights = None,
    min_confidence: MinConfidence = Settings.min_confidence,
    memory_sweeps: MemorySweeps = Settings.memory_sweeps,
    device: Device = Settings.device,
    topic: Topic = None,
    bin_layout: BinLayout = None,
    max_sweeps: MaxSweeps = None,
) -> None:
    """Score the model, and interpolation beside it, on your own recording."""
    if bool(data) == bool(simulate):
        raise BadParameter("give either DATA or --simulate N.")
    if kind and not simulate:
        raise BadParameter("--kind is for --simulate.")
    if simulate and protocol is Protocol.hindsight:
        raise BadParameter("hindsight needs a drive as DATA; srmamba simulate can write one.")

    from srmamba_ros.core.sensor.profiles import load_sensor
    from srmamba_ros.core.upsampler import Upsampler
    from srmamba_ros.data.datasets import Recorded, simulated
    from srmamba_ros.evaluation.hindsight import LATER_SWEEPS, Hindsight
    from srmamba_ros.evaluation.measured import aim
    from srmamba_ros.evaluation.scoreboard import Scoreboard, plain
    from srmamba_ros.evaluation.tables import print_summary
    from srmamba_ros.io.poses import PoseFile

    profile = load_sensor(sensor) if sensor and data else None
    recorded = Recorded(data or [], topic, profile, PoseFile.read(poses) if poses else None)
    sensor = sensor or "vlp16"
    with ExitStack() as stack:
        json_draft, report_draft = (_draft(stack, path) for path in (json_path, report))
        upsampler = Upsampler(
            sensor=profile if protocol is Protocol.hindsight else None,
            target=profile if protocol is not Protocol.hindsight and has_target else None,
            weights=weights,
            min_confidence=min_confidence,
            memory_sweeps=memory_sweeps,
            device=device,
        )
        board: Scoreboard | Hindsight
        if protocol is Protocol.hindsight:
            board = Hindsight(upsampler)
            limit = max_sweeps and max_sweeps + LATER_SWEEPS
            board.score(_first(recorded.takes(to_thin=False), recorded.count, limit))
        else:
            board = Scoreboard(upsampler, protocol.value, bool(json_path or report))
            if simulate:
                scenes = simulated(load_sensor(sensor), simulate, kind)
                for name, sweep in _first(scenes, simulate, max_sweeps):
                    upsampler.target = None  # Each scene has a receiver of its own to calibrate.
                    board.add(name, sweep)
            else:
                for name, sweep, sent in _first(recorded.takes(), recorded.count, max_sweeps):
                    if profile is None and has_target:
                        aim(upsampler, sweep)
                    board.add(name, sweep, sent)
        names = list(map(str, data)) if data else [f"simulated {sensor}, {kind or 'any'} scenes"]
        summary = plain({"data": names, "left_out": recorded.left_out, **board.summary()})
        _write_json(json_draft, summary)
        if report_draft:
            from srmamba_ros.evaluation.report import render_report

            report_draft.write_text(render_report(summary, board.example), encoding="utf-8")

    # Last, so that a closed pipe cannot cost the files.
    print_summary(summary)
    for path in filter(None, (json_path, report)):
        print(f"Wrote {path}")


def odometry(
    drive: Annotated[Path, Argument(exists=True, help="A bag or folder of consecutive sweeps.")],
    voxel_m: Annotated[float, Option(min=0.01, help="KISS-ICP's voxel; smaller indoors.")] = 1.0,
    json_path: JsonFile = None,
    sensor: DenseSensor = None,
    weights: Weights = None,
    min_confidence: MinConfidence = Settings.min_confidence,
    memory_sweeps: MemorySweeps = Settings.memory_sweeps,
    device: Device = Settings.device,
    topic: Topic = None,
    bin_layout: BinLayout = None,
    max_sweeps: MaxSweeps = None,
) -> None:
    """Run KISS-ICP on a drive with and without upsampling. A dense drive is thinned first."""
    from srmamba_ros.core.sensor.profiles import load_sensor
    from srmamba_ros.core.upsampler import Upsampler
    from srmamba_ros.data.datasets import Recorded
    from srmamba_ros.evaluation import tables
    from srmamba_ros.evaluation.odometry import SPARSE_BEAMS, compare_raw, compare_thinned
    from srmamba_ros.evaluation.scoreboard import plain, run_of

    profile = load_sensor(sensor) if sensor else None
    recorded = Recorded([drive], topic, profile)
    with ExitStack() as stack:
        json_draft = _draft(stack, json_path)
        takes = recorded.takes(to_thin=False)
        first = next(takes)
        beams = first.sweep.sensor.beams
        is_sparse = beams <= SPARSE_BEAMS
        upsampler = Upsampler(
            **{"sensor" if is_sparse else "target": profile},
            weights=weights,
            min_confidence=min_confidence,
            memory_sweeps=memory_sweeps,
            device=device,
        )
        compare = compare_raw if is_sparse else compare_thinned
        scores = compare(
            upsampler, _first(chain([first], takes), recorded.count, max_sweeps), voxel_m
        )
        result = plain({**run_of(upsampler), "data": str(drive), "voxel_m": voxel_m, **scores})
        _write_json(json_draft, result)
    print(
        f"{result['sweeps']} sweeps of {beams} beams, over {result['path_m']:.1f} m. "
        f"With {tables.describe_model(result)}."
    )
    if is_sparse:
        print(
            f"How far each trajectory is from laying {counted(result['pairs'], 'pair')} of sweeps "
            "on one another, by their measured returns:\n"
        )
    else:
        print("How far each trajectory of every fourth beam strays from the dense one:\n")
    tables.print_rows(tables.score_rows("", result["misfit" if is_sparse else "drift"]))
    for cause in recorded.left_out:
        print(f"Left out {plain(cause)}")


def _first(sweeps: Iterable[Item], count: int | None, limit: int | None) -> Iterator[Item]:
    total = min(filter(None, (count, limit)), default=None)
    with progress(islice(sweeps, limit), "Scoring", total) as shown:
        yield from shown


def _draft(stack: ExitStack, path: Path | None) -> Path | None:
    """Staged before the work starts, so that a path which cannot be written wastes none of it."""
    from srmamba_ros.core.atomic import staged
    from srmamba_ros.io.scans import SCAN_ONLY_SUFFIXES, scan_suffix
    from srmamba_ros.io.sweeps import is_bag

    if path and (scan_suffix(path) in (*SCAN_ONLY_SUFFIXES, ".ply", ".npy") or is_bag(path)):
        raise BadParameter(f"{path} is the name of a scan or bag. Name a .json or .html file.")
    return stack.enter_context(staged(path)) if path else None


def _write_json(path: Path | None, figures: dict[str, Any]) -> None:
    if path:
        path.write_text(json.dumps(figures, indent=1, allow_nan=False) + "\n")
