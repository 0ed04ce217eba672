"""`twinflow run` treats a script as `python` does, and keeps its trace whatever it does."""

import os
from collections import Counter

import pytest
from click.testing import CliRunner

from tests.cli.running import python, run_script, twinflow
from twinflow.cli import main
from twinflow.traces import check, read_spans


def names(folder):
    return Counter(span.name for span in read_spans(folder / "trace.jsonl"))


def test_a_script_sees_what_it_sees_under_python(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "beside.py").write_text("WORD = 'found'")
    (tmp_path / "app" / "main.py").write_bytes(
        b"# coding: latin-1\r\n"
        b"import atexit, pickle, sys, beside\r\n"
        b"class Own: pass\r\n"
        b"print(__name__, __file__, __spec__, __package__, sys.argv, sys.path, beside.WORD, '\xe9')\r\n"
        b"atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own())))))\r\n"
    )
    line = ["app/main.py", "--profile", "x", "--help", "--", "a b", ""]
    ours, plain = twinflow("run", *line, cwd=tmp_path), python(*line, cwd=tmp_path)
    assert "<class '__main__.Own'>" in plain.stdout
    assert (ours.returncode, ours.stdout) == (0, plain.stdout)
    assert "No spans" in ours.stderr


@pytest.mark.parametrize("ending", ["sys.exit(7)", "sys.exit('no luck')", "raise EOFError('cut') from KeyError(1)"])
def test_the_exit_passes_through_and_the_trace_survives(tmp_path, ending):
    ours = run_script(tmp_path, f"print(work())\n{ending}")
    plain = python("script.py", cwd=tmp_path)
    assert (ours.returncode, ours.stdout) == (plain.returncode, "[12]\n")
    assert ours.stderr.startswith(f"{plain.stderr}\n1  workflow.build")
    assert names(tmp_path).total() == 7


def test_a_syntax_error_reads_as_under_python(tmp_path):
    ours = run_script(tmp_path, "def (:")
    assert ours.returncode == 1
    assert ours.stderr.startswith(python("script.py", cwd=tmp_path).stderr)


def test_ctrl_c_cancels_the_run_and_keeps_its_trace(tmp_path):
    source = """
        import signal

        @executor
        async def stuck(n: int, ctx: WorkflowContext):
            signal.raise_signal(signal.SIGINT)
            await asyncio.sleep(60)

        asyncio.run(WorkflowBuilder(start_executor=stuck).build().run(1))
    """
    done = run_script(tmp_path, source)
    assert done.returncode == 130
    assert "KeyboardInterrupt" in done.stderr
    assert "1 run (1 cancelled)" in done.stderr
    assert names(tmp_path)["executor.process stuck"] == 1


def test_work_that_outlasts_the_script_is_in_the_trace(tmp_path):
    source = """
        import atexit, io, threading
        from opentelemetry import trace

        port = dotnet.RequestPort("ask", int, int)
        workflow = dotnet.WorkflowBuilder(port).WithOpenTelemetry().Build()
        undisposed = asyncio.new_event_loop().run_until_complete(dotnet.InProcessExecution.RunAsync(workflow, 1))
        trace.get_tracer("own").start_span("forgotten")
        threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
        atexit.register(work)
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        sys.stderr = io.StringIO()
        sys.stdout.close()
    """
    done = run_script(tmp_path, source)
    assert done.returncode == 0
    found = names(tmp_path)
    assert (found["workflow.session"], found["workflow.run"], found["forgotten"]) == (1, 2, 1)
    assert [line.split()[1] for line in done.stderr.splitlines() if "never ended" in line] == ["forgotten"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
def test_a_forked_child_reports_nothing(tmp_path):
    done = run_script(tmp_path, "work()\nif os.fork(): os.wait()")
    assert done.stderr.count("Saved the trace") == 1


def test_the_profile_reaches_both_facades_unless_a_workflow_names_one(tmp_path):
    source = """
        async def main():
            for profile in (None, "dotnet"):
                step = dotnet.BindAsExecutor(lambda n: None, "step", messageType=int)
                workflow = dotnet.WorkflowBuilder(step).WithOpenTelemetry(profile=profile).Build()
                await dotnet.InProcessExecution.RunAsync(workflow, 1)

        work()
        asyncio.run(main())
    """
    run_script(tmp_path, source, "--profile", "python-1.26")
    found = names(tmp_path)
    assert (found["invoke_workflow"], found["workflow_invoke"], found["workflow.run"]) == (2, 1, 0)


def test_a_wide_fan_in_loses_no_span_and_no_link(tmp_path):
    source = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from twinflow import FunctionExecutor

        async def forward(n: int, ctx: WorkflowContext[int]):
            await ctx.send_message(n)

        @executor
        async def gather(numbers: list[int], ctx: WorkflowContext): ...

        trace.set_tracer_provider(TracerProvider())
        wide = [FunctionExecutor(forward, id=f"w{n}") for n in range(1500)]
        builder = WorkflowBuilder(start_executor=first).add_fan_out_edges(first, wide).add_fan_in_edges(wide, gather)
        asyncio.run(builder.build().run(1))
    """
    done = run_script(tmp_path, source)
    spans = read_spans(tmp_path / "trace.jsonl")
    assert len({span.key for span in spans}) == len(spans) == 3 * 1500 + 7
    assert [len(span.links) for span in spans if span.name == "executor.process gather"] == [1500]
    assert check(spans, "python").clean
    assert len(done.stderr.splitlines()) < 120


@pytest.mark.parametrize(("ending", "code"), [("", 2), ("sys.exit(5)", 5)])
def test_a_trace_that_cannot_be_saved_is_still_printed(tmp_path, ending, code):
    done = run_script(tmp_path, f"work()\nos.mkdir('trace.jsonl')\n{ending}")
    assert done.returncode == code
    assert "executor.process second" in done.stderr
    assert "trace.jsonl: cannot be written" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "missing.py: cannot be read: No such file"),
        (["."], ". is a folder"),
        (["--profile", "dotnot", "script"], "python-classic"),
        (["--out", "no/such.jsonl", "script"], "no/such.jsonl: cannot be written"),
        (["--out", ".", "script"], "is a folder"),
        (["--out", "new/", "script"], "is a folder"),
        (["--out", "-", "script"], "standard output belongs to the script"),
        (["--out", "script", "script"], "is the script itself"),
        (["--out", "x" * 300, "script"], "cannot be written"),
        (["x" * 300], "cannot be read"),
        (["--out", "forgot_the_name.py", "script"], "names a Python file"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script").write_text("open('ran', 'w')")
    result = CliRunner().invoke(main, ["run", *arguments])
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["script"]


@pytest.mark.parametrize("variable", ["TWINFLOW_PROFILE", "OTEL_EXPORTER_OTLP_PROTOCOL"])
def test_a_bad_variable_is_refused_before_the_script_runs(tmp_path, variable):
    done = run_script(tmp_path, "print('ran')", environment={variable: "nonsense"})
    assert (done.returncode, done.stdout) == (2, "")
    [error] = done.stderr.splitlines()
    assert variable in error


def test_on_windows_a_scripts_arguments_are_not_expanded(tmp_path):
    (tmp_path / "script.py").write_text("import sys; print(*sys.argv[1:])")
    as_on_windows = (
        "import click.core, os, types; click.core.os = types.SimpleNamespace(**vars(os) | {'name': 'nt'}); "
        "import twinflow.__main__"
    )
    done = python("-c", as_on_windows, "run", "script.py", "*.py", "~", "$PATH", cwd=tmp_path)
    assert done.stdout == "*.py ~ $PATH\n"
