"""Writes the first draft of a port from the traces of the original."""

import os
from collections.abc import Iterable
from typing import Literal

from twinflow.traces._facts._extract import extract_facts
from twinflow.traces._scaffold._plan import Planner
from twinflow.traces._scaffold._shapes import Shapes
from twinflow.traces._scaffold._source import Names
from twinflow.traces._scaffold._writers import DotnetWriter, PythonWriter
from twinflow.traces._spans._files import write_whole
from twinflow.traces._spans._span import Span
from twinflow.traces._values._replies import RecordedReplies

__all__ = ["scaffold", "write_scaffold"]

_HEAD = '''"""A workflow, drafted from its traces.

Fill in all that raises NotImplementedError, then check it with `twinflow replay`.
The types are only what the recorded values show. An int may stand for an enum or a
decimal, and a field that was never null may be optional.
"""'''
# All that the module may import or define itself, so that no name from a trace takes its place.
_RESERVED = """
    Agent AgentExecutor AgentExecutorResponse AIAgentHostOptions Any BaseChatClient BindAsExecutor Case Decimal Default
    Executor IWorkflowContext Message MessageHandler Never RequestPort SendsMessage TurnToken UnsetClient UUID Workflow
    WorkflowBuilder WorkflowContext WorkflowExecutor YieldsOutput annotations build builder clr_name dataclass date
    FunctionInvocationLayer SubWorkflowRequestMessage SubWorkflowResponseMessage
    Annotated Literal loads datetime handler response_handler switch timedelta tool
"""


def scaffold(spans: Iterable[Span], api: Literal["python", "dotnet"] = "python", *, workflow: str | None = None) -> str:
    """The source of a module whose `build()` gives the recorded graph. Its handlers and conditions raise.

    Args:
        spans: They must include the `workflow.build` span. With payloads, the messages' classes get their fields.
        api: The API to write it in.
        workflow: Where the spans are of several, the name of one, or the id of its start executor if it has none.

    Raises:
        TraceError: The spans hold no graph, or those of several workflows and `workflow` names none of them.
    """
    if api not in ("python", "dotnet"):
        raise ValueError(f"api is 'python' or 'dotnet', not {api!r}.")
    spans = list(spans)
    facts, names = extract_facts(spans), Names(_RESERVED.split())
    shapes = Shapes(names)
    plan = Planner(facts, RecordedReplies(spans, facts), shapes, api).plan(workflow)
    writer = (PythonWriter if api == "python" else DotnetWriter)(names, shapes)
    writer.workflow(plan, "build")
    blocks = [*shapes.classes(), *writer.blocks]
    head = "\n\n".join([_HEAD, "from __future__ import annotations", names.imports()])
    return "\n\n\n".join([head, *blocks]) + "\n"


def write_scaffold(
    spans: Iterable[Span],
    path: str | os.PathLike[str],
    api: Literal["python", "dotnet"] = "python",
    *,
    workflow: str | None = None,
) -> str:
    """Write the module of `scaffold` to a file, and return its source. A failure leaves the file as it was.

    Args:
        spans: As for `scaffold`.
        path: The file. One that exists is replaced.
        api: As for `scaffold`.
        workflow: As for `scaffold`.

    Raises:
        TraceError: As for `scaffold`.
        OSError: The file cannot be written.
    """
    source = scaffold(spans, api, workflow=workflow)
    write_whole(path, [source.encode()])
    return source
