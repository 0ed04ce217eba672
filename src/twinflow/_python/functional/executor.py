"""The executor that a workflow function is. It holds nothing: each message's progress is in the session's state."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import Any

from attrs import evolve, frozen

from twinflow._core.call import Call
from twinflow._core.graph import Node
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor, ExecutorActor
from twinflow._python.functional.context import RunContext
from twinflow._python.functional.functions import Function
from twinflow._python.functional.pausing import Scope
from twinflow._python.functional.progress import Progress, packed, unpacked
from twinflow._python.functional.replay import CURRENT, Question, Replay
from twinflow._python.handlers import handler, response_handler
from twinflow._python.protocol import Protocol

_WAITING, _AUTO_IDS, _FINISHED = "_waiting", "_auto_ids", "_finished"
"""State keys. The first has, by request id, the key of its function's `Progress` and the superstep that asked."""


@frozen
class Rerun:
    """The message for a checkpoint at which the function had returned. It replays that to get the output again."""


class WorkflowFunction(Executor):
    def __init__(self, function: Function, name: str) -> None:
        super().__init__(name, shareable=True)
        self._function = function

    def _twinflow_node(self, protocol: Protocol) -> Node:
        declared = (Rerun, *self._function.declared_types(set()))
        return evolve(super()._twinflow_node(protocol), actor=_FunctionActor(self, protocol), declared_types=declared)

    @handler
    async def start(self, message: Any, ctx: WorkflowContext[None, Any]) -> None:
        call = ctx._call
        key = f"_message {call.turn.step}.{call.number}"
        if not isinstance(message, Rerun):
            kept = packed(call, message, "the workflow's message")
            await self._run(call, key, Progress(self._function.code, kept, packed(call, {}, "the state")), message)
        elif (finished := Progress.read(call, _FINISHED)) is not None:
            await self._run(call, key, finished, unpacked(call, finished.message))

    @response_handler
    async def answer(self, original_request: Any, response: Any, ctx: WorkflowContext[None, Any]) -> None:
        """Answers that come together are all taken with the first, so that the function is replayed once."""
        call, asked = ctx._call, ctx._call.message.answers
        assert asked is not None
        waiting = call.read("", _WAITING, {})
        key, step = waiting.get(asked.id, (None, None))
        if step != asked.step or (progress := Progress.read(call, key)) is None:
            return
        arrived = {m.answers.id: m for m in call.turn.inbox if m.answers is not None and m.answers.id in waiting}
        is_cancelled = False
        for place, request_id in list(progress.asked.items()):
            if (message := arrived.get(request_id)) is not None:
                is_cancelled |= message.withdraws
                progress.answers[place] = packed(call, message.value, f"the answer to {request_id!r}")
                del progress.asked[place], waiting[request_id]
        call.write("", _WAITING, waiting)
        if is_cancelled:  # The function cannot go on without that answer, so it ends.
            _forget(call, key, progress)
        else:
            await self._run(call, key, progress, unpacked(call, progress.message))

    async def _run(self, call: Call, key: str, progress: Progress, message: Any) -> None:
        replay = Replay(call, progress)
        replay.refuse_changed(f"the workflow {self.id!r}", progress.code, self._function.code)
        result = await replay.branches.run(self._body(replay, message))
        if replay.branches.has_cut_short:
            detail = "A branch was cancelled so that the function could pause. Put long work in a @step."
            call.stage.hint(call, "branch.cancelled", detail)
        if replay.branches.requests or call.stage.is_saved:
            progress.state = packed(call, replay.state, "the workflow's state")
        if replay.branches.requests:
            _pause(call, key, progress, replay.branches.requests)
            return
        _forget(call, key, progress)
        if call.stage.is_saved:
            progress.write(call, _FINISHED)
        if result is not None:
            await WorkflowContext[Any, Any](call).yield_output(result)

    async def _body(self, replay: Replay, message: Any) -> Any:
        stage, function = replay.call.stage, self._function
        context = RunContext(self.id, streaming=stage.streaming, run_kwargs=dict(stage.run_arguments or {}))
        context._replay, context._state, context._body = replay, replay.state, Scope("", asyncio.current_task())
        CURRENT.set((context, context._body))
        taker = next((parameter for parameter in function.parameters if parameter is not function.context), None)
        if taker is None:
            raise ValueError(f"The workflow function {self.id!r} has no parameter for the message. Give it one.")
        if taker.kind is taker.KEYWORD_ONLY:
            return await function.call(context, (), {taker.name: message})
        return await function.call(context, (message,), {})


class _FunctionActor(ExecutorActor):
    executor: WorkflowFunction
    takes_withdrawals = True

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        if call.message.withdraws:
            return self.executor.answer(None, None, WorkflowContext(call))
        return super().handle(value, call)


def _pause(call: Call, key: str, progress: Progress, questions: dict[str, Question]) -> None:
    waiting, count = call.read("", _WAITING, {}), call.read("", _AUTO_IDS, 0)
    for place, question in questions.items():
        if place not in progress.asked:
            request_id = progress.asked[place] = question.request_id or f"auto::{count}"
            count += not question.request_id
            waiting[request_id] = key, call.turn.step
            call.ask(question.data, question.response_type, request_id)
    call.write("", _WAITING, waiting)
    call.write("", _AUTO_IDS, count)
    progress.write(call, key)


def _forget(call: Call, key: str, progress: Progress) -> None:
    """Drop the progress of a function that has ended, and withdraw the requests that it did not wait for."""
    if progress.asked:
        ended = set(progress.asked.values())
        call.write("", _WAITING, {k: v for k, v in call.read("", _WAITING, {}).items() if k not in ended})
        call.turn.more().withdrawn += ended
        progress.asked = {}
    if call.message.answers is not None:
        call.delete("", key)
