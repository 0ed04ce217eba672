"""Counts the tokens of one call of an agent's `run`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from twinflow._agents import AgentLike
from twinflow._agents.upstream import AgentResponse, ChatContext, ChatMiddleware, ChatResponse, Message
from twinflow._core.call import Call
from twinflow._core.usage import Counts, summed

_COUNTING = "twinflow_counting"


class Listener(Protocol):
    """Hears of the agents in one session of a workflow that is itself run as an agent."""

    session_id: str
    outer: Meter | None
    """Set if that agent is a step of another workflow, whose tokens these then are."""

    def spent(self, counts: Counts) -> None: ...

    def replied(self, response: AgentResponse[Any]) -> None: ...


LISTENER: ContextVar[Listener | None] = ContextVar("twinflow.agent_listener", default=None)
CURRENT_METER: ContextVar[Meter | None] = ContextVar("twinflow.meter", default=None)


class Meter(ChatMiddleware):
    """It counts each reply of the model as it comes, since an agent that fails later on gives no response to count.

    `inner_id` names the executor of an inner workflow that the tokens belong to.
    """

    def __init__(self, agent: AgentLike | None, call: Call, inner_id: str | None = None) -> None:
        self.call = call
        self._agent = agent
        self._inner_id = inner_id
        self._counted: Counts = {}
        self.last_prompt: Sequence[Message] = ()
        listener = LISTENER.get()
        self.listener = listener if listener is not None and listener.session_id == call.stage.session_id else None

    def __enter__(self) -> None:
        """Meanwhile, `TokenCounter` counts for this meter's executor."""
        self._token = CURRENT_METER.set(self)

    def __exit__(self, *_: object) -> None:
        CURRENT_METER.reset(self._token)

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        def count(response: ChatResponse[Any]) -> ChatResponse[Any]:
            model = response.model or (context.options or {}).get("model") or getattr(context.client, "model", None)
            self.spend(model, counts_of(response.usage_details))
            return response

        self.last_prompt = context.messages
        # An agent with a `TokenCounter` of its own may be a step too, and then two meters see each reply.
        if _COUNTING in context.metadata:
            await call_next()
            return
        if context.stream:
            context.stream_result_hooks.append(count)
        context.metadata[_COUNTING] = True
        try:
            await call_next()
        finally:
            del context.metadata[_COUNTING]
        if isinstance(context.result, ChatResponse):
            count(context.result)

    def finish(self, response: AgentResponse[Any]) -> None:
        """Count what the middleware did not see, which is everything if the agent or its client takes none."""
        if response.usage_details == self._counted:
            return
        rest = {name: count - self._counted.get(name, 0) for name, count in counts_of(response.usage_details).items()}
        self.spend(getattr(response, "model", None), {name: count for name, count in rest.items() if count > 0})

    def spend(self, model: str | None, counts: Counts, inner_id: str | None = None) -> None:
        if not counts:
            return
        self._counted = summed(self._counted, counts)
        options = getattr(self._agent, "default_options", None) or {}
        model = model or options.get("model") or getattr(getattr(self._agent, "client", None), "model", None)
        stage, turn = self.call.stage, self.call.turn
        executor_id = "/".join(filter(None, [turn.executor_id, inner_id or self._inner_id]))
        if self.listener is not None:
            self.listener.spent(counts)
        if self.listener is not None and self.listener.outer is not None:
            self.listener.outer.spend(str(model or "unknown"), counts, "/".join([*stage.path, executor_id]))
        else:
            stage.spend(turn, executor_id, str(model or "unknown"), counts)


class TokenCounter(ChatMiddleware):
    """Middleware that adds an agent's tokens to a run's totals, for an agent that is not itself a step.

    Args:
        context: The context of the handler or `@workflow` function that calls the agent. Leave it out for an agent
            that is a tool of another: its tokens then go to whichever step is using the tool.

    Example:
        ```python
        reply = await agent.run(text, middleware=[TokenCounter(ctx)])
        helper = Agent(client, name="helper", middleware=[TokenCounter()]).as_tool()
        ```
    """

    def __init__(self, context: Any = None) -> None:
        self._call: Call | None = None if context is None else context._call

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        """Count one reply of the model. Upstream's client calls this."""
        current = CURRENT_METER.get()
        if self._call is not None:
            await Meter(None, self._call).process(context, call_next)
        elif current is not None:
            await current.process(context, call_next)
        else:
            await call_next()


def counts_of(details: Mapping[str, Any] | None) -> Counts:
    return {name: count for name, count in (details or {}).items() if type(count) is int}
