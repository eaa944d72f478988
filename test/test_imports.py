"""Imports point one way, and only the node and the replay client know ROS."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "srmamba_ros"
LAYERS = {
    "core": 0,
    **{"io": 1, "simulation": 1},
    "data": 2,
    **{"evaluation": 3, "training": 3},
    **{"cli": 4, "node": 4},
    "replay": 5,
}
CORE_PARTS = {"cloud": 0, "sensor": 1, "image": 2, "model": 3, "memory": 4}
SHARED_IN_CORE = {"errors", "atomic", "stored", "jit", "threads", "settings"}


def imports_of(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, [*node.module.split("."), a.name]) for a in node.names)


def test_every_package_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)
    assert {path.parent.name for path in PACKAGE.glob("core/*/__init__.py")} == set(CORE_PARTS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_from_those_below_it(layer):
    for path, (top, *rest) in imports_of(layer):
        if top == "srmamba_ros" and rest and rest[0] in LAYERS.keys() - {layer}:
            assert LAYERS[rest[0]] < LAYERS[layer], f"{path} imports {rest[0]}"
        is_ros = top in ("rclpy", "tf2_ros") or top.endswith("_msgs") or rest[:1] == ["msg"]
        assert layer in ("node", "replay") or not is_ros, f"{path} imports {top}"


@pytest.mark.parametrize("part", CORE_PARTS)
def test_a_part_of_core_imports_only_from_those_below_it(part):
    below = {name for name, level in CORE_PARTS.items() if level <= CORE_PARTS[part]}
    for path, names in imports_of(f"core/{part}"):
        if names[:2] == ["srmamba_ros", "core"]:
            assert names[2] in below | SHARED_IN_CORE, f"{path} imports {names[2]}"
