"""config/, the docs and the DDS environment agree with the code."""

import json
import re
import shutil
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import yaml

from harness import ROOT
from srmamba_ros.core.settings import Settings
from srmamba_ros.node import transport
from srmamba_ros.node.parameters import PARAMETERS, core_settings

DEFAULTS = {name: parameter.default for name, parameter in PARAMETERS.items()}


def profiles_for(environment):
    """The variables that are added, each with the text of its file."""
    changed = dict(environment)
    with transport.large_message_profile(changed):
        added = changed.keys() - environment.keys()
        # Fast DDS reads only a file that has a real path.
        texts = {name: Path(changed[name]).resolve(strict=True).read_text() for name in added}
    assert changed == environment
    return texts


def test_every_setting_is_a_parameter_with_the_same_default():
    assert {setting.name for setting in fields(Settings)} <= DEFAULTS.keys()
    assert Settings(**core_settings(DEFAULTS)) == Settings()


def test_the_parameter_file_holds_the_defaults():
    given = yaml.safe_load((ROOT / "config/srmamba.yaml").read_text())["/**"]["ros__parameters"]
    assert json.dumps(given) == json.dumps(DEFAULTS)


def test_the_docs_table_is_the_codes():
    page = (ROOT / "docs/node.md").read_text()
    rows = re.search(r"\| Parameter \| Default.*\n\|-.*\n((?:\|.*\n)+)", page)[1].splitlines()
    assert [[cell.strip() for cell in row.split("|")[1:-1]] for row in rows] == [
        [
            f"`{parameter.name}`",
            f"`{json.dumps(parameter.default)}`",
            "{:g} to {:g}".format(*parameter.limits) if parameter.limits else "",
            "yes" if parameter.live else "",
            parameter.description,
        ]
        for parameter in PARAMETERS.values()
    ]


@pytest.mark.parametrize(
    ("environment", "has_udp"),
    [({}, True), ({"ROS_DISTRO": "humble", "ROS_LOCALHOST_ONLY": "1"}, False)],
)
def test_the_dds_profile_opens_no_udp_beside_humbles_loopback(environment, has_udp):
    (text,) = profiles_for(environment).values()
    assert ("UDPv4" in text) == has_udp


def test_the_users_own_dds_profile_is_left_alone(tmp_path, monkeypatch):
    assert not profiles_for({"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"})
    monkeypatch.chdir(tmp_path)
    Path("DEFAULT_FASTRTPS_PROFILES.xml").touch()
    assert not profiles_for({})


@pytest.mark.parametrize(("free_mib", "segment_mib"), [(4096, 32), (64, 16), (8, None)])
def test_the_segment_shrinks_to_the_shared_memory_there_is(monkeypatch, free_mib, segment_mib):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_mib * 2**20))
    sizes = [
        int(ElementTree.fromstring(text).findtext(".//{*}segment_size")) / 2**20
        for text in profiles_for({}).values()
    ]
    assert sizes == ([segment_mib] if segment_mib else [])


@pytest.mark.parametrize(
    ("distribution", "prefix"),
    [("humble", "FASTRTPS"), ("jazzy", "FASTRTPS"), ("kilted", "FASTDDS"), ("rolling", "FASTDDS")],
)
def test_the_profile_is_named_as_the_distribution_wants_it(distribution, prefix):
    (name,) = profiles_for({"ROS_DISTRO": distribution})
    assert name == f"{prefix}_DEFAULT_PROFILES_FILE"


def test_a_private_domain_keeps_cyclone_but_not_its_configuration():
    own = {"ROS_DISTRO": "humble", "RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}
    private = own | {"CYCLONEDDS_URI": "lo.xml"} | transport.private_domain(own)
    assert private.items() >= (own | {"CYCLONEDDS_URI": "", "ROS_LOCALHOST_ONLY": "1"}).items()


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *[("min_confidence", ".5", 0.5), ("deadline_s", "1e-2", 0.01), ("threads", "2", 2)],
        *[("compile", "True", True), ("sensor_frame", "7", "7"), ("threads", "[2]", "[2]")],
    ],
)
def test_a_launch_argument_is_read_as_its_parameters_type(name, text, value):
    assert repr(PARAMETERS[name].parse(text)) == repr(value)
