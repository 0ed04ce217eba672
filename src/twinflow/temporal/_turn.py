"""One attempt at one turn, on the event loop where the executors live."""

import asyncio
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from inspect import isawaitable
from time import time
from typing import Any, cast

import orjson
from temporalio.common import RawValue

from twinflow._core.actor import Actor
from twinflow._core.call import Call, hook_call, rerun_call
from twinflow._core.errors import WorkflowException
from twinflow._core.executors import restore_executor, save_executor
from twinflow._core.fields import Fields
from twinflow._core.findings import Failure, Loss, Notice
from twinflow._core.graph import Graph
from twinflow._core.messages import Message
from twinflow._core.patterns import Pattern
from twinflow._core.policy import Policy
from twinflow._core.raised import describe_error
from twinflow._core.recovery import can_reopen, reopen
from twinflow._core.session import Session
from twinflow._core.session_wire import SessionWire, dump_steps
from twinflow._core.stage import Stage
from twinflow._core.stand_ins import FINDERS
from twinflow._core.turn import LEFT, Turn, left_in, recorded_names
from twinflow._core.usage import Counts, add
from twinflow._core.wire import Codec, Json, Wire
from twinflow._local.attempts import play_attempt
from twinflow._local.ids import new_uuid
from twinflow._local.nesting import SubWorkflow
from twinflow._local.step_threads import record_threads
from twinflow.temporal._arguments import open_arguments
from twinflow.temporal._dialects import Dialect
from twinflow.temporal._errors import PayloadError
from twinflow.temporal._events import EventRecorder
from twinflow.temporal._payloads import Blobs, ValueCodec, pack, refuse_if_large, size_of
from twinflow.temporal._progress import Progress
from twinflow.temporal._signals import RunSignals
from twinflow.temporal._state import view_of

RESULT = "With its messages, outputs, state and saved fields, it"
_NO_POLICY = Policy()
_MAX_JOURNAL = 500_000
"""What a failed turn may leave with its session for `resume`. The failure itself must always fit beside it."""
_LOST_JOURNAL: list[Json] = [{"path": [], "steps": {}, "is_lost": True}]


class Attempt(Stage):
    """`produced` holds the large values of its result, which this worker may well be asked to play next."""

    is_saved = True
    recorder: Progress

    def __init__(
        self, dialect: Dialect, graph: Graph, session_id: str, order: Json, blobs: Blobs, progress: Progress
    ) -> None:
        self.graph = graph
        self.session_id = session_id
        self.streaming = order["streaming"]
        self.actors = dialect.actors
        self.initialized = set()
        self.produced = Blobs()
        self._order = order
        self._others: dict[str, Fields] = {}
        self._engine = dialect.engine
        self._tools = dialect.tools
        self._values = ValueCodec(dialect.codec, blobs)
        self._given: Json = blobs.open(order["turn"])
        self.turn = Turn(self._given["executor_id"], self._given["step"], [], [])
        self.policy = graph.policies.get(self.turn.executor_id, _NO_POLICY)
        self._limit: float | None = order["policy"]["timeout"] or self.policy.timeout
        self.recorder = progress
        # A session that resumes a failed turn hands back what that had recorded.
        progress.journal = progress.journal or blobs.open(order.get("journal")) or []
        shared = self._shared = blobs.open(order["shared"])
        self.state = self._view = view_of(graph.rules, shared["state"], self._values)
        self.pending: dict[str, str] = shared["pending"]
        self.events = self._events = EventRecorder(graph, self._values, self.turn.executor_id)

    @property
    def codec(self) -> Codec:
        return self._values.plain

    @property
    def open_codec(self) -> Codec:
        return self._engine.open_codec

    def hint(self, call: Call, event: str, detail: str) -> None:
        self._engine.telemetry.hint(call, event, detail)

    def spend(self, turn: Turn, executor_id: str, model: str, counts: Counts) -> bool:
        add(self.recorder.usage, (executor_id, model), counts)
        return RunSignals(self.graph, self.session_id, self._order["trace"]).spent(executor_id, model, counts)

    def askers(self) -> Mapping[str, str]:
        return self.pending

    def new_id(self) -> str:
        return new_uuid()

    def now(self) -> float:
        return time()

    def work_key(self) -> str:
        return str(self._order.get("key", ""))

    def is_turns_task(self, turn: Turn) -> bool:
        return asyncio.current_task() is self._task

    async def record_step(self, turn: Turn, *keys: str) -> None:
        assert turn.steps is not None
        self.recorder.note((), {"turn": turn.executor_id, "steps": {key: turn.steps[key] for key in keys}})
        await self.recorder.flush()

    async def record_threads(self) -> None:
        """A time-out cannot stop a step's thread, so it gets as long again to finish, and need not be repeated."""
        seconds = self._limit or self._order["policy"]["lost_after"]
        if keys := await record_threads([self.turn], self.open_codec, seconds):
            await self.record_step(self.turn, *keys)

    async def play(self) -> RawValue:
        """The result for the session. A failure is part of it, and is left on `turn` too."""
        turn, snapshot = self.turn, None
        self._task, self._deadline = asyncio.current_task(), asyncio.timeout(self._limit)
        try:
            async with self._deadline:
                snapshot = await self._play()
        except Exception as error:
            late = f"The turn of {turn.executor_id!r} took more than its time-out of {self._limit} s."
            cause = TimeoutError(late) if self._deadline.expired() else error
            turn.more().failure = turn.failure or Failure(cause, turn.executor_id)
        try:
            return self._result(snapshot)
        except Exception as error:
            return self.refuse(error)

    def refuse(self, error: Exception) -> RawValue:
        """In place of a result that cannot be sent."""
        refusal = PayloadError(f"The turn of {self.turn.executor_id!r} cannot be sent to Temporal. {error}")
        return self.fail(self.turn.failure or Failure(refusal, self.turn.executor_id))

    def fail(self, failure: Failure) -> RawValue:
        """A result that holds nothing but the failure."""
        self.turn = Turn(self.turn.executor_id, self.turn.step, [], [], steps=self.turn.steps)
        self.turn.more().failure = failure
        self.produced = Blobs()
        self._events.calls.clear()
        self._events.failed(hook_call(self, self.turn), failure.error)
        return self._result(None)

    async def _play(self) -> Json | None:
        turn, node = self.turn, self.graph.nodes[self.turn.executor_id]
        turn.inbox = Wire(self.graph, self._values).load_turn(self._given).inbox
        arguments = {name: self._values.blobs.open(data) for name, data in self._shared.get("arguments", {}).items()}
        self.run_arguments = open_arguments(arguments, self.open_codec, self._tools)
        if node.factory is None:
            actor = self.actors[node.id].for_session(may_show=False) if node.is_pattern else self.actors[node.id]
        else:
            made = node.factory(self.session_id)
            actor = made if isinstance(made, Actor) or not isawaitable(made) else await made
        self.actors = ChainMap({node.id: actor}, cast(dict[str, Actor], self.actors))
        FINDERS.set((self._find,))
        try:
            return await self._play_on(actor)
        finally:
            actor.close()

    def _find(self, pattern: Pattern) -> Any:
        """What a builder's instance stands for. Another executor is here only as its constructor left it."""
        key, original = pattern.executor_id or "", self._engine.patterns.get(pattern.executor_id or "")
        if original is None or original.origin is not pattern:
            return None
        if key == self.turn.executor_id:
            return self.actors[key].executor
        if key in self._shared.get("changed", ()):
            raise self._not_here(key)
        if key not in self._others:
            other = original.for_session(may_show=False)
            assert other.fields is not None
            other.fields.track()
            self._others[key] = other.fields
        return self._others[key].executor

    def _not_here(self, key: str) -> WorkflowException:
        return WorkflowException(
            f"Executor {self.turn.executor_id!r} used the changing fields of {key!r}. On Temporal they run apart, so "
            "pass the value in a message, or keep it in state."
        )

    async def _play_on(self, actor: Actor) -> Json | None:
        turn = self.turn
        before = self._values.blobs.open(self._order["snapshot"]) or {"fields": None, "hooks": None}
        snapshot = self.codec.decode(before["hooks"], "the saved fields")
        earlier = rerun_call(self, turn.executor_id, turn.step)
        for notice in await restore_executor(actor, earlier, before["fields"], snapshot):
            self.events.warning(notice)
        await self._take_up(actor)
        for request_id in before.get("forgotten", ()):
            actor.forget(request_id)
        turn.inbox = [message for message in turn.inbox if self._is_for(actor, message)]
        # The handlers have a time-out of their own, which shows in their spans and events as it does locally.
        self._deadline.reschedule(None)
        await play_attempt(self, turn, self.attempt, self._limit, self.events)
        self._deadline.reschedule(self._limit and asyncio.get_running_loop().time() + self._limit)
        if turn.failure is not None:
            self._leave(actor)
            return None
        for key, other in self._others.items():
            if any(other.dump(self.open_codec).values()):
                raise self._not_here(key)
        call = hook_call(self, turn)
        fields, saved = await save_executor(actor, call)
        call.is_open = False
        await call.route(call.sent, call.may_go_nowhere)
        self._view.write_changes_in_place(turn)
        after = {"fields": fields, "hooks": self.codec.encode(saved, f"the saved fields of {turn.executor_id!r}")}
        return None if after == before else after

    async def _take_up(self, actor: Actor) -> None:
        """Give the turn its recorded steps, and a sub-workflow the state that earlier attempts brought it to."""
        for journal in self._order.get("left", ()):
            self._inherit(actor, self._values.blobs.open(journal))
        if names := recorded_names(left_in(self.turn)):
            self.events.warning(Notice.of_left_steps("The answer that this one replaces", names))
        if not self.recorder.journal:
            return
        if self.recorder.journal == _LOST_JOURNAL:
            raise PayloadError(
                f"The failed turn of {self.turn.executor_id!r} had recorded more than {_MAX_JOURNAL:,} bytes, which "
                "Temporal could not keep, so resuming it would repeat its steps. Send another message or answer in its "
                "place, or end the session. Have steps return the keys of large data."
            )
        session, key = Session(self.graph, self.session_id), self.turn.executor_id
        session.turns = [self.turn]
        if isinstance(actor, SubWorkflow):
            session.children[key] = actor.child.session
        for entry in self.recorder.journal:
            SessionWire(self.graph, self.codec, self.open_codec).apply(session, entry)
        if isinstance(actor, SubWorkflow):
            await actor.child.make_actors()
            actor.child.replace(session.children[key])

    def _inherit(self, actor: Actor, journal: list[Json]) -> None:
        """Take the steps out of the journal of an answer that this turn's has replaced."""
        answered = self.turn.inbox[0].answers
        for entry in journal:
            if not entry["path"]:
                self.turn.steps = {LEFT: [left_in(self.turn) | entry["steps"]]}
            elif "session" in entry and len(entry["path"]) == 1 and isinstance(actor, SubWorkflow) and answered:
                failed = SessionWire(actor.child.engine.graph, self.codec, self.open_codec).load_session(
                    entry["session"]
                )
                if can_reopen(failed, answered.id):
                    reopen(failed, answered.id)
                    _pass_on_left_steps(failed, actor.child.session)

    def _leave(self, actor: Actor) -> None:
        """A failure takes back some records of steps, and leaves notes of the others, so the journal must follow."""
        self.recorder.journal = [each for each in self.recorder.journal if each["path"]]
        if steps := dump_steps(self.turn.steps or {}):
            steps.pop(LEFT, None)
            self.recorder.note((), {"turn": self.turn.executor_id, "steps": steps})
        if isinstance(actor, SubWorkflow):
            wire = SessionWire(actor.child.engine.graph, self.codec, self.open_codec)
            with suppress(WorkflowException):
                self.recorder.note([self.turn.executor_id], {"session": wire.dump_session(actor.child.session)})

    def _is_for(self, actor: Actor, message: Message) -> bool:
        """The session applies a deadline without knowing whether the asker has a handler for what comes of it."""
        if message.withdraws:
            return actor.takes_withdrawals
        if message.answers is None or actor.accepts_answer(message.answers, message.value):
            return True
        self.turn.more().losses.append(Loss(self.turn.executor_id, type(message.value).__name__, "no_response_handler"))
        return False

    def _result(self, snapshot: Json | None) -> RawValue:
        failure, self.turn.usage = self.turn.failure, self.recorder.usage or None
        outcome = Wire(self.graph, self._values).dump_outcome(self.turn)
        error = None if failure is None else describe_error(failure.error, self._values.plain)
        if error is not None:
            outcome["extras"]["failure"]["error"]["message"] = error["message"]
        sealed = snapshot and self.produced.write(snapshot)
        result: Json = {"outcome": outcome, "snapshot": sealed, "events": self._events.calls, "error": error}
        result["read"] = self._view.keys_read()
        if self.recorder.retries:
            result["retries"] = self.recorder.retries
        if failure is not None and self._order.get("is_named") and self.recorder.journal:
            journal = orjson.dumps(self.recorder.journal)
            result["journal"] = journal if len(journal) <= _MAX_JOURNAL else orjson.dumps(_LOST_JOURNAL)
        packed = pack(result, self.produced, compress=False)
        refuse_if_large(size_of(packed), RESULT)
        return packed


def _pass_on_left_steps(failed: Session, session: Session) -> None:
    session.left_steps = failed.left_steps
    for key in failed.children.keys() & session.children.keys():
        _pass_on_left_steps(failed.children[key], session.children[key])
