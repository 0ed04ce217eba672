"""Wraps the public methods through which upstream's clients and agents reach a model.

Outside a turn, a wrapper only calls the original. This module runs while upstream is being imported, perhaps by
`_agents.upstream`, so it cannot take its names from there.
"""

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

from agent_framework import (
    BaseAgent,
    BaseChatClient,
    BaseEmbeddingClient,
    ChatMiddlewareLayer,
    FunctionInvocationLayer,
    ResponseStream,
)

from twinflow._agents.tokens.meter import Meter, model_of
from twinflow._agents.tokens.threads import follow_into_threads
from twinflow._core.usage import PAYER

_METERED_STREAMS: WeakSet[Any] = WeakSet()


@cache
def wrap_upstream() -> None:
    """Every reply to one of upstream's chat clients comes through `BaseChatClient.get_response`, below all its layers.

    The other methods have no such common end, so they are wrapped in each class that has its own.
    """
    _wrap(BaseChatClient, "get_response")
    for root in BaseChatClient, ChatMiddlewareLayer, FunctionInvocationLayer:
        _wrap_family(root, "get_response", but_in="agent_framework")
    _wrap_family(BaseAgent, "run", but_in="twinflow.")
    _wrap_family(BaseEmbeddingClient, "get_embeddings", but_in="agent_framework.")
    follow_into_threads()


def _leaves_it_to_client(run: object, agent: object) -> bool:
    """Whether this `run` has no tokens but its chat client's. What else it reports, as from a cache, was not spent."""
    is_upstreams = getattr(run, "__module__", "").startswith("agent_framework")
    return is_upstreams and isinstance(getattr(agent, "client", None), BaseChatClient)


def _wrap_family(root: Any, name: str, *, but_in: str) -> None:
    """Cover the subclasses that exist, and those to come. `but_in` starts the names of the modules to leave alone."""

    def cover(cls: Any) -> None:
        for owner in cls.__mro__:
            if not owner.__module__.startswith(but_in):
                _wrap(owner, name)
        for subclass in cls.__subclasses__():
            cover(subclass)

    own_hook = vars(root).get("__init_subclass__")

    def on_subclass(cls: Any, /, **keywords: Any) -> None:
        (super(root, cls).__init_subclass__ if own_hook is None else own_hook.__get__(None, cls))(**keywords)
        cover(cls)

    root.__init_subclass__ = classmethod(on_subclass)
    cover(root)


def _wrap(owner: type, name: str) -> None:
    method = vars(owner).get(name)
    if not inspect.isfunction(method) or hasattr(method, "_twinflow_is_metered"):
        return

    def metered(*args: Any, **keywords: Any) -> Any:
        if (payer := PAYER.get()) is None or not args or (name == "run" and _leaves_it_to_client(method, args[0])):
            return method(*args, **keywords)
        compacts = keywords.get("compaction_strategy") or getattr(args[0], "compaction_strategy", None)
        meter = Meter(
            payer, model_of(args[0], keywords.get("options")), has_helpers=owner is BaseChatClient and bool(compacts)
        )
        with meter:
            return _followed(method(*args, **keywords), meter)

    async def metered_coroutine(*args: Any, **keywords: Any) -> Any:
        return await metered(*args, **keywords)

    wrapper: Callable[..., Any] = metered_coroutine if inspect.iscoroutinefunction(method) else metered
    vars(wraps(method)(wrapper))["_twinflow_is_metered"] = True
    setattr(owner, name, wrapper)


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
