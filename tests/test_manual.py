"""The public names are deliberate and documented, and the manual's links lead somewhere."""

import inspect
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
MODULES = re.findall(r"^\| `(twinflow[\w.]*)` \|", (ROOT / "docs" / "reference.md").read_text("utf-8"), re.MULTILINE)


def public_objects(module):
    """Names that need an extra are not in `__all__`, but in the table of those that are imported on first use."""
    return {name: getattr(module, name) for name in {*module.__all__, *getattr(module, "_LAZY", ())}}


def is_ours(value):
    return (inspect.isclass(value) or inspect.isfunction(value)) and value.__module__.startswith("twinflow")


def undocumented(name, value):
    if not value.__doc__:
        yield name
    for base in filter(is_ours, getattr(value, "__mro__", ())):
        for member, found in vars(base).items():
            is_code = inspect.isfunction(found) or isinstance(found, property | classmethod | staticmethod)
            if is_code and not member.startswith("_") and not inspect.getdoc(getattr(base, member)):
                yield f"{name}.{member}"


@pytest.mark.parametrize("module", MODULES)
def test_every_public_class_function_and_member_has_a_docstring(module):
    objects = public_objects(import_module(module))
    assert [each for name, value in objects.items() if is_ours(value) for each in undocumented(name, value)] == []


def test_a_missing_docstring_is_seen():
    class Bare:
        __module__ = "twinflow.bare"

        def method(self): ...
        def _private(self): ...

    assert list(undocumented("Bare", Bare)) == ["Bare", "Bare.method"]


def test_every_page_is_in_the_readme_and_the_navigation():
    readme, navigation = (ROOT / "README.md").read_text("utf-8"), (ROOT / "zensical.toml").read_text("utf-8")
    assert [
        page.name for page in PAGES[1:] if f"{page.name})" not in readme or f'"{page.name}"' not in navigation
    ] == []
    assert [name for name in MODULES if f'"api/{name}.md"' not in navigation] == []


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
