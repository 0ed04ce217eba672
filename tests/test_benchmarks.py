"""Nothing else runs the benchmarks, so a module that they lean on could move unnoticed."""

import ast
from importlib.util import find_spec
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_each_module_of_ours_that_they_import_exists():
    trees = [ast.parse(path.read_bytes()) for path in BENCHMARKS.rglob("*.py")]
    names = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    ours = [name for name in names if name.startswith(("benchmarks", "tests", "twinflow"))]
    assert ours
    assert [name for name in ours if find_spec(name) is None] == []
