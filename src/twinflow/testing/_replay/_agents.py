"""Has agents give their recorded replies, so that no model is called and no tool runs."""

import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from twinflow._agents import is_agent
from twinflow.testing._typing import plain
from twinflow.traces._values._replies import RecordedReply

Speaker = Callable[[Any, list[Any], dict[str, Any]], RecordedReply]
"""Given an agent, the messages for it and the call's other arguments, says what it replies."""

_SPEAKER: ContextVar[Speaker | None] = ContextVar("twinflow.replay.speaker", default=None)


class AgentInterceptor:
    """Wraps `run` in agents' classes while any replay lasts. Only a call from inside a replay is diverted.

    It is done to the classes because a handler may hold its agent anywhere, or make it on the spot.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._originals: dict[Any, Any] = {}
        self._replays = 0

    @contextmanager
    def speaking(self, speaker: Speaker) -> Iterator[None]:
        with self._lock:
            self._replays += 1
        token = _SPEAKER.set(speaker)
        try:
            self._cover_framework()
            yield
        finally:
            _SPEAKER.reset(token)
            with self._lock:
                self._replays -= 1
                while self._originals and not self._replays:
                    cls, run = self._originals.popitem()
                    cls.run = run

    def _cover_framework(self) -> None:
        # Imported now if it is installed, since a handler that imports it late would find its classes uncovered.
        if find_spec("agent_framework"):
            self._cover(_family(import_module("agent_framework").BaseAgent))

    def cover_fields_of(self, executor: object) -> None:
        """An agent need not derive from any class of `agent_framework`."""
        self._cover(type(value) for value in getattr(executor, "__dict__", {}).values() if is_agent(value))

    def _cover(self, classes: Iterable[Any]) -> None:
        for cls in classes:
            owner: Any = next((base for base in cls.__mro__ if "run" in vars(base)), None)
            with self._lock:
                if owner and owner not in self._originals and inspect.isfunction(run := vars(owner)["run"]):
                    self._originals[owner], owner.run = run, _diverted(run)


AGENT_INTERCEPTOR = AgentInterceptor()


def _family(cls: Any) -> Iterator[type]:
    for subclass in cls.__subclasses__():
        yield subclass
        yield from _family(subclass)


def _diverted(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def run(agent: Any, *given: Any, **keywords: Any) -> Any:
        if (speaker := _SPEAKER.get()) is None:
            return original(agent, *given, **keywords)
        prompt = given[0] if given else keywords.get("messages")
        messages = list(prompt) if isinstance(prompt, list | tuple) else [prompt] if prompt else []
        reply = speaker(agent, messages, keywords)
        options = {**(getattr(agent, "default_options", None) or {}), **(keywords.get("options") or {})}
        return (_stream if keywords.get("stream") else _respond)(plain(reply.messages), options.get("response_format"))

    return run


async def _respond(messages: list[Any], response_format: Any) -> Any:
    from twinflow._agents.upstream import AgentResponse

    return AgentResponse(messages=messages, response_format=response_format)


def _stream(messages: list[Any], response_format: Any) -> Any:
    from agent_framework import AgentResponse, AgentResponseUpdate, ResponseStream

    async def updates() -> AsyncIterator[AgentResponseUpdate]:
        for message in messages:
            yield AgentResponseUpdate(contents=message.contents, role=message.role, author_name=message.author_name)

    return ResponseStream(
        updates(), finalizer=lambda _: AgentResponse(messages=messages, response_format=response_format)
    )
