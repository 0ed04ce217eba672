"""Plays one turn, on whichever host. A failure is left on the turn as a value."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from twinflow._core.actor import Actor
from twinflow._core.call import Call, hook_call
from twinflow._core.findings import Failure, Notice
from twinflow._core.isolation import DONE, begin, finish
from twinflow._core.messages import Message
from twinflow._core.turn import Turn
from twinflow._core.usage import PAYER

if TYPE_CHECKING:
    from twinflow._core.stage import Stage

STAND_IN: ContextVar[Callable[[Actor, Turn, Stage], Actor] | None] = ContextVar("twinflow.stand_in", default=None)
"""Lets a replay choose who plays a turn."""


def play_turn(stage: Stage, turn: Turn) -> Coroutine[Any, Any, None]:
    """The host must run the result under a context of its own."""
    actor = stage.actors[turn.executor_id]
    if (stand_in := STAND_IN.get()) is not None:
        actor = stand_in(actor, turn, stage)
    if len(turn.inbox) == 1 and not actor.has_turn_hooks:
        return _handle(actor, Call(stage, turn, turn.inbox[0]))
    return _handle_inbox(actor, turn, stage)


async def _handle_inbox(actor: Actor, turn: Turn, stage: Stage) -> None:
    if actor.has_turn_hooks:
        await _run_hook(actor.before_turn, turn, stage)
    for handled, message in enumerate(turn.inbox):
        if turn.failure is not None:
            break
        if handled and (pause := stage.between_messages()) is not None:
            await pause
        context = copy_context()
        steps, awaited = begin(_handle(actor, Call(stage, turn, message, handled)), context)
        if awaited is not DONE:
            await finish(steps, context, awaited)
    if actor.has_turn_hooks:
        await _run_hook(actor.after_turn, turn, stage)


async def _run_hook(hook: Callable[[Call], Awaitable[None]], turn: Turn, stage: Stage) -> None:
    PAYER.set(call := hook_call(stage, turn))
    try:
        await hook(call)
    except Exception as error:
        _fail(call, Failure(error, turn.executor_id))
    finally:
        call.is_open = call.is_paying = False


async def _handle(actor: Actor, call: Call) -> None:
    call.own_context = PAYER.set(call)
    stage, message = call.stage, call.message
    observer, events = stage.observer, stage.events
    value = message.value if message.parts is None else _gathered(message.parts)
    if observer is not None:
        observer.handling(call, value)
    result = None
    error: BaseException | None = None
    try:
        events.invoked(call.turn.executor_id, value)
        try:
            result = await actor.handle(value, call)
            if call.steps is not None:
                call.steps.check_matched()
                if names := call.steps.left_clean_ups():
                    events.warning(Notice.of_left_steps(f"A failed attempt of {call.turn.executor_id!r}", names))
        except BaseException as raised:
            failure = raised if isinstance(raised, Exception) else stage.as_failure(raised)
            if call.steps is not None:
                call.steps.note_clean_ups(raised)
            if failure is None:
                raise
            error = failure
            if call.steps is not None:
                call.steps.note_failure(failure)
            request = message.answers
            answer = request.id if request is not None and actor.is_own_failure(request.id) else None
            _fail(call, Failure(failure, call.turn.executor_id, type(value).__name__, answer))
            events.failed(call, failure)
            return
        events.completed(call, result)
        if result is not None and (passing_on := actor.use_result(result, call)) is not None:
            await passing_on
    except Exception as raised:
        error = raised
        _fail(call, Failure(raised, call.turn.executor_id))
        return
    except BaseException as raised:
        error = raised
        raise
    finally:
        call.is_open = call.is_paying = False
        call.has_failed, call.own_context = error is not None, None
        if call.held is not None:
            call.charge_held()
        if observer is not None:
            observer.handled(call, result, error)
    if call.sent:
        call.is_paying = True  # An edge's condition may ask a model.
        try:
            await call.route(call.sent, call.may_go_nowhere)
        finally:
            call.is_paying = False


def _gathered(parts: list[Message]) -> list[Any]:
    return [part.value for part in parts]


def _fail(call: Call, failure: Failure) -> None:
    extras = call.turn.more()
    if extras.failure is None:
        extras.failure = failure
    if call.stage.failure is None:
        call.stage.failure = failure
