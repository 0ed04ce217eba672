"""The public names are deliberate and documented, and the manual's links lead somewhere."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from twinflow._local import lifecycle

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
PACKAGES = [
    "",
    ".dotnet",
    ".orchestrations",
    ".observability",
    ".exceptions",
    ".testing",
    ".temporal",
    ".traces",
    ".checkpoints",
    ".profiles",
]


@pytest.mark.parametrize("package", [f"twinflow{suffix}" for suffix in PACKAGES])
def test_every_export_exists_and_is_in_the_manual(package):
    module = import_module(package)
    for name in module.__all__:
        getattr(module, name)
    assert [
        name for name in module.__all__ if not name.startswith("__") and not re.search(rf"\b{name}\b", MANUAL)
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_importing_the_apis_loads_no_telemetry_store_or_command_line_library():
    code = "import sys, twinflow, twinflow.dotnet; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    heavy = {"agent_framework", "click", "hypothesis", "opentelemetry", "rich", "sqlite3", "structlog"}
    assert loaded & heavy == set()


def test_the_diagram_of_a_sessions_states_is_the_engines_own_table():
    assert lifecycle.diagram() in MANUAL
