"""`velodyne_msgs/VelodyneScan` messages, and the clouds that their packets hold."""

import importlib
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from srmamba_ros.core.cloud.limits import MAX_POINTS
from srmamba_ros.core.errors import CloudError, ConfigurationError
from srmamba_ros.io.bags.clouds import encode_cloud, header_of, nanoseconds, time_of
from srmamba_ros.io.bags.topics import Data, standard_types
from srmamba_ros.io.bags.vendors import ANY_VENDOR

SCAN_TYPE = "velodyne_msgs/msg/VelodyneScan"
_PACKET_TYPE = "velodyne_msgs/msg/VelodynePacket"

_BLOCK = np.dtype([("bank", "<u2"), ("azimuth", "<u2"), ("returns", "V96")])
PACKET = np.dtype([("blocks", _BLOCK, 12), ("clock_us", "<u4"), ("mode", "u1"), ("model", "u1")])
MAX_PACKETS = MAX_POINTS // (12 * 32)
LONGEST_TURN_US = 250_000
"""The slowest setting, 300 rpm, takes 200 ms."""

_POINT = np.dtype(
    [*((name, "<f4") for name in ("x", "y", "z", "intensity")), ("ring", "<u2"), ("time", "<f4")]
)
_HDL32E, _VLP16, _VLS128 = 0x21, 0x22, 0xA1
_LOWER_BANK = 0xDDFF
_MODEL_BY_PERIOD_US = {1327: _VLP16, 664: _VLP16, 553: _HDL32E, 276: _HDL32E}
"""The time between packets, with one return and with two."""
_PERIOD_TOLERANCE_US = 10
_MAX_RANGE_M = 1000
"""Past any return, so that the decoder drops none."""
_MAX_HEADER_OFFSET_S = 1
"""A header further than this from its first packet's stamp is on another clock."""


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigurationError(
            f"reading Velodyne packets needs the extra `velodyne` ({error}); "
            "install it with `pip install velodyne-decoder`"
        ) from error


def encode_scan(frame_id: str, packets: Sequence[tuple[int, bytes]]) -> Data:
    """From each packet's stamp in nanoseconds and bytes. The header has the first one's stamp."""
    types = scan_types().types
    scan = types[SCAN_TYPE](
        header_of(packets[0][0], frame_id),
        [types[_PACKET_TYPE](time_of(ns), np.frombuffer(data, np.uint8)) for ns, data in packets],
    )
    return scan_types().serialize_cdr(scan, SCAN_TYPE)


class ScanDecoder:
    """Turns one sensor's serialized scans into serialized clouds, as its ROS driver would."""

    def __init__(self) -> None:
        self._library = import_extra("velodyne_decoder")
        self._decoders: dict[int, Any] = {}
        self._timed_model = _HDL32E

    def __call__(self, data: Data) -> Data:
        if len(data) > MAX_PACKETS * PACKET.itemsize:
            raise CloudError(f"a scan of {len(data):,} bytes is past the limit of one sweep")
        scan: Any = scan_types().deserialize_cdr(data, SCAN_TYPE)
        if not scan.packets:
            raise CloudError("it has no packets")
        returns = self._decode(np.concatenate([p.data for p in scan.packets]).view(PACKET))
        points = returns[list(_POINT.names or ())].astype(_POINT)
        stamp_ns = nanoseconds(scan.header.stamp)
        offset_s = (nanoseconds(scan.packets[0].stamp) - stamp_ns) / 1e9
        if abs(offset_s) < _MAX_HEADER_OFFSET_S:
            points["time"] += offset_s
        return encode_cloud(stamp_ns, scan.header.frame_id, points)

    def _decode(self, packets: np.ndarray) -> np.ndarray:
        steps_us = np.diff(packets["clock_us"].astype(np.int64))
        period_us = int(np.sort(steps_us)[len(steps_us) // 2]) if len(steps_us) else 0
        # The sensor's clock restarts on the hour, and jumps when GPS sets it.
        steps_us[abs(steps_us) > LONGEST_TURN_US] = period_us
        elapsed_us = np.cumsum([0, *steps_us])
        packets["clock_us"] = elapsed_us - elapsed_us.min()
        packets["model"] = model = self._model(packets, period_us)

        library = self._library
        if model not in self._decoders:
            config = library.Config(max_range=_MAX_RANGE_M, timestamp_first_packet=True)
            self._decoders[model] = library.ScanDecoder(config)
        raw = packets.view(np.uint8).reshape(len(packets), -1)
        vector = library.PacketVector([library.VelodynePacket(0, row.tobytes()) for row in raw])
        try:
            return self._decoders[model].decode(vector, as_pcl_structs=True)[1]
        except RuntimeError as error:
            raise CloudError(f"velodyne-decoder cannot read it ({error}); {ANY_VENDOR}") from error

    def _model(self, packets: np.ndarray, period_us: int) -> int:
        model = int(np.bincount(packets["model"]).argmax())
        # The banks take turns in an order that depends on the HDL-64E's generation and mode.
        has_lower_bank = (packets["blocks"]["bank"] == _LOWER_BANK).any(axis=1)
        if model != _VLS128 and has_lower_bank.mean() > 0.5:
            raise CloudError(f"an HDL-64E's packets need that unit's calibration; {ANY_VENDOR}")
        # Early VLP-16 firmware calls itself an HDL-32E. Only the rate of packets tells them apart.
        for usual_us, timed_model in _MODEL_BY_PERIOD_US.items():
            if abs(period_us - usual_us) < _PERIOD_TOLERANCE_US:
                self._timed_model = timed_model
        return self._timed_model if model == _HDL32E else model


@cache
def scan_types() -> Typestore:
    """Bags from Humble and earlier hold no definitions."""
    header = "std_msgs/msg/Header"
    types = get_typestore(Stores.EMPTY)
    types.register(
        {header: standard_types().fielddefs[header]}
        | get_types_from_msg(f"time stamp\nuint8[{PACKET.itemsize}] data", _PACKET_TYPE)
        | get_types_from_msg("Header header\nVelodynePacket[] packets", SCAN_TYPE)
    )
    return types
