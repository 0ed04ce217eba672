"""A workflow of the Python API as an agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from twinflow._agents.as_agent.agent import BaseWorkflowAgent
from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.events import Output
from twinflow._agents.as_agent.reply import Reply
from twinflow._agents.upstream import AgentInvalidRequestException, AgentResponse, AgentResponseUpdate, Content, Message
from twinflow._core.annotations import is_compatible
from twinflow._core.messages import Request
from twinflow._local.coercion import checked_response
from twinflow._local.ids import new_hex_id
from twinflow._local.invocation import Invocation
from twinflow._python.events import WorkflowEvent, WorkflowRunState
from twinflow._python.runnable import Runnable
from twinflow._python.sink import request_event

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage, SessionStorage

_STATES = {"waiting": WorkflowRunState.IDLE_WITH_PENDING_REQUESTS, "failed": WorkflowRunState.FAILED}


class WorkflowAgent(BaseWorkflowAgent):
    """A workflow as an `agent_framework` agent. `Workflow.as_agent` makes one.

    Each `AgentSession` is a session of the workflow, so one agent serves any number of users. The start executor gets
    the conversation so far and the new messages, and the workflow's agents pass over what they have heard. The reply
    holds the assistant's messages among the outputs, and any other output as text. A tool's approval is in it as it
    is, and any other request as a call of the function `request_info`.

    Args:
        workflow: Its start executor must take `list[Message]`.
        id: The agent's id. Random by default.
        name: The agent's name.
        description: What the agent does.
        context_providers: Their hooks run around each call, and their messages go to the workflow.
        **kwargs: For upstream's `BaseAgent`.

    Raises:
        ValueError: The start executor does not take `list[Message]`.
    """

    _request_names = ("request_info",)

    @dataclass
    class RequestInfoFunctionArgs:
        """The arguments of a `request_info` call."""

        request_id: str
        request_event: WorkflowEvent[Any]

        def to_dict(self) -> dict[str, Any]:
            """The arguments as the call holds them."""
            return {"request_id": self.request_id, "request_event": self.request_event.to_dict()}

        @classmethod
        def from_dict(
            cls, payload: Mapping[str, Any], *, allowed_types: Mapping[str, type[Any]] | None = None
        ) -> WorkflowAgent.RequestInfoFunctionArgs:
            """Read a call's arguments. `allowed_types` is as for `WorkflowEvent.from_dict`.

            Raises:
                ValueError: The id or the event is missing.
            """
            if not payload.get("request_id") or "request_event" not in payload:
                raise ValueError("The arguments of a request_info call need a request_id and a request_event.")
            event = WorkflowEvent.from_dict(payload["request_event"], allowed_types=allowed_types)
            return cls(payload["request_id"], event)

    def __init__(
        self,
        workflow: Any,
        *,
        id: str | None = None,
        name: str | None = None,
        description: str | None = None,
        context_providers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not hasattr(workflow, "_runner") or not hasattr(workflow, "_engine"):
            raise TypeError(f"WorkflowAgent takes the result of twinflow's WorkflowBuilder.build(), not {workflow!r}.")
        if not any(taken is Any or is_compatible(list[Message], taken) for taken in workflow.input_types):
            raise ValueError(
                f"The start executor {workflow.start_executor_id!r} cannot handle list[Message], which is what an "
                "agent is given. Add a handler for that type."
            )
        super().__init__(
            workflow._runner.sessions,
            id=id or f"WorkflowAgent_{new_hex_id()[:8]}",
            name=name,
            description=description,
            context_providers=context_providers,
            **kwargs,
        )
        self._wrapped: Runnable = workflow

    @property
    def workflow(self) -> Any:
        """The workflow that it runs."""
        return self._wrapped

    async def _store_for(self, session_id: str | None, storage: CheckpointStorage | None) -> SessionStorage | None:
        runner, call = self._wrapped._runner, self._wrapped._call(storage)
        return runner.store_of(call) if session_id is None else await runner.store_of_session(call, session_id)

    def _inputs(self, call: AgentCall, earlier: list[Message], new: list[Message], *, is_first: bool) -> list[Any]:
        return [[*earlier, *new]]

    def _answer(self, request: Request, value: Any) -> Any:
        return checked_response(request.id, request.response_type, value)

    def _request_call(self, request: Request) -> Content:
        arguments = self.RequestInfoFunctionArgs(request.id, request_event(request)).to_dict()
        return Content.from_function_call(request.id, self.REQUEST_INFO_FUNCTION_NAME, arguments=arguments)

    def _as_output(self, event: Any) -> Output | None:
        return Output(event.executor_id, event.data) if event.type == "data" else None

    def _show(self, source: str, value: Any, reply: Reply, call: AgentCall) -> list[AgentResponseUpdate]:
        if isinstance(value, AgentResponseUpdate):
            if not (call.stream or call.resumes):
                raise AgentInvalidRequestException(
                    f"Executor {source!r} yielded an AgentResponseUpdate, but the run is not streamed. "
                    "Yield an AgentResponse unless ctx.is_streaming()."
                )
            update = reply.placed(source, value)
            role = reply.role_of(source, update)
            if _is_shown(role, update.contents):
                return reply.add_update(source, update)
            if role == "assistant":
                reply.withhold(source, update)
            return []
        if isinstance(value, AgentResponse):
            return reply.add_response(source, value, _shown(value.messages))
        messages = value if isinstance(value, list) else [value]
        if all(isinstance(item, Message) for item in messages):
            return reply.add_messages(source, _shown(messages))
        return reply.add_value(source, value)

    def _note_halt(self, invocation: Invocation) -> None:
        if self._outer is None:
            runner = self._wrapped._runner
            runner.status = _STATES.get(invocation.halt.outcome, WorkflowRunState.IDLE)
            runner.last_checkpoint_id = invocation.checkpoint_id or runner.last_checkpoint_id


def _shown(messages: list[Message]) -> list[Message]:
    return [message for message in messages if _is_shown(message.role, message.contents)]


def _is_shown(role: str, contents: Sequence[Content]) -> bool:
    """A tool's result is no assistant's message, and a call must not reach the caller's history without it."""
    calls = (content for content in contents if content.type in ("function_call", "function_approval_response"))
    return role == "assistant" and all(getattr(content, "informational_only", False) for content in calls)
