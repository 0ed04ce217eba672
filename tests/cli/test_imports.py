import ast
from pathlib import Path

from twinflow import cli


def test_the_commands_use_only_public_names():
    private = []
    for path in Path(cli.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names)
                ours = (name for name in names if name.startswith("twinflow.") and not name.startswith("twinflow.cli"))
                private += [(path.name, name) for name in ours if "._" in name.removesuffix(".__version__")]
    assert private == []
