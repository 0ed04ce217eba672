"""What a run gives its caller: a result, or a stream."""

from __future__ import annotations

import weakref
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from functools import partial
from types import GenericAlias
from typing import Any, Self

from twinflow._core.errors import WorkflowException
from twinflow._core.findings import Outcome
from twinflow._core.usage import TokenUsage
from twinflow._local.feed import Feed
from twinflow._python.events import WorkflowEvent, WorkflowRunState


class WorkflowRunResult(list[WorkflowEvent[Any]]):
    """The events of a run. `outcome` tells a completed run from a waiting or a stalled one."""

    outcome: Outcome = "completed"
    session_id: str = ""
    checkpoint_id: str | None = None
    """The session's latest checkpoint."""
    error: Exception | None = None
    """What a run of `sweep` failed with. Any other call raises it."""
    usage = TokenUsage()
    """The tokens of this run."""
    session_usage = TokenUsage()
    """The tokens of all the session's runs so far, those that failed included."""

    def __init__(
        self, events: Iterable[WorkflowEvent[Any]] = (), status_events: list[WorkflowEvent[Any]] | None = None
    ) -> None:
        super().__init__(events)
        self._status_events = [] if status_events is None else status_events

    def get_outputs(self) -> list[Any]:
        """What the output executors yielded, in order."""
        return [event.data for event in self if event.type == "output"]

    def get_intermediate_outputs(self) -> list[Any]:
        """What the intermediate executors yielded, in order."""
        return [event.data for event in self if event.type == "intermediate"]

    def get_request_info_events(self) -> list[WorkflowEvent[Any]]:
        """The requests that this run made. Answer them with `run(responses={event.request_id: answer})`."""
        return [event for event in self if event.type == "request_info"]

    def get_warnings(self) -> list[str]:
        """What was said of lost messages and stalled joins."""
        return [event.data for event in self if event.type == "warning"]

    def get_final_state(self) -> WorkflowRunState:
        """The state that the run ended in.

        Raises:
            RuntimeError: The result was made by hand, with no status events.
        """
        if not self._status_events or self._status_events[-1].state is None:
            raise RuntimeError("This result holds no status event, so it has no final state.")
        return self._status_events[-1].state

    def status_timeline(self) -> list[WorkflowEvent[Any]]:
        """The run's `status` events, in order."""
        return list(self._status_events)


class ResponseStream:
    """The events of a run, as they happen. After an output, a request or a checkpoint, the run waits until it is read.

    Closing the stream, or dropping it, cancels the run.
    """

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, run: Callable[[WorkflowRunResult, Feed], Coroutine[Any, Any, Any]], *, is_stored: bool) -> None:
        self._feed = Feed("news")
        self._result = WorkflowRunResult()
        self._run = partial(run, self._result, self._feed)
        self._is_stored = is_stored
        self._has_started = self._is_closed = False

    def __aiter__(self) -> AsyncGenerator[WorkflowEvent[Any], None]:
        reader = self._read()
        # Once `break` drops the reader, the run gives way to any other. One in another process cannot ask it to.
        self._feed.reader = weakref.ref(reader, self._feed.stop_if_still_left if self._is_stored else None)
        return reader

    async def _read(self) -> AsyncGenerator[WorkflowEvent[Any], None]:
        unread = self._feed.unread
        while await self._fill():
            while unread:
                yield unread.popleft()

    async def __anext__(self) -> WorkflowEvent[Any]:
        self._feed.reader = None
        if not await self._fill():
            raise StopAsyncIteration
        event: WorkflowEvent[Any] = self._feed.unread.popleft()
        return event

    async def _fill(self) -> bool:
        feed = self._feed
        if self._is_closed:
            return False
        if feed.was_stopped:
            await feed.stop()
            if isinstance(feed.error, CancelledError):
                # The session owes what was not read, and the run that resumes it tells of that again.
                unread = feed.unseen()
                self._result[:] = [event for event in self._result if id(event) not in unread]
                feed.unread.clear()
                if not self._is_stored:
                    raise WorkflowException("This stream was left half read, and its run was cancelled for another.")
                self._has_started = False
        if not self._has_started:
            self._has_started = feed.has_reader = True
            feed.start(self._run)
        while not feed.unread:
            if not feed.is_running:
                if feed.error is not None:
                    raise feed.error
                return False
            try:
                await feed.more()
            except CancelledError:
                await self.aclose()
                raise
        return True

    async def get_final_response(self) -> WorkflowRunResult:
        """Run to the end. The result holds the outputs, requests, warnings and statuses, and no other event."""
        self._feed.reader = None
        while await self._fill():
            self._feed.skip_unread()
        return self._result

    async def aclose(self) -> None:
        """Cancel the run unless it has ended, and wait until it has."""
        self._is_closed = True
        if not self._has_started or self._feed.is_running:
            self._result.outcome = "cancelled"
        await self._feed.stop()
        self._feed.unread.clear()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __del__(self) -> None:
        self._feed.stop_soon()
