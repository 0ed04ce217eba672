"""A run that advances only as its events are read.

Handing control to another task and back costs more than a superstep. So the reader steps the run's coroutine
itself, with the run's own task (the carrier) made current, through the hooks that asyncio documents under
"Extending asyncio". Only when a handler really suspends does the carrier take over, up to the next superstep.
"""

import asyncio
import weakref
from asyncio.tasks import _enter_task, _leave_task
from collections.abc import Awaitable, Coroutine
from contextvars import copy_context
from typing import Any

from twinflow._core.isolation import DONE, throw
from twinflow._local.feed import Feed, Signal

_PARKED = object()
_CARRIERS: set[asyncio.Task[None]] = set()
"""The loop holds tasks only weakly."""


class _Park:
    __await__: Any = (_PARKED,).__iter__


_PARK = _Park()


class PulledRun(Feed):
    def __init__(self) -> None:
        super().__init__(lockstep=True)
        self.has_reader = True
        self.error: BaseException | None = None
        self.reader: weakref.ref[Any] | None = None
        self._awaited: Any = _PARKED
        self._handed_over = Signal()
        self._carrier: asyncio.Task[None] | None = None
        self.was_stopped = False

    @property
    def has_started(self) -> bool:
        return self._carrier is not None

    def start(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._steps = coroutine.__await__()
        self._context = copy_context()
        self._loop = asyncio.get_running_loop()
        self._carrier = self._loop.create_task(self._carry())
        _CARRIERS.add(self._carrier)

    def before_step(self) -> Awaitable[None]:
        return _PARK

    def step_here(self) -> None:
        """Make the run go on in the reader's task, if it is parked."""
        carrier = self._carrier
        if self._awaited is _PARKED and carrier is not None and not self.was_stopped:
            loop = self._loop
            reader: Any = asyncio.current_task(loop)
            _leave_task(loop, reader)
            _enter_task(loop, carrier)
            try:
                self._step(None)
            finally:
                _leave_task(loop, carrier)
                _enter_task(loop, reader)
            if self._awaited is not _PARKED:
                self._handed_over.wake()

    def progress(self) -> Awaitable[None] | None:
        """Something to wait for, unless `step_here` can go on."""
        if self._awaited is DONE:
            return asyncio.sleep(0)  # The carrier has only to return.
        return None if self._awaited is _PARKED and not self.was_stopped else self.more()

    @property
    def has_ended(self) -> bool:
        return self._carrier is not None and self._carrier.done()

    def _step(self, error: BaseException | None) -> None:
        try:
            if error is None:
                awaited = self._context.run(next, self._steps, DONE)
            else:
                awaited = throw(self._steps, self._context, error)
        except BaseException as raised:
            self.error, awaited = raised, DONE
        if awaited is not _PARKED and asyncio.isfuture(awaited):
            # What a task does with a future that it is handed; until then, nobody else may await it.
            awaited._asyncio_future_blocking = False
        self._awaited = awaited

    async def _carry(self) -> None:
        try:
            while (awaited := self._awaited) is not DONE:
                error = await self._wait_for(awaited)
                if self._awaited is DONE or (awaited is _PARKED and error is None):
                    continue
                # A cancellation that found us parked belongs to what the reader has handed over since.
                if awaited is _PARKED and asyncio.isfuture(self._awaited) and self._awaited.cancel():
                    continue
                self._step(error)
                if self._awaited is _PARKED:
                    self.changed.wake()
        finally:
            _CARRIERS.discard(self._carrier)
            if not self._loop.is_closed():
                self.changed.wake()

    async def _wait_for(self, awaited: Any) -> BaseException | None:
        try:
            if awaited is _PARKED:
                await self._handed_over.wait()
            else:
                await (asyncio.sleep(0) if awaited is None else awaited)
        except GeneratorExit:
            raise
        except BaseException as error:
            return error
        return None

    def is_abandoned(self) -> bool:
        return self.was_stopped or (self.reader is not None and self.reader() is None)

    def stop_soon(self) -> None:
        """Safe in a finaliser, on any thread."""
        if self._carrier is not None and not (self.was_stopped or self._carrier.done() or self._loop.is_closed()):
            self.was_stopped = True
            self.has_reader = False
            self._loop.call_soon_threadsafe(self._carrier.cancel)

    async def stop(self) -> None:
        self.stop_soon()
        while self.has_started and not self.has_ended and not self._loop.is_closed():
            await self.changed.wait()
