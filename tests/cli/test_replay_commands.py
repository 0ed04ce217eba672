import asyncio
import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.testing.test_replay_mistakes import giving, in_csharp, record
from twinflow.cli import main
from twinflow.traces import write_otlp_json_lines

LOANS = Path(__file__).parents[2] / "docs/examples/loans"
TRACES = LOANS / "traces"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    sys.modules.pop("port", None)


def port(old="", new=""):
    Path("port.py").write_text((LOANS / "loans.py").read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    return "port:build"


def test_the_help_says_first_that_handlers_run(run):
    assert run("replay", "--help").stdout.split("\n\n")[1].strip().startswith("Your handlers really run.")


def test_json_is_all_that_standard_output_holds(run):
    target = port(
        'ctx.set_state("application", application)', "print('hello'); ctx.set_state('application', application)"
    )
    result = run("replay", TRACES / "00.pb", TRACES / "01.pb", "--on", target, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["alike"], report["sessions"]) == (0, True, 1)
    assert report["unreached"][0] == {
        "kind": "executor",
        "executors": ["decline"],
        "inside": [],
        "text": "The executor 'decline' never ran.",
    }


def test_outputs_that_dotnet_did_not_record_exit_with_2_until_they_are_allowed(run):
    trace = Path(__file__).parents[2] / "compat/traces/dotnet-diamond-sensitive.pb"
    result = run("diff", trace, trace, "--json")
    assert (result.exit_code, json.loads(result.stdout)["unseen_outputs"]) == (2, ["d"])
    assert run("diff", trace, trace, "--allow-unseen", "d").exit_code == 0


def test_an_executor_with_another_id_is_mapped(run):
    target = port('id="Analyst_analyst_v2"', 'id="analyst"')
    assert run("replay", TRACES, "--on", target).exit_code == 1
    assert run("replay", TRACES, "--on", target, "--map", "Analyst_analyst_v2=analyst").exit_code == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("term_months: int", "term_months: str", "TermMonths is 48, which is no str"),
        ("EMPLOYERS = {", "EMPLOYERS = 1 / 0, {", "could not be loaded: ZeroDivisionError"),
    ],
)
def test_what_cannot_be_checked_exits_with_2(run, old, new, words):
    result = run("replay", TRACES, "--on", port(old, new))
    assert result.exit_code == 2
    assert words in result.output


def test_a_handler_that_exits_does_not_pass(run):
    result = run("replay", TRACES, "--on", port("score = max(", "raise SystemExit(0); max("))
    assert result.exit_code == 1
    assert "The handler called exit(0)" in result.stdout


def test_scaffold_does_not_replace_work(run):
    Path("draft.py").write_text("mine")
    assert run("scaffold", TRACES, "-o", "draft.py").exit_code == 2
    assert Path("draft.py").read_text() == "mine"
    assert run("scaffold", TRACES, "-o", "draft.py", "--force").exit_code == 0
    assert Path("draft.py").read_text() == run("scaffold", TRACES, "-o", "-").stdout


def test_a_dict_in_the_place_of_a_class_passes_once_a_key_is_named_a_field(run):
    write_otlp_json_lines(asyncio.run(in_csharp(lambda n: {"LateFee": 5}, 1)), "before.jsonl")
    write_otlp_json_lines(asyncio.run(record(lambda: giving(lambda n: {"late_fee": 5}), 1)), "after.jsonl")
    Path("port.py").write_text(f"from {giving.__module__} import giving\nflow = giving(lambda n: dict(late_fee=5))")
    for command in (["diff", "before.jsonl", "after.jsonl"], ["replay", "before.jsonl", "--on", "port:flow"]):
        assert [run(*command).exit_code, run(*command, "--field", "LateFee").exit_code] == [2, 0]


def test_a_workflow_that_is_still_upstreams_is_named_as_such(run):
    Path("port.py").write_text(
        "from agent_framework import FunctionExecutor, WorkflowBuilder\n"
        "def step(message: int) -> None: ...\n"
        "workflow = WorkflowBuilder(start_executor=FunctionExecutor(step)).build()\n"
    )
    result = run("replay", TRACES, "--on", "port:workflow")
    assert (result.exit_code, "is built with agent_framework" in result.stderr) == (2, True)
