"""Has upstream's clients and agents report their tokens. Only its base classes are changed, and none of a user's.

Outside a turn, each gives just what it would have. This module runs while upstream is being imported, perhaps by
`_agents.upstream`, so it cannot take its names from there.
"""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import cache, lru_cache, wraps
from types import FunctionType, MethodType
from typing import Any
from weakref import WeakSet

from agent_framework import BaseAgent, BaseChatClient, BaseEmbeddingClient, RawAgent, ResponseStream

from twinflow._agents.tokens.meter import Meter, model_of
from twinflow._agents.tokens.repeats import may_cache
from twinflow._agents.tokens.threads import follow_into_pools, in_place_of
from twinflow._core.usage import PAYER

_METERED_STREAMS: WeakSet[Any] = WeakSet()


@cache
def wrap_upstream() -> None:
    """`BaseChatClient.get_response` is below all of a client's layers, so a reply from middleware never reaches it."""
    plain: Any = BaseChatClient.get_response
    plain_run: Any = RawAgent.run

    @in_place_of(BaseChatClient, "get_response")
    def get_response(self: Any, *args: Any, **keywords: Any) -> Any:
        if (payer := PAYER.get()) is None:
            return plain(self, *args, **keywords)
        meter = Meter(
            payer,
            model_of(self, keywords.get("options")),
            has_helpers=bool(keywords.get("compaction_strategy") or getattr(self, "compaction_strategy", None)),
            may_cache=any(may_cache(self, name) for name in BaseChatClient.__abstractmethods__),
        )
        with meter:
            return _followed(plain(self, *args, **keywords), meter)

    @in_place_of(RawAgent, "run")
    def run(self: Any, *args: Any, **keywords: Any) -> Any:
        if isinstance(getattr(self, "client", None), BaseChatClient):
            return plain_run(self, *args, **keywords)
        return _call(plain_run, "run", self, args, keywords)

    _meter_in_turns(BaseAgent, "run")
    _meter_in_turns(BaseEmbeddingClient, "get_embeddings")
    RawAgent.__getattribute__ = object.__getattribute__  # type: ignore[method-assign]  # It has the wrapper above.
    follow_into_pools()


def _meter_in_turns(root: Any, method: str) -> None:
    """Each subclass writes this method whole, so code in a turn that looks it up is given it with a meter."""

    def look_up(self: Any, name: str) -> Any:
        found = super(root, self).__getattribute__(name)
        if name != method or PAYER.get() is None or type(found) is not MethodType:
            return found
        function = found.__func__
        if type(function) is not FunctionType or str(function.__module__).startswith("twinflow."):
            return found
        return MethodType(_with_meter(function, method), found.__self__)

    root.__getattribute__ = look_up


@lru_cache(maxsize=256)
def _with_meter(function: Callable[..., Any], method: str) -> Callable[..., Any]:
    def plain(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return _call(function, method, self, args, keywords)

    async def coroutine(self: Any, /, *args: Any, **keywords: Any) -> Any:
        return await _call(function, method, self, args, keywords)

    return wraps(function)(coroutine if inspect.iscoroutinefunction(function) else plain)


def _call(function: Callable[..., Any], method: str, source: object, args: Any, keywords: Any) -> Any:
    if (payer := PAYER.get()) is None:
        return function(source, *args, **keywords)
    meter = Meter(payer, model_of(source, keywords.get("options")), may_cache=may_cache(source, method))
    with meter:
        return _followed(function(source, *args, **keywords), meter)


def _followed(result: Any, meter: Meter) -> Any:
    """The result of a call, in whichever form, made to show the meter what the model reports."""
    if isinstance(result, ResponseStream):
        if result not in _METERED_STREAMS:  # Or it is an inner call's, which has been handed on as it is.
            _METERED_STREAMS.add(result)
            result.with_pull_context_manager(lambda: meter)
            result.with_transform_hook(meter.read_update).with_result_hook(meter.read_response)
        return result
    if inspect.isasyncgen(result):
        return _each_update(result, meter)
    if inspect.isawaitable(result) and not hasattr(result, "__aiter__"):
        return _awaited(result, meter)
    meter.read_response(result)
    return result


async def _awaited(pending: Awaitable[Any], meter: Meter) -> Any:
    with meter:
        return _followed(await pending, meter)


async def _each_update(updates: AsyncGenerator[Any, Any], meter: Meter) -> AsyncGenerator[Any, None]:
    async with aclosing(updates):
        while True:
            try:
                with meter:
                    update = await anext(updates)
            except StopAsyncIteration:
                return
            meter.read_update(update)
            yield update
