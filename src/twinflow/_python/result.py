"""What a run gives its caller: a result, or a stream."""

from __future__ import annotations

import weakref
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from typing import Any, Self

from twinflow._core.errors import WorkflowException
from twinflow._core.findings import Outcome
from twinflow._local.pulled import PulledRun
from twinflow._python.events import WorkflowEvent, WorkflowRunState


class WorkflowRunResult(list[WorkflowEvent[Any]]):
    """The events of a run. `outcome` tells a completed run from a waiting or a stalled one."""

    outcome: Outcome = "completed"
    session_id: str = ""
    checkpoint_id: str | None = None
    """The session's latest checkpoint."""

    def __init__(
        self, events: Iterable[WorkflowEvent[Any]] = (), status_events: list[WorkflowEvent[Any]] | None = None
    ) -> None:
        super().__init__(events)
        self._status_events = [] if status_events is None else status_events

    def get_outputs(self) -> list[Any]:
        return [event.data for event in self if event.type == "output"]

    def get_intermediate_outputs(self) -> list[Any]:
        return [event.data for event in self if event.type == "intermediate"]

    def get_request_info_events(self) -> list[WorkflowEvent[Any]]:
        return [event for event in self if event.type == "request_info"]

    def get_warnings(self) -> list[str]:
        """What was said of lost messages and stalled joins."""
        return [event.data for event in self if event.type == "warning"]

    def get_final_state(self) -> WorkflowRunState:
        if not self._status_events or self._status_events[-1].state is None:
            raise RuntimeError("This result holds no status event, so it has no final state.")
        return self._status_events[-1].state

    def status_timeline(self) -> list[WorkflowEvent[Any]]:
        return list(self._status_events)


class ResponseStream:
    """The events of a run, as they happen. A superstep starts only once those before it have been read.

    Closing the stream, or dropping it, cancels the run.
    """

    def __init__(self, run: Callable[[WorkflowRunResult, PulledRun], Coroutine[Any, Any, Any]]) -> None:
        self._run = run
        self._feed = PulledRun()
        self._result = WorkflowRunResult()
        self._is_closed = False

    def __aiter__(self) -> AsyncGenerator[WorkflowEvent[Any], None]:
        reader = self._read()
        # Once `break` drops the reader, the run gives way to any other that it would block.
        self._feed.reader = weakref.ref(reader)
        return reader

    async def _read(self) -> AsyncGenerator[WorkflowEvent[Any], None]:
        unread, step_here = self._feed.unread, self._feed.step_here
        while unread or await self._fill():
            while unread:
                yield unread.popleft()
            step_here()

    async def __anext__(self) -> WorkflowEvent[Any]:
        self._feed.reader = None
        if not self._feed.unread and not await self._fill():
            raise StopAsyncIteration
        event: WorkflowEvent[Any] = self._feed.unread.popleft()
        return event

    async def _fill(self) -> bool:
        feed = self._feed
        if self._is_closed:
            return False
        if not feed.has_started:
            feed.start(self._run(self._result, feed))
        while not feed.unread:
            if feed.has_ended:
                self._raise_failure()
                return False
            feed.step_here()
            if not feed.unread and (waiting := feed.progress()) is not None:
                try:
                    await waiting
                except CancelledError:
                    await self.aclose()
                    raise
        return True

    def _raise_failure(self) -> None:
        error = self._feed.error
        if isinstance(error, CancelledError) and self._feed.was_stopped:
            raise WorkflowException("This stream was left half read, and its run was cancelled to let another start.")
        if error is not None:
            raise error

    async def get_final_response(self) -> WorkflowRunResult:
        """Run to the end. The result holds the outputs, requests, warnings and statuses, and no other event."""
        self._feed.reader = None
        self._feed.unread.clear()
        while await self._fill():
            self._feed.unread.clear()
        return self._result

    async def aclose(self) -> None:
        """Cancel the run unless it has ended, and wait until it has."""
        self._is_closed = True
        if not self._feed.has_started:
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
