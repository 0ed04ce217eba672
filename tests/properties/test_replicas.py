"""Sessions on several replicas of one store, with things going wrong, against a straight run of the same workflow."""

import asyncio
import tempfile
from contextlib import suppress

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from tests.checkpoints.stores import SUPPLIED, open_store
from tests.properties.replicas import Caller, World, build, shapes
from twinflow import AlreadyAnsweredError, InMemoryCheckpointStorage, WorkflowCheckpointException

REPLICAS, SESSIONS = st.integers(0, 2), st.integers(0, 1)
FAULTS = st.one_of(
    st.none(),
    st.tuples(st.just("cancel"), st.integers(1, 80)),
    st.tuples(st.just("fail"), st.integers(1, 6)),
    st.tuples(st.sampled_from(["write is lost", "reply is lost"]), st.integers(1, 8)),
)


class Disk:
    """Makes each write of a store wait before and after, so that a cancellation or a fault can strike at either."""

    def __init__(self, store):
        self.fault, self.writes_left = None, 0
        for name in "save", "update":
            if hasattr(store, name):
                setattr(store, name, self._troubled(getattr(store, name)))

    def _troubled(self, write):
        async def troubled(what):
            # Letting go of a session writes nothing, so it cannot fail.
            self.writes_left -= getattr(what, "status", "") is not None
            strikes = self.fault if self.writes_left == 0 and getattr(what, "status", "") is not None else None
            await asyncio.sleep(0)
            if strikes == "write is lost":
                raise OSError(strikes)
            result = await write(what)
            await asyncio.sleep(0)
            if strikes == "reply is lost":
                raise OSError(strikes)
            return result

        return troubled


class Service(RuleBasedStateMachine):
    def __init__(self, api, make_store):
        super().__init__()
        self.api, self.runner, self.folder = api, asyncio.Runner(), tempfile.TemporaryDirectory()
        self.store, self.world = make_store(self.folder.name), World()
        self.disk = Disk(self.store)
        self.callers = [Caller("ann"), Caller("bob")]
        self.messages = [[], []]
        self.unconfirmed = [None, None]
        """A message whose call has not returned. Its caller repeats it, since it cannot know whether it was taken."""
        self.answered = set()
        self.replicas = None

    @initialize(data=st.data())
    def deploy(self, data):
        self.shape = data.draw(shapes(nested_asks=self.api == "python"))
        self.replicas = [build(self.api, self.shape, self.world, self.store) for _ in range(3)]

    @rule(replica=REPLICAS)
    def lose_memory(self, replica):
        self.replicas[replica] = build(self.api, self.shape, self.world, self.store)

    @rule(replica=REPLICAS, session=SESSIONS, fault=FAULTS, stream=st.booleans())
    def send_a_message(self, replica, session, fault, stream):
        caller = self.callers[session]
        if self.unconfirmed[session] is None:
            if self.messages[session] and caller.outcome != "completed":
                return
            self.unconfirmed[session] = f"{caller.id}{len(self.messages[session])}"
            self.messages[session].append(self.unconfirmed[session])
        self._send(self.replicas[replica], session, fault, stream)

    def _send(self, workflow, session, fault, stream):
        caller, message = self.callers[session], self.unconfirmed[session]
        has_begun = self.world.finished["e0", message]
        call = caller.call(workflow, self.store, message=None if has_begun else message, stream=stream)
        if self._attempt(caller, fault, call):
            self.unconfirmed[session] = None

    @rule(
        session=SESSIONS,
        picks=st.lists(st.tuples(REPLICAS, st.integers(0, 9), st.booleans()), min_size=1, max_size=2),
        fault=FAULTS,
    )
    def answer(self, session, picks, fault):
        """One or two people at once. A request may well have been answered already."""
        caller = self.callers[session]
        if self.unconfirmed[session] is None and (ids := list(caller.requests)[-4:]):
            calls = [
                self._answer(self.replicas[at], caller, ids[pick % len(ids)], stream) for at, pick, stream in picks
            ]
            self._attempt(caller, fault, *calls)

    async def _answer(self, workflow, caller, request_id, stream):
        with suppress(AlreadyAnsweredError):
            await caller.call(workflow, self.store, answer=request_id, stream=stream)
        self.answered.add(request_id)

    @rule(replica=REPLICAS, session=SESSIONS, fault=FAULTS, stream=st.booleans())
    def resume(self, replica, session, fault, stream):
        if self.unconfirmed[session] is None:
            caller = self.callers[session]
            self._attempt(caller, fault, caller.call(self.replicas[replica], self.store, stream=stream))

    def _attempt(self, caller, fault, *calls):
        kind, count = fault or (None, 0)
        self.world.fails_in = count if kind == "fail" else 0
        self.disk.fault, self.disk.writes_left = kind, count

        async def attempt():
            tasks = [asyncio.create_task(call) for call in calls]
            if kind == "cancel":
                for _ in range(count):
                    await asyncio.sleep(0)
                tasks[0].cancel()
            await asyncio.wait(tasks, timeout=20)
            return [asyncio.CancelledError() if task.cancelled() else task.exception() for task in tasks]

        errors = list(filter(None, self.runner.run(attempt())))
        for error in errors:
            is_expected = isinstance(error, asyncio.CancelledError | ConnectionError) or "then failed" in str(error)
            if not (fault or "then failed" in str(error)) or not (is_expected or _is_the_disks(error)):
                raise error
        if errors or len(calls) > 1:
            caller.outcome = None
        return not errors

    @invariant()
    def no_finished_turn_runs_again(self):
        assert set(self.world.finished.values()) <= {1}

    @invariant()
    def no_session_sees_anothers_data(self):
        assert not any("bob" in output for output in self.callers[0].outputs)
        assert not any("ann" in output for output in self.callers[1].outputs)

    def teardown(self):
        try:
            for session, caller in enumerate(self.callers if self.replicas else ()):
                if self.unconfirmed[session] is not None:
                    self._send(self.replicas[0], session, None, False)
                self._attempt(caller, None, finish(caller, self.replicas[1], self.store, self.answered))
                expected = self.runner.run(straight_outputs(self.api, self.shape, self.messages[session]))
                assert (caller.outcome, sorted(caller.outputs)) == ("completed", expected)
                self.no_finished_turn_runs_again()
        finally:
            if hasattr(self.store, "close"):
                self.runner.run(self.store.close())
            self.runner.close()
            self.folder.cleanup()


def _is_the_disks(error):
    return isinstance(error, WorkflowCheckpointException) and "is lost" in str(error)


async def finish(caller, workflow, store, answered):
    await caller.call(workflow, store)
    while request_id := next((key for key in caller.requests if key not in answered), None):
        with suppress(AlreadyAnsweredError):
            await caller.call(workflow, store, answer=request_id)
        answered.add(request_id)
    await caller.call(workflow, store)


async def straight_outputs(api, shape, messages):
    store, caller, answered = InMemoryCheckpointStorage(), Caller("straight"), set()
    workflow = build(api, shape, World(), store)
    for message in messages:
        await caller.call(workflow, store, message=message)
        await finish(caller, workflow, store, answered)
    return sorted(caller.outputs)


@pytest.mark.parametrize("kind", [*SUPPLIED, "own"])
def test_outputs_equal_a_straight_runs_whatever_goes_wrong(api, kind, monkeypatch):
    # On a slow disk, a cancelled call's last write would otherwise meet the next call's fault.
    monkeypatch.setattr("twinflow._local.sessions._CLEAN_UP_SECONDS", 20)
    examples = settings().max_examples // (1 if kind == "memory" else 10)
    run_state_machine_as_test(
        lambda: Service(api, lambda folder: open_store(kind, folder)),
        settings=settings(max_examples=examples, stateful_step_count=20),
    )
