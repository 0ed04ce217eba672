"""A built workflow."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from twinflow._core.graph import Graph
from twinflow._local.engine import Engine
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow._local.sessions import Sessions
from twinflow._telemetry.gateway import TELEMETRY
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._executor import ExecutorActor
from twinflow.dotnet._external import RequestPortInfo
from twinflow.dotnet._nested import host_node
from twinflow.dotnet._options import DEFAULT_OPTIONS, ExecutorOptions


@frozen
class EdgeInfo:
    Kind: str
    SourceIds: tuple[str, ...]
    SinkIds: tuple[str, ...]
    HasCondition: bool
    Label: str | None


@frozen
class ProtocolDescriptor:
    Accepts: tuple[Any, ...]
    Yields: tuple[Any, ...]


class Workflow:
    """Made by `WorkflowBuilder.Build`, and run by `InProcessExecution`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._engine = Engine(graph, TELEMETRY, saves_input=False)
        self._sessions = Sessions(self._engine)

    @property
    def StartExecutorId(self) -> str:
        return self._graph.start

    @property
    def Name(self) -> str | None:
        return self._graph.name

    @property
    def Description(self) -> str | None:
        return self._graph.description

    def ReflectEdges(self) -> dict[str, list[EdgeInfo]]:
        return {
            source: [EdgeInfo(e.kind, e.sources, e.targets, bool(e.arms or e.selector), e.label) for e in edges]
            for source, edges in self._graph.outgoing.items()
            if edges
        }

    def ReflectPorts(self) -> dict[str, RequestPortInfo]:
        return {node.id: RequestPortInfo(*node.port, node.id) for node in self._graph.nodes.values() if node.port}

    def ReflectExecutors(self) -> dict[str, ExecutorBinding]:
        return {node.id: ExecutorBinding(node.id, node, node) for node in self._graph.nodes.values()}

    async def DescribeProtocolAsync(self) -> ProtocolDescriptor:
        """What the start executor accepts, and what the output executors declare to yield."""
        live = LiveSession(self._engine, new_hex_id())
        await live.make_actors()
        outputs = map(live.describer, self._graph.outputs or ())
        yields = (t for actor in outputs if isinstance(actor, ExecutorActor) for t in actor.protocol.yields)
        return ProtocolDescriptor(live.describer(self._graph.start).accepted_types(), tuple(dict.fromkeys(yields)))

    def BindAsExecutor(self, id: str, options: ExecutorOptions | None = None) -> ExecutorBinding:
        """This workflow as one node of another. Its outputs are passed on as a handler's return value is."""
        return ExecutorBinding(id, host_node(self._engine, id, options or DEFAULT_OPTIONS), self)

    def ToMermaidString(self) -> str:
        from twinflow._core.diagrams import to_mermaid

        return to_mermaid(self._graph)

    def ToDotString(self) -> str:
        from twinflow._core.diagrams import to_dot

        return to_dot(self._graph)
