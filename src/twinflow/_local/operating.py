"""What an operator does with all of a workflow's sessions: listing them, and sweeping after deadlines and crashes."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import time
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from attrs import evolve, frozen

from twinflow._core.errors import SessionBusyError, WorkflowException
from twinflow._core.events import SilentEvents
from twinflow._core.messages import Request
from twinflow._core.unfinished import Owed
from twinflow._local.admission import NothingDue
from twinflow._local.arrivals import Command
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow._local.sessions import Sessions, see_through

if TYPE_CHECKING:
    from twinflow.checkpoints import SessionRecord, SessionStatus, SessionStorage

RequestT = TypeVar("RequestT")
ResultT = TypeVar("ResultT")

_AT_ONCE = 16
_ALL_RUNNING = 1_000_000
_STATUSES = ("running", "waiting", "interrupted", "failed", "stalled", "completed")


@frozen
class SessionInfo(Generic[RequestT]):
    """One session, as `list_sessions` gives it.

    Attributes:
        id: Its id.
        status: `running`, `waiting`, `interrupted`, `failed`, `stalled` or `completed`.
        updated_at: When it last changed, in UTC.
        requests: What it waits for, as request events.
        error: The type and text of what it failed with, if its status is `failed`.
    """

    id: str
    status: SessionStatus
    updated_at: datetime
    requests: list[RequestT]
    error: str | None = None


async def list_sessions(
    sessions: Sessions,
    store: SessionStorage | None,
    show: Callable[[Request], RequestT],
    status: SessionStatus | None,
    limit: int,
    after: object,
) -> list[SessionInfo[RequestT]]:
    if status is not None and status not in _STATUSES:
        raise ValueError(f"A session's status is one of {', '.join(_STATUSES)}, and not {status!r}.")
    if type(limit) is not int or limit < 1:
        raise ValueError(f"limit must be a whole number of at least 1, but is {limit!r}.")
    last = getattr(after, "id", getattr(after, "Id", after))
    if not isinstance(last, str | None):
        raise TypeError(f"after takes the last record of the page before, or its id, and not {after!r}.")
    if store is None:
        unstored = (live for live in sessions.unstored() if status in (None, live.state) and live.state != "new")
        page = sorted((live for live in unstored if live.session.id > (last or "")), key=lambda live: live.session.id)
        return [_info_in_memory(live, show) for live in page[:limit]]
    from twinflow.checkpoints import SessionRecord

    name = sessions.engine.name
    start = None if last is None else SessionRecord(name, last, "completed", datetime.now(UTC))
    records = await store.list_sessions(workflow_name=name, status=status, limit=limit, after=start)
    await LiveSession(sessions.engine, new_hex_id()).make_actors()  # A factory declares its types once it is called.
    infos: list[SessionInfo[RequestT]] = []
    for first in range(0, len(records), _AT_ONCE):
        batch = records[first : first + _AT_ONCE]
        infos += await asyncio.gather(*(_stored_info(sessions, store, record, show) for record in batch))
    return infos


async def find_session(
    sessions: Sessions, store: SessionStorage | None, show: Callable[[Request], RequestT], session_id: str
) -> SessionInfo[RequestT] | None:
    if store is None:
        live = sessions.find_unstored(session_id)
        return None if live is None or live.state == "new" else _info_in_memory(live, show)
    if (record := (await store.read_session(sessions.engine.name, session_id)).record) is None:
        return None
    if record.status == "running":  # Only a listing tells whether its runner is alive.
        running = await store.list_sessions(workflow_name=record.workflow_name, status="running", limit=_ALL_RUNNING)
        if all(each.id != session_id for each in running):
            record = (await store.read_session(*record.key)).record or record
            record = evolve(record, status="interrupted") if record.status == "running" else record
    await LiveSession(sessions.engine, new_hex_id()).make_actors()
    return await _stored_info(sessions, store, record, show)


def _info_in_memory(live: LiveSession, show: Callable[[Request], RequestT]) -> SessionInfo[RequestT]:
    session, status = live.session, live.state
    assert status != "new"
    assert status != "closed"
    setback = session.unfinished.setback if session.unfinished is not None else None
    requests = list(map(show, session.open_requests().values()))
    time_of_move = datetime.fromtimestamp(live.moved_at, UTC)
    return SessionInfo(session.id, status, time_of_move, requests, None if setback is None else setback.error)


async def _stored_info(
    sessions: Sessions, store: SessionStorage, record: SessionRecord, show: Callable[[Request], RequestT]
) -> SessionInfo[RequestT]:
    requests = []
    for data in (await store.read_session(*record.key)).requests if record.request_ids else ():
        try:
            request = sessions.engine.for_store(store).wire.load_request(data)
        except WorkflowException:  # One class that is gone must not hide the page, so its data is shown as stored.
            request = Request(data["id"], data["executor_id"], data["data"], Any, data["step"], data["asked_at"])
        requests.append(show(request))
    return SessionInfo(record.id, record.status, record.updated_at, requests, record.error)


async def sweep(
    sessions: Sessions, store: SessionStorage | None, run: Callable[[str, Command], Awaitable[ResultT]]
) -> list[ResultT]:
    """`run` makes a call on one session. Those that another runner has, or has seen to, are passed over."""
    now = time()
    if store is None:
        due = [live.session.id for live in sessions.unstored() if live.is_due(now)]
    else:
        due = await store.find_due(sessions.engine.name, now)
    left, results, told = iter(due), dict[str, ResultT](), dict[str, list[Owed]]()

    async def work() -> None:
        for session_id in left:
            with suppress(NothingDue, SessionBusyError):
                command = Command(is_sweep=True, told=told.setdefault(session_id, []))
                results[session_id] = await run(session_id, command)

    async def give_back() -> None:
        commands = {key: Command(is_sweep=True, only_takes=True, gives_back=owed) for key, owed in told.items() if owed}
        await asyncio.gather(*(sessions.run(key, store, each, SilentEvents()) for key, each in commands.items()))

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in due[:_AT_ONCE]:
                workers.create_task(work())
    except asyncio.CancelledError:
        await see_through(give_back())  # The next sweep returns the outputs of the runs that had finished.
        raise
    return [results[session_id] for session_id in due if session_id in results]
