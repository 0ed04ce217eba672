"""A workflow as an executor of another."""

from __future__ import annotations

from typing import Any

from attrs import evolve

from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._core.events import SilentEvents
from twinflow._core.graph import Designation, Node
from twinflow._core.messages import Request
from twinflow._core.validation import check_executor_id, check_nesting
from twinflow._local.arrivals import Answer, Input
from twinflow._local.engine import Engine
from twinflow._local.nesting import SubWorkflow, refuse_deadline
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._executor import pass_on_result
from twinflow.dotnet._external import ExternalRequest, ExternalResponse
from twinflow.dotnet._options import ExecutorOptions
from twinflow.dotnet._ports import external_request


def sub_workflow_node(engine: Engine, id: str, options: ExecutorOptions) -> Node:
    check_executor_id(id)
    check_nesting(engine.graph, id)

    async def make(session_id: str) -> WorkflowHostExecutor:
        executor = WorkflowHostExecutor(engine, session_id, id, options)
        await executor.child.make_actors()
        return executor

    return Node(id, WorkflowHostExecutor, None, factory=make, child=engine.graph)


class _ChildEvents(SilentEvents):
    """Passes executors' events up as they happen, and keeps outputs and requests until the child halts."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._parent = call.stage.events
        self.outputs: list[Any] = []
        self.requests: list[Request] = []

    def emit(self, event: Any, /) -> None:
        self._parent.emit(event)

    def invoked(self, executor_id: str, value: Any) -> None:
        self._parent.invoked(executor_id, value)

    def completed(self, call: Call, result: Any) -> None:
        self._parent.completed(call, result)

    def failed(self, call: Call, error: Exception) -> None:
        self._parent.failed(call, error)

    def output(self, executor_id: str, value: Any, designation: Designation) -> None:
        if designation == "output":
            self.outputs.append(value)
        else:
            self._call.output(value, designation)

    def requested(self, request: Request) -> None:
        self.requests.append(request)


@clr_name(f"{FRAMEWORK}.Specialized.WorkflowHostExecutor")
class WorkflowHostExecutor(SubWorkflow):
    """A request leaves it under the port id `executor.port`, which is how the response finds its way back."""

    def __init__(self, engine: Engine, session_id: str, id: str, options: ExecutorOptions) -> None:
        super().__init__(engine, session_id)
        self._prefix = f"{id}."
        self._options = options
        self.accepts = self._accepts

    def _accepts(self, value: object) -> object:
        if isinstance(value, ExternalResponse):
            return value.PortInfo.PortId.startswith(self._prefix)
        return self._start.accepts(value) and not self._start.discards(value)

    def accepted_types(self) -> tuple[Any, ...]:
        return self._start.accepted_types()

    @property
    def _start(self) -> Actor:
        return self.child.describer(self.child.engine.graph.start)

    async def handle(self, value: Any, call: Call) -> None:
        events = _ChildEvents(call)
        if isinstance(value, ExternalResponse):
            port = evolve(value.PortInfo, PortId=value.PortInfo.PortId.removeprefix(self._prefix))
            await self.run_child(call, events, [Answer(value.RequestId, evolve(value, PortInfo=port))])
        else:
            await self.run_child(call, events, [Input(value)])
        for output in events.outputs:
            await pass_on_result(output, call, self._options, None)
        for request in events.requests:
            refuse_deadline(request, call)
            await call.send_and_route(self._leaving(request), None)

    def _leaving(self, request: Request) -> ExternalRequest:
        inner = external_request(self.child.engine.graph, request)
        return evolve(inner, PortInfo=evolve(inner.PortInfo, PortId=self._prefix + inner.PortInfo.PortId))
