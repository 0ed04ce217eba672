"""One attempt at one turn, on the event loop where the executors live."""

import asyncio
from collections import ChainMap
from collections.abc import Mapping
from inspect import isawaitable
from time import time
from typing import cast

from temporalio.common import RawValue

from twinflow._core.actor import Actor
from twinflow._core.call import Call, hook_call, rerun_call
from twinflow._core.execution import play_turn
from twinflow._core.executors import restore_executor, save_executor
from twinflow._core.findings import Failure
from twinflow._core.graph import Graph
from twinflow._core.messages import Request
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn
from twinflow._core.wire import Codec, Json, Wire
from twinflow._local.ids import new_uuid
from twinflow.temporal._dialects import Dialect
from twinflow.temporal._errors import PayloadError
from twinflow.temporal._events import EventRecorder
from twinflow.temporal._exceptions import describe_error
from twinflow.temporal._payloads import Shelf, ValueCodec, pack, refuse_if_large, size_of
from twinflow.temporal._state import view_of


class Attempt(Stage):
    """`produced` holds the large values of its result, which this worker may well be asked to play next."""

    is_saved = True

    def __init__(self, dialect: Dialect, graph: Graph, session_id: str, order: Json, shelf: Shelf) -> None:
        self.graph = graph
        self.session_id = session_id
        self.streaming = order["streaming"]
        self.actors = dialect.actors
        self.initialized = set()
        self.produced = Shelf()
        self._order = order
        self._engine = dialect.engine
        self._values = ValueCodec(dialect.codec, shelf)
        self._given: Json = shelf.open(order["turn"])
        self.turn = Turn(self._given["executor_id"], self._given["step"], [], [])
        shared = shelf.open(order["shared"])
        self.state = self._view = view_of(graph.rules, shared["state"], self._values)
        # A turn only asks whether an id is taken.
        self.pending = cast(Mapping[str, Request], dict.fromkeys(shared["pending"]))
        self.events = self._recorder = EventRecorder(graph, self._values, self.turn.executor_id)

    @property
    def codec(self) -> Codec:
        return self._values.plain

    @property
    def open_codec(self) -> Codec:
        return self._engine.open_codec

    def hint(self, call: Call, event: str, detail: str) -> None:
        self._engine.telemetry.hint(call, event, detail)

    def new_id(self) -> str:
        return new_uuid()

    def now(self) -> float:
        return time()

    async def play(self) -> RawValue:
        """The result for the session. A failure is part of it, and is left on `turn` too."""
        turn, limit = self.turn, self._order["policy"]["timeout"]
        snapshot = None
        deadline = asyncio.timeout(limit)
        try:
            async with deadline:
                snapshot = await self._play()
        except Exception as error:
            late = f"The turn of {turn.executor_id!r} took more than its time-out of {limit} s."
            cause = TimeoutError(late) if deadline.expired() else error
            turn.more().failure = turn.failure or Failure(cause, turn.executor_id)
        try:
            return self._result(snapshot)
        except Exception as error:
            refusal = PayloadError(f"The turn of {turn.executor_id!r} cannot be sent to Temporal. {error}")
            return self.fail(turn.failure or Failure(refusal, turn.executor_id))

    def fail(self, failure: Failure) -> RawValue:
        """A result that holds nothing but the failure."""
        self.turn = Turn(self.turn.executor_id, self.turn.step, [], [])
        self.turn.more().failure = failure
        self.produced = Shelf()
        self._recorder.calls.clear()
        self._recorder.failed(hook_call(self, self.turn), failure.error)
        return self._result(None)

    async def _play(self) -> Json | None:
        turn, node = self.turn, self.graph.nodes[self.turn.executor_id]
        turn.inbox = Wire(self.graph, self._values).load_turn(self._given).inbox
        if node.factory is None:
            actor = self.actors[node.id].for_session(may_lend=False) if node.is_pattern else self.actors[node.id]
        else:
            made = node.factory(self.session_id)
            actor = made if isinstance(made, Actor) or not isawaitable(made) else await made
        self.actors = ChainMap({node.id: actor}, cast(dict[str, Actor], self.actors))
        try:
            return await self._play_on(actor)
        finally:
            actor.close()

    async def _play_on(self, actor: Actor) -> Json | None:
        turn = self.turn
        before = self._values.shelf.open(self._order["snapshot"]) or {"fields": None, "hooks": None}
        snapshot = self.codec.decode(before["hooks"], "the saved fields")
        earlier = rerun_call(self, turn.executor_id, turn.step)
        for notice in await restore_executor(actor, earlier, before["fields"], snapshot):
            self.events.warning(notice)
        await play_turn(turn, self)
        if turn.failure is not None:
            return None
        call = hook_call(self, turn)
        fields, saved = await save_executor(actor, call)
        call.is_open = False
        await call.route(call.sent, call.may_go_nowhere)
        self._view.write_changes_in_place(turn)
        after = {"fields": fields, "hooks": self.codec.encode(saved, f"the saved fields of {turn.executor_id!r}")}
        return None if after == before else after

    def _result(self, snapshot: Json | None) -> RawValue:
        failure = self.turn.failure
        outcome = Wire(self.graph, self._values).dump_outcome(self.turn)
        error = None if failure is None else describe_error(failure.error, self._values.plain)
        if error is not None:
            outcome["extras"]["failure"]["error"]["message"] = error["message"]
        sealed = snapshot and self.produced.write(snapshot)
        result: Json = {"outcome": outcome, "snapshot": sealed, "events": self._recorder.calls, "error": error}
        result["read"] = self._view.keys_read()
        packed = pack(result, self.produced, compress=False)
        refuse_if_large(size_of(packed), "With its messages, outputs, state and saved fields, it")
        return packed
