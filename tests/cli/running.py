"""Starts `twinflow` as a user does: `run` and `demo` change their process for good."""

import os
import subprocess
import sys
import textwrap

from tests.observability.process import SETTINGS

PRELUDE = """\
import asyncio, os, sys
from twinflow import WorkflowBuilder, WorkflowContext, dotnet, executor

@executor
async def first(n: int, ctx: WorkflowContext[int]):
    await ctx.send_message(n)

@executor
async def second(n: int, ctx: WorkflowContext[int, int]):
    await ctx.yield_output(12 // n)

def build():
    return WorkflowBuilder(start_executor=first).add_edge(first, second).build()

def work(n=1):
    return asyncio.run(build().run(n)).get_outputs()
"""


def python(*arguments, cwd, environment=None):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
    settings = inherited | {"PYTHONIOENCODING": "utf-8"} | (environment or {})
    command = [sys.executable, *map(str, arguments)]
    encoding = settings["PYTHONIOENCODING"]
    return subprocess.run(command, cwd=cwd, env=settings, capture_output=True, encoding=encoding, timeout=120)


def twinflow(*arguments, **keywords):
    return python("-m", "twinflow", *arguments, **keywords)


def run_script(folder, source, *options, environment=None):
    """The script can call the prelude's `work()`, which makes seven spans. They are saved in trace.jsonl."""
    (folder / "script.py").write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
    return twinflow("run", "--out", "trace.jsonl", *options, "script.py", cwd=folder, environment=environment)
