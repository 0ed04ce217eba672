"""A functional workflow as an agent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.incoming import as_input, is_chat
from twinflow._agents.upstream import AgentSession, Content, Message
from twinflow._core.messages import Request
from twinflow._local.invocation import Invocation
from twinflow._python.events import WorkflowEvent
from twinflow._python.functional.runner import checked_answer
from twinflow._python.sink import request_event
from twinflow._python.workflow_agent import WorkflowAgent

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage


class FunctionalWorkflowAgent(WorkflowAgent):
    """A functional workflow as an `agent_framework` agent. `FunctionalWorkflow.as_agent` makes one.

    The function gets whatever `run` is given, and a list of messages comes with the conversation before it. A request
    is an approval request for the function `request_info`. Answer it with `run(responses=...)`, with a function
    result, or with the approval's own response if it asks for a `bool`.

    Args:
        workflow: The built workflow.
        name: The agent's name, and by default the workflow's.
        description: What the agent does, and by default the workflow's description.
        context_providers: Their hooks run around each call.
        **kwargs: The other arguments of `WorkflowAgent`.
    """

    def __init__(
        self,
        workflow: Any,
        *,
        name: str | None = None,
        description: str | None = None,
        context_providers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        name, description = name or workflow.name, workflow.description if description is None else description
        kwargs.setdefault("id", f"FunctionalWorkflowAgent_{name}")
        super().__init__(workflow, name=name, description=description, context_providers=context_providers, **kwargs)
        self._pending: dict[str, WorkflowEvent[Any]] = {}

    @property
    def pending_requests(self) -> dict[str, WorkflowEvent[Any]]:
        """By id, the requests of the latest call that had no `session`. A session's requests are in its replies."""
        return self._pending

    def run(  # type: ignore[override]
        self,
        messages: Any = None,
        *,
        stream: bool = False,
        session: AgentSession | None = None,
        responses: Mapping[str, Any] | None = None,
        checkpoint_id: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        **kwargs: Any,
    ) -> Any:
        """Run the function, or answer its requests. It is `WorkflowAgent.run`, but for these arguments.

        Args:
            messages: The function's argument, of any type.
            responses: Answers by request id.
            **kwargs: For the function, as `RunContext.run_kwargs`.
        """
        if self._outer is not None:
            kwargs.pop("middleware", None)  # The outer workflow's own, for a chat client that this agent lacks.
        call = AgentCall(messages, stream, session, checkpoint_id, checkpoint_storage, kwargs, responses or {})
        return self._start(call)

    def _messages_in(self, given: Any) -> list[Message]:
        return as_input(given) if is_chat(given) else []

    def _inputs(self, call: AgentCall, earlier: list[Message], new: list[Message], *, is_first: bool) -> list[Any]:
        if call.given is None:
            raise ValueError("Pass run() a message, responses or a checkpoint_id.")
        is_conversation = isinstance(call.given, list) and any(isinstance(item, Message) for item in call.given)
        return [[*earlier, *new] if is_conversation else call.given]

    def _answer(self, request: Request, value: Any) -> Any:
        return checked_answer(request, value)

    def _request_call(self, request: Request) -> Content:
        if self._outer is not None:  # An outer workflow would take only yes or no for an approval.
            return super()._request_call(request)
        arguments = {"request_id": request.id, "data": to_jsonable_python(request.data, fallback=str)}
        call = Content.from_function_call(request.id, self.REQUEST_INFO_FUNCTION_NAME, arguments=arguments)
        return Content.from_function_approval_request(
            request.id, call, additional_properties={"request_id": request.id}
        )

    def _note_halt(self, invocation: Invocation) -> None:
        super()._note_halt(invocation)
        if not invocation.live.is_named:
            self._pending = {key: request_event(request) for key, request in invocation.session.requests.items()}
