import gzip
import json
import sys

import pytest
from click.testing import CliRunner

from tests.traces.recorded import TRACES, changed, real
from twinflow.cli import _trace_options, main
from twinflow.traces import Span, check, read_spans, write_otlp_json_lines

DOTNET, PYTHON = TRACES / "dotnet-raise-later.pb", TRACES / "python-raise-later.pb"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, code=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(*arguments, code=0):
    return json.loads(run(*arguments, "--json", code=code).stdout)


def test_check():
    assert "Clean under dotnet-1.17 and python-1.26" in run("check", DOTNET, PYTHON).stdout
    assert "violation [missing-link]" in run("check", DOTNET, "--profile", "dotnet", code=1).stdout
    report = as_json("check", PYTHON, "--profile", "python", code=1)
    assert (report["clean"], report["findings"][0]["id"]) == (False, "wrong-name")
    assert "python-1.26" in run("check", "-", stdin=gzip.compress(PYTHON.read_bytes())).stdout
    assert "python-classic" in run("check", PYTHON, "--profile", "java", code=2).stderr


def test_translate(tmp_path):
    assert "session.id" in run("translate", PYTHON, "--to", "dotnet", "-o", "out.jsonl").stdout
    assert check(read_spans("out.jsonl"), "dotnet").clean
    piped = run("translate", PYTHON, "--to", "dotnet", "-o", "-")
    assert (piped.stdout_bytes, "Translated" in piped.stderr) == ((tmp_path / "out.jsonl").read_bytes(), True)
    assert as_json("translate", PYTHON, "--to", "dotnet", "-o", "out.jsonl")["spans"] == 8


def test_a_failed_translate_leaves_nothing_and_overwrites_no_input(tmp_path):
    (cut := tmp_path / "cut.pb").write_bytes(PYTHON.read_bytes()[:-9])
    run("translate", PYTHON, cut, "--to", "dotnet", "-o", "out.jsonl", code=2)
    assert "cannot be written" in run("translate", PYTHON, "--to", "dotnet", "-o", "absent/out.jsonl", code=2).stderr
    cut.write_bytes(PYTHON.read_bytes())
    assert "also an input" in run("translate", cut, "--to", "dotnet", "-o", "cut.pb", code=2).stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [PYTHON.read_bytes()]


def test_diff():
    assert "took the same paths" in run("diff", TRACES / "dotnet-nested.pb", TRACES / "python-nested.pb").stdout
    assert as_json("diff", DOTNET, PYTHON, code=1)["first_divergence"]["cause"] == "hidden"
    assert "'z' ran" in run("diff", PYTHON, PYTHON, "--map", "a=z", code=1).stdout
    assert "ID_IN_A=ID_IN_B" in run("diff", PYTHON, PYTHON, "--map", "a", code=2).stderr


def test_a_trace_with_no_run_is_not_called_alike():
    write_otlp_json_lines([span for span in read_spans(PYTHON) if span.name == "workflow.build"], "build.jsonl")
    assert "nothing to compare" in run("diff", "build.jsonl", DOTNET, code=2).stderr


def test_explain():
    assert "'b' raised RuntimeError" in run("explain", PYTHON).stdout
    assert as_json("explain", PYTHON)["accounts"][0]["outcome"] == "failed"
    assert "chose 'c'" in run("explain", TRACES / "python-switch-second.pb", "--why", "b").stdout
    assert "'nobody'" in run("explain", PYTHON, "--why", "nobody", code=2).stderr


def test_view(tmp_path):
    run("view", PYTHON, "-o", "page.html")
    assert "python-raise-later.pb" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_profiles():
    assert len(run("profiles").stdout.splitlines()) == len(as_json("profiles")["profiles"]) == 6
    assert "span 'workflow_invoke': use 'workflow.run'" in run("profiles", "dotnet", "python", code=1).stdout
    assert as_json("profiles", "python", "python")["changes"] == []
    run("profiles", "python", code=2)


def test_queries(tmp_path):
    (tmp_path / "q.kql").write_text('traces\n| where name == "workflow_invoke"')
    report = run("queries", "q.kql", "--from", "dotnet", "--to", "python", code=1).stdout
    assert report.startswith("q.kql:2:18: span 'workflow_invoke' stops matching: use 'workflow.run'")
    assert as_json("queries", "q.kql", "--from", "dotnet", "--to", "dotnet-1.17")["hits"] == []


@pytest.mark.parametrize(
    "command",
    [["check"], ["explain"], ["diff", PYTHON], ["view", "-o", "out"], ["translate", "--to", "python", "-o", "out"]],
)
def test_bad_input_exits_with_2_and_names_the_file(command, tmp_path):
    (tmp_path / "empty.json").touch()
    write_otlp_json_lines([Span("1" * 32, "2" * 16, None, 1, 2, name="GET /")], "http.jsonl")
    for name, cause in (
        ("empty.json", "is empty"),
        ("absent.pb", "cannot be read"),
        ("http.jsonl", "Found no workflow"),
    ):
        assert f"{name}: {cause}" in run(*command, name, code=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", [["check"], ["explain"], ["diff", PYTHON], ["explain", "--json"]])
def test_text_from_a_trace_stays_text(command):
    text = "\x1b]0;title\x07\nClean"
    write_otlp_json_lines(
        changed(
            real("python-raise-later"), "executor.process b", {"executor.id": text}, rename=f"executor.process {text}!"
        ),
        "odd.jsonl",
    )
    output = CliRunner().invoke(main, [*map(str, command), "odd.jsonl"], color=True).stdout
    assert "]0;title" in output
    assert "\x1b" not in output
    assert "\nClean" not in output


def test_progress_shows_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with _trace_options.working() as work:
        work.read([str(PYTHON)], "Checking")
    assert "Checking 7 spans" in capsys.readouterr().err
