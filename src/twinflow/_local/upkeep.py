"""What is done to a session's executors between its turns: saving them, restoring them and dropping their work."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

from twinflow._core.call import Call, hook_call
from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.events import SilentEvents
from twinflow._core.executors import restore_executor, save_executor
from twinflow._core.findings import Notice
from twinflow._core.recovery import drop_work
from twinflow._core.turn import Turn
from twinflow._local.arrivals import Command
from twinflow._local.invocation import Invocation
from twinflow._local.live import LiveSession


async def save_after(run: Invocation, turn: Turn) -> None:
    """Put the executor's fields in the session. What a hook writes or sends becomes part of the turn."""
    key, session = turn.executor_id, run.session
    actor = run.actors[key]
    if key in run.live.children or not (actor.fields or actor.has_checkpoint_hooks or actor.has_turn_hooks):
        return
    call = hook_call(run, turn)
    try:
        fields, snapshot = await save_executor(actor, call)
    except Exception as error:
        raise WorkflowCheckpointException(f"Could not save {key!r}: {type(error).__name__}: {error}") from error
    await _close(call)
    for saved, value in (session.fields, fields), (session.snapshots, snapshot):
        if value is None:
            saved.pop(key, None)
        else:
            saved[key] = value


def save_fields(run: Invocation, paths: Iterable[tuple[str, ...]]) -> None:
    """For executors that have had no turn of their own. A path leads through sub-workflows to one."""
    for *outer, key in paths:
        live = run.live
        for each in outer:
            live.session.children[each] = live.children[each].session
            live = live.children[each]
        actor = live.actors[key]
        if actor.fields is not None and not actor.has_checkpoint_hooks:  # Hooks are called for each checkpoint.
            saved = actor.fields.dump(run.open_codec)
            if key in live.session.fields or any(saved.values()):
                live.session.fields[key] = saved


async def call_save_hooks(run: Invocation, skipped: Container[str] = (), *, nested_too: bool = False) -> None:
    """Upstream calls an executor's hook for each checkpoint, whether it has run in that superstep or not."""
    live = run.live
    if live.hooked is None:
        live.hooked = [key for key in run.graph.nodes if live.describer(key).has_checkpoint_hooks]
    for key in live.hooked:
        is_due = key in run.session.snapshots or live.describer(key).saves_before_first_turn
        if is_due and key not in skipped and key not in live.children:
            with _own_turn(run, key) as turn:
                if (fields := run.actors[key].fields) is not None:
                    fields.track()
                await save_after(run, turn)
    for key in run.session.children if nested_too else ():
        await call_save_hooks(_inside(run, key), nested_too=True)


async def restore(run: Invocation) -> list[Notice]:
    """Give the executors the fields of a session that has just been loaded."""
    live, session, notices = run.live, run.session, []
    if run.parent is None or session.fields or session.snapshots or session.children:
        await live.make_actors()
    live.initialized.clear()
    for key, actor in live.actors.items():
        if actor.fields is not None:
            actor.fields.reset(session.fields.get(key))
    for key in session.fields | session.snapshots:
        with _own_turn(run, key) as turn:
            call = hook_call(run, turn)
            notices += await restore_executor(
                run.actors[key], call, session.fields.get(key), session.snapshots.get(key)
            )
            await _close(call)
    for key, child in live.children.items():
        if child.session is not (stored := session.children.get(key, child.session)):
            child.replace(stored)
        if key in session.children or child.needs_restore:
            notices += await restore(_inside(run, key))
    live.needs_restore = False
    return notices


def drop(live: LiveSession) -> None:
    """Give up the work in progress, in sub-workflows too."""
    session = live.session
    interrupted = {turn.executor_id for turn in session.turns if not turn.is_finished}
    for key, child in live.children.items():
        if (unfinished := child.session.unfinished) is not None and key in interrupted:
            untold = [item.request_id for item in unfinished.owed if item.request_id is not None]
            drop(child)
            for request_id in untold:
                live.actors[key].forget(request_id)
        child.session.unfinished = None
    for request in drop_work(session):
        live.actors[request.executor_id].forget(request.id)


async def judge_again(run: Invocation) -> None:
    """Have the edges judge each message on which a predicate raised, without playing its sender again."""
    for message in run.session.held:
        if message.source is not None and any(route.error is not None for route in message.routes):
            turn = Turn(message.source, run.session.step, [], [])
            message.routes = []
            await hook_call(run, turn).route([message])
            run.session.losses += turn.more().losses


@contextmanager
def _own_turn(run: Invocation, executor_id: str) -> Iterator[Turn]:
    turn = Turn(executor_id, run.session.step, [], [])
    yield turn
    if turn.sends or turn.writes or turn.extras:
        run.session.commit([turn], run.observer)


async def _close(call: Call) -> None:
    call.is_open = False
    if call.sent:
        await call.route(call.sent, call.may_go_nowhere)


def _inside(run: Invocation, child_id: str) -> Invocation:
    """A stage for the hooks of a sub-workflow that is not running."""
    call = hook_call(run, Turn(child_id, run.session.step, [], []))
    return Invocation(run.live.children[child_id], Command(), SilentEvents(), parent=call)
