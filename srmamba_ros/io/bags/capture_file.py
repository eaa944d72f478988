"""A `.pcap` or `.pcapng` capture, as the bag that Velodyne's driver would have recorded."""

import re
import struct
from collections import Counter, defaultdict
from collections.abc import Iterator
from ipaddress import IPv4Address

from srmamba_ros.core.errors import CloudError
from srmamba_ros.io.bags.faults import log
from srmamba_ros.io.bags.limits import LimitedFile
from srmamba_ros.io.bags.storage import StorageFile, Stored, Survey
from srmamba_ros.io.bags.topics import Message, Topic
from srmamba_ros.io.bags.velodyne import (
    LONGEST_TURN_US,
    MAX_PACKETS,
    PACKET,
    SCAN_TYPE,
    encode_scan,
    import_extra,
)
from srmamba_ros.io.bags.vendors import conversion_advice, vendor_of_datagram

# IPv4 and UDP headers behind any link layer: Ethernet, a VLAN, or the one of `tcpdump -i any`.
# Having dpkt unpack each layer takes several times as long as all the rest of the reading.
_UDP = re.compile(
    rb"\x45.{5}[\x00\x20\x40\x60]\x00"  # Only a datagram's first fragment has a UDP header.
    rb".\x11..(?P<address>.{4}).{6}(?P<port>..)(?P<length>..)..",
    re.DOTALL,
)
_UDP_HEADER_BYTES = 8
_MAX_HEADER_BYTES = 64
_VELODYNE_STARTS = (b"\xff\xee", b"\xff\xdd", b"\xff\xcc", b"\xff\xbb")
"""The marks of the banks of 32 lasers. A packet may begin with any."""
_AZIMUTH_AND_CLOCK = struct.Struct("<2xH1196xI2x")

_TURN = 36_000
"""Azimuths are in hundredths of a degree."""
_MAX_STEP_BACK = 3_000
"""A packet up to 30° behind the one before it came late. Any other step is a step forward."""
_HOUR_US = 3_600_000_000

_Sensor = tuple[bytes, bytes]
"""Its address, and the port that it sends to."""
_Turn = list[tuple[int, bytes]]
"""Each packet's stamp in nanoseconds, and its bytes."""


class CaptureFile(StorageFile):
    def survey(self) -> Survey:
        self._vendors: Counter[str | None] = Counter()
        self._is_cut = False
        start_ns, counts = 0, Counter[_Sensor]()
        for sensor, turn in self._turns():
            start_ns = start_ns or turn[0][0]
            counts[sensor] += 1
        if not counts:
            # The commonest, since other traffic may look like a vendor's now and then.
            vendors = [vendor for vendor, _ in self._vendors.most_common() if vendor]
            cure = "capture them whole, with `tcpdump -s 0`"
            advice = cure if self._is_cut and not vendors else conversion_advice(vendors)
            raise CloudError(f"it has no whole Velodyne packet; {advice}")
        if self._is_cut:
            log.warning("warning: packets that were cut short in %s were left out", self.path)
        self._frames = {
            sensor: _frame(sensor) if len(counts) > 1 else "velodyne" for sensor in counts
        }
        self._topics = {
            sensor: Topic(f"/{frame}_packets", SCAN_TYPE) for sensor, frame in self._frames.items()
        }
        return start_ns, [(self._topics[sensor], count) for sensor, count in counts.items()]

    def messages(self, name: str | None) -> Iterator[Stored]:
        for sensor, turn in self._turns():
            if name in (None, self._topics[sensor].name):
                data, end_ns = encode_scan(self._frames[sensor], turn), turn[-1][0]
                yield Message(self._topics[sensor], end_ns, end_ns, data), bytes

    def _turns(self) -> Iterator[tuple[_Sensor, _Turn]]:
        cutters: dict[_Sensor, _TurnCutter] = defaultdict(_TurnCutter)
        for sensor, captured_ns, packet in self._packets():
            if turn := cutters[sensor].add(captured_ns, packet):
                yield sensor, turn
        yield from ((sensor, cutter.turn) for sensor, cutter in cutters.items())

    def _packets(self) -> Iterator[tuple[_Sensor, int, bytes]]:
        dpkt = import_extra("dpkt")
        with LimitedFile(self.path) as stream:
            frames = dpkt.pcap.UniversalReader(stream)
            try:
                for time_s, frame in frames:
                    if not (udp := _UDP.search(frame, 0, _MAX_HEADER_BYTES)):
                        continue
                    packet = frame[udp.end() : udp.end() + PACKET.itemsize]
                    size = int.from_bytes(udp["length"], "big") - _UDP_HEADER_BYTES
                    if size != PACKET.itemsize or packet[:2] not in _VELODYNE_STARTS:
                        port = int.from_bytes(udp["port"], "big")
                        self._vendors[vendor_of_datagram(port, size, packet[:2])] += 1
                    elif len(packet) < PACKET.itemsize:
                        self._is_cut = True
                    else:
                        yield (udp["address"], udp["port"]), round(time_s * 10**6) * 1000, packet
            except dpkt.NeedData:  # As it ends when the capturing program is killed.
                self._is_cut = True


class _TurnCutter:
    """Gathers one sensor's packets into turns, each from the azimuth at which the first began."""

    def __init__(self) -> None:
        self.turn: _Turn = []
        self._azimuth = self._clock_us = self._swept = self._elapsed_us = 0

    def add(self, captured_ns: int, packet: bytes) -> _Turn | None:
        """The turn that ended before this packet, if one did."""
        azimuth, clock_us = _AZIMUTH_AND_CLOCK.unpack(packet)
        step = (azimuth - self._azimuth + _MAX_STEP_BACK) % _TURN - _MAX_STEP_BACK
        step_us = (clock_us - self._clock_us + _HOUR_US // 2) % _HOUR_US - _HOUR_US // 2
        self._azimuth, self._clock_us = azimuth, clock_us
        if not self.turn:
            self.turn = [(captured_ns, packet)]
            return None
        if packet == self.turn[-1][1]:  # Captured on two interfaces.
            return None
        self._swept += step
        self._elapsed_us += step_us
        start_ns = self.turn[0][0]
        paused = not -LONGEST_TURN_US < self._elapsed_us < LONGEST_TURN_US
        # The sensor's clock times a turn's packets: it has no jitter, and some captures no times.
        stamp_ns = start_ns + max(self._elapsed_us, 0) * 1000
        if self._swept < _TURN and not paused and len(self.turn) < MAX_PACKETS // 2:
            self.turn.append((stamp_ns, packet))
            return None
        ended = self.turn
        self.turn = [(captured_ns if captured_ns > start_ns else stamp_ns, packet)]
        self._swept, self._elapsed_us = 0 if paused else self._swept % _TURN, 0
        return ended


def _frame(sensor: _Sensor) -> str:
    address, port = sensor
    return f"velodyne_{IPv4Address(address)}_{int.from_bytes(port, 'big')}".replace(".", "_")
