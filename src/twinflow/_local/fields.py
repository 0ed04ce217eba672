"""Saves and restores executors' own fields through their hooks, around a run and for its checkpoints."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from twinflow._local.run import Run


async def save_fields(run: Run, executor_ids: Iterable[str]) -> None:
    for executor_id in executor_ids:
        snapshot = await run.call_hook(executor_id, run.actors[executor_id].save)
        if snapshot is not None:
            run.session.snapshots[executor_id] = snapshot


async def restore_fields(run: Run, executor_ids: Iterable[str]) -> None:
    snapshots = run.session.snapshots
    for executor_id in executor_ids:
        if executor_id in snapshots:
            await run.call_hook(executor_id, run.actors[executor_id].restore, snapshots[executor_id])


async def take_seats(run: Run) -> None:
    """Clear, or bring back, the fields of the instances that another session has used."""
    for executor_id, seat in run.live.engine.seats_with_hooks.items():
        await seat.free()
        if seat.tenant is run.tenant and seat.path == run.path:
            continue
        try:
            if seat.tenant is not None:
                seat.vacate()
                await seat.actor.reset()
            seat.occupy(run.tenant, run.path)
            if not run.live.was_loaded:
                await restore_fields(run, [executor_id])
        except BaseException:
            seat.disown()
            raise


async def set_fields_aside(run: Run) -> None:
    """Another session may use the same instances before this one goes on."""
    if run.has_own_fields:
        seats = run.live.engine.seats_with_hooks.items()
        await save_fields(
            run, [key for key, seat in seats if seat.tenant is run.tenant and seat.actor.has_saved_fields]
        )
