"""The contract of `SessionStorage`, as tests."""

import asyncio
import contextlib
import functools
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, ClassVar

from twinflow import Executor, WorkflowBuilder, WorkflowContext, handler, response_handler
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import (
    AlreadyAnsweredError,
    Lease,
    LeaseLostError,
    SessionStatus,
    SessionStorage,
    SessionUpdate,
    StoredSession,
    WorkflowCheckpoint,
)

_Case = Callable[[Any, SessionStorage, SessionStorage], Coroutine[Any, Any, None]]


def _case(check: _Case) -> Callable[[Any, Path], None]:
    """Makes a plain test of a coroutine that takes two replicas' views of one store, so no async plugin is needed."""

    async def run(suite: "SessionStorageTests", folder: Path) -> None:
        async with contextlib.AsyncExitStack() as stack:
            store = await _enter(stack, suite.open_store(folder))
            other = await _enter(stack, suite.open_store(folder)) if suite.can_reopen else store
            await check(suite, store, other)

    def test(self: "SessionStorageTests", tmp_path: Path) -> None:
        asyncio.run(run(self, tmp_path))

    functools.update_wrapper(test, check)
    delattr(test, "__wrapped__")  # pytest would take the coroutine's parameters for fixtures.
    return test


async def _enter(stack: contextlib.AsyncExitStack, opened: Any) -> SessionStorage:
    store = await opened if inspect.isawaitable(opened) else opened
    if isinstance(store, contextlib.AbstractAsyncContextManager):
        await stack.enter_async_context(store)
    _expect(isinstance(store, SessionStorage), True, "whether the store has all the members of SessionStorage")
    return store  # type: ignore[no-any-return]


class SessionStorageTests(ABC):
    """Tests that every `SessionStorage` must pass. Subclass it under a name that pytest collects:

        class TestRedisStore(SessionStorageTests):
            def open_store(self, folder):
                return RedisStore(url, prefix=str(folder))

    Attributes:
        can_reopen: Set it to False if a second object cannot reach the first one's data.
        seconds_to_free: The longest that a dead runner's session stays held.
    """

    can_reopen: ClassVar[bool] = True
    seconds_to_free: ClassVar[float] = 30.0

    @abstractmethod
    def open_store(self, folder: Path) -> SessionStorage | Awaitable[SessionStorage]:
        """A store that is empty the first time, and has the same data when it is opened again for that folder.

        Each test has a new folder. The method may be async, and a store that works with `async with` is entered.
        """

    @_case
    async def test_a_checkpoint_comes_back_as_it_was(self, store: SessionStorage, other: SessionStorage) -> None:
        """Large values, odd characters and the order of keys all survive."""
        saved = _checkpoint("a", state={"z": [1, 2.5, None], "a": "é\0'\"", "long": ["x" * 900] * 100})
        for name in "abc":
            saved.checkpoint_id = name
            _expect(await store.save(saved), name, "what save returns")
            _expect((await other.load(name)).to_dict(), saved.to_dict(), "the loaded checkpoint")
        _expect([await other.delete("c"), await store.delete("c")], [True, False], "what deleting twice returns")
        await _refused(store.load("c"), WorkflowCheckpointException, "loading a deleted checkpoint")
        _expect(other.location, store.location, "the location of a store that is opened again")

    @_case
    async def test_the_latest_is_the_last_saved(self, store: SessionStorage, other: SessionStorage) -> None:
        """The order of saving counts, and not that of the ids."""
        for each in _checkpoint("c"), _checkpoint("a", "two"), _checkpoint("b"), _checkpoint("d", workflow="v"):
            await store.save(each)
        _expect(sorted(await other.list_checkpoint_ids(workflow_name="w")), ["a", "b", "c"], "a workflow's ids")
        _expect(len(await other.list_checkpoints(workflow_name="w")), 3, "the number of a workflow's checkpoints")
        _expect(_id_of(await other.get_latest(workflow_name="w")), "b", "a workflow's latest")
        _expect(await _summary(other), ("completed", "b", ()), "the session")
        await store.delete("b")
        _expect(await _summary(other), ("completed", "c", ()), "the session once its latest is deleted")
        _expect(await other.read_session("w", "unknown"), StoredSession(), "a session that is not there")

    @_case
    async def test_a_session_has_one_runner(self, store: SessionStorage, other: SessionStorage) -> None:
        """Of several leases that are tried at once, exactly one is given the session."""
        leases = [Lease("w", "s") for _ in range(8)]
        found = await asyncio.gather(*((store, other)[at % 2].acquire(each) for at, each in enumerate(leases)))
        _expect([each for each in found if each is not None], [StoredSession()], "what eight runners at once acquire")
        place = found.index(StoredSession())
        for unrelated in Lease("w", "t"), Lease("v", "s"):
            _expect(await other.acquire(unrelated), StoredSession(), "another session")
            await other.update(SessionUpdate(unrelated, None, releases=True))
        await (store, other)[place % 2].update(SessionUpdate(leases[place], None, releases=True))
        _expect(await _summary(other), None, "a session that was only acquired and released")
        _expect(await other.acquire(lease := Lease("w", "s")), StoredSession(), "a session that was released")
        await other.update(SessionUpdate(lease, None, releases=True))

    @_case
    async def test_only_the_lease_that_holds_a_session_writes(
        self, store: SessionStorage, other: SessionStorage
    ) -> None:
        """Any other gets `LeaseLostError`, and changes nothing."""
        await store.acquire(former := Lease("w", "s"))
        await store.save(_checkpoint("a", update=SessionUpdate(former, "waiting", ("r",), releases=True)))
        await other.acquire(holder := Lease("w", "s"))
        for lease, opens in (former, False), (Lease("w", "s"), False), (Lease("w", "s"), True):
            update = SessionUpdate(lease, "failed", ("q",), journal=("x",), opens=opens, releases=True)
            await _refused(store.update(update), LeaseLostError, "an update without the lease")
            save = store.save(_checkpoint("b", answers=["1:r"], update=update))
            await _refused(save, LeaseLostError, "a save without the lease")
        _expect(await _summary(store), ("waiting", "a", ()), "the session after writes that were refused")
        _expect(await store.list_checkpoint_ids(workflow_name="w"), ["a"], "the checkpoints after refused writes")
        _expect(await store.find_answers("r", workflow_name="w", session_id="s"), [], "the refused answers")
        _expect(await store.acquire(Lease("w", "s")), None, "a session that another lease tried to release")
        await other.update(SessionUpdate(holder, "completed", releases=True))

    @_case
    async def test_an_update_can_open_a_session(self, store: SessionStorage, other: SessionStorage) -> None:
        """With `opens`, a write takes a new session with no `acquire` before it."""
        await store.save(_checkpoint("a", update=SessionUpdate(lease := Lease("w", "s"), "running", opens=True)))
        _expect(await other.acquire(Lease("w", "s")), None, "a session that an update has opened")
        await store.update(SessionUpdate(lease, "failed", ("q", "r"), "it broke", 12.5, 0, ("x",), releases=True))
        found = await other.acquire(lease := Lease("w", "s"))
        _expect(found, await store.read_session("w", "s"), "what acquire gives, beside read_session")
        _expect(await _summary(store), ("failed", "a", ("x",)), "the session")
        assert found is not None
        assert found.record is not None
        record = found.record
        _expect((record.request_ids, record.error, record.due_at), (("q", "r"), "it broke", 12.5), "the record")
        _expect(abs(datetime.now(UTC) - record.updated_at) < timedelta(minutes=5), True, "whether updated_at is now")
        await other.update(SessionUpdate(lease, None, releases=True))
        _expect(await store.read_session("w", "s"), found, "the session after a release that changes nothing")

    @_case
    async def test_a_journal_is_replaced_from_its_start(self, store: SessionStorage, other: SessionStorage) -> None:
        """An update's entries take the place of those from `journal_start` on."""
        await store.acquire(lease := Lease("w", "s"))
        twelve = tuple("abcdefghijkl")
        for start, entries, whole in [
            (0, ("a", "b"), ("a", "b")),
            (2, twelve[2:], twelve),
            (2, twelve[2:], twelve),
            (1, ("x",), ("a", "x")),
            (2, (), ("a", "x")),
        ]:
            await store.update(SessionUpdate(lease, "running", journal_start=start, journal=entries))
            _expect(await _summary(other), ("running", None, whole), f"the session after {entries} at {start}")
        for _ in range(2):
            await store.save(_checkpoint("c", update=SessionUpdate(lease, "running", journal_start=1, journal=("y",))))
            _expect(await _summary(other), ("running", "c", ("a", "y")), "the session after a checkpoint")
        await store.save(_checkpoint("d", update=SessionUpdate(lease, "completed", releases=True)))
        _expect(await _summary(other), ("completed", "d", ()), "the session after its last checkpoint")
        _expect(sorted(await other.list_checkpoint_ids(workflow_name="w")), ["c", "d"], "the checkpoints")

    @_case
    async def test_sessions_are_found_by_their_requests(self, store: SessionStorage, other: SessionStorage) -> None:
        """`find_sessions` follows the `request_ids` of the latest update."""

        async def holders(request_id: str, workflow_name: str | None) -> list[tuple[str, str]]:
            return sorted(each.key for each in await other.find_sessions(request_id, workflow_name=workflow_name))

        await _leave(store, "s", "waiting", requests=["q", "r"])
        await _leave(store, "t", "failed", requests=["r"], workflow="v")
        await store.save(_checkpoint("plain", "u", asks=["q"]))
        _expect(await holders("r", "w"), [("w", "s")], "a workflow's sessions with a request")
        _expect(await holders("r", None), [("v", "t"), ("w", "s")], "all sessions with a request")
        await _leave(store, "s", "waiting", requests=["r", "p"])
        _expect(await holders("q", "w"), [("w", "u")], "the sessions with a request that one has finished with")
        _expect(await holders("p", "w") + await holders("r", "w"), [("w", "s")] * 2, "the sessions with its others")

    @_case
    async def test_answers_last_as_long_as_their_session(self, store: SessionStorage, other: SessionStorage) -> None:
        """`find_answers` knows an answer while its session has any checkpoint."""

        async def answers(workflow_name: str, session_id: str | None) -> list[str]:
            return sorted(await other.find_answers("r:1", workflow_name=workflow_name, session_id=session_id))

        await store.save(_checkpoint("a", answers=["1.5:r:1", "1.5:r"]))
        await store.save(_checkpoint("b", answers=["2.5:r:1"]))
        await store.delete("a")
        _expect(await answers("w", "s"), ["1.5:r:1", "2.5:r:1"], "a session's answers")
        _expect(bool(await answers("w", None)), True, "whether a workflow has the answer")
        _expect(await answers("w", "t") + await answers("v", None), [], "the answers of others")
        await store.delete("b")
        _expect((await answers("w", None), await _summary(other)), ([], None), "a session without checkpoints")

    @_case
    async def test_sessions_are_listed_in_pages(self, store: SessionStorage, other: SessionStorage) -> None:
        """`list_sessions` keeps to its order, its filters, `limit` and `after`."""

        async def listed(**options: Any) -> list[str]:
            ids: list[str] = []
            page = await other.list_sessions(limit=2, **options)
            while page and len(ids) < 20:
                _expect(len(page) <= 2, True, "whether a page keeps to its limit")
                ids += [record.id for record in page]
                page = await other.list_sessions(limit=2, after=page[-1], **options)
            return ids

        statuses: dict[str, SessionStatus] = {"d": "waiting", "a": "completed", "e": "interrupted", "b": "waiting"}
        for session_id, status in statuses.items():
            await _leave(store, session_id, status)
        await _leave(store, "z", "waiting", workflow="v")
        await store.update(SessionUpdate(lease := Lease("w", "c"), "running", opens=True))
        _expect(await listed(), [*"zabcde"], "all sessions")
        _expect(await listed(workflow_name="w"), [*"abcde"], "a workflow's sessions")
        _expect(await listed(status="waiting"), [*"zbd"], "the waiting sessions")
        _expect(await listed(workflow_name="w", status="running"), ["c"], "the running sessions")
        _expect(await listed(workflow_name="w", status="interrupted"), ["e"], "the interrupted sessions")
        await store.update(SessionUpdate(lease, "completed", releases=True))

    @_case
    async def test_only_waiting_sessions_fall_due(self, store: SessionStorage, other: SessionStorage) -> None:
        """`find_due` gives the waiting sessions whose deadline is now or earlier."""
        for session_id, due_at in ("early", 10.0), ("just", 20.0), ("late", 20.5), ("never", None):
            await _leave(store, session_id, "waiting", due_at=due_at)
        await _leave(store, "failed", "failed", due_at=10.0)
        await _leave(store, "cancelled", "interrupted")
        await _leave(store, "elsewhere", "waiting", due_at=10.0, workflow="v")
        await store.update(SessionUpdate(lease := Lease("w", "alive"), "running", due_at=10.0, opens=True))
        _expect(sorted(await other.find_due("w", 20.0)), ["early", "just"], "the sessions that are due")
        await store.update(SessionUpdate(lease, "completed", releases=True))

    @_case
    async def test_a_dead_runner_frees_its_session(self, store: SessionStorage, other: SessionStorage) -> None:
        """A runner dies by dropping its lease, so a store must hold leases weakly if it renews them."""
        await store.update(SessionUpdate(lease := Lease("w", "s"), "running", journal=("x",), opens=True))
        token, deadline = lease.token, time.monotonic() + self.seconds_to_free
        del lease
        while not await other.find_due("w", 0) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        _expect(await other.find_due("w", 0), ["s"], "the sessions whose runner has died")
        _expect([each.status for each in await other.list_sessions()], ["interrupted"], "a dead runner's status")
        _expect(len(await other.list_sessions(status="interrupted")), 1, "the number of interrupted sessions")
        _expect(await other.list_sessions(status="running"), [], "the running sessions")
        found = await other.acquire(heir := Lease("w", "s"))
        _expect(found and found.journal, ("x",), "the journal that the next runner finds")
        late = store.update(SessionUpdate(Lease("w", "s", token), "completed"))
        await _refused(late, LeaseLostError, "a write by the runner that was taken for dead")
        await other.update(SessionUpdate(heir, "completed", releases=True))

    @_case
    async def test_prune_deletes_only_what_is_over(self, store: SessionStorage, other: SessionStorage) -> None:
        """`prune` leaves every session that has not completed."""
        statuses: list[SessionStatus] = ["failed", "interrupted", "stalled", "waiting"]
        for status in statuses:
            await _leave(store, status, status)
        await _leave(store, "held", "completed")
        await store.acquire(lease := Lease("w", "held"))
        await _leave(store, "elsewhere", "completed", workflow="v")
        last = SessionUpdate(Lease("w", "s"), "completed", journal=("x",), opens=True, releases=True)
        await store.save(_checkpoint("a", answers=["1:r"], update=last, timestamp=datetime.now(UTC).isoformat()))
        await asyncio.sleep(0.02)
        _expect(await other.prune(timedelta(hours=1)), 0, "the number of sessions older than an hour")
        _expect(await other.prune(timedelta(0), dry_run=True), 2, "the count of a dry run")
        _expect(await other.prune(timedelta(0), "w"), 1, "the number of a workflow's sessions that are pruned")
        _expect(await store.read_session("w", "s"), StoredSession(), "a pruned session")
        _expect(await store.find_answers("r", workflow_name="w", session_id=None), [], "a pruned session's answers")
        await _refused(store.load("a"), WorkflowCheckpointException, "loading a pruned checkpoint")
        await store.update(SessionUpdate(lease, None, releases=True))
        _expect(await other.prune(timedelta(0)), 2, "the number of sessions pruned in the end")
        _expect([each.id for each in await store.list_sessions()], statuses, "the sessions that are left")

    @_case
    async def test_any_text_stays_data_or_is_refused(self, store: SessionStorage, other: SessionStorage) -> None:
        """An odd name or id comes back as it was, or is a clear error."""
        kept = []
        for text in "a", "A", "a ", "a\0", "a\0b", "a\1\1", "'; --", '"\\%s_?$1', "../é🙂\n", "n" * 1000:
            lease = Lease(text, text)
            update = SessionUpdate(lease, "failed", (text,), text, journal=(text,), opens=True, releases=True)
            try:
                await store.save(_checkpoint(text, text, workflow=text, answers=[f"1:{text}"], update=update))
            except WorkflowCheckpointException:
                _expect("\0" in text or len(text) > 200, True, f"whether {text!r} may be refused")
            else:
                kept.append(text)
        for text in kept:
            _expect(await _summary(other, text, text), ("failed", text, (text,)), f"session {text!r:.20}")
            records = await other.find_sessions(text, workflow_name=text)
            _expect([(*each.key, each.error) for each in records], [(text,) * 3], f"who asks {text!r:.20}")
            _expect(await other.find_answers(text, workflow_name=text, session_id=text), [f"1:{text}"], "the answers")

    @_case
    async def test_two_replicas_take_an_answer_once(self, store: SessionStorage, other: SessionStorage) -> None:
        """A whole workflow runs on two stores, and both are given one answer."""
        replicas = [
            WorkflowBuilder(name="w", start_executor=_Approval("approval"), checkpoint_storage=each).build()
            for each in (store, other)
        ]
        [request] = (await replicas[0].session("s").run(7)).get_request_info_events()
        calls = (replica.run(responses={request.request_id: True}) for replica in replicas)
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        taken = [each for each in outcomes if not isinstance(each, AlreadyAnsweredError)]
        results = [each if isinstance(each, BaseException) else each.get_outputs() for each in taken]
        _expect(results, [[7]], "the results of the calls that were not refused")


class _Approval(Executor):
    @handler
    async def ask(self, amount: int, ctx: WorkflowContext) -> None:
        await ctx.request_info(amount, bool)

    @response_handler
    async def pay(self, amount: int, approved: bool, ctx: WorkflowContext[None, int]) -> None:
        await asyncio.sleep(0.01)
        await ctx.yield_output(amount)


def _expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise AssertionError(f"{what}: expected {expected!r:.500}, but the store gave {found!r:.500}")


async def _refused(call: Awaitable[object], error: type[Exception], what: str) -> None:
    with contextlib.suppress(error):
        await call
        raise AssertionError(f"{what}: expected {error.__name__}, but the store raised nothing")


def _checkpoint(
    checkpoint_id: str,
    session_id: str = "s",
    *,
    workflow: str = "w",
    asks: Sequence[str] = (),
    answers: Sequence[str] = (),
    state: object = None,
    update: SessionUpdate | None = None,
    timestamp: str = "2026-01-01T00:00:00+00:00",
) -> WorkflowCheckpoint:
    """They have one timestamp, so that a store cannot order them by the clock."""
    session = {"requests": {request_id: {"asked_at": 1} for request_id in asks}, "state": state or {}}
    return WorkflowCheckpoint(
        *(workflow, "graph", checkpoint_id, None, timestamp),
        session_id=session_id,
        session=session,
        answers=tuple(answers),
        update=update,
    )


async def _leave(
    store: SessionStorage,
    session_id: str,
    status: SessionStatus,
    *,
    workflow: str = "w",
    requests: Sequence[str] = (),
    due_at: float | None = None,
) -> None:
    """Run a session as far as that status."""
    await store.acquire(lease := Lease(workflow, session_id))
    update = SessionUpdate(lease, status, tuple(requests), due_at=due_at, releases=True)
    now = datetime.now(UTC).isoformat()
    await store.save(_checkpoint(lease.token, session_id, workflow=workflow, update=update, timestamp=now))


async def _summary(store: SessionStorage, workflow: str = "w", session_id: str = "s") -> object:
    """A session's status, latest checkpoint and journal."""
    stored = await store.read_session(workflow, session_id)
    if stored.record is None:
        return None
    _expect(stored.record.checkpoint_id, _id_of(stored.checkpoint), "the record's checkpoint_id")
    return stored.record.status, _id_of(stored.checkpoint), stored.journal


def _id_of(checkpoint: WorkflowCheckpoint | None) -> str | None:
    return None if checkpoint is None else checkpoint.checkpoint_id
