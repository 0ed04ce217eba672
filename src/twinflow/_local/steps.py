"""Recorded steps: side effects whose results are kept on their turn, so that playing it again does not repeat them.

A step is known by its *lane*, its name and its place among that lane's steps of the name. A lane is code that runs in
order: the handler itself, or the function of an outer step. Where a turn may be played again, `matching`
allows for another order, and for the tasks that a lane starts.
"""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from inspect import isawaitable, iscoroutinefunction
from typing import Any, NamedTuple

from twinflow._core.call import Call
from twinflow._core.copying import Snapshot
from twinflow._core.errors import WorkflowCheckpointException, WorkflowException
from twinflow._core.raised import describe_error, revive_error
from twinflow._core.session import Session
from twinflow._core.turn import Turn, left_in
from twinflow._core.wire import Codec
from twinflow._local.matching import Matcher
from twinflow._local.matching.notes import NOTE


class _Running(NamedTuple):
    call: Call
    key: str
    task: object


_RUNNING: ContextVar[_Running] = ContextVar("twinflow.running_step")


def current_step_key() -> str:
    """Inside a step's function: 32 hex digits that are the same each time this step is run, and for no other.

    A process that dies after a step's effect and before its record runs the step again. Pass this key to the service
    that you call, as an idempotency key, and that does no harm.

    Raises:
        WorkflowException: No step is running.
    """
    if (running := _RUNNING.get(None)) is None:
        raise WorkflowException("There is a step key only inside a function that ctx.step is running.")
    stage, turn = running.call.stage, running.call.turn
    identity = json.dumps([stage.session_id, stage.work_key(), turn.step, turn.executor_id, running.key])
    return hashlib.sha256(identity.encode()).hexdigest()[:32]


def run_step(
    call: Call,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    threaded: bool,
    by_name: bool = False,
) -> Coroutine[Any, Any, Any]:
    """The step gets its key now, and not when it is awaited, so that steps which overlap keep their order.

    With `by_name`, the name alone tells it from the message's other steps, whichever task runs it.
    """
    if not isinstance(name, str) or not callable(function):
        raise TypeError(f'A step takes a name, a function and its arguments, as in ("pay", pay, 5), not {function!r}.')
    call.check_open("run a step")
    steps = call.steps = call.steps or Steps(call)
    lane, is_in_order = (f"{steps.message}\0name {name}", True) if by_name else steps.lane()
    threaded = threaded and not iscoroutinefunction(function)
    if by_name or not (call.stage.is_resumable or call.stage.is_saved):
        key, is_noted_first = steps.next_key(lane if is_in_order else f"{lane}task", name), False
    else:
        steps.matcher = steps.matcher or Matcher(call, steps.records, steps.inherited)
        key, is_noted_first = steps.matcher.find(lane, is_in_order, name, function, args, kwargs)
    lane = lane if is_in_order else f"{lane}task {id(asyncio.current_task())}"
    return steps.run(lane, key, name, lambda: function(*args, **kwargs), threaded, is_noted_first)


class _Raised(list[Any]):
    """The record of a step that raised: None and the error's description. Its own process has the `error` too."""

    error: Exception


class Steps:
    """Those of one attempt at one message."""

    def __init__(self, call: Call) -> None:
        self._call = call
        call.stage.note_step()
        self.records = call.turn.steps = {} if call.turn.steps is None else call.turn.steps
        self.message = call.number if call.message.answers is None else call.message.answers.id
        left = left_in(call.turn)
        self.inherited = {key for key in left if key + NOTE in left and key.startswith(f"{self.message}\0")}
        """The steps of an answer that this one replaces. Only a call with the same arguments is one of those."""
        for key in self.inherited:
            self.records.setdefault(key + NOTE, left[key + NOTE])
            self.records.setdefault(key, left[key])
        self._counts: Counter[tuple[str, str]] = Counter()
        self.matcher: Matcher | None = None
        self._apart: list[Future[Any]] = []
        self._errors: dict[str, Exception] = {}
        self._caught: dict[str, list[str]] = {}
        """By lane, the keys of the steps that raised since it last recorded one."""

    def lane(self) -> tuple[str, bool]:
        """That of the running code, and whether this is the lane itself and not a task that it has started."""
        call, outer = self._call, _RUNNING.get(None)
        if outer is not None and outer.call is call:
            return outer.key, outer.task is asyncio.current_task()
        return f"{self.message}\0", call.stage.is_turns_task(call.turn)

    @property
    def is_running(self) -> bool:
        """Whether one of them is going on in a thread or another task."""
        return not all(each.done() for each in self._apart)

    def check_matched(self) -> None:
        """A handler that has caught the matcher's refusal must neither go on nor finish."""
        if self.matcher is not None and self.matcher.refusal is not None:
            raise self.matcher.refusal

    def next_key(self, lane: str, name: str) -> str:
        self._counts[lane, name] += 1
        return f"{lane}\0{name}\0{self._counts[lane, name]}"

    async def run(
        self, lane: str, key: str, name: str, function: Callable[[], Any], threaded: bool, is_noted_first: bool = False
    ) -> Any:
        stage, records = self._call.stage, self.records
        if is_noted_first and stage.is_saved:
            await stage.record_step(self._call.turn, key + NOTE)
        self.check_matched()
        where = f"the result of the step {name!r} of {self._call.turn.executor_id!r}"
        # An earlier attempt's thread cannot be cancelled, and `gather` leaves its other tasks running when one fails.
        while isinstance(earlier := records.get(key), Future) and not earlier.done():
            await _wait_for([earlier], None)
        if not isinstance(earlier, Future | None):
            return self._recorded(key, where)
        try:
            result = await self._perform(key, function, threaded)
        except Exception as error:
            self._errors[key] = error
            self._caught.setdefault(lane, []).append(key)
            raise
        # The handler has gone on past these errors, so the next attempt must meet them too, to get here the same way.
        for caught in (keys := self._caught.pop(lane, []) if self._call.is_open else []):
            record = records[caught] = _Raised([None, describe_error(self._errors[caught], stage.open_codec)])
            record.error = self._errors[caught]
            del record[1]["traceback"]
        if not stage.is_saved:
            records[key] = Snapshot(result) if stage.is_resumable else None
            return result
        try:
            records[key] = [stage.open_codec.encode(result, where)]
        except WorkflowException as error:
            records[key] = f"The step has run, and will not run again. {error}"
        for each in (*keys, key):
            await stage.record_step(self._call.turn, each, *[each + NOTE] * (each + NOTE in records))
        return self._recorded(key, where) if isinstance(records[key], str) else result

    def pass_errors(self, ended: str, lane: str) -> None:
        """What the steps of a lane that has ended raised, this one has caught."""
        if ended != lane and ended in self._caught:
            self._caught.setdefault(lane, []).extend(self._caught.pop(ended))

    def forget_escaped(self, failure: BaseException | None) -> None:
        """An error that the turn fails with was only noted on its way out, so its step is to run again."""
        causes, pending = set(), [failure]
        for error in pending:
            if error is not None and id(error) not in causes:
                causes.add(id(error))
                pending += (error.__cause__, error.__context__, *getattr(error, "exceptions", ()))
        for key, error in self._errors.items():
            if id(error) in causes:
                self.records.pop(key, None)

    def _recorded(self, key: str, where: str) -> Any:
        record, codec = self.records[key], self._call.stage.open_codec
        if isinstance(record, Snapshot):
            return record.read()
        if isinstance(record, str):
            raise WorkflowCheckpointException(record)
        if len(record) == 1:
            return codec.decode(record[0], where)
        error = self._errors[key] = record.error if isinstance(record, _Raised) else revive_error(record[1], codec)
        raise error

    async def _perform(self, key: str, function: Callable[[], Any], threaded: bool) -> Any:
        token = _RUNNING.set(_Running(self._call, key, asyncio.current_task()))
        try:
            running = self.records.get(key)
            if running is not None and _has_result(running):
                return running.result()
            if threaded:
                thread = self.records[key] = _in_thread(function)
                self._apart.append(thread)
                result = await asyncio.wrap_future(thread)
            else:
                result = function()
            if not isawaitable(result):
                return result
            call = self._call
            return await (result if call.stage.is_turns_task(call.turn) else self._while_noted(key, result))
        finally:
            _RUNNING.reset(token)

    async def _while_noted(self, key: str, work: Awaitable[Any]) -> Any:
        """Its task may outlive the attempt, so the next must be able to wait for it, as for a thread."""
        running: Future[Any] = Future()
        running.set_running_or_notify_cancel()
        self.records[key] = running
        self._apart.append(running)
        try:
            running.set_result(await work)
        except BaseException:
            self.records.pop(key, None)
            running.set_exception(WorkflowException("The step did not finish."))
            raise
        return running.result()


def turns_with_threads(session: Session) -> list[Turn]:
    """Those that were cut short while a step ran in a thread or another task, which goes on. In sub-workflows too."""
    turns = [turn for turn in session.turns if not turn.is_finished and _threads_of(turn)]
    return turns + [turn for child in session.children.values() for turn in turns_with_threads(child)]


async def record_threads(turns: list[Turn], codec: Codec, seconds: float) -> list[str]:
    """Wait that long for such steps, and record the results of those that finish. Returns the keys to save."""
    threads = [(turn.steps, key, thread) for turn in turns for key, thread in _threads_of(turn).items()]
    keys = []
    try:
        await _wait_for([thread for _, _, thread in threads], seconds)
    finally:
        for records, key, thread in threads:
            if records is not None and thread.done() and _has_result(thread):
                with suppress(WorkflowException):
                    records[key] = [codec.encode(thread.result(), "a step's result")]
                    keys += [key, key + NOTE] if key + NOTE in records else [key]
    return keys


async def _wait_for(futures: list[Future[Any]], seconds: float | None) -> None:
    if waits := [asyncio.wrap_future(future) for future in futures if not future.done()]:
        for each in waits:
            each.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody is left to be told.
        await asyncio.wait(waits, timeout=seconds)


def _has_result(thread: Future[Any]) -> bool:
    return not thread.cancelled() and thread.exception() is None and not isawaitable(thread.result())


def _threads_of(turn: Turn) -> dict[str, Future[Any]]:
    threads = {key: record for key, record in (turn.steps or {}).items() if isinstance(record, Future)}
    return {key: thread for key, thread in threads.items() if not thread.cancelled()}


def _in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Unlike the loop's own future, this one can be waited for from another loop."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(function())
        except StopIteration as error:  # A future of asyncio cannot hold one.
            future.set_exception(RuntimeError(f"The step raised {error!r}."))
        except BaseException as error:
            future.set_exception(error)

    asyncio.get_running_loop().run_in_executor(None, copy_context().run, run)
    return future
