import ast
from graphlib import TopologicalSorter
from pathlib import Path

import srmamba_ros.io


def test_no_modules_of_io_import_each_other_even_within_functions():
    root = Path(srmamba_ros.io.__file__).parents[2]
    imports = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): {
            node.module
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.ImportFrom)
        }
        for path in root.glob("srmamba_ros/io/**/*.py")
    }
    order = list(TopologicalSorter(imports).static_order())  # It raises on a cycle.
    assert order.index("srmamba_ros.io.bags.reader") < order.index("srmamba_ros.io.sweeps")
