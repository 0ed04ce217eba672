"""The migration guide, followed command by command in a copy of its example."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from docs.examples.loans import panels
from twinflow import traces

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs/migration.md").read_text(encoding="utf-8")
PROGRAMS = {"python": [sys.executable], "twinflow": [sys.executable, "-m", "twinflow"]}

# Each command of the console blocks, with the lines that the guide shows under it.
STEPS = {
    command: shown.splitlines()
    for block in re.findall(r"```console\n(.*?)```", GUIDE, re.DOTALL)
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)
}


def run(command, folder):
    program, *arguments = shlex.split(command)
    return subprocess.run(
        [*PROGRAMS[program], *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )


def rewrite(source, target, old, new):
    text = source.read_text(encoding="utf-8")
    assert text.count(old) == 1
    target.write_text(text.replace(old, new), encoding="utf-8")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(ROOT / "docs/examples/migration", tmp_path_factory.mktemp("guide") / "migration")
    shutil.copytree(ROOT / "docs/examples/loans", folder, dirs_exist_ok=True)
    rewrite(folder / "loans.py", folder / "mistake.py", *re.search(r"^-(else.*)\n\+(.*)", GUIDE, re.MULTILINE).groups())
    rewrite(folder / "python_api.py", folder / "upstream.py", "from twinflow import", "from agent_framework import")
    return folder


@pytest.fixture(scope="module")
def results(folder):
    """Later commands read what earlier ones wrote, so they all run once, in order."""
    return {command: run(command, folder) for command in STEPS}


@pytest.fixture(scope="module")
def spans(folder, results):
    return {path.stem: traces.read_spans(path) for path in folder.glob("*.jsonl")}


@pytest.mark.parametrize("command", STEPS)
def test_a_command_prints_what_the_guide_shows(results, command):
    result = results[command]
    reports_changes = command.startswith(("twinflow profiles", "twinflow queries")) or " differ " in str(STEPS[command])
    assert result.returncode == (1 if reports_changes else 0), result.stdout + result.stderr
    # The guide may leave out lines, or the end of one after "...".
    printed = iter(result.stdout.splitlines())
    for shown in STEPS[command]:
        if shown not in ("", "..."):
            assert any(fnmatchcase(line, shown.replace("[", "[[]").replace("...", "*")) for line in printed), (
                result.stdout
            )


def test_every_version_settles_the_orders_in_the_same_way(results):
    printed = [
        result.stdout.splitlines()
        for command, result in results.items()
        if re.match("twinflow run.*(api|upstream).py", command)
    ]
    assert printed == [["A-1 shipped", "A-2 approved", "A-3 declined"]] * 5


@pytest.mark.parametrize(
    ("name", "profile"),
    [("before", "dotnet-1.17"), ("kept", "dotnet-1.17"), ("default", "python"), ("ours", "python-1.26")],
)
def test_a_trace_follows_its_profile(spans, name, profile):
    report = traces.check(spans[name], profile)
    assert report.clean, str(report)


def test_the_upstream_trace_is_not_twinflows(spans):
    def has_our_attributes(name):
        return any(key.startswith("twinflow.") for span in spans[name] for key in span.attributes)

    assert has_our_attributes("ours")
    assert not has_our_attributes("upstream")


def test_queries_flags_exactly_the_panels_that_go_dark(spans, tmp_path):
    for title, query in panels.queries().items():
        path = tmp_path / f"{title}.traceql"
        path.write_text(query, encoding="utf-8")
        flagged = bool(traces.check_queries([path], "dotnet-1.17", "python").hits)
        assert panels.count(query, spans["kept"]) > 0, title
        assert (panels.count(query, spans["default"]) == 0) == flagged, title


def test_a_query_that_cannot_be_evaluated_is_refused():
    with pytest.raises(ValueError, match="Cannot evaluate 'duration"):
        panels.count("{ duration>1s }", [])


def test_both_checks_catch_a_mistake_in_the_rewrite(folder, results, tmp_path):
    broken = shutil.copytree(folder, tmp_path / "broken")
    script = broken / "python_api.py"
    rewrite(script, script, "Case(orders.is_clean, ship)", "Case(lambda review: len(review.problems) < 2, ship)")

    verified = run("python verify.py", broken)
    assert "ParityError" in verified.stderr
    assert "Output only in the Python workflow: 'A-1 shipped'" in verified.stderr

    assert run("twinflow run --out broken.jsonl python_api.py", broken).returncode == 0
    assert not traces.diff(traces.read_spans(broken / "before.jsonl"), traces.read_spans(broken / "broken.jsonl")).alike
