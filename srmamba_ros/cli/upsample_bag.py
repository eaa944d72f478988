"""Copies a bag, adding a dense topic."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import srmamba_ros
from srmamba_ros.cli.console import counted, progress
from srmamba_ros.cli.tally import Tally, require_densified
from srmamba_ros.core.errors import (
    AlreadyUpsampledError,
    CalibrationError,
    CloudError,
    ConfigurationError,
    SrmambaError,
)
from srmamba_ros.io.bags import Bag, create_bag, open_bag
from srmamba_ros.io.bags.clouds import decode_cloud, encode_cloud
from srmamba_ros.io.bags.faults import LEFT_OUT
from srmamba_ros.io.bags.topics import Data, Message, Topic
from srmamba_ros.io.bags.writer import check_bag_path
from srmamba_ros.io.poses import PoseFile

_MIN_UPSAMPLED_SHARE = 0.5
"""A sensor may be covered for a while. With less than this, the run has not done what was asked."""
_PASSED, _UNREADABLE = "passed through", "unreadable"


class _Densifier:
    """Turns serialized clouds into dense ones, and keeps count of those it cannot."""

    def __init__(self, settings: dict[str, Any], odometry: PoseFile | None) -> None:
        self.upsampler = srmamba_ros.Upsampler(**settings)
        self.tally, self._odometry = Tally(), odometry
        self.failures: Counter[str] = Counter()
        self.first_faults: dict[str, str] = {}

    def __call__(self, data: Data) -> Data | None:
        try:
            stamp_ns, frame_id, sweep = decode_cloud(data)
        except CloudError as error:
            self._note(_UNREADABLE, error)
            return None
        index = self.tally.sweeps + self.failures.total()
        pose = self._odometry.of_sweep(index, stamp_ns) if self._odometry else None
        try:
            dense = self.upsampler(sweep, stamp_ns, frame_id, pose)
            require_densified(sweep, dense, self.upsampler.settings)
            self.tally.add(sweep, dense)
        except AlreadyUpsampledError:
            raise
        except SrmambaError as error:
            self._note(_PASSED, error)
            dense = self.upsampler.pass_through(sweep)
        return encode_cloud(stamp_ns, frame_id, dense)

    def _note(self, outcome: str, error: Exception) -> None:
        self.failures[outcome] += 1
        if outcome not in self.first_faults:
            fault = f"sweep {self.tally.sweeps + self.failures.total()}: {error}"
            self.first_faults[outcome] = fault
            # Said at once: on a long bag of the wrong sensor, the user need not wait for the end.
            print(f"warning: cannot upsample {fault}", file=sys.stderr)


def upsample_bag(
    source: Path,
    output: Path,
    name: str | None,
    settings: dict[str, Any],
    odometry: PoseFile | None,
) -> None:
    check_bag_path(output)
    with open_bag(source) as bag:
        sparse = bag.cloud_topic(name)
        # Default QoS is reliable, like the node's output, so that every subscriber hears it.
        dense = replace(sparse, name=f"{sparse.name}_dense", qos="", notes=())
        if any(topic.name == dense.name for topic in bag.topics):
            raise ConfigurationError(f"{source} has {dense.name} already; give the original bag")
        densify, total = _Densifier(settings, odometry), bag.counts[sparse.name, sparse.type]
        if odometry:
            odometry.require_for_bag(total)
        with (
            create_bag(output, [*bag.topics, dense], bag) as write,
            progress(_copy(bag, write, sparse), "Upsampling", total) as clouds,
        ):
            try:
                for message in clouds:
                    if (data := densify(message.data)) is not None:
                        write(message._replace(topic=dense, data=data))
            except AlreadyUpsampledError as error:
                raise AlreadyUpsampledError(f"{sparse.name} in {source}: {error}") from error
            faults = [*densify.first_faults.values(), bag.faults.causes.get(sparse.name)]
            cause = faults[0] or "the bag holds fewer messages than it lists"
            if not densify.tally.sweeps:
                raise CalibrationError(
                    f"no sweep on {sparse.name} can be upsampled, so nothing was written; {cause}"
                )
    print(f"Upsampled {densify.tally}: {dense.name} in {output}")
    if count := densify.failures[_PASSED]:
        print(f"{counted(count, 'sweep')} passed through with no new points")
    if count := densify.failures[_UNREADABLE]:
        print(f"{counted(count, 'unreadable message')} kept on {sparse.name} only")
    for (topic, outcome), count in bag.faults.counts.items():
        print(f"{counted(count, 'message')} on {topic} {outcome}")
    failed = densify.failures.total() + bag.faults.counts[sparse.name, LEFT_OUT]
    if densify.tally.sweeps < _MIN_UPSAMPLED_SHARE * (densify.tally.sweeps + failed):
        raise CalibrationError(
            f"{output} was written, but {failed:,} of the {densify.tally.sweeps + failed:,} sweeps "
            f"on {sparse.name} could not be upsampled; {cause}"
        )


def _copy(bag: Bag, write: Callable[[Message], None], watched: Topic) -> Iterator[Message]:
    """Write every message, and yield those of one topic."""
    for message in bag.messages():
        write(message)
        if (message.topic.name, message.topic.type) == (watched.name, watched.type):
            yield message
