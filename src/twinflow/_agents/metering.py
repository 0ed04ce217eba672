"""Counts the tokens of one call of an agent's `run`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from twinflow._agents import AgentLike
from twinflow._agents.upstream import AgentResponse, ChatContext, ChatMiddleware, ChatResponse
from twinflow._core.call import Call
from twinflow._core.usage import Counts, summed


class Meter(ChatMiddleware):
    """It counts each reply of the model as it comes, since an agent that fails later on gives no response to count."""

    def __init__(self, agent: AgentLike, call: Call) -> None:
        self._agent = agent
        self._call = call
        self._counted: Counts = {}

    async def process(self, context: ChatContext, call_next: Callable[[], Awaitable[None]]) -> None:
        def count(response: ChatResponse[Any]) -> ChatResponse[Any]:
            self._spend(response.model or (context.options or {}).get("model"), _counts(response.usage_details))
            return response

        if context.stream:
            context.stream_result_hooks.append(count)
        await call_next()
        if isinstance(context.result, ChatResponse):
            count(context.result)

    def finish(self, response: AgentResponse[Any]) -> None:
        """Count what the middleware did not see, which is everything if the agent or its client takes none."""
        rest = {name: count - self._counted.get(name, 0) for name, count in _counts(response.usage_details).items()}
        self._spend(getattr(response, "model", None), {name: count for name, count in rest.items() if count > 0})

    def _spend(self, model: str | None, counts: Counts) -> None:
        if counts:
            self._counted = summed(self._counted, counts)
            options = getattr(self._agent, "default_options", None) or {}
            model = model or options.get("model") or getattr(getattr(self._agent, "client", None), "model", None)
            turn = self._call.turn
            self._call.stage.spend(turn, turn.executor_id, str(model or "unknown"), counts)


def _counts(details: Mapping[str, Any] | None) -> Counts:
    return {name: count for name, count in (details or {}).items() if type(count) is int}
