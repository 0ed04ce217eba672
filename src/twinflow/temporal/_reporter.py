"""What a session has to tell: notes for its clients, and reports for telemetry.

Workflow code is replayed, so it emits nothing. It hands both to activities: a client reads the notes in the history,
and a worker turns the reports into spans, metrics and logs.
"""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from attrs import asdict
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy

from twinflow._core.events import SilentEvents
from twinflow._core.findings import Mishap, Notice
from twinflow._core.messages import Message, Route, Verdict
from twinflow._core.observer import Recovery
from twinflow._core.session import Session
from twinflow._core.turn import Turn
from twinflow._core.wire import Json, dump_error
from twinflow.temporal._payloads import pack
from twinflow.temporal._protocol import REPORT

_BATCH = 2000
_MAX_DELAY_NS = 5_000_000_000
_RETRY = RetryPolicy(maximum_interval=timedelta(seconds=10))


def start_short_activity(name: str, document: Json) -> "asyncio.Future[RawValue]":
    """Start an activity that runs no handler, and so is short."""
    return workflow.start_activity(
        name, pack(document), result_type=RawValue, start_to_close_timeout=timedelta(seconds=15), retry_policy=_RETRY
    )


class Reporter(SilentEvents):
    """The session's event sink and its observer of routes. `header` tells an activity which run it serves."""

    def __init__(self, header: Json, told_step: int) -> None:
        self.header = header
        self._told_step = told_step
        self._notes: list[list[Any]] = []
        self._reports: list[Json] = []
        self._deliveries: list[asyncio.Future[RawValue]] = []

    def run_started(self) -> None:
        self._notes.append(["run_started"])

    def step_started(self, session: Session) -> None:
        # A superstep that was carried into a new execution begins a second time.
        if session.step > self._told_step:
            sources = dict.fromkeys(
                message.source for box in (*session.inboxes.values(), session.held) for message in box
            )
            self._notes.append(["step_started", session.step, list(sources)])

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None:
        played = [[turn.executor_id, bool(turn.writes)] for turn in turns]
        self._notes.append(["step_completed", session.step, played, bool(session.inboxes), bool(session.requests)])

    def warning(self, mishap: Mishap | Notice) -> None:
        self._notes.append(["warning", asdict(mishap)])

    def log(self, mishap: Mishap) -> None:
        self._reports.append({"at": workflow.time_ns(), "mishap": asdict(mishap)})

    def settled(self, request_ids: list[str]) -> None:
        """These requests have ended, though no client's call says so."""
        if request_ids:
            self._notes.append(["settled", request_ids])

    def resumed(self, place: list[Any] | None) -> None:
        """This run finishes the work of the one that began there, and failed."""
        self._notes.append(["resumed", place])

    def recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        self._reports.append({"at": workflow.time_ns(), "recovery": [kind, executor_id, detail]})

    def routed(self, message: Message, route: Route, verdict: Verdict, released: Sequence[Message] = ()) -> None:
        edge, request = route.edge, message.answers
        self._reports.append(
            {
                "at": workflow.time_ns(),
                "message": [message.source, message.target, message.origin],
                "answers": request and [request.id, request.executor_id, message.waited],
                "edge": edge.index if edge.index >= 0 else [edge.kind, edge.targets[0]],
                "route": [verdict, route.targets, route.refused, route.error and dump_error(route.error)],
                "released": [part.origin for part in released],
            }
        )

    def take_notes(self) -> list[list[Any]]:
        """For a turn to carry. An activity for each step's reports would double its cost, so they go in batches."""
        reports = self._reports
        is_due = reports and (len(reports) >= _BATCH or workflow.time_ns() - reports[0]["at"] >= _MAX_DELAY_NS)
        if is_due or len(self._notes) > _BATCH:
            self.deliver()
        notes, self._notes = self._notes, []
        return notes

    def deliver(self, ending: Json | None = None) -> None:
        """Send off all that has gathered, and then the end of the run or the session."""
        notes, reports, self._notes, self._reports = self._notes, self._reports, [], []
        count = max(len(notes), len(reports), ending is not None)
        self._deliveries = [delivery for delivery in self._deliveries if not delivery.done()]
        for start in range(0, count, _BATCH):
            end = start + _BATCH
            batch = {
                "notes": notes[start:end],
                "reports": reports[start:end],
                "ending": ending if end >= count else None,
            }
            self._deliveries.append(start_short_activity(REPORT, {**self.header, **batch}))

    def is_delivered(self) -> bool:
        return all(delivery.done() for delivery in self._deliveries)
