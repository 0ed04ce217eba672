"""The engine's events that a reply is made of, and a way to read them as they come."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any

from attrs import frozen

from twinflow._agents.upstream import Message
from twinflow._core.events import SilentEvents
from twinflow._core.graph import Designation
from twinflow._core.messages import Request
from twinflow._local.feed import Feed


@frozen
class Output:
    executor_id: str
    value: Any


@frozen
class TurnStart:
    executor_id: str


@frozen
class Recital:
    """What an earlier attempt at the call said, or one of its outputs that those words stand for."""

    words: list[Message]
    unread: Output | None = None


class Events(SilentEvents):
    """Passes on `Output`s, `TurnStart`s, `Request`s and the events that handlers make themselves."""

    emit: Callable[[Any], None]

    def invoked(self, executor_id: str, value: Any) -> None:
        self.emit(TurnStart(executor_id))

    def output(self, executor_id: str, value: Any, designation: Designation) -> object:
        self.emit(event := Output(executor_id, value))
        return event

    def requested(self, request: Request) -> object:
        self.emit(request)
        return request


async def events_of(
    run: Callable[[Events, Feed | None], Coroutine[Any, Any, None]], *, stream: bool
) -> AsyncGenerator[Any, None]:
    """The events of a run, and then what it raised. Closing this cancels the run."""
    sink = Events()
    if not stream:
        events: list[Any] = []
        sink.emit = events.append
        try:
            await run(sink, None)
        except Exception:
            for event in events:
                yield event
            raise
        for event in events:
            yield event
        return
    feed = Feed("news")
    feed.attach(sink)
    feed.has_reader = True
    feed.start(lambda: run(sink, feed))
    try:
        while feed.unread or feed.is_running:
            if not feed.unread:
                await feed.more()
            elif isinstance(feed.unread[0], Request):  # A reader may leave here, and answer it.
                yield feed.unread.popleft()
            else:  # It may make several updates, so it is read only once the reader comes back for more.
                yield feed.unread[0]
                feed.unread.popleft()
    finally:
        await feed.stop()
    if feed.error is not None:
        raise feed.error
