"""Saves a session's executor after a turn, and gives it back what was saved. Both hosts do it this way."""

from typing import Any

from twinflow._core.actor import Actor
from twinflow._core.call import Call, rerun_call
from twinflow._core.findings import Notice
from twinflow._core.wire import Json


async def save_executor(actor: Actor, call: Call) -> tuple[Json | None, Any]:
    """The executor's changed fields, and what its checkpoint hook returns. Where there is a hook, it alone decides."""
    snapshot = None
    if actor.has_checkpoint_hooks:
        snapshot = await actor.save(call)
    elif actor.fields is not None:
        saved = actor.fields.dump(call.stage.open_codec)
        for name, reason in actor.fields.unsaved.items():
            detail = f"In another process, its field {name!r} will be as the constructor left it. {reason}"
            call.stage.hint(call, "field.unsaved", detail)
        if actor.has_turn_hooks or any(saved.values()):
            return saved, None
    # Fields that are empty and not None say that the executor has been set up.
    return {} if actor.has_turn_hooks else None, snapshot


async def restore_executor(actor: Actor, call: Call, saved: Json | None, snapshot: Any) -> list[Notice]:
    """Give an executor that is as its constructor left it what `save_executor` returned."""
    stage, executor_id, lost = call.stage, call.turn.executor_id, []
    if actor.fields is not None:
        actor.fields.track()
    if saved is not None and actor.has_turn_hooks:
        await actor.initialize(rerun_call(stage, executor_id, call.turn.step))
    if saved and actor.fields is not None:
        lost = actor.fields.load(saved, stage.open_codec)
    if snapshot is not None:
        await actor.restore(snapshot, call)
    return [
        Notice(f"The field {name!r} of {executor_id!r} could not be saved, so it is as the constructor left it.")
        for name in lost
    ]
