"""Runs a workflow on the inputs in recorded traces, and compares what it does with what they show."""

import asyncio
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypedDict, Unpack

from attrs import frozen

import twinflow
from twinflow import dotnet
from twinflow.testing._capture import capture_spans
from twinflow.testing._live import Marker, everything
from twinflow.testing._play import AnyWorkflow
from twinflow.testing._replay._coverage import Unreached
from twinflow.testing._replay._engine import Graph, graph_of, graphs_in
from twinflow.testing._replay._recording import Cast
from twinflow.testing._replay._replayer import Replayer
from twinflow.traces import Comparison, Facts, Session, Span, TraceError, extract_facts, read_spans
from twinflow.traces._compare import Comparer
from twinflow.traces._compare._losses import cut_short
from twinflow.traces._facts._generated_ids import with_generated_ids
from twinflow.traces._values._chat import field_key
from twinflow.traces._values._equality import Enums, Equality
from twinflow.traces._values._payloads import HOW_TO_RECORD, decode
from twinflow.traces._values._replies import RecordedReplies
from twinflow.traces._values._transcript import api_of
from twinflow.traces._words import counted, listed, quoted

__all__ = ["Replay", "Unreached", "replay", "replay_async"]

Traces = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | Span]
_SHOWN = 30
_FIELD = re.compile(r'"(\w+)"\s*:')
_TAG = re.compile(r'"\$type":("[^"]*"|\d+)')


class ReplayOptions(TypedDict, total=False):
    stub: Iterable[str]
    ignore: Iterable[str]
    rename: Mapping[str, str]
    enums: Enums
    fields: Iterable[str]
    allow_unseen: Iterable[str]
    allow_failure: Iterable[str]
    timeout: float
    progress: Callable[[int, int], None]


@frozen
class Replay:
    """What `replay` found. It is true if it `passed`, and `str()` of it is a report for people.

    Attributes:
        comparison: The differences, and the sessions that could not be checked.
        unreached: The executors, edges and cases that no checked session proves.
        unrun_tools: The executor and the name of each tool of the agents that spoke. A replay runs none of them.
    """

    comparison: Comparison
    unreached: tuple[Unreached, ...]
    unrun_tools: tuple[tuple[str, str], ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every session was checked, and behaved as recorded."""
        return self.comparison.alike

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        """The report of `twinflow replay`, line by line."""
        yield from self.comparison.lines(asides=False)
        yield ""
        if not self.unreached:
            yield "The inputs reached every executor, edge and case."
        if self.unreached or self.unrun_tools:
            yield "Still unproven:"
        yield from (f"  - {part}" for part in self.unreached[:_SHOWN])
        if len(self.unreached) > _SHOWN:
            yield f"  ... and {len(self.unreached) - _SHOWN:,} more."
        for executor, name in self.unrun_tools:
            yield f"  - The tool {quoted(name)} of the agent in {quoted(executor)} never ran: a replay runs no tool."


def replay(
    traces: Traces, workflow: AnyWorkflow | Callable[[], AnyWorkflow], **options: Unpack[ReplayOptions]
) -> Replay:
    """Run the workflow's real handlers on each recorded input, and compare with the recording as `traces.diff` does.

    A handler that pays or writes will do so: name it in `stub`. People's answers and agents' replies come from the
    recording. The workflow's store is not used, and its telemetry is not exported.

    Args:
        traces: A file or a folder, several of them, or spans. They must hold payloads.
        workflow: A built workflow of either API, or a function that builds one.
        **options: `stub` names the executors that do not run, but send and yield what the recording shows.
            `rename` gives the workflow's id for each recorded executor that has another. `timeout` is the seconds
            that one session may take, 60 by default. `progress` is called with the number of sessions that are done,
            and their total. `ignore`, `enums`, `fields`, `allow_unseen` and `allow_failure` are as for `traces.diff`,
            and the workflow's own enums are known already.

    Raises:
        TraceError: The traces cannot be read or hold no payloads, or `stub` names no executor that can be one.

    Example:
        ```python
        result = replay("traces/", build, stub=["charge"], ignore=["CreatedAt"])
        assert result.passed, str(result)
        ```
    """
    return asyncio.run(replay_async(traces, workflow, **options))


async def replay_async(
    traces: Traces, workflow: AnyWorkflow | Callable[[], AnyWorkflow], **options: Unpack[ReplayOptions]
) -> Replay:
    """As `replay`, on the caller's event loop."""
    if unknown := options.keys() - ReplayOptions.__optional_keys__:
        raise TypeError(f"Unknown argument {min(unknown)!r}. There are {listed(ReplayOptions.__annotations__)}.")
    spans = _spans_of(traces)
    facts, rename = extract_facts(spans), options.get("rename", {})
    if not any(handling.input for run in facts.runs for handling in run.handlings):
        raise TraceError(
            f"The trace holds no inputs to replay, as its executor spans have no payloads. {HOW_TO_RECORD}"
        )
    equality = Equality(options.get("ignore", ()), options.get("enums"), options.get("fields", ()), live="theirs")
    unseen, failing = options.get("allow_unseen", ()), options.get("allow_failure", ())
    comparer = Comparer(("the recording", "the replay"), equality, allow_unseen=unseen, allow_failure=failing)
    comparer.survey(facts, None)
    marker = _marker(facts)
    with capture_spans("python", spans_only=True, **everything(marker)) as capture:
        built = workflow() if callable(workflow) else workflow
        if not isinstance(built, twinflow.Workflow | dotnet.Workflow):
            raise TypeError(f"Pass a built workflow, or a function that returns one, not a {type(built).__name__}.")
        nodes = [node for _, graph in graphs_in(graph_of(built)) for node in graph.nodes.values()]
        spelled = {node.dotnet_id: node.id for node in nodes if node.dotnet_id}
        rename = with_generated_ids(facts, (node.id for node in nodes), rename)
        rename = {**spelled, **rename}
        cast = await _cast(built, options.get("stub", ()), RecordedReplies(spans, facts), equality, marker)
        comparer.allowed_unseen |= cast.stubs  # They are listed as unproven.
        replayer = Replayer(built, cast, comparer, capture, options.get("timeout", 60))
        sessions = _own_sessions(facts, graph_of(built), rename)
        if others := len(facts.sessions) - len(sessions):
            comparer.leave_out(f"{counted(others, 'session')} of other workflows, which start at other executors.")
        for done, (number, session) in enumerate(sessions.items(), 1):
            await replayer.replay(session, number if len(facts.sessions) > 1 else None, rename)
            options.get("progress", lambda done, total: None)(done, len(sessions))
    unreached = tuple(replayer.coverage.unreached(graph_of(built), cast.stubs))
    return Replay(comparer.result(), unreached, tuple(sorted(replayer.unrun_tools)))


def _spans_of(traces: Traces) -> list[Span]:
    given = [traces] if isinstance(traces, str | os.PathLike) else list(traces)
    files = [item for item in given if not isinstance(item, Span)]
    return [*(item for item in given if isinstance(item, Span)), *read_spans(*files)]


def _marker(facts: Facts) -> Marker:
    runs = [run for session in facts.sessions for run in session.all_runs()]
    texts = {text for run in runs for handling in run.handlings for text in (handling.input, handling.output)}
    texts |= {message.content for run in runs for message in run.messages}
    fields = frozenset(map(field_key, {name for text in texts if text for name in _FIELD.findall(text)}))
    tags = frozenset(map(decode, {tag for text in texts if text for tag in _TAG.findall(text)}))
    in_csharp = any(session.engine == "dotnet" for session in facts.sessions)
    return Marker(in_csharp, fields, tags, in_csharp or api_of([h for run in runs for h in run.handlings]) != "python")


async def _cast(
    workflow: AnyWorkflow, stub: Iterable[str], replies: RecordedReplies, equality: Equality, marker: Marker
) -> Cast:
    graph = graph_of(workflow)
    stubs, declared = _checked_stubs(graph, stub), list(dict.fromkeys(graph.declared_types()))
    if isinstance(workflow, dotnet.Workflow):
        accepted = list((await workflow.DescribeProtocolAsync()).Accepts)
        return Cast("dotnet", accepted, declared, stubs, replies, equality, marker)
    return Cast("python", workflow.input_types, declared, stubs, replies, equality, marker)


def _checked_stubs(workflow: Graph, stub: Iterable[str]) -> frozenset[str]:
    """A misspelt stub would let the real handler run, so it is refused before anything does."""
    names = [stub] if isinstance(stub, str) else list(stub)
    nodes = {node.id: node for _, graph in graphs_in(workflow) for node in graph.nodes.values()}
    for name in names:
        if name not in nodes:
            raise TraceError(f"There is no executor {quoted(name)} to stub. The workflow has {listed(nodes)}.")
        if (child := nodes[name].child) is not None:
            raise TraceError(
                f"{quoted(name)} is a sub-workflow. Stub those of its executors that need it: {listed(child.nodes)}."
            )
    # A port runs none of the user's code, and its answers come from the recording as it is.
    return frozenset(name for name in names if nodes[name].port is None)


def _own_sessions(facts: Facts, graph: Graph, rename: Mapping[str, str]) -> dict[int, Session]:
    """By number. An export may hold a service's other workflows too. If none starts as this one does, all are tried."""

    own = {name for _, nested in graphs_in(graph) for name in nested.nodes}

    def is_others(session: Session) -> bool:
        first = next((h.executor for h in session.runs[0].handlings if h.trigger == "input"), None)
        if first is None or (first := rename.get(first, first)) == graph.start:
            return False
        return not (first in own and cut_short(session, facts))  # It may have lost its beginning.

    numbered = dict(enumerate(facts.sessions, 1))
    return {number: session for number, session in numbered.items() if not is_others(session)} or numbered
