import json

import pytest
from click.testing import CliRunner

from compat.compare import difference
from compat.corpus import FOLDER, recordings, scenarios
from tests.testing.examples import chain
from twinflow.cli import main


@pytest.fixture
def record(tmp_path):
    def invoke(examples, *arguments, **settings):
        file = tmp_path / "cases.jsonl"
        file.write_text("".join(json.dumps(example) + "\n" for example in examples))
        return CliRunner().invoke(main, ["record", str(file), *map(str, arguments)], **settings)

    return invoke


def lines(result):
    assert (result.exit_code, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.mark.parametrize(("api", "profile"), [("dotnet", "dotnet-1.17"), ("python", "python-1.26")])
def test_it_prints_recordings_that_cover_the_real_ones(record, api, profile):
    names = ["chain", "raise-later-sensitive", "build-unreachable", "request-twice", "type-mismatch"]
    printed = lines(record([scenarios()[name] for name in names], "--api", api, "--profile", profile))
    for name, ours in zip(names, printed, strict=True):
        real = recordings("named", profile)[name]
        assert (ours["scenario"], ours["runtime"], difference(real, ours)) == (name, api, None)
        assert ours.keys() == real.keys() - {"stable", "order_dependent"}
        assert ours["spans"][0].keys() == real["spans"][0].keys()


def test_it_follows_the_order_of_other_recordings(record):
    real, arguments = recordings("named", "dotnet-1.17")["diamond"], ["--api", "dotnet", "--profile", "dotnet-1.17"]
    order = ["--order-from", FOLDER / "recordings" / "named.dotnet-1.17.jsonl"]
    assert lines(record([scenarios()["diamond"]], *arguments, *order))[0]["events"] == real["events"]
    assert lines(record([scenarios()["diamond"]], *arguments))[0]["events"] != real["events"]
    assert "has no order for 'example'" in record([chain()], *arguments, *order).stderr


def test_it_honours_the_options_unless_told_to_ignore_them(record):
    example = chain(options={"DisableMessageSend": True, "EnableSensitiveData": True})
    (honoured,) = lines(record([example], "--api", "python"))
    (ignored,) = lines(record([example], "--api", "python", "--ignore-disable-options"))
    assert "message.send" not in json.dumps(honoured)
    assert '"twinflow.message.content": "2"' in json.dumps(ignored)
    assert "--ignore-disable-options" in record([example], "--api", "python", "--profile", "python-1.26").stderr


def test_the_profile_comes_from_the_option_then_the_environment_then_the_api(record):
    def run_span(*arguments, **settings):
        return lines(record([chain()], "--api", "dotnet", *arguments, **settings))[0]["spans"][1]["name"]

    assert run_span() == "workflow.session"
    assert run_span(env={"TWINFLOW_PROFILE": "python"}) == "workflow.run"
    assert run_span("--profile", "python-1.26", env={"TWINFLOW_PROFILE": "python"}) == "invoke_workflow"


def test_a_scenario_for_the_other_api_is_passed_over(record):
    examples = [chain(id="first", only="dotnet"), chain(id="second")]
    assert [line["scenario"] for line in lines(record(examples, "--api", "python"))] == ["second"]
    assert "Change --api" in record(examples[:1], "--api", "python").stderr


def test_a_bad_line_stops_it_before_anything_runs(record):
    result = record([chain(), {**chain(id="bad"), "\x1b[31mcolour": 1}], "--api", "dotnet")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "cases.jsonl, line 2: \\x1b[31mcolour is not a known field" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--order-from", "missing.jsonl"], "missing.jsonl cannot be read"),
        (["--order-from", FOLDER / "scenarios" / "named.jsonl"], "line 1: the field 'scenario' is missing"),
        (["--order-from", "any.jsonl", "--temporal", "any:1"], "Pass one of them"),
        (["--profile", "pyton"], "python-classic"),
    ],
)
def test_bad_options_are_named(record, arguments, message):
    result = record([chain()], "--api", "dotnet", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
