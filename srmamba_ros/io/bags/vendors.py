"""How to get clouds from the packets that cannot be decoded here."""

import re
from collections.abc import Iterable

_RECORD = "and record its PointCloud2 topic with `ros2 bag record`"
ANY_VENDOR = f"play it through the sensor's ROS driver, {_RECORD}"

_DRIVERS = {
    "Ouster": "ouster_ros (replay.launch.xml for a bag, replay_pcap.launch.xml for a capture)",
    "RoboSense": "rslidar_sdk (msg_source 2 for a bag, 3 for a capture)",
    "Hesai": "hesai_ros_driver (source_type 3 for a bag, 2 for a capture) or Nebula",
    "Leishen": "lslidar_driver",
    "Nebula": "nebula_ros",
}
_PACKET_TYPES = {
    "Ouster": r"ouster.*/PacketMsg",
    "RoboSense": r"(rslidar|robosense).*(Packet|Scan)",
    "Hesai": r"(hesai|pandar).*(Packet|Scan|UdpFrame)",
    "Leishen": r"lslidar.*(Packet|Scan)",
    "Nebula": r"nebula.*Packet",
}
_PACKET_STARTS = {b"\x55\xaa": "RoboSense", b"\xee\xff": "Hesai"}
_OUSTER_PORT = 7502
_OUSTER_BEAMS = (16, 32, 64, 128)
_OUSTER_PACKET_BYTES = {
    *(16 * (20 + 12 * beams) for beams in _OUSTER_BEAMS),
    *(64 + 16 * (12 + pixel * beams) for beams in _OUSTER_BEAMS for pixel in (4, 8, 12, 16, 20)),
}
"""Sixteen columns of pixels: in the legacy profile, and in those with a header and a footer."""


def vendor_of_type(message_type: str) -> str | None:
    return next(
        (name for name, kind in _PACKET_TYPES.items() if re.match(kind, message_type)), None
    )


def vendor_of_datagram(port: int, size: int, start: bytes) -> str | None:
    """Ouster's packets have no mark of their own, so they are known by size or default port."""
    is_ouster = size in _OUSTER_PACKET_BYTES or port == _OUSTER_PORT
    return _PACKET_STARTS.get(start) or ("Ouster" if is_ouster else None)


def conversion_advice(vendors: Iterable[str | None]) -> str:
    vendor = next(filter(None, vendors), None)
    if vendor is None:
        return f"if it holds raw packets of another vendor than Velodyne, {ANY_VENDOR}"
    return f"it holds {vendor} packets: play it through {_DRIVERS[vendor]}, {_RECORD}"
