"""Reads a session's events and requests from its history.

The history holds them anyway, in its activities' arguments and results. So reading needs no worker, adds nothing to the
history, and loses nothing when the session continues as new.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from operator import attrgetter, itemgetter
from time import monotonic
from typing import Any, Literal, NamedTuple

from temporalio.api.common.v1 import Payloads
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext, SerializationContext, WorkflowSerializationContext

from twinflow._core.findings import Failure, Halt
from twinflow._core.wire import Json, dump_error
from twinflow.temporal._diagnosis import Watch
from twinflow.temporal._errors import DifferentGraphError, SessionNotFoundError, TemporalHostError
from twinflow.temporal._payloads import Blobs, unpack
from twinflow.temporal._protocol import BEGIN, REPORT, SESSION, TURN, dump_halt

_LONGEST_PAUSE = 0.2


class Item(NamedTuple):
    kind: Literal["start", "notes", "turn", "call", "halt", "continued"]
    data: Any
    blobs: Blobs
    place: int = 0
    """A turn's rank in the order in which its execution started them."""


class History:
    def __init__(self, client: Client, session_id: str, signature: str, watch: Watch, first_run_id: str | None) -> None:
        self._first_run_id = first_run_id
        self.client = client
        self.session_id = session_id
        self.signature = signature
        self.watch = watch

    async def pending(self, *, or_failed: bool = False) -> list[tuple[Json, Blobs]]:
        """The requests that have been made and not answered, oldest first, `or_failed` after they were answered."""
        latest = await self.describe()
        if not is_open(latest):
            return []
        requests: dict[str, tuple[Json, Blobs, int]] = {}
        entries = await _Execution(self, latest.run_id).read_to(latest.history_length)
        if or_failed and entries[-1].kind == "halt":
            entries.append(Item("start", {"requests": entries[-1].data.get("taken", ())}, entries[-1].blobs))
        for kind, data, blobs, place in entries:
            if kind in ("start", "turn"):
                found = data if kind == "start" else data["outcome"].get("extras", {})
                for request_id in found.get("withdrawn", ()):
                    requests.pop(request_id, None)
                requests.update((each["id"], (each, blobs, place)) for each in found.get("requests", ()))
            elif kind == "call":
                for request_id in list(requests) if data is None else data:
                    requests.pop(request_id, None)
            elif kind == "notes":
                for request_id in (key for note in data if note[0] == "settled" for key in note[1]):
                    requests.pop(request_id, None)
        return [(request, blobs) for request, blobs, _ in sorted(requests.values(), key=itemgetter(2))]

    async def latest_run(self) -> AsyncIterator[Item]:
        """From the start of the run that began or was called for last, up to its halt."""
        latest = await self.describe()
        execution = _Execution(self, latest.run_id)
        entries = await execution.read_to(latest.history_length)
        began_in = entries[0].data["began_in"]
        if began_in is not None and not _last_start(entries):
            execution = _Execution(self, began_in)
            entries = await execution.read_to(None)
        async for entry in self._to_halt(execution, entries[_last_start(entries) :]):
            yield entry

    async def run_after(self, run_id: str, halts: int) -> AsyncIterator[Item]:
        """The run that follows so many halts of that execution, whatever has come since."""
        execution, entries = _Execution(self, run_id), list[Item]()
        while len(ends := [place for place, entry in enumerate(entries) if entry.kind == "halt"]) < halts:
            entries += await execution.read_more()
        async for entry in self._to_halt(execution, entries[ends[halts - 1] + 1 :] if halts else []):
            yield entry

    async def with_owed_outputs(self, entries: AsyncIterator[Item]) -> AsyncIterator[Item]:
        """Where a run resumes a failed one, adds the outputs of that one's finished turns."""
        async for entry in entries:
            yield entry
            for note in entry.data if entry.kind == "notes" else ():
                if note[0] == "resumed":
                    async for kind, data, blobs, _ in self.with_owed_outputs(in_turn_order(self.run_after(*note[1]))):
                        if kind == "turn" and data["error"] is None:
                            outputs = [call for call in data["events"] if call[0] == "output"]
                            yield Item("turn", {"events": outputs, "error": None}, blobs)

    async def _to_halt(self, execution: "_Execution", entries: list[Item]) -> AsyncIterator[Item]:
        unread = deque(entries)
        while True:
            while unread:
                entry = unread.popleft()
                if entry.kind == "continued":
                    execution = _Execution(self, entry.data)
                yield entry
                if entry.kind == "halt":
                    return
            unread += await execution.read_more()

    async def describe(self) -> WorkflowExecutionDescription:
        latest = await self.watch.describe()
        if latest.workflow_type != SESSION:
            raise SessionNotFoundError(
                f"{self.session_id!r} is a Temporal workflow, but no twinflow session. Check the id."
            )
        if self._first_run_id not in (None, latest.raw_description.workflow_execution_info.first_run_id):
            raise SessionNotFoundError(f"The id {self.session_id!r} now names another session than this handle's.")
        return latest


async def in_turn_order(entries: AsyncIterator[Item]) -> AsyncIterator[Item]:
    """Holds each superstep's turns back until it ends, to give them in the order of their starts."""
    held: list[Item] = []
    async for entry in entries:
        if entry.kind == "turn":
            held.append(entry)
        elif entry.kind != "call":
            for each in (*sorted(held, key=attrgetter("place")), entry):
                yield each
            held.clear()


def is_open(latest: WorkflowExecutionDescription) -> bool:
    return latest.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


def _last_start(entries: list[Item]) -> int:
    """The place after the last halt that anything follows."""
    return max((place for place in range(1, len(entries)) if entries[place - 1].kind == "halt"), default=0)


class _Execution:
    """One execution's history, from its first event."""

    def __init__(self, history: History, run_id: str) -> None:
        self._history = history
        self._handle = history.client.get_workflow_handle(history.session_id, run_id=run_id)
        self._pages = self._handle.fetch_history_events(wait_new_event=True)
        self._context = WorkflowSerializationContext(namespace=history.client.namespace, workflow_id=history.session_id)
        self._began = monotonic()
        self._last_id = 0
        self._turns: dict[int, SerializationContext] = {}
        self._reports: set[int] = set()
        self._ending: Json | None = None
        self._endings_blobs = Blobs()

    async def read_to(self, event_id: int | None) -> list[Item]:
        """At least up to that event, or with None to the end."""
        entries = await self._read_page()
        while self._pages.next_page_token and (event_id is None or self._last_id < event_id):
            entries += await self._read_page()
        return entries + self._release_halt(if_delivered=True)

    async def read_more(self) -> list[Item]:
        # A call for each event would load the server as much as the run does, so let a few gather.
        await asyncio.sleep(min((monotonic() - self._began) / 20, _LONGEST_PAUSE))
        return await self._read_page() + self._release_halt(if_delivered=True)

    async def _read_page(self) -> list[Item]:
        await self._history.watch.progress(self._fetch_events())
        entries: list[Item] = []
        for event in self._pages.current_page or ():
            self._last_id = event.event_id
            entries += await self._interpret(event)
        return entries

    async def _fetch_events(self) -> None:
        """The server ends a quiet poll with an empty page, which is no sign of progress."""
        await self._pages.fetch_next_page()
        while not self._pages.current_page and self._pages.next_page_token:
            await self._pages.fetch_next_page()

    async def _interpret(self, event: HistoryEvent) -> list[Item]:
        field = event.WhichOneof("attributes") or ""
        facts: Any = getattr(event, field, None)
        match field.removesuffix("_event_attributes"):
            case "activity_task_scheduled" if facts.activity_type.name in (TURN, REPORT):
                context = self._context_of(facts)
                order, blobs = await self._open(facts.input, context)
                if facts.activity_type.name == TURN:
                    self._turns[event.event_id] = context
                else:
                    self._reports.add(event.event_id)
                if order.get("ending"):
                    self._ending, self._endings_blobs = order["ending"], blobs
                return [Item("notes", order["notes"], blobs)] if order["notes"] else []
            case "activity_task_scheduled" if facts.activity_type.name == BEGIN:
                # A run that a deadline starts has no call before it.
                return [*self._release_halt(), Item("call", [], Blobs())]
            case "activity_task_completed":
                self._reports.discard(facts.scheduled_event_id)
                if facts.scheduled_event_id in self._turns:
                    result, blobs = await self._open(facts.result, self._turns.pop(facts.scheduled_event_id))
                    return [Item("turn", result, blobs, facts.scheduled_event_id)]
            case "workflow_execution_started":
                given, blobs = await self._open(facts.input)
                self._check_graph(given["plan"]["signature"])
                return [Item("start", given, blobs)]
            case "workflow_execution_update_accepted":
                given, blobs = await self._open(facts.accepted_request.input.args)
                return [*self._release_halt(), Item("call", [answer["id"] for answer in given["answers"]], blobs)]
            case "workflow_execution_cancel_requested" if not (self._ending and self._ending["is_last"]):
                return [*self._release_halt(), Item("call", None, Blobs())]
            case "workflow_execution_continued_as_new":
                return [Item("continued", facts.new_execution_run_id, Blobs())]
            case "workflow_execution_completed" | "workflow_execution_failed" | "workflow_execution_canceled" if (
                self._ending
            ):
                return [Item("halt", self._ending["halt"], Blobs())]
            case "workflow_execution_terminated" | "workflow_execution_timed_out" | "workflow_execution_failed":
                reason = getattr(facts, "reason", "") or field.split("_", 2)[2].removesuffix("_event_attributes")
                error = TemporalHostError(f"Temporal has ended session {self._handle.id!r}: {reason}")
                halt = dump_halt(Halt("failed", failure=Failure(error)), dump_error(error))
                return [*self._release_halt(), Item("halt", halt, Blobs())]
        return []

    def _release_halt(self, *, if_delivered: bool = False) -> list[Item]:
        """A halt counts once its spans are out, or the session is called again. The last one waits for the close."""
        ending = self._ending
        if ending is None or ending["is_last"] or (if_delivered and self._reports):
            return []
        self._ending = None
        return [Item("halt", ending["halt"], self._endings_blobs)]

    def _check_graph(self, signature: str) -> None:
        if signature != self._history.signature:
            raise DifferentGraphError(
                f"Session {self._handle.id!r} was started with a different graph: its executors, edges or conditions "
                "differ. Give the client the workflow as it was built then."
            )

    def _context_of(self, scheduled: Any) -> SerializationContext:
        return ActivitySerializationContext(
            namespace=self._context.namespace,
            workflow_id=self._context.workflow_id,
            workflow_type=SESSION,
            activity_type=scheduled.activity_type.name,
            activity_id=scheduled.activity_id,
            activity_task_queue=scheduled.task_queue.name,
            is_local=False,
        )

    async def _open(self, payloads: Payloads, context: SerializationContext | None = None) -> tuple[Json, Blobs]:
        converter = self._history.client.data_converter.with_context(context or self._context)
        (packed,) = await converter.decode(payloads.payloads, [RawValue])
        return unpack(packed)
