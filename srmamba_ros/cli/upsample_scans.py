"""Upsamples a scan file, or a folder of them, into scan files or a bag."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import typer

import srmamba_ros
from srmamba_ros.cli.console import counted, progress, report
from srmamba_ros.cli.scan_outputs import TITLE, is_output, plan_outputs
from srmamba_ros.cli.tally import Tally, require_densified
from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.cloud.sweep import as_sweep
from srmamba_ros.core.errors import CloudError, SrmambaError
from srmamba_ros.io.names import stamps_in_names
from srmamba_ros.io.poses import PoseFile
from srmamba_ros.io.scans import read_scan, read_viewpoint, scan_like_files, write_scan
from srmamba_ros.io.sweeps import find_scans


class _Upsampled(NamedTuple):
    scan: Path
    sweep: Points
    dense: Points
    viewpoint: str


def upsample_scans(
    source: Path, output: Path, suffix: str, settings: dict[str, Any], odometry: PoseFile | None
) -> None:
    """A file that fails is reported, and the others are still written."""
    targets, tally = plan_outputs(source, output, suffix), Tally()
    _note_left_out(source, list(targets))
    for scan, sweep, dense, viewpoint in _upsample(list(targets), settings, odometry):
        write_scan(targets[scan], dense, TITLE, viewpoint)
        tally.add(sweep, dense)
    if tally.sweeps:
        print(f"Upsampled {tally}: {output if source.is_dir() else targets[source]}")
    _require_all(source, len(targets), tally)


def upsample_scans_to_bag(
    source: Path, output: Path, settings: dict[str, Any], odometry: PoseFile | None
) -> None:
    """The bag has each scan and its dense cloud. A file that fails leaves a gap in both topics."""
    from srmamba_ros.io.bags.sweep_bag import TOPIC, create_sweep_bag, steady_stamps_ns

    scans, tally, dense_topic = find_scans(source), Tally(), f"{TOPIC}_dense"
    named_ns = stamps_in_names(scans)
    stamps_ns = dict(zip(scans, named_ns or steady_stamps_ns(len(scans)), strict=True))
    with create_sweep_bag(output, [TOPIC, dense_topic]) as write:
        _note_left_out(source, scans)
        for scan, sweep, dense, _ in _upsample(scans, settings, odometry):
            write(TOPIC, stamps_ns[scan], as_sweep(sweep))
            write(dense_topic, stamps_ns[scan], dense)
            tally.add(sweep, dense)
        if not tally.sweeps:
            _require_all(source, len(scans), tally)  # Raised here, it leaves no bag.
    stamped = "by the files' names" if named_ns else "at 10 Hz"
    print(f"Upsampled {tally}: {dense_topic} in {output}, stamped {stamped}")
    _require_all(source, len(scans), tally)


def _upsample(
    scans: list[Path], settings: dict[str, Any], odometry: PoseFile | None
) -> Iterator[_Upsampled]:
    """Those that succeed. The others are reported."""
    poses = odometry.of_scans(scans) if odometry else [None] * len(scans)
    upsampler = srmamba_ros.Upsampler(**settings)
    with progress(scans, "Upsampling", len(scans)) as jobs:
        for scan, pose in zip(jobs, poses, strict=True):
            try:
                sweep, viewpoint = read_scan(scan), read_viewpoint(scan)
            except (CloudError, OSError) as error:
                report(error)
                continue
            try:
                dense = upsampler(sweep, pose=pose)
                require_densified(sweep, dense, upsampler.settings)
            except SrmambaError as error:
                report(CloudError(f"{scan}: {error}"))
                continue
            yield _Upsampled(scan, sweep, dense, viewpoint)


def _require_all(source: Path, count: int, tally: Tally) -> None:
    if failed := count - tally.sweeps:
        if source.is_dir():
            raise CloudError(f"{failed:,} of {counted(count, 'file')} failed")
        raise typer.Exit(1)


def _note_left_out(source: Path, scans: list[Path]) -> None:
    taken = set(scans)
    others = [path for path in scan_like_files(source) if path not in taken]
    if others := [path for path in others if not is_output(path)]:
        print(
            f"note: left out {counted(len(others), 'file')} with no sweep, such as {others[0]}; "
            "give one as IN to see why",
            file=sys.stderr,
        )
