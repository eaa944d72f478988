"""Packets are built here as the VLP-16's manual lays them out, of a wall 10 m away all round."""

import struct
import sys

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from srmamba_ros.core.errors import CloudError, ConfigurationError
from srmamba_ros.io.bags import create_bag, open_bag, read_sweeps
from srmamba_ros.io.bags.clouds import CLOUD_TYPE, encode_cloud
from srmamba_ros.io.bags.topics import Message, Topic

dpkt = pytest.importorskip("dpkt")
pytest.importorskip("velodyne_decoder")

SCAN, PACKET = "velodyne_msgs/msg/VelodyneScan", "velodyne_msgs/msg/VelodynePacket"
START_S = 1_700_000_000
TURN = 75
LINKS = {
    "ethernet": (1, bytes(12) + b"\x08\x00", b""),
    "vlan and checksum": (1, bytes(12) + b"\x81\x00\x00\x05\x08\x00", b"1234"),
    "any interface": (276, b"\x08\x00" + bytes(18), b""),
}


def packets(count, model=0x22, period_us=1327, first_us=0, bank=0xEEFF):
    for index in range(count):
        blocks = (
            struct.pack(
                "<HH", (0xEEFF, bank)[block % 2], (9000 + 40 * (12 * index + block)) % 36000
            )
            + struct.pack("<HB", 5000, 7) * 32
            for block in range(12)
        )
        clock_us = (first_us + period_us * index) % 3_600_000_000
        yield b"".join(blocks) + struct.pack("<IBB", clock_us, 0x37, model)


def datagram(payload, host=201, port=2368):
    udp = dpkt.udp.UDP(sport=port, dport=port, ulen=8 + len(payload), data=payload)
    return bytes(dpkt.ip.IP(src=bytes([192, 168, 1, host]), p=17, data=udp))


def capture(path, datagrams, link="ethernet", step_s=0.001327, **options):
    kind, head, tail = LINKS[link]
    module = dpkt.pcapng if path.suffix == ".pcapng" else dpkt.pcap
    with path.open("wb") as stream:
        writer = module.Writer(stream, linktype=kind, **options)
        for index, data in enumerate(datagrams):
            writer.writepkt(head + data + tail, START_S + index * step_s)
    return path


def record(path, scans, header_at=0, clouds=None):
    ros1 = path.suffix == ".bag"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg("time stamp\nuint8[1206] data", PACKET))
    store.register(get_types_from_msg("Header header\nVelodynePacket[] packets", SCAN))
    types, serialize = store.types, store.serialize_ros1 if ros1 else store.serialize_cdr
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=8) as writer:
        link = writer.add_connection("/top/velodyne_packets", SCAN, typestore=store)
        for second, scan in enumerate(map(list, scans), START_S):
            stamps = [
                types["builtin_interfaces/msg/Time"](second, 1_327_000 * n) for n in range(TURN)
            ]
            header = types["std_msgs/msg/Header"](*[0] * ros1, stamps[header_at], "top")
            held = [
                types[PACKET](t, np.frombuffer(p, "u1")) for t, p in zip(stamps, scan, strict=False)
            ]
            writer.write(link, second * 10**9, serialize(types[SCAN](header, held), SCAN))
        if clouds:
            cloud = encode_cloud(0, "camera", np.ones(1, [(axis, "<f4") for axis in "xyz"]))
            writer.write(writer.add_connection(clouds, CLOUD_TYPE, typestore=store), 1, cloud)
    return path


def assert_whole_turn(points, first_s=0.0):
    assert points.dtype.names == ("x", "y", "z", "intensity", "ring", "time")
    assert (points.dtype.itemsize, len(points)) == (22, TURN * 384)
    elevation_deg = np.degrees(np.arctan2(points["z"], np.hypot(points["x"], points["y"])))
    np.testing.assert_allclose(elevation_deg, -15 + 2.0 * points["ring"], atol=0.1)
    np.testing.assert_allclose([points["x"][0], points["y"][0]], [0, -9.66], atol=0.01)
    np.testing.assert_allclose(points["time"][[0, -1]], [first_s, first_s + 0.0995], atol=1e-4)
    assert (np.diff(points["time"]) > 0).all()


@pytest.mark.parametrize(
    ("name", "sensor", "options"),
    [
        ("a.pcap", {}, {}),
        ("a.pcapng", {}, {}),
        ("nanoseconds.pcap", {}, {"nano": True}),
        ("vlan.pcap", {}, {"link": "vlan and checksum"}),
        ("any.pcap", {}, {"link": "any interface"}),
        ("no_times.pcap", {}, {"step_s": 0}),
        ("early_firmware.pcap", {"model": 0x21}, {}),
        ("on_the_hour.pcap", {"first_us": 3_599_950_000}, {}),
    ],
)
def test_a_capture_gives_whole_turns_stamped_at_their_start(tmp_path, name, sensor, options):
    source = capture(tmp_path / name, map(datagram, packets(2 * TURN + 1, **sensor)), **options)
    stamps, frames, (*turns, rest) = zip(*read_sweeps(source), strict=True)
    assert [stamp - START_S * 10**9 for stamp in stamps] == [0, 99_525_000, 199_050_000]
    assert set(frames) == {"velodyne"}
    for points in turns:
        assert_whole_turn(points)
    assert (len(rest), rest["ring"].max()) == (384, 15)


def test_a_true_hdl32e_keeps_its_32_beams(tmp_path):
    for name, period_us in (("a.pcap", 1327), ("b.pcap", 553)):
        capture(tmp_path / name, map(datagram, packets(TURN, 0x21, period_us)))
    assert [points["ring"].max() for *_, points in read_sweeps(tmp_path)] == [15, 31]


def test_late_doubled_and_foreign_packets_do_not_split_a_turn(tmp_path):
    sent = [datagram(packet) for packet in packets(TURN)]
    sent[10:12] = sent[11], sent[10], sent[10], datagram(bytes(512), port=8308), b"noise"
    ((*_, points),) = read_sweeps(capture(tmp_path / "a.pcap", sent))
    assert_whole_turn(np.sort(points, order="time"))


def test_a_pause_ends_a_turn(tmp_path):
    sent = [*packets(20), *list(packets(40, first_us=5_000_000))[20:]]
    sweeps = read_sweeps(capture(tmp_path / "a.pcap", map(datagram, sent)))
    assert [len(points) for *_, points in sweeps] == [20 * 384, 20 * 384]


def test_a_real_hdl64e_capture_that_begins_with_the_lower_bank_is_named(lidar):
    with pytest.raises(CloudError, match="HDL-64E's packets need that unit's calibration"):
        list(read_sweeps(lidar / "field" / "hdl64e_lower_bank_first.pcap"))


def test_an_ouster_capture_in_fragments_that_was_killed_is_still_named(tmp_path):
    first, later = (dpkt.ip.IP(datagram(bytes(size), port=40000)) for size in (8448, 1472))
    first.mf, later.offset = 1, 185
    later.data.data = b"\x55\xaa" + bytes(1470)  # Returns that look like RoboSense's mark.
    source = capture(tmp_path / "a.pcap", [bytes(first)[:1500], *[bytes(later)] * 5])
    source.write_bytes(source.read_bytes()[: -14 - 1500 - 8])
    with pytest.raises(CloudError, match="Ouster packets"):
        list(read_sweeps(source))


def test_two_sensors_in_one_capture_are_two_topics(tmp_path):
    sent = (datagram(packet, host) for packet in packets(TURN) for host in (201, 202))
    source = capture(tmp_path / "a.pcap", sent)
    with pytest.raises(ConfigurationError, match="--topic /velodyne_192_168_1_202_2368_points"):
        list(read_sweeps(source))
    ((_, frame, points),) = read_sweeps(source, "/velodyne_192_168_1_202_2368_points")
    assert frame == "velodyne_192_168_1_202_2368"
    assert_whole_turn(points)


@pytest.mark.parametrize("lost", [100, 1248 + 8])
def test_a_capture_that_was_killed_is_read_up_to_the_cut(tmp_path, caplog, lost):
    source = capture(tmp_path / "a.pcap", map(datagram, packets(TURN + 1)))
    source.write_bytes(source.read_bytes()[:-lost])
    ((*_, points),) = read_sweeps(source)
    assert_whole_turn(points)
    assert "cut short" in caplog.text


@pytest.mark.parametrize("name", ["ros1.bag", "ros2"])
@pytest.mark.parametrize("header_at", [0, TURN - 1])
def test_a_bag_of_packets_gives_clouds_with_the_scans_headers(tmp_path, name, header_at):
    source = record(tmp_path / name, [packets(TURN)], header_at)
    ((stamp_ns, frame, points),) = read_sweeps(source)
    assert (stamp_ns, frame) == (START_S * 10**9 + 1_327_000 * header_at, "top")
    assert_whole_turn(points, -0.001327 * header_at)
    with open_bag(source) as bag:
        names = [message.topic.name for message in bag.messages()]
    assert names == ["/top/velodyne_packets", "/top/velodyne_points"]


def test_recorded_clouds_come_first_and_packets_can_be_named(tmp_path):
    source = record(tmp_path / "in", [packets(TURN)], clouds="/depth")
    frames = [next(read_sweeps(source, name))[1] for name in (None, "top/velodyne_packets")]
    assert frames == ["camera", "top"]


def test_one_bad_scan_is_named_and_the_others_are_read(tmp_path, caplog):
    assert len(list(read_sweeps(record(tmp_path / "in", [[], packets(TURN)])))) == 1
    assert "/top/velodyne_points was left out: it has no packets" in caplog.text


@pytest.mark.parametrize(
    ("payloads", "port", "advice"),
    [
        ([b"\x55\xaa" + bytes(1246)], 6699, "RoboSense packets.*rslidar_sdk"),
        ([b"\xee\xff" + bytes(566)], 2368, "Hesai packets.*hesai_ros_driver"),
        ([bytes(1400)], 7502, "Ouster packets.*ouster_ros"),
        *(([bytes(size)], 53750, "Ouster packets") for size in (3392, 8448, 12608, 24832)),
        ([b"\x55\xaa" + bytes(46), bytes(6464), bytes(6464)], 7702, "Ouster packets"),
        ([b"hello"], 53, "no whole Velodyne packet.*ROS driver"),
        (list(packets(9, model=0x10)), 2368, "cannot read it.*ROS driver"),
        (list(packets(9, bank=0xDDFF)), 2368, "HDL-64E.*ROS driver"),
        ([b"\xff\xdd" + packet[2:] for packet in packets(9)], 2368, "HDL-64E.*ROS driver"),
    ],
)
def test_other_sensors_captures_say_how_to_convert_them(tmp_path, payloads, port, advice):
    source = capture(tmp_path / "a.pcap", [datagram(payload, port=port) for payload in payloads])
    with pytest.raises(CloudError, match=f"{advice}.*ros2 bag record"):
        list(read_sweeps(source))


@pytest.mark.parametrize(
    ("kind", "driver"),
    [
        ("ouster_sensor_msgs/msg/PacketMsg", "ouster_ros"),
        ("rslidar_msg/msg/RslidarPacket", "rslidar_sdk"),
        ("hesai_ros_driver/msg/UdpFrame", "hesai_ros_driver"),
        ("pandar_msgs/msg/PandarScan", "Nebula"),
    ],
)
def test_other_vendors_bags_say_how_to_convert_them(tmp_path, kind, driver):
    topic = Topic("/packets", kind)
    with create_bag(tmp_path / "in", [topic]) as write:
        write(Message(topic, 1, 1, bytes(8)))
    with pytest.raises(CloudError, match=f"play it through.*{driver}"):
        list(read_sweeps(tmp_path / "in"))


def test_without_the_extra_the_error_says_what_to_install(tmp_path, monkeypatch):
    sources = capture(tmp_path / "a.pcap", []), record(tmp_path / "in", [packets(1)])
    for module in ("dpkt", "velodyne_decoder"):
        monkeypatch.setitem(sys.modules, module, None)
    for source in sources:
        with pytest.raises(ConfigurationError, match="pip install velodyne-decoder"):
            list(read_sweeps(source))
