"""Saves a live session to a store, and brings one back."""

from __future__ import annotations

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.wire import Wire
from twinflow._local.engine import Engine
from twinflow._local.fields import save_fields
from twinflow._local.live import LiveSession
from twinflow.checkpoints import (
    ChangedGraphError,
    CheckpointStorage,
    DamagedCheckpointError,
    WorkflowCheckpoint,
    answer_key,
    save_answers,
)

if TYPE_CHECKING:
    from twinflow._local.run import Run


class Checkpointer:
    """With `replay`, the requests that are pending in `resumed` may be answered again."""

    def __init__(
        self,
        storage: CheckpointStorage,
        *,
        saves_input: bool,
        resumed: WorkflowCheckpoint | None = None,
        replay: bool = False,
    ) -> None:
        self.storage = storage
        self.latest_id = None if resumed is None else resumed.checkpoint_id
        # A generated name differs from build to build, and a session must stay under one.
        self._workflow_name = None if resumed is None else resumed.workflow_name
        self._replayable = set(resumed.answer_keys if resumed is not None and replay else ())
        self.last_save_failed = False
        self._saves_input = saves_input
        self._with_fields: list[str] | None = None

    async def save_arrivals(self, run: Run, settled: Sequence[Request]) -> None:
        try:
            if settled or self._saves_input:
                await self._save(run, tuple(answer_key(request.id, request.asked_at) for request in settled))
        except Exception:
            # The answers were not recorded, so they were not given.
            run.session.requests.update((request.id, request) for request in settled)
            raise

    async def save_step(self, run: Run) -> None:
        # The run is about to fail on a predicate. The last checkpoint lets a mended one judge the message again.
        if not run.session.holds_routing_error:
            await self._save(run, ())

    async def _save(self, run: Run, answers: tuple[str, ...]) -> None:
        started = perf_counter()
        self.last_save_failed = True
        if self._with_fields is None:
            self._with_fields = [key for key, actor in run.actors.items() if actor.has_saved_fields]
        try:
            await save_fields(run, self._with_fields)
            checkpoint = WorkflowCheckpoint(
                workflow_name=self._workflow_name or run.graph.label,
                graph_signature_hash=run.live.engine.signature,
                previous_checkpoint_id=self.latest_id,
                iteration_count=run.session.step,
                session_id=run.session_id,
                session=Wire(run.graph, run.codec).dump_session(run.session),
                answers=answers,
            )
            if answers:
                saved_as = await save_answers(self.storage, checkpoint, replay=not self._replayable.isdisjoint(answers))
            else:
                saved_as = await self.storage.save(checkpoint)
        except WorkflowCheckpointException:
            raise
        except Exception as error:
            raise WorkflowCheckpointException(
                f"Could not save the checkpoint of superstep {run.session.step}: {type(error).__name__}: {error}"
            ) from error
        self.last_save_failed = False
        run.checkpoint_id = self.latest_id = saved_as or checkpoint.checkpoint_id
        if run.run_observer is not None:
            run.run_observer.checkpoint_saved(self.latest_id, perf_counter() - started)


async def revive(engine: Engine, checkpoint: WorkflowCheckpoint, *, kept_open: bool) -> LiveSession:
    if checkpoint.graph_signature_hash != engine.signature:
        raise ChangedGraphError(
            f"Checkpoint {checkpoint.checkpoint_id!r} was saved by a different graph: its executors, edges or "
            "conditions have changed. Resume it with the workflow as it was built then."
        )
    live = LiveSession(engine, Session(engine.graph, checkpoint.session_id), kept_open=kept_open)
    await live.make_actors()  # A factory may not declare its types until it has been called.
    try:
        live.session = Wire(engine.graph, engine.codec).load_session(checkpoint.session)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedCheckpointError(
            f"Checkpoint {checkpoint.checkpoint_id!r} does not hold a session as a run saves it ({error!r}). "
            "Resume one that a run saved."
        ) from error
    live.was_loaded, live.is_returning = True, True
    return live
