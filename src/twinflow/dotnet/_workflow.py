"""A built workflow."""

from __future__ import annotations

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Protocol

from attrs import astuple, frozen

from twinflow._core.graph import Graph
from twinflow._local.arrivals import Command
from twinflow._local.engine import Engine
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow._local.operating import find_session, list_sessions, sweep
from twinflow._local.sessions import Sessions
from twinflow._telemetry.gateway import TELEMETRY
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._descriptions import EdgeInfo, ProtocolDescriptor
from twinflow.dotnet._executor import ExecutorActor
from twinflow.dotnet._external import ExternalRequest, RequestPortInfo
from twinflow.dotnet._handle import Driver
from twinflow.dotnet._nested import sub_workflow_node
from twinflow.dotnet._options import DEFAULT_OPTIONS, ExecutorOptions
from twinflow.dotnet._ports import external_request
from twinflow.dotnet._run import Run

if TYPE_CHECKING:
    from twinflow.checkpoints import SessionStatus
    from twinflow.dotnet._checkpoints import CheckpointManager
    from twinflow.dotnet._workflow_agent import WorkflowHostAgent


class _Environment(Protocol):
    """What an agent needs of an `InProcessExecutionEnvironment`."""

    _manager: CheckpointManager | None


@frozen
class SessionInfo:
    """One session, as `ListSessionsAsync` gives it. `Error` is what it failed with, if its `Status` is `failed`."""

    Id: str
    Status: SessionStatus
    UpdatedAt: datetime
    Requests: list[ExternalRequest]
    Error: str | None


class Workflow:
    """A built graph of executors. `WorkflowBuilder.Build` makes it, and `InProcessExecution` runs it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._engine = Engine(graph, TELEMETRY, saves_input=False)
        self._sessions = Sessions(self._engine)

    @property
    def StartExecutorId(self) -> str:
        """The id of the executor that gets the input."""
        return self._graph.start

    @property
    def Name(self) -> str | None:
        """What `WithName` was given."""
        return self._graph.name

    @property
    def Description(self) -> str | None:
        """What `WithDescription` was given."""
        return self._graph.description

    def ReflectEdges(self) -> dict[str, list[EdgeInfo]]:
        """The edges, by the id of each source."""
        return {
            source: [EdgeInfo(e.kind, e.sources, e.targets, bool(e.arms or e.selector), e.label) for e in edges]
            for source, edges in self._graph.outgoing.items()
            if edges
        }

    def ReflectPorts(self) -> dict[str, RequestPortInfo]:
        """The request ports, by id."""
        return {node.id: RequestPortInfo(*node.port, node.id) for node in self._graph.nodes.values() if node.port}

    def ReflectExecutors(self) -> dict[str, ExecutorBinding]:
        """The nodes, by id."""
        return {node.id: ExecutorBinding(node.id, node, node) for node in self._graph.nodes.values()}

    async def DescribeProtocolAsync(self) -> ProtocolDescriptor:
        """What the start executor accepts, and what the output executors declare to yield."""
        live = LiveSession(self._engine, new_hex_id())
        await live.make_actors()
        outputs = map(live.describer, self._graph.outputs or ())
        yields = (t for actor in outputs if isinstance(actor, ExecutorActor) for t in actor.protocol.yields)
        return ProtocolDescriptor(live.describer(self._graph.start).accepted_types(), tuple(dict.fromkeys(yields)))

    async def ListSessionsAsync(
        self,
        checkpointManager: CheckpointManager,
        status: SessionStatus | None = None,
        limit: int = 100,
        after: SessionInfo | str | None = None,
    ) -> list[SessionInfo]:
        """A page of this workflow's stored sessions, in the order of their ids.

        Args:
            checkpointManager: Whose store to look in.
            status: Only those that are `running`, `waiting`, `interrupted`, `failed`, `stalled` or `completed`.
            limit: The size of the page.
            after: The last record of the page before, or its id.
        """
        store, show = checkpointManager._searchable_storage(), partial(external_request, self._graph)
        page = await list_sessions(self._sessions, store, show, status, limit, after)
        return [SessionInfo(*astuple(each, recurse=False)) for each in page]

    async def GetSessionAsync(self, sessionId: str, checkpointManager: CheckpointManager) -> SessionInfo | None:
        """One stored session, as `ListSessionsAsync` gives it, or None if there is no such session."""
        show = partial(external_request, self._graph)
        found = await find_session(self._sessions, checkpointManager._storage(sessionId), show, sessionId)
        return None if found is None else SessionInfo(*astuple(found, recurse=False))

    async def SweepAsync(self, checkpointManager: CheckpointManager) -> list[Run]:
        """Resume the sessions whose runner died, and apply the deadlines that are due. Call it every few seconds.

        It is safe on every replica at once, and leaves alone what failed or what its caller cancelled. It returns
        its runs, disposed, for their events.
        """

        async def sweep_one(session_id: str, command: Command) -> Run:
            async with Run(Driver(self._sessions, checkpointManager, session_id)) as run:
                await run._begin(command)
            return run

        return await sweep(self._sessions, checkpointManager._searchable_storage(), sweep_one)

    def BindAsExecutor(self, id: str, options: ExecutorOptions | None = None) -> ExecutorBinding:
        """This workflow as one node of another. Its outputs are passed on as a handler's return value is.

        To answer its requests, add edges from it to a port and back.
        """
        return ExecutorBinding(id, sub_workflow_node(self._engine, id, options or DEFAULT_OPTIONS), self)

    def AsAIAgent(
        self,
        id: str | None = None,
        name: str | None = None,
        description: str | None = None,
        executionEnvironment: _Environment | None = None,
        includeExceptionDetails: bool = False,
        includeWorkflowOutputsInResponse: bool = False,
    ) -> WorkflowHostAgent:
        """This workflow as an `agent_framework` agent, each of whose sessions is one session of the workflow.

        The start executor is sent the new messages and a `TurnToken`. The reply holds what every agent says, and then
        any output that none of them said. A failure is an `error` content in the reply, and is not raised.

        Args:
            id: The agent's id. Random by default.
            name: The agent's name.
            description: What the agent does.
            executionEnvironment: One from `WithCheckpointing`, for sessions that outlive the process.
            includeExceptionDetails: Put the exception's text in the `error` content.
            includeWorkflowOutputsInResponse: An awaited reply holds only the workflow's outputs, and a stream both.
        """
        from twinflow.dotnet._workflow_agent import WorkflowHostAgent

        return WorkflowHostAgent(
            self._sessions,
            None if executionEnvironment is None else executionEnvironment._manager,
            shows_errors=includeExceptionDetails,
            shows_outputs=includeWorkflowOutputsInResponse,
            id=id,
            name=name,
            description=description,
        )

    def ToMermaidString(self) -> str:
        """The graph as a Mermaid flowchart."""
        from twinflow._core.diagrams import to_mermaid

        return to_mermaid(self._graph)

    def ToDotString(self) -> str:
        """The graph in Graphviz's DOT language."""
        from twinflow._core.diagrams import to_dot

        return to_dot(self._graph)
