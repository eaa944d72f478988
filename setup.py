"""`pip install .` gives the library and the `srmamba` command. The node is built by colcon."""

from pathlib import Path
from xml.etree import ElementTree

from setuptools import find_packages, setup

manifest = ElementTree.parse(Path(__file__).with_name("package.xml"))
ODOMETRY = ["kiss-icp>=1.3"]
VELODYNE = ["dpkt>=1.9", "velodyne-decoder>=3.1"]
VIEW = ["rerun-sdk[numpy1]>=0.27"]  # Its extra picks a PyArrow that works with NumPy 1 too.

setup(
    name="srmamba_ros",
    version=manifest.findtext("version"),
    description=" ".join(manifest.findtext("description").split()),
    license=manifest.findtext("license"),
    python_requires=">=3.10",
    packages=find_packages(include=["srmamba_ros*"]),
    package_data={"srmamba_ros": ["**/*.yaml", "**/*.safetensors"]},
    # Compiled libraries start at releases that work with NumPy 2. Ubuntu's are older, and would
    # stop importing once pip upgraded NumPy.
    install_requires=[
        "coverage>=7.6.1",  # Numba fails to import beside an older one, such as Ubuntu's.
        "lz4>=3.1",
        "matplotlib>=3.9",
        "mcap>=1.1",
        "numba>=0.60",
        "numpy>=1.26",
        "pydantic>=2.4",
        "pypcd4>=1.4",
        "PyYAML>=5.4",
        "rich>=13",
        "rosbags>=0.11",
        "safetensors>=0.4",
        "scipy>=1.13",
        "tensorboard>=2.16",
        "torch>=2.5.0a0",  # JetPack's build calls itself an alpha.
        "trimesh>=4",
        "typer>=0.19",
        "zstandard>=0.20",
    ],
    extras_require={
        "mamba-ssm": ["mamba-ssm>=2.2"],
        "odometry": ODOMETRY,
        "velodyne": VELODYNE,
        "view": VIEW,
        # For an environment that sees Ubuntu's own Python packages.
        "ros": [
            # They are compiled for NumPy 1, and our libraries import those that they find.
            "numpy<2; python_version < '3.13'",
            # Ubuntu's fails under PyTorch's setuptools, which builds the messages.
            "packaging>=24.2",
        ],
        "dev": [
            *ODOMETRY,
            *VELODYNE,
            *VIEW,
            "hypothesis>=6.100",
            "mypy==2.5.*",
            "pytest>=8",
            "ruff==0.17.*",
            "types-PyYAML",
        ],
    },
    entry_points={"console_scripts": ["srmamba = srmamba_ros.cli.app:main"]},
)
