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
from contextvars import ContextVar
from inspect import isawaitable, iscoroutinefunction
from time import monotonic
from typing import Any, NamedTuple

from twinflow._core.call import Call
from twinflow._core.copying import Snapshot
from twinflow._core.errors import WorkflowCheckpointException, WorkflowException, add_note_once
from twinflow._core.raised import describe_error, revive_error
from twinflow._core.turn import FIRST_STEP, NOTE, left_in, recorded_names, with_note
from twinflow._local.caught import Called, Caught, await_cancellation
from twinflow._local.matching import Matcher
from twinflow._local.step_threads import has_result, in_thread, wait_for


class _Running(NamedTuple):
    call: Call
    key: str
    task: object
    first_step: int


_CLEAN_UPS = "\0\0clean-ups"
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
    identity = json.dumps([stage.session_id, stage.work_key(), running.first_step, turn.executor_id, running.key])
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
    return steps.run(
        key,
        name,
        lambda: function(*args, **kwargs),
        is_in_order=is_in_order and not by_name,
        threaded=threaded,
        is_noted_first=is_noted_first,
        notes_cancellation=not by_name,
    )


class _Raised(list[Any]):
    """The record of a step that raised: None and the error's description. Its own process has the `error` too.

    That of a step which its handler cancelled is None and a number of seconds.
    """

    error: Exception


class Steps:
    """Those of one attempt at one message."""

    def __init__(self, call: Call) -> None:
        self._call = call
        call.stage.note_step()
        self.records = call.turn.steps = {} if call.turn.steps is None else call.turn.steps
        self.message = call.number if call.message.answers is None else call.message.answers.id
        left = left_in(call.turn)
        self.first_step: int = left.get(f"{self.message}{FIRST_STEP}", [call.turn.step])[0]
        notes = (key for key in left if key.endswith(NOTE) and key.startswith(f"{self.message}\0"))
        self.inherited = {key.removesuffix(NOTE) for key in notes}
        """A replaced answer's steps, and clean-ups. Only a call with the same arguments is one of those."""
        for key in self.inherited:
            self.records.setdefault(key + NOTE, left[key + NOTE])
            if key in left:
                self.records.setdefault(key, left[key])
        self._clean_ups: dict[str, bool] = self.records.get(f"{self.message}{_CLEAN_UPS}", [{}])[0]
        """By key, whether each may have undone a step."""
        self.inherited.update(self._clean_ups)
        self._counts: Counter[tuple[str, str]] = Counter()
        self.matcher: Matcher | None = None
        self._apart: list[Future[Any]] = []
        self.caught, self._began = Caught(), monotonic()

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

    def run(
        self,
        key: str,
        name: str,
        function: Callable[[], Any],
        *,
        is_in_order: bool,
        threaded: bool = False,
        is_noted_first: bool = False,
        notes_cancellation: bool = True,
    ) -> Coroutine[Any, Any, Any]:
        call, stage = self._call, self._call.stage
        task = None if stage.is_turns_task(call.turn) else asyncio.current_task()
        called = self.caught.call(key, name, task, is_in_order=is_in_order)

        async def run() -> Any:
            for each in called.passed if call.is_open else ():
                await self._record_error(each.key, each.error)
            if is_noted_first and stage.is_saved:
                await stage.record_step(call.turn, key + NOTE)
            self.check_matched()
            where = f"the result of the step {name!r} of {call.turn.executor_id!r}"
            # An earlier attempt's thread cannot be cancelled, and `gather` leaves its other tasks running.
            while isinstance(earlier := self.records.get(key), Future) and not earlier.done():
                await wait_for([earlier], None)
            if not isinstance(earlier, Future | None):
                return await self._replay(called, where)
            try:
                result = await self._perform(key, function, threaded)
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, Exception) or notes_cancellation:
                    self.caught.note_error(called, error)
                raise
            self.caught.note_result()
            return await self._record_result(key, result, where)

        return run()

    async def _record_result(self, key: str, result: Any, where: str) -> Any:
        stage = self._call.stage
        if not stage.is_saved:
            self.records[key] = Snapshot(result) if stage.is_resumable else None
            return result
        try:
            self.records[key] = [stage.open_codec.encode(result, where)]
        except WorkflowException as error:
            self.records[key] = f"The step has run, and will not run again. {error}"
        await self._save(key)
        if isinstance(refusal := self.records[key], str):
            raise WorkflowCheckpointException(refusal)
        return result

    async def _record_error(self, key: str, error: BaseException | None) -> None:
        if isinstance(error, Exception):
            record = self.records[key] = _Raised([None, describe_error(error, self._call.stage.open_codec)])
            record.error = error
            del record[1]["traceback"]
        else:
            self.records[key] = [None, monotonic() - self._began]
        if self._call.stage.is_saved:
            await self._save(key)

    def _save(self, key: str) -> Awaitable[None]:
        return self._call.stage.record_step(self._call.turn, *with_note(key, self.records))

    def note_failure(self, failure: BaseException) -> None:
        """The handler has failed. If it had an answer, another may take that one's place and its steps' keys."""
        again = set(self.caught.to_try_again(failure))
        for key in again:
            self.records.pop(key, None)
        # A call that is known only by its place in the order may have other work to do once those succeed.
        later = (key for key in self.caught.keys_after(again) if key in self.records)
        self._keep_apart({key: False for key in later if self.records.get(key + NOTE, ())[1:3] == [[], []]})
        self.records[f"{self.message}{FIRST_STEP}"] = [self.first_step]
        if text := self.caught.explain(failure, self.records):
            add_note_once(failure, text)

    def note_clean_ups(self, ending: BaseException) -> None:
        """The next attempt may not come their way, and then no other call must get their results."""
        self._keep_apart({each.key: each.may_undo for each in self.caught.clean_ups(ending)})

    def _keep_apart(self, clean_ups: dict[str, bool]) -> None:
        if clean_ups:
            self._clean_ups = clean_ups | self._clean_ups
            self.records[f"{self.message}{_CLEAN_UPS}"] = [self._clean_ups]

    def left_clean_ups(self) -> list[str]:
        """The names of those of earlier attempts that may have undone a step, and that this one has not come to."""
        keys = {key for key, may_undo in self._clean_ups.items() if may_undo}
        return recorded_names(keys - self.caught.called_keys()) if keys else []

    async def _replay(self, called: Called, where: str) -> Any:
        record, codec = self.records[called.key], self._call.stage.open_codec
        called.is_replayed = True
        if isinstance(record, str):
            raise WorkflowCheckpointException(record)
        if isinstance(record, Snapshot) or len(record) == 1:
            self.caught.note_result()
            return record.read() if isinstance(record, Snapshot) else codec.decode(record[0], where)
        try:
            if not isinstance(record[1], dict):
                await await_cancellation(called.name, record[1])
        except asyncio.CancelledError as cancellation:
            called.error = cancellation
            raise
        called.error = record.error if isinstance(record, _Raised) else revive_error(record[1], codec)
        raise called.error

    async def _perform(self, key: str, function: Callable[[], Any], threaded: bool) -> Any:
        token = _RUNNING.set(_Running(self._call, key, asyncio.current_task(), self.first_step))
        try:
            running = self.records.get(key)
            if running is not None and has_result(running):
                return running.result()
            if threaded:
                thread = self.records[key] = in_thread(function)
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
