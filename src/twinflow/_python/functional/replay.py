"""One pass through the function, from its top. Steps and requests give what is recorded for them."""

from __future__ import annotations

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple

from twinflow._core.call import Call
from twinflow._core.copying import duplicate
from twinflow._core.data import are_same
from twinflow._core.errors import WorkflowException
from twinflow._core.turn import NOTE
from twinflow._local.caught import await_cancellation
from twinflow._local.matching import Matcher
from twinflow._local.steps import Steps
from twinflow._python.events import WorkflowEvent, WorkflowEventSource
from twinflow._python.functional.identities import Identities
from twinflow._python.functional.pausing import Branches, Scope
from twinflow._python.functional.progress import Progress, packed, unpacked
from twinflow._python.sink import error_details

CURRENT: ContextVar[tuple[Any, Scope]] = ContextVar("twinflow.function_scope")
"""The `RunContext` of the running function, and the part of it that is running."""


class Question(NamedTuple):
    data: Any
    response_type: Any
    request_id: str | None


class StepCall(NamedTuple):
    name: str
    code: str
    arguments: dict[str, Any] | None
    """As its `executor_invoked` event shows them."""
    run: Callable[[], Awaitable[Any]]


class Replay:
    def __init__(self, call: Call, progress: Progress) -> None:
        self.call = call
        self.progress = progress
        self.state: dict[str, Any] = unpacked(call, progress.state)
        self.branches = Branches()
        self._steps = call.steps = Steps(call)
        self._identities = Identities(call.stage.open_codec)
        self._occurrences: Counter[str] = Counter()
        self._first_callers: dict[str, tuple[object, list[Any]]] = {}
        self._raised: dict[asyncio.Task[Any] | None, list[tuple[str, Exception]]] = {}
        """By task, the keys of the steps that have failed since it last began a step or a request."""
        self._cancelled: dict[str, float] = {}
        """The steps that the function has cancelled since it last began a step or a request."""
        self._records = self._steps.records
        self._spans: Any = None
        self._prefix = f"{self._steps.message}\0"
        noted = ((key, note) for key, note in self._records.items() if key.endswith(NOTE))
        progress.notes |= {key.removeprefix(self._prefix): note for key, note in noted if key.startswith(self._prefix)}
        recorded = (key.removeprefix(self._prefix) for key in self._records if key.startswith(self._prefix))
        finished = {*progress.results, *progress.errors, *recorded}
        inherited = {key.removeprefix(self._prefix) for key in self._steps.inherited}
        self._matcher = self._steps.matcher = Matcher(
            call, progress.notes, inherited, finished, self.branches.all_tasks
        )

    def refuse_changed(self, what: str, before: str, now: str) -> None:
        if before != now and not self.call.stage.graph.allows_changes:
            raise ValueError(
                f"The code of {what} has changed since this session recorded its progress, so the two are not "
                "compatible. Finish the session with the old code, or pass allow_changed_graph=True to build()."
            )

    def key_for_step(
        self, scope: Scope, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[str, bool]:
        """Its key, and whether its note must be saved before it runs."""
        is_in_order = (task := asyncio.current_task()) is scope.task
        found = self._matcher.find(scope.key, is_in_order, name, function, args, kwargs)
        self._steps.check_matched()
        if not is_in_order:
            opaque = [value for value in (*args, *kwargs.values()) if not self._identities.of([value])]
            subjects = repr([scope.key, name, self.progress.notes[found[0] + NOTE][1:]])
            first_task, first_opaque = self._first_callers.setdefault(subjects, (task, opaque))
            if first_task is not task and not are_same(opaque, first_opaque):
                raise ValueError(
                    f"Two concurrent calls of the step {name!r} differ only in values that are not data, so a replay "
                    "could not tell their results apart. Give the step a replay_key."
                )
        return found

    def key_as_given(self, name: str, replay_key: str) -> str:
        key = self._counted(["given", name, replay_key])
        if not key.endswith(" 1"):
            raise ValueError(f"The step {name!r} has a duplicate replay_key. Each call in a run needs its own.")
        return key

    def _counted(self, parts: list[Any]) -> str:
        digest = hashlib.blake2b(ascii(parts).encode(), digest_size=10).hexdigest()
        self._occurrences[digest] += 1
        return f"{digest} {self._occurrences[digest]}"

    async def step(self, context: Any, outer: Scope, key: str, step: StepCall, is_noted_first: bool) -> Any:
        call, progress, task = self.call, self.progress, asyncio.current_task()
        self._go_on(outer)
        if key in progress.errors:
            await self.emit(WorkflowEvent.executor_bypassed(step.name))
            raise unpacked(call, progress.errors[key])
        if key in progress.results:
            code, kept = progress.results[key]
            self.refuse_changed(f"the step {step.name!r}", code, step.code)
            result = unpacked(call, kept)
            self._steps.caught.note_result()
            await self.emit(WorkflowEvent.executor_bypassed(step.name, duplicate(result)))
            return result
        scope, has_run, began = Scope(key, task, outer), False, monotonic()

        async def perform() -> list[Any]:
            nonlocal has_run
            has_run, result = True, await self._perform(context, scope, step)
            # A failed turn undoes the state, and its retry does not run the step again.
            return [progress.code + step.code, result, {k: self.state[k] for k in scope.touched if k in self.state}]

        with self.branches.running(scope):
            if key in progress.cancelled:
                await await_cancellation(step.name, progress.cancelled[key])
            record_key = self._prefix + key
            if key + NOTE in progress.notes:
                self._records[record_key + NOTE] = progress.notes[key + NOTE]
            try:
                running = self._steps.run(
                    record_key, step.name, perform, is_in_order=True, is_noted_first=is_noted_first
                )
                code, result, written = await running
            except asyncio.CancelledError:
                if not self.branches.is_stopping:
                    self._cancelled[key] = monotonic() - began
                raise
            except Exception as error:
                self._raised.setdefault(task, []).append((key, error))
                raise
            if not has_run:
                self.refuse_changed(f"the step {step.name!r} or its workflow", code, progress.code + step.code)
                self.state.update(written)
                outer.touched.update(written)
            progress.results[key] = step.code, packed(call, result, f"the result of the step {step.name!r}")
            ended = WorkflowEvent.executor_completed if has_run else WorkflowEvent.executor_bypassed
            await self.emit(ended(step.name, duplicate(result)))
        return result

    async def _perform(self, context: Any, scope: Scope, step: StepCall) -> Any:
        await self.emit(WorkflowEvent.executor_invoked(step.name, duplicate(step.arguments)))
        token = CURRENT.set((context, scope))
        try:
            result = await (step.run() if self.call.observed is None else self._traced(step))
        except Exception as error:
            details = error_details(error, step.name, self.call.stage.graph)
            await self.emit(WorkflowEvent.executor_failed(step.name, details))
            raise
        finally:
            CURRENT.reset(token)
        self.branches.check_answered(scope)
        return result

    def _traced(self, step: StepCall) -> Awaitable[Any]:
        if self._spans is None:
            from twinflow._telemetry.function_spans import FunctionSpans

            self._spans = FunctionSpans(self.call.stage.graph)
        traced: Awaitable[Any] = self._spans.around(step.name, step.arguments, step.run)
        return traced

    async def ask(self, scope: Scope, question: Question) -> Any:
        self._go_on(scope)
        is_placed = question.request_id is not None or asyncio.current_task() is scope.task
        place = is_placed or self._identities.of_task() or self._identities.of([question.data])
        key = self._counted([scope.key, "?", question.request_id, place])
        if key in self.progress.answers:
            return unpacked(self.call, self.progress.answers[key])
        return await self.branches.block(scope, key, question._replace(data=duplicate(question.data)))

    def _go_on(self, scope: Scope) -> None:
        """The function has got past these errors and cancellations, so a replay must meet them too to get here."""
        self.branches.enter(scope)
        current = asyncio.current_task()
        # `wait_for` and `gather` run a step in a task of its own, which ends with the error.
        for task in [task for task in self._raised if task is None or task is current or task.done()]:
            for key, error in self._raised.pop(task):
                with suppress(WorkflowException):
                    self.progress.errors[key] = packed(self.call, error, "an error")
        self.progress.cancelled |= self._cancelled
        self._cancelled = {}

    async def emit(self, event: WorkflowEvent[Any]) -> None:
        event.origin = WorkflowEventSource.FRAMEWORK
        try:
            pause = self.call.emit(event)
        except WorkflowException:  # On Temporal, an argument such as a client cannot be sent to the caller.
            event.data = None
            pause = self.call.emit(event)
        if pause is not None:
            await pause
