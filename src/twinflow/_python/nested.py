"""A workflow as an executor of another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from twinflow._core.call import Call
from twinflow._core.events import SilentEvents
from twinflow._core.graph import Designation, Node
from twinflow._core.messages import Request
from twinflow._core.validation import check_nesting
from twinflow._local.arrivals import Answer, Arrival, Input, Withdrawal
from twinflow._local.coercion import checked_response
from twinflow._local.nesting import SubWorkflow, refuse_deadline
from twinflow._python.context import WorkflowContext
from twinflow._python.events import WorkflowEvent
from twinflow._python.executor import Executor, sent_and_yielded
from twinflow._python.handlers import DECLARATION, HandlerTypes
from twinflow._python.protocol import Protocol
from twinflow._python.sink import request_event
from twinflow._telemetry.type_names import FRAMEWORK, clr_name

if TYPE_CHECKING:
    from twinflow._python.workflow import Workflow


@dataclass
class SubWorkflowResponseMessage:
    """The answer to a sub-workflow's request. Send it to that sub-workflow's `WorkflowExecutor`."""

    data: Any
    source_event: WorkflowEvent[Any]


@dataclass
class SubWorkflowRequestMessage:
    """A sub-workflow's request, as a message in its parent."""

    source_event: WorkflowEvent[Any]
    executor_id: str

    def create_response(self, data: Any) -> SubWorkflowResponseMessage:
        """The message that answers this request with `data`, which may be the JSON form of the type that it asks for.

        Raises:
            TypeError: The data is not of that type.
        """
        event = self.source_event
        try:
            return SubWorkflowResponseMessage(checked_response(event.request_id, event.response_type, data), event)
        except ValueError as error:
            raise TypeError(str(error)) from error


@clr_name(f"{FRAMEWORK}.Specialized.WorkflowHostExecutor")
class WorkflowExecutor(Executor):
    """A workflow as one executor of another. It runs the workflow on each message until that halts.

    Args:
        workflow: The built workflow. Each session of the parent has a session of it.
        id: Its name in the parent.
        allow_direct_output: Yield its outputs, and do not send them on as messages.
        propagate_request: Make its requests the parent's own, and not `SubWorkflowRequestMessage`s.
        **kwargs: For `Executor`.

    Raises:
        TypeError: `workflow` is not one that twinflow has built.
    """

    _twinflow_never_called = (
        *Executor._twinflow_never_called,
        "on_checkpoint_save",
        "on_checkpoint_restore",
        "process_workflow",
        "handle_message_wrapped_request_response",
        "handle_propagated_request_response",
        "_process_workflow_result",
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for ancestor in cls.__mro__:
            for name, member in vars(ancestor).items():
                if DECLARATION in getattr(member, "__dict__", ()):
                    raise TypeError(
                        f"{cls.__name__}.{name} would never run: a WorkflowExecutor gives each message to its "
                        "workflow. Put the handler in an executor before it, or inside it."
                    )

    def __init__(
        self,
        workflow: Workflow,
        id: str,
        allow_direct_output: bool = False,
        propagate_request: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(id, defer_discovery=True, **kwargs)
        if hasattr(workflow, "get_start_executor") and not hasattr(workflow, "_engine"):
            raise TypeError(
                f"Sub-workflow {id!r} is one of agent_framework's. Give the function that builds it to "
                "twinflow.upstream.UpstreamWorkflowExecutor."
            )
        if not hasattr(workflow, "get_start_executor"):
            raise TypeError(f"Sub-workflow {id!r} must be the result of WorkflowBuilder.build(), not {workflow!r}.")
        check_nesting(workflow._engine.graph, id)
        self.workflow = workflow
        self.allow_direct_output = allow_direct_output
        self.propagate_request = propagate_request
        asks = any(inner._twinflow_protocol().asks for inner in workflow.executors.values())
        sends = (*workflow.output_types, SubWorkflowRequestMessage) if asks else tuple(workflow.output_types)
        takes = dict.fromkeys([*workflow.input_types, SubWorkflowResponseMessage])
        self._protocol = Protocol(repr(id), [(HandlerTypes((t,), sends, (Any,)), _Host.handle) for t in takes])
        self._protocol.asks = asks and propagate_request

    def _twinflow_protocol(self) -> Protocol:
        return self._protocol

    def _twinflow_node(self, protocol: Protocol) -> Node:
        engine = self.workflow._engine
        return Node(
            self.id,
            self.__class__,
            None,
            declared_types=(SubWorkflowRequestMessage, SubWorkflowResponseMessage),
            type_label=self.type,
            factory=lambda session_id: _Host(self, session_id),
            child=engine.graph,
        )

    def to_dict(self) -> dict[str, Any]:
        """Its id and type, and its workflow's `to_dict`."""
        return {**super().to_dict(), "workflow": self.workflow.to_dict()}


class _ChildEvents(SilentEvents):
    """Keeps the child's outputs and requests until it halts. Its intermediate outputs go up at once."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self.outputs: list[Any] = []
        self.requests: list[Request] = []

    def output(self, executor_id: str, value: Any, designation: Designation) -> None:
        if designation == "output":
            self.outputs.append(value)
        else:
            self._call.output(value, designation)

    def requested(self, request: Request) -> None:
        self.requests.append(request)


class _Host(SubWorkflow):
    takes_withdrawals = True

    def __init__(self, wrapper: WorkflowExecutor, session_id: str) -> None:
        super().__init__(wrapper.workflow._engine, session_id)
        self._wrapper = wrapper
        self.accepts = self._accepts

    def _accepts(self, value: object) -> bool:
        # An untargeted response reaches every sub-workflow that its sender has an edge to.
        if isinstance(value, SubWorkflowResponseMessage):
            return value.source_event.executor_id in (None, self._wrapper.id)
        return self._wrapper.can_handle(value)

    def accepted_types(self) -> tuple[Any, ...]:
        return tuple(self._wrapper.workflow.input_types)

    async def handle(self, value: Any, call: Call) -> None:
        arrival: Arrival = Input(value)
        if (request := call.message.answers) is not None:
            arrival = Withdrawal(request.id) if call.message.withdraws else Answer(request.id, value)
        elif isinstance(value, SubWorkflowResponseMessage):
            arrival = Answer(value.source_event.request_id, value.data)
        wrapper, events = self._wrapper, _ChildEvents(call)
        await self.run_child(call, events, [arrival])
        context: WorkflowContext[Any, Any] = WorkflowContext(call)
        for output in events.outputs:
            await (context.yield_output if wrapper.allow_direct_output else context.send_message)(output)
        asked = (key for key, asker in call.stage.askers().items() if asker == wrapper.id)
        call.turn.more().withdrawn += [key for key in asked if key not in self.child.session.requests]
        for request in events.requests:
            if wrapper.propagate_request:
                call.ask(request.data, request.response_type, request.id, request.deadline, request.default)
            else:
                refuse_deadline(request, call)
                event = request_event(request)
                event.executor_id = wrapper.id
                await context.send_message(SubWorkflowRequestMessage(event, wrapper.id))

    def reported_output(self, result: Any, call: Call) -> Any:
        return sent_and_yielded(call)
