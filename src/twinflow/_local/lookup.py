"""Finds the session that waits for a request, or says why there is none."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from twinflow._core.shape import is_generated
from twinflow._local.admission import already_answered
from twinflow._local.engine import Engine
from twinflow._local.live import LiveSession

if TYPE_CHECKING:
    from twinflow.checkpoints import SessionStorage

_REMEMBERED_ANSWERS = 20_000
"""Without a store, a repeated answer that is older than these is only known not to be pending."""
_REMEMBERED_STORES = 64


class Lookup:
    """A store keeps its own index. This one is for the sessions that have none."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._askers: dict[str, dict[LiveSession, None]] = {}
        self._asked: dict[LiveSession, set[str]] = {}
        self._answered: OrderedDict[tuple[str | None, str], None] = OrderedDict()
        self._stores: OrderedDict[str, SessionStorage] = OrderedDict()

    def note_request(self, live: LiveSession, request_id: str) -> None:
        self._askers.setdefault(request_id, {})[live] = None
        self._asked.setdefault(live, set()).add(request_id)

    def note_settled(self, live: LiveSession, request_ids: Iterable[str]) -> None:
        for request_id in request_ids:
            for key in (None, request_id), (live.session.id, request_id):
                _remember(self._answered, key, None, _REMEMBERED_ANSWERS)
            if not live.session.holds(request_id):
                self._unlist(live, request_id)

    def note_store(self, store: SessionStorage) -> None:
        """As upstream allows, the answer to a run that was given a store need not name that store again."""
        _remember(self._stores, store.location, store, _REMEMBERED_STORES)

    def forget(self, live: LiveSession) -> None:
        for request_id in self._asked.pop(live, ()):
            self._unlist(live, request_id)

    def _unlist(self, live: LiveSession, request_id: str) -> None:
        self._asked.get(live, set()).discard(request_id)
        self._askers.get(request_id, {}).pop(live, None)
        if not self._askers.get(request_id, True):
            del self._askers[request_id]

    async def find(self, request_id: str, store: SessionStorage | None) -> tuple[str, SessionStorage | None] | None:
        """The id and store of the session that has the request. Raises if several do."""
        found: list[tuple[str, SessionStorage | None]] = []
        for live in list(self._askers.get(request_id, ())) if store is None else ():
            if not live.session.holds(request_id):
                self._unlist(live, request_id)
            elif len(found := [*found, (live.session.id, None)]) > 1:
                break
        for each in self._stores_for(store):
            records = await each.find_sessions(request_id, workflow_name=self._engine.name)
            found += [(record.id, each) for record in records]
        if len(found) > 1:
            raise ValueError(
                f"The request id {request_id!r} is pending in several sessions, such as {found[0][0]!r} and "
                f"{found[1][0]!r}. Name one, with workflow.session(id).run(responses=...)."
            )
        return found[0] if found else None

    async def store_of(self, session_id: str) -> SessionStorage | None:
        """The store that an earlier run of the session was given, if there is just one."""
        name = self._engine.name if self._stores else ""
        found = [store for store in self._stores_for(None) if (await store.read_session(name, session_id)).record]
        return found[0] if len(found) == 1 else None

    async def explain(
        self, request_id: str, store: SessionStorage | None, live: LiveSession | None, *, is_alone: bool = True
    ) -> Exception:
        """The error for an answer, `is_alone` in its call or not, to a request that the session does not have.

        With no session, it is one that none has.
        """
        session_id, stores = None if live is None else live.session.id, self._stores_for(store)
        is_answered = store is None and (session_id, request_id) in self._answered
        for each in stores:
            is_answered |= bool(
                await each.find_answers(request_id, workflow_name=self._engine.name, session_id=session_id)
            )
        if is_answered:
            return already_answered(session_id, request_id, "was already answered or cancelled")
        if live is not None and live.session.requests and not (is_alone or live.is_held or live.is_named):
            other = await self.find(request_id, store)
            if other is not None and other[0] != session_id:
                return ValueError(
                    f"These responses span the sessions {session_id!r} and {other[0]!r}. "
                    "Answer each on its own, with workflow.session(id).run(responses=...)."
                )
        for each in stores if stores and is_generated(self._engine.name) else ():
            for record in await each.find_sessions(request_id, workflow_name=None):
                if is_generated(record.workflow_name) and record.workflow_name != self._engine.name:
                    from twinflow.checkpoints import ChangedGraphError

                    return ChangedGraphError(
                        f"Request {request_id!r} belongs to an unnamed workflow with a different graph. "
                        "Answer it with the workflow as it was built then. Only a named workflow can change its graph."
                    )
        if live is not None and not live.is_held and not live.session.step:
            return RuntimeError(
                f"Cannot answer {request_id!r}: there are no pending requests, as there is no session {session_id!r} "
                f"of the workflow {self._engine.name!r} here. Check the id, and the checkpoint_storage."
            )
        if self._askers if live is None else live.session.requests:
            return ValueError(f"No request with the id {request_id!r} is pending. Check the id, and answer it once.")
        return RuntimeError(
            f"Cannot answer {request_id!r}: there are no pending requests with that id. An answer must name the "
            "workflow and the checkpoint_storage that the session was started with."
        )

    def _stores_for(self, store: SessionStorage | None) -> list[SessionStorage]:
        return list(self._stores.values()) if store is None else [store]


def _remember(recent: OrderedDict, key: object, value: object, limit: int) -> None:  # type: ignore[type-arg]
    recent[key] = value
    recent.move_to_end(key)
    if len(recent) > limit:
        recent.popitem(last=False)
