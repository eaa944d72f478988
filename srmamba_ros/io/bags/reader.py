"""A recording, in one file or split over many, as one stream of ROS 2 messages."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from srmamba_ros.core.cloud.fields import Points
from srmamba_ros.core.errors import CloudError, ConfigurationError
from srmamba_ros.io.bag_paths import bag_files
from srmamba_ros.io.bags.capture_file import CaptureFile
from srmamba_ros.io.bags.clouds import CLOUD_TYPE, decode_cloud
from srmamba_ros.io.bags.faults import LEFT_OUT, Faults, cause_of, log
from srmamba_ros.io.bags.limits import expand_file
from srmamba_ros.io.bags.mcap_file import McapFile
from srmamba_ros.io.bags.ros1_file import Ros1File
from srmamba_ros.io.bags.sqlite_file import SqliteFile
from srmamba_ros.io.bags.storage import Extra, StorageFile
from srmamba_ros.io.bags.topics import MAX_TIME_NS, Data, Message, Topic, portable_qos
from srmamba_ros.io.bags.velodyne import SCAN_TYPE, ScanDecoder
from srmamba_ros.io.bags.vendors import conversion_advice, vendor_of_type

_BY_SUFFIX: dict[str, Callable[[Path, Faults], StorageFile]] = {
    ".mcap": McapFile,
    ".db3": SqliteFile,
    ".bag": Ros1File,
    ".pcap": CaptureFile,
    ".pcapng": CaptureFile,
}
_CURES = {
    ".mcap": "`mcap recover` can repair a recording that was cut short",
    ".bag": "`rosbag reindex` can repair a recording that was cut short",
    ".yaml": "without that file, the folder's bag files are read as they are",
    ".zstd": "`zstd -d` expands it with no limit, and needs no room under TMPDIR",
}


class Bag:
    """`topics` has one entry for each name and type; `counts` has their numbers of messages.

    A bag with Velodyne packets and no clouds also has the cloud topics that the packets decode to.
    `description` is what `metadata.yaml` says, if there is one.
    """

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path, self.faults = path, Faults()
        self.counts: Counter[tuple[str, str]] = Counter()
        sources, qos, self.description = _contents(path) if path.is_dir() else ([path], {}, {})
        merged: dict[tuple[str, str], Topic] = {}
        self._files: list[tuple[int, Path, StorageFile]] = []
        for source in sources:
            with _reading(source):
                plain = _expanded(source, stack)
                file = _BY_SUFFIX[plain.suffix.lower()](plain, self.faults)
                start_ns, counts = file.survey()
            self._files.append((min(start_ns, MAX_TIME_NS), source, file))
            for topic, count in counts:
                key = topic.name, topic.type
                first = merged.get(key, topic)
                merged[key] = replace(first, qos=qos.get(topic.name) or first.qos or topic.qos)
                self.counts[key] += count
        self._files.sort(key=lambda entry: entry[0])
        self.topics = list(merged.values())
        self._decoded: dict[str, Topic] = {}
        """The cloud topic that is made of each topic of packets."""
        if not self._in_use(CLOUD_TYPE):
            for packets in self._in_use(SCAN_TYPE):
                self._add_clouds_of(packets)

    def messages(self, name: str | None = None) -> Iterator[Message]:
        """The messages of one topic or of all, file after file. `faults` notes the damaged ones."""
        wanted = {key: cloud for key, cloud in self._decoded.items() if name in (None, cloud.name)}
        decoders = {key: ScanDecoder() for key in wanted}
        for message in self._stored(next(iter(wanted), name) if name else None):
            topic = message.topic
            if name in (None, topic.name):
                yield message
            if topic.name in wanted and topic.type == SCAN_TYPE:
                cloud = message._replace(topic=wanted[topic.name])
                yield from self._converted(cloud, decoders[topic.name])

    def extras(self) -> Iterator[Extra]:
        """Attachments and metadata records."""
        for _, source, file in self._files:
            with _reading(source):
                yield from file.extras()

    def cloud_topic(self, name: str | None = None) -> Topic:
        """The cloud topic of that name, or else the only one that has messages.

        Naming a topic of Velodyne packets adds their clouds to `topics`, and chooses those.
        """
        for packets in self._in_use(SCAN_TYPE):
            if name and name.lstrip("/") in (
                n.lstrip("/") for n in (packets.name, _points(packets))
            ):
                self._add_clouds_of(packets)
                name = _points(packets)
        clouds = self._in_use(CLOUD_TYPE)
        if not clouds:
            advice = conversion_advice(vendor_of_type(topic.type) for topic in self.topics)
            raise CloudError(f"{self.path} has no {CLOUD_TYPE} message; {advice}")
        chosen = [t for t in clouds if name is None or t.name.lstrip("/") == name.lstrip("/")]
        if len(chosen) == 1:
            return chosen[0]
        fault = "has several cloud topics" if chosen else f"has no clouds on {name}"
        choices = "".join(f"\n  --topic {topic.name}" for topic in clouds)
        raise ConfigurationError(f"{self.path} {fault}; choose one with{choices}")

    def _in_use(self, kind: str) -> list[Topic]:
        return [t for t in self.topics if t.type == kind and self.counts[t.name, kind]]

    def _add_clouds_of(self, packets: Topic) -> None:
        key = _points(packets), CLOUD_TYPE
        if not self.counts[key]:
            self._decoded[packets.name] = cloud = Topic(*key)
            self.topics = [*(t for t in self.topics if (t.name, t.type) != key), cloud]
            self.counts[key] = self.counts[packets.name, SCAN_TYPE]

    def _stored(self, name: str | None) -> Iterator[Message]:
        for last_ns, source, file in self._files:
            with _reading(source):
                for message, convert in file.messages(name):
                    if not (_is_time(message.received_ns) and _is_time(message.sent_ns)):
                        message = self._retimed(message, last_ns)
                    last_ns = message.received_ns
                    yield from self._converted(message, convert)

    def _retimed(self, message: Message, nearby_ns: int) -> Message:
        times = message.received_ns, message.sent_ns
        wrong = next(time for time in times if not _is_time(time))
        self.faults.note(message.topic.name, "given a nearby time", f"{wrong!r:.30} is not a time")
        time_ns = next(filter(_is_time, times), nearby_ns)
        return message._replace(received_ns=time_ns, sent_ns=time_ns)

    def _converted(self, message: Message, convert: Callable[[Any], Data]) -> list[Message]:
        try:
            return [message._replace(data=convert(message.data))]
        except Exception as error:  # Each library has many ways to say that a message is damaged.
            self.faults.note(message.topic.name, LEFT_OUT, cause_of(error))
            return []


@contextmanager
def open_bag(path: str | Path) -> Iterator[Bag]:
    """Open a bag's folder, one of its files, or a capture."""
    with ExitStack() as stack:
        yield Bag(Path(path), stack)


def read_sweeps(path: str | Path, topic: str | None = None) -> Iterator[tuple[int, str, Points]]:
    """Each cloud's stamp in nanoseconds, frame and points. A damaged one is logged and skipped."""
    with open_bag(path) as bag:
        name, number = bag.cloud_topic(topic).name, 0
        for number, message in enumerate(bag.messages(name), 1):
            try:
                sweep = decode_cloud(message.data)
            except CloudError as error:
                log.warning("skipped sweep %d of %s: %s", number, path, error)
            else:
                yield sweep
        if not number and name in bag.faults.causes:
            raise CloudError(f"no sweep on {name} in {path} can be read: {bag.faults.causes[name]}")


def _points(packets: Topic) -> str:
    """The name that the driver gives the clouds of these packets."""
    stem = packets.name.removesuffix("packets")
    return f"{stem}_points" if stem == packets.name else f"{stem}points"


def _is_time(value: object) -> bool:
    return isinstance(value, int) and 0 <= value <= MAX_TIME_NS


def _expanded(source: Path, stack: ExitStack) -> Path:
    if source.suffix.lower() != ".zstd":
        return source
    plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), source.stem)
    expand_file(source, plain)
    return plain


def _contents(folder: Path) -> tuple[list[Path], dict[str, str], dict[str, Any]]:
    """A folder's files, the QoS in its metadata, which `ros2 bag play` offers, and all of that."""
    metadata = folder / "metadata.yaml"
    if not metadata.exists():
        return bag_files(folder), {}, {}
    with _reading(metadata), metadata.open("rb") as stream:
        listed = yaml.safe_load(stream)["rosbag2_bagfile_information"]
        topics = [entry["topic_metadata"] for entry in listed["topics_with_message_count"]]
        qos = {t["name"]: portable_qos(t["name"], t.get("offered_qos_profiles")) for t in topics}
        return [folder / Path(name).name for name in listed["relative_file_paths"]], qos, listed


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each library has many ways to say that a file is damaged.
        if isinstance(error, ConfigurationError) or (isinstance(error, OSError) and error.filename):
            raise
        cure = f"; {_CURES[path.suffix]}" if path.suffix in _CURES else ""
        raise CloudError(f"cannot read {path}: {cause_of(error)}{cure}") from error
