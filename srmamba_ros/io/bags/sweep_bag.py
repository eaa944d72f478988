"""A new bag of sweeps that came with no topic or frame: scan files, or simulated ones."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from srmamba_ros.core.cloud.fields import Points, xyz_of
from srmamba_ros.io.bags.clouds import CLOUD_TYPE, encode_cloud
from srmamba_ros.io.bags.topics import Message, Topic
from srmamba_ros.io.bags.writer import create_bag

TOPIC, FRAME = "/points", "lidar"
PERIOD_NS = 10**8
_START_NS = 10**18


def steady_stamps_ns(count: int) -> range:
    """For sweeps whose times are unknown: 10 Hz."""
    return range(_START_NS, _START_NS + count * PERIOD_NS, PERIOD_NS)


@contextmanager
def create_sweep_bag(
    path: Path, names: Sequence[str] = (TOPIC,)
) -> Iterator[Callable[[str, int, Points], None]]:
    """A function that writes a sweep, given its topic's name and its stamp in nanoseconds."""
    topics = {name: Topic(name, CLOUD_TYPE) for name in names}

    def write_sweep(name: str, stamp_ns: int, points: Points) -> None:
        data = encode_cloud(stamp_ns, FRAME, points, bool(np.isfinite(xyz_of(points)).all()))
        end_ns = stamp_ns + PERIOD_NS  # A driver sends a sweep once it is over.
        write(Message(topics[name], end_ns, end_ns, data))

    with create_bag(path, list(topics.values())) as write:
        yield write_sweep
