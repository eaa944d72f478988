"""Middleware settings that are given through the environment, before ROS is imported."""

import os
import random
import shutil
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from ament_index_python.packages import get_package_share_path

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")
"""Up to Jazzy, and from Kilted on."""
OWN_PROFILE_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
SHARED_MEMORY = Path("/dev/shm")
SEGMENT_BYTES = 32 * 2**20
"""That of the profiles in config/."""
MIN_SEGMENT_BYTES = 4 * 2**20
"""One dense cloud of a VLP-16."""
_SEGMENTS_THAT_FIT = 4
"""Drivers, consumers and a second node need shared memory too."""


@contextmanager
def large_message_profile(environment: MutableMapping[str, str]) -> Iterator[None]:
    """Give Fast DDS room for whole clouds, as far as there is any. Make the first node inside."""
    size = segment_bytes(environment)
    if not size:
        yield
        return
    # Humble stays on localhost by adding a UDP transport bound to it, which ours would bypass.
    bound = _is_humble(environment) and environment.get("ROS_LOCALHOST_ONLY") == "1"
    name = "fastdds_localhost.xml" if bound else "fastdds.xml"
    profile = (get_package_share_path("srmamba_ros") / "config" / name).read_text()
    # A container may have no other folder that can be written to.
    with NamedTemporaryFile("w", prefix="srmamba_", suffix=".xml", dir=SHARED_MEMORY) as sized:
        sized.write(profile.replace(f">{SEGMENT_BYTES}<", f">{size}<"))
        sized.flush()
        environment[_profile_variable(environment)] = sized.name
        yield
        del environment[_profile_variable(environment)]


def segment_bytes(environment: Mapping[str, str]) -> int | None:
    """The segment that there is room for, or 0. None where the user has set up the middleware."""
    if (
        "fastrtps" not in (environment.get("RMW_IMPLEMENTATION") or "fastrtps")
        or any(environment.get(name) for name in (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS"))
        or any(Path(name).exists() for name in OWN_PROFILE_FILES)
    ):
        return None
    free = shutil.disk_usage(SHARED_MEMORY).free if os.access(SHARED_MEMORY, os.W_OK) else 0
    size = min(free // _SEGMENTS_THAT_FIT, SEGMENT_BYTES)
    return size if size >= MIN_SEGMENT_BYTES else 0


def private_domain(environment: Mapping[str, str]) -> dict[str, str]:
    """Variables that keep ROS on this machine, in a domain that is unlikely to be in use."""
    variables = {
        "ROS_DOMAIN_ID": str(random.SystemRandom().choice([*range(20, 102), *range(215, 233)])),
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
        # The user's own may name other hosts, or the loopback, which Cyclone refuses to get twice.
        "CYCLONEDDS_URI": "",
    }
    middleware = environment.get("RMW_IMPLEMENTATION")
    if middleware and middleware != "rmw_cyclonedds_cpp":  # Zenoh, for one, ignores the range.
        variables["RMW_IMPLEMENTATION"] = "rmw_fastrtps_cpp"
    return variables | ({"ROS_LOCALHOST_ONLY": "1"} if _is_humble(environment) else {})


def _profile_variable(environment: Mapping[str, str]) -> str:
    """Distributions are named in alphabetical order. Kilted warns of the old name."""
    return PROFILE_VARIABLES[environment.get("ROS_DISTRO", "") >= "kilted"]


def _is_humble(environment: Mapping[str, str]) -> bool:
    return environment.get("ROS_DISTRO") == "humble"
