"""Plays one superstep's turns as activities, inside Temporal's limits. This is workflow code."""

import asyncio
from collections import deque
from collections.abc import Callable

from temporalio import workflow
from temporalio.common import RawValue

from twinflow._core.errors import StateConflictError
from twinflow._core.findings import Failure
from twinflow._core.session import Session
from twinflow._core.turn import Turn, left_in
from twinflow._core.wire import Json, Wire
from twinflow.temporal._errors import PayloadError, TemporalHostError
from twinflow.temporal._payloads import MAX_INLINE, MAX_PAYLOAD, Blobs, pack, refuse_if_large, size_of, unpack
from twinflow.temporal._policy import activity_options
from twinflow.temporal._protocol import TURN
from twinflow.temporal._reporter import Reporter
from twinflow.temporal._work import Work

MAX_STEP_RESULTS = 20_000_000
"""The server ends an execution whose history passes 50 MiB."""

_MAX_BYTES_IN_FLIGHT = 1_000_000
"""The activities that one workflow task starts go in one gRPC message, of at most 4 MiB."""
_PAYLOADS_OF_PROGRESS = 3
"""What all running turns may keep in their heartbeats. The server ends a workflow whose live state passes 8 MiB."""
_SIBLINGS_GRACE = 3.0
"""Locally the siblings of a failed turn finish unless they wait for something. Here they get a moment."""


class Superstep:
    """`blobs` holds the large values that its turns refer to. Workers borrow them, so they stay out of the history."""

    def __init__(
        self, session: Session, turns: list[Turn], plan: Json, reporter: Reporter, finished: Json, work: Work
    ) -> None:
        self.blobs = Blobs()
        self.turns = turns
        self.finished = dict(finished)
        """The turns that have ended, each with the keys of the state that it read."""
        self.errors: dict[str, Json] = {}
        self.unstarted = deque(turn for turn in turns if turn.executor_id not in self.finished)
        self._session = session
        self._plan = plan
        self._reporter = reporter
        self._work = work
        self._room: int = plan.get("room", MAX_PAYLOAD)
        self._replaced: Json = {}
        """The snapshots that its turns began with."""
        self._wire = Wire(session.graph, self.blobs)
        self._running: dict[asyncio.Future[RawValue], tuple[Turn, int]] = {}
        self._ended: deque[asyncio.Future[RawValue]] = deque()
        self._bytes_in_flight = self._result_bytes = 0
        self._stop_at: float | None = None
        shared: Json = {"state": session.state.dump(self.blobs.encode), "pending": session.askers()}
        shared["arguments"] = session.arguments
        shared["changed"] = [key for key, snapshot in session.snapshots.items() if snapshot != b"null"]
        self._shared = self.blobs.put(self.blobs.write(shared), max(MAX_INLINE // max(len(turns), 1), 256))

    @property
    def has_failed(self) -> bool:
        return any(turn.failure is not None for turn in self.turns)

    async def play(self, must_pause: Callable[[], bool], is_cancelled: Callable[[], bool]) -> bool:
        """Returns False if it paused, with no turn running and some yet to start."""
        while not is_cancelled() and (self._stop_at is None or workflow.time() < self._stop_at):
            while self.unstarted and self._has_room() and not must_pause():
                self._start(self.unstarted.popleft())
            if not self._running:
                return not self.unstarted or self.has_failed
            try:
                await workflow.wait_condition(
                    lambda: bool(self._ended) or is_cancelled(),
                    timeout=None if self._stop_at is None else self._stop_at - workflow.time(),
                )
            except TimeoutError:
                break
            self._take_results()
        for activity in self._running:
            activity.cancel()
        await workflow.wait_condition(lambda: len(self._ended) == len(self._running))
        self._take_results(were_cancelled=True)
        return True

    def fail_stale_reader(self) -> None:
        """Locally a turn sees what an earlier sibling wrote. Here it would have read the older value."""
        writers: dict[str | None, tuple[str, str]] = {}
        for turn in () if self.has_failed else self.turns:
            for writer, key in (writers[read] for read in self.finished.get(turn.executor_id, ()) if read in writers):
                error = StateConflictError(
                    f"Executor {turn.executor_id!r} read the state key {key!r}, which {writer!r} wrote in the same "
                    "superstep. On Temporal they run apart, so pass the value in a message, or give each its own key."
                )
                turn.more().failure = Failure(error)
                return
            for _, key in turn.writes or ():
                writers[key] = writers[None] = turn.executor_id, key

    def mark_finished(self) -> None:
        """For a session that outlives a failure, and will play only the other turns again."""
        for turn in self.turns:
            turn.is_finished = turn.executor_id in self.finished and turn.failure is None
            if not turn.is_finished:
                self.finished.pop(turn.executor_id, None)
                if turn.executor_id in self._replaced:
                    self._session.snapshots[turn.executor_id] = self._replaced[turn.executor_id]

    def _has_room(self) -> bool:
        return len(self._running) < self._plan["max_parallel_turns"] and self._bytes_in_flight < _MAX_BYTES_IN_FLIGHT

    def _start(self, turn: Turn) -> None:
        executor_id = turn.executor_id
        policy = self._plan["policies"].get(executor_id) or self._plan["policy"]
        snapshot = self._session.snapshots.get(executor_id)
        journal = self._work.journals.get(executor_id)
        at_once = min(len(self.turns), self._plan["max_parallel_turns"])
        order = pack(
            {
                **self._reporter.header,
                "notes": self._reporter.take_notes(),
                "policy": policy,
                "turn": self.blobs.put(self.blobs.write(self._wire.dump_turn(turn))),
                "shared": self._shared,
                "snapshot": snapshot and self.blobs.put(snapshot),
                "journal": journal and self.blobs.put(journal),
                "left": [self.blobs.put(each.encode()) for each in left_in(turn).values()],
                "room": min(self._room, _PAYLOADS_OF_PROGRESS * self._room // at_once),
            }
        )
        activity = workflow.start_activity(
            TURN,
            order,
            result_type=RawValue,
            activity_id=f"{turn.step}.{len(self.turns) - len(self.unstarted)} {executor_id:.100}",
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            **activity_options(policy),
        )
        activity.add_done_callback(self._ended.append)
        self._running[activity] = (turn, size_of(order))
        self._bytes_in_flight += size_of(order)

    def _take_results(self, *, were_cancelled: bool = False) -> None:
        while self._ended:
            activity = self._ended.popleft()
            turn, size = self._running.pop(activity)
            self._bytes_in_flight -= size
            if not activity.cancelled() and activity.exception() is None:
                self._take(turn, activity.result())
            elif not were_cancelled:
                cause = activity.exception()
                error = TemporalHostError(
                    f"Temporal gave up the turn of {turn.executor_id!r}: {cause and cause.__cause__}"
                )
                turn.more().failure = Failure(error, turn.executor_id)
            if turn.failure is not None and self._session.graph.rules.cancels_siblings and self._stop_at is None:
                self._stop_at = workflow.time() + _SIBLINGS_GRACE

    def _take(self, turn: Turn, packed: RawValue) -> None:
        executor_id = turn.executor_id
        result, blobs = unpack(packed)
        Wire(self._session.graph, blobs).load_outcome(result["outcome"], turn)
        self.finished[executor_id] = result.get("read", [])
        if turn.usage is not None:
            self._work.spend(self._session, turn.usage)
        if result["snapshot"] is not None:
            self._replaced[executor_id] = self._session.snapshots.get(executor_id, b"null")
            self._session.snapshots[executor_id] = blobs.decode(result["snapshot"])
        if "journal" in result:
            self._work.journals[executor_id] = blobs.decode(result["journal"])
        for detail in result.get("retries", ()):
            self._work.note_recovery("retry", executor_id, detail)
        if self._work.only_withdraws:
            has_told = any(call[0] in ("output", "requested") for call in result["events"])
            self._work.only_withdraws = all(each.withdraws for each in turn.inbox) and not turn.sends and not has_told
        if result["error"] is not None:
            self.errors[executor_id] = result["error"]
        self._result_bytes += size_of(packed)
        try:
            what = f"With the turn of {executor_id!r}, what superstep {turn.step} has produced"
            refuse_if_large(self._result_bytes, what, MAX_STEP_RESULTS * self._room // MAX_PAYLOAD)
        except PayloadError as error:
            turn.more().failure = turn.failure or Failure(error, executor_id)
            self._stop_at = workflow.time()
