"""A workflow of the .NET API as an agent."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from twinflow._agents.as_agent.agent import BaseWorkflowAgent
from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.events import Output
from twinflow._agents.as_agent.reply import Reply
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, Content, Message
from twinflow._core.events import SilentEvents
from twinflow._core.messages import Request
from twinflow._core.validation import check_storage
from twinflow._local.arrivals import Command, Withdrawal
from twinflow._local.sessions import Sessions
from twinflow.checkpoints import CheckpointStorage, SessionStorage, session_storage
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowOutputEvent
from twinflow.dotnet._ports import external_request
from twinflow.dotnet._turn_token import TurnToken

if TYPE_CHECKING:
    from twinflow.dotnet._checkpoints import CheckpointManager


class WorkflowHostAgent(BaseWorkflowAgent):
    """Made by `Workflow.AsAIAgent`. It is run as any `agent_framework` agent is."""

    _gives_history = False

    def __init__(
        self,
        sessions: Sessions,
        manager: CheckpointManager | None,
        *,
        shows_errors: bool,
        shows_outputs: bool,
        **identity: str | None,
    ) -> None:
        super().__init__(sessions, **identity)
        self._manager, self._shows_errors, self._shows_outputs = manager, shows_errors, shows_outputs
        graph = sessions.engine.graph
        self._request_names = {"RequestPlanReview", *(node.id for node in graph.nodes.values() if node.port)}

    @property
    def workflow(self) -> Any:
        """Where AG-UI calls `cancel_pending_requests`."""
        return self

    async def cancel_pending_requests(self, request_ids: Iterable[str], **_: Any) -> None:
        """Give up on these requests, in whichever sessions they wait. A tool's approval counts as refused."""
        for request_id in request_ids:
            if found := await self._sessions.lookup.find(request_id, await self._store_for(None, None)):
                run = await self._sessions.run(*found, Command([Withdrawal(request_id)]), SilentEvents())
                if run.halt.failure is not None:
                    raise run.halt.failure.error

    async def _store_for(self, session_id: str | None, storage: CheckpointStorage | None) -> SessionStorage | None:
        if storage is not None:
            check_storage(storage)
            return session_storage(storage)
        return None if self._manager is None else self._manager._storage(session_id or "")

    def _inputs(self, call: AgentCall, earlier: list[Message], new: list[Message], *, is_first: bool) -> list[Any]:
        graph = self._sessions.engine.graph
        start = graph.nodes[graph.start].actor
        inputs = [[*earlier, *new] if is_first else new, TurnToken(emitEvents=True)]
        if start is not None and not all(map(start.accepts, inputs)):
            raise InvalidOperationException(
                f"The start executor {graph.start!r} must take list[Message] and TurnToken for the workflow to be an "
                "agent. Start with an agent, a ChatProtocolExecutor or a ChatForwardingExecutor."
            )
        return inputs

    def _answer(self, request: Request, value: Any) -> Any:
        return external_request(self._sessions.engine.graph, request).CreateResponse(value)

    def _data_of(self, request: Request) -> Any:
        return external_request(self._sessions.engine.graph, request).Data

    def _request_call(self, request: Request) -> Content:
        shown = external_request(self._sessions.engine.graph, request)
        return Content.from_function_call(request.id, shown.PortInfo.PortId, arguments={"data": shown.Data})

    def _as_output(self, event: Any) -> Output | None:
        return Output(event.ExecutorId, event.Data) if isinstance(event, WorkflowOutputEvent) else None

    def _show(self, source: str, value: Any, reply: Reply, call: AgentCall) -> list[AgentResponseUpdate]:
        if isinstance(value, AgentResponseUpdate):
            return reply.add_update(source, reply.placed(source, value))
        messages = value.messages if isinstance(value, AgentResponse) else value if isinstance(value, list) else [value]
        if not all(isinstance(item, Message) for item in messages):
            is_said = any(message.text == value for message in reply.messages())
            return [] if is_said else reply.add_value(source, value)
        if self._shows_outputs and not isinstance(value, AgentResponse):
            call.outputs += messages
            return reply.add_messages(source, messages) if call.stream else []
        return reply.add_messages(source, _not_yet_said(messages, reply.messages()))

    def _show_failure(self, error: Exception, reply: Reply, call: AgentCall) -> list[AgentResponseUpdate]:
        text = f"{type(error).__name__}: {error}" if self._shows_errors else "The workflow failed."
        text += f"\n{call.remark}" if call.remark else ""
        return reply.add_messages(None, [Message("assistant", [Content.from_error(message=text)])])

    def _response_of(self, reply: Reply, call: AgentCall) -> AgentResponse[Any]:
        if call.stream or not call.outputs:
            return reply.response()
        news = [m for m in reply.messages() if any(c.user_input_request or c.type == "error" for c in m.contents)]
        return reply.response([*call.outputs, *news])


def _not_yet_said(output: list[Message], said: list[Message]) -> list[Message]:
    """The end of an output that no agent has streamed, such as an aggregate or a manager's final answer."""
    texts, start = {message.text for message in said}, len(output)
    while start and (message := output[start - 1]).role == "assistant" and message.text not in texts:
        start -= 1
    return output[start:]
