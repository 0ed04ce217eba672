"""The sessions of one workflow that outlast a run, and which of them asked what."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from twinflow._core.errors import WorkflowException
from twinflow._local.engine import Engine
from twinflow._local.live import LiveSession

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage, WorkflowCheckpoint

MAX_WAITING_IN_MEMORY = 256
"""Of the sessions that a checkpoint store also holds. The rest load when they are answered."""


class Sessions:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.by_id: dict[str, LiveSession] = {}
        self._askers: dict[str, set[str]] = {}
        """Session ids by request id. An entry may be stale, so the session has the last word."""
        self._asked: dict[str, set[str]] = {}
        self._evictable: dict[str, None] = {}
        self._stores_of_evicted: dict[int, CheckpointStorage] = {}

    def note_request(self, live: LiveSession, request_id: str) -> None:
        session_id = live.session.id
        self.by_id[session_id] = live
        self._askers.setdefault(request_id, set()).add(session_id)
        self._asked.setdefault(session_id, set()).add(request_id)

    def after_run(self, live: LiveSession, settled: Iterable[str]) -> None:
        session_id = live.session.id
        if self.by_id.get(session_id) is not live:
            return
        if live.is_closed:
            self.close(live)
            return
        for request_id in settled:
            if request_id not in live.session.requests:
                self._unlist(session_id, request_id)
        if live.checkpointer is not None and not live.kept_open:
            self._evictable.pop(session_id, None)
            self._evictable[session_id] = None
            self._evict()

    def close(self, live: LiveSession) -> None:
        session_id = live.session.id
        live.close()
        if self.by_id.get(session_id) is live:
            del self.by_id[session_id]
            self._evictable.pop(session_id, None)
            for request_id in self._asked.pop(session_id, ()):
                self._unlist(session_id, request_id)

    def _unlist(self, session_id: str, request_id: str) -> None:
        self._asked.get(session_id, set()).discard(request_id)
        askers = self._askers.get(request_id, set())
        askers.discard(session_id)
        if not askers:
            self._askers.pop(request_id, None)

    def _evict(self) -> None:
        while len(self._evictable) > MAX_WAITING_IN_MEMORY:
            live = self.by_id[next(iter(self._evictable))]
            del self._evictable[live.session.id]
            if live.running is None and not live.kept_open and live.checkpointer is not None:
                self._stores_of_evicted[id(live.checkpointer.storage)] = live.checkpointer.storage
                self.close(live)

    @property
    def has_pending_requests(self) -> bool:
        return any(live.session.requests for live in self.by_id.values())

    async def holder(self, request_id: str, storage: CheckpointStorage | None, only: str | None) -> LiveSession | None:
        """The session in which a request is pending. `only` names the session to look in."""
        for session_id in list(self._askers.get(request_id, ())):
            if only in (None, session_id) and session_id in self.by_id and self.by_id[session_id].running is not None:
                await self.by_id[session_id].make_way()
        stored = await self._stored_holders(request_id, storage)
        in_memory = [s for s in self._askers.get(request_id, ()) if request_id in self.by_id[s].session.requests]
        found = [session_id for session_id in dict.fromkeys([*in_memory, *stored]) if only in (None, session_id)]
        if len(found) > 1:
            raise ValueError(
                f"The request id {request_id!r} is pending in several sessions: {', '.join(map(repr, found))}. "
                "Name one, with workflow.session(id).run(responses=...)."
            )
        if not found:
            return None
        live = self.by_id.get(found[0])
        if found[0] in stored:
            store, checkpoint = stored[found[0]]
            if live is None or _is_behind(live, checkpoint):
                return await self.load(store, checkpoint, kept_open=only is not None and live is None)
        return live if live is not None and request_id in live.session.requests else None

    async def _stored_holders(
        self, request_id: str, storage: CheckpointStorage | None
    ) -> dict[str, tuple[CheckpointStorage, WorkflowCheckpoint]]:
        stores = self._stores_of_evicted | ({} if storage is None else {id(storage): storage})
        if not stores:
            return {}
        from twinflow.checkpoints import find_waiting

        signature, name = self._engine.signature, self._engine.graph.label
        return {
            checkpoint.session_id: (store, checkpoint)
            for store in stores.values()
            for checkpoint in await find_waiting(store, request_id, graph_signature_hash=signature, workflow_name=name)
        }

    async def load(
        self, storage: CheckpointStorage, checkpoint: WorkflowCheckpoint, *, kept_open: bool, replay: bool = False
    ) -> LiveSession:
        """Bring a stored session back, in place of what memory holds of it."""
        from twinflow._local.checkpointing import Checkpointer, revive

        live = await revive(self._engine, checkpoint, kept_open=kept_open)
        live.checkpointer = Checkpointer(storage, saves_input=True, resumed=checkpoint, replay=replay)
        while (earlier := self.by_id.get(live.session.id)) is not None:
            if earlier.running is not None:
                await earlier.make_way()
            live.kept_open |= earlier.kept_open
            self.close(earlier)
        self.by_id[live.session.id] = live
        for request_id in live.session.requests:
            self.note_request(live, request_id)
        return live

    async def recall_if_waiting(self, session_id: str, storage: CheckpointStorage) -> None:
        """Starting afresh under the id of a stored session would bury its pending requests."""
        if session_id not in self.by_id:
            from twinflow.checkpoints import latest_of_session

            latest = await latest_of_session(storage, session_id, workflow_name=self._engine.graph.label)
            if latest is not None and latest.request_ids and session_id not in self.by_id:
                await self.load(storage, latest, kept_open=True)

    async def end(self, session_id: str) -> None:
        live = self.by_id.get(session_id)
        if live is not None:
            if live.running is not None:
                if live.running.feed is None:
                    raise WorkflowException(f"Session {session_id!r} is running. Await or cancel that run first.")
                await live.running.feed.stop()
            self.close(live)


def _is_behind(live: LiveSession, latest: WorkflowCheckpoint) -> bool:
    """Another process has taken the session further, or a failed save has cost it the messages that it had queued."""
    checkpointer = live.checkpointer
    if live.running is not None or checkpointer is None:
        return False
    return checkpointer.last_save_failed or checkpointer.latest_id != latest.checkpoint_id
