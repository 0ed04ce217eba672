"""Plays one recorded session on the workflow."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import groupby, pairwise, takewhile
from typing import Any

from twinflow.testing._replay._agents import AGENT_INTERCEPTOR
from twinflow.testing._replay._callers import MadeRequest, ReplayCaller
from twinflow.testing._replay._engine import Actor, Scene, yielded_types
from twinflow.testing._replay._recording import CannotReplayError, Cast, NotRecordedError, Recording
from twinflow.testing._replay._speakers import Speakers
from twinflow.testing._replay._stubs import Stubs
from twinflow.testing._typing import as_content, lookalikes, names_of, records_among
from twinflow.traces import Handling, Run, Session
from twinflow.traces._compare._stories import Story
from twinflow.traces._facts._type_names import AGENT_HOSTS
from twinflow.traces._values._chat import Approval, tool_result
from twinflow.traces._values._payloads import request_id_in
from twinflow.traces._values._transcript import Payload
from twinflow.traces._words import quoted

_SPARE_TURNS = 1000
"""How far a replay may go past the recording before it counts as a loop with no way out."""


class SessionReplay:
    def __init__(self, story: Story, cast: Cast) -> None:
        self._story, self._cast, self._equality = story, cast, cast.equality
        self._recording = recording = Recording(story, cast)
        self._handlings, self._entries = recording.handlings, recording.entries
        self._stubs, self._agents = Stubs(recording), Speakers(recording)
        self._cancellations = set(_cancellations(story.sessions[0]))
        self._actors: dict[str, Actor] = {}
        self._turns_left = 3 * sum(map(len, self._handlings.values())) + _SPARE_TURNS
        self.speak, self.differences = self._agents.speak, self._agents.differences
        self.gaps, self.unrun_tools = self._agents.gaps, self._agents.unrun_tools

    async def play(self, caller: ReplayCaller) -> None:
        """Raises `CannotReplayError` if the recording turns out not to hold all that is needed."""
        self._check_whole()
        answered: set[MadeRequest] = set()
        arrivals: dict[Run, list[Payload]] = {run: [] for run in self._story.sessions[0].runs}
        for entry in self._story.transcript.entries:
            if entry.role in ("input", "answer") and entry.handling:
                arrivals[entry.handling.run].append(entry)
        before = None
        for run, entries in arrivals.items():
            has_failed = before is not None and before.outcome == "failed"
            if caller.error and not has_failed:
                return
            if before and has_failed and not caller.error and _gets_past(before, run):
                raise CannotReplayError("a run failed, and got past that when tried again, so the cause lay outside it")
            if caller.error and self._cast.api == "dotnet":
                raise CannotReplayError("it went on after a failed run, which under the .NET API takes a checkpoint")
            before, caller.error = run, None
            if self._is_ending(run):
                await caller.end()
            elif run in self._cancellations:
                await self._cancel(run, entries, caller, answered)
            elif has_failed and not entries:
                await caller.run(None, [])
            else:
                await self._give(entries, caller, answered)
            if self._recording.obstacle:  # A handler may have caught the exception.
                raise CannotReplayError(self._recording.obstacle)

    def class_names(self) -> set[str]:
        """Of the classes that the workflow takes, and that the executors which ran may yield."""
        yielded = (annotation for actor in self._actors.values() for annotation in yielded_types(actor))
        return names_of(records_among([*self._cast.declared_types, *yielded]))

    def unseen_classes(self) -> dict[str, list[type]]:
        """By executor, the classes that one of its outputs may have had. Only a send's span names a class."""
        found = {}
        for entry in self._story.transcript.of("output"):
            executor, sent = self._story.name(entry.executor), entry.handling.sent if entry.handling else ()
            is_named = self._cast.api == "dotnet" and any(m.type and m.content == entry.text for m in sent)
            actor = None if is_named or executor in self._cast.stubs else self._actors.get(executor)
            if actor and (classes := lookalikes(entry.value, yielded_types(actor))):
                found[executor] = classes
        return found

    def _is_ending(self, run: Run) -> bool:
        """Whether with this run the caller ended the session while it waited."""
        is_empty = run.outcome == "cancelled" and not (run.handlings or run.routings)
        return is_empty and run in self._cancellations and run is self._story.sessions[0].runs[-1]

    async def _give(self, entries: list[Payload], caller: ReplayCaller, answered: set[MadeRequest]) -> None:
        """Inputs are given one by one, and answers that came in one run together."""
        for are_answers, group in groupby(entries, lambda entry: entry.role == "answer"):
            if are_answers:
                await self._answer(list(group), caller, answered)
                continue
            for entry in takewhile(lambda _: not (caller.error or self._recording.obstacle), group):
                await caller.run(self._recording.typed(entry, self._cast.input_types, "the input"), [])

    async def _cancel(self, run: Run, entries: list[Payload], caller: ReplayCaller, answered: set[MadeRequest]) -> None:
        """Only an agent or a sub-workflow has a span for a cancelled request. Any other just gets no answer."""
        cancelled = {request for entry in entries if (request := self._request_for(entry, caller.requests, answered))}
        if self._story.sessions[0].runs[-1].outcome != "waiting" and not (entries and run.outcome == "waiting"):
            cancelled |= set(self._never_answered(caller.requests)) - answered
        if cancelled:
            answered |= cancelled
            await caller.cancel([request for request in caller.requests if request in cancelled])

    def _never_answered(self, requests: list[MadeRequest]) -> Iterator[MadeRequest]:
        for executor in {request.executor for request in requests}:
            handlings = self._handlings[executor]
            answers = {handling.request_id for handling in handlings if handling.trigger == "response"}
            asked = (key for handling in handlings for key in _requests_of(handling))
            made = (request for request in requests if request.executor == executor)
            yield from (request for request, key in zip(made, asked, strict=False) if key not in answers)

    def _check_whole(self) -> None:
        (session,) = self._story.sessions
        if not self._story.transcript.entries:
            raise CannotReplayError("its spans hold no payloads")
        if not self._story.inputs or session.is_resumed:
            raise CannotReplayError("the trace begins after its input")
        if any(run.outcome == "cancelled" and run not in self._cancellations for run in session.runs):
            raise CannotReplayError("a run was cancelled, or its trace is cut short")
        cancellations = (run for run in self._cancellations if not self._is_ending(run))
        if self._cast.api == "dotnet" and any(run.handlings or run.outcome != "waiting" for run in cancellations):
            raise CannotReplayError("a request was cancelled, which the .NET API cannot do")
        lacks_sends = not any(run.messages for run in session.all_runs())
        changes_api = self._cast.api == "python" and self._story.transcript.api == "dotnet"
        for executor, handlings in self._handlings.items():
            if lacks_sends and changes_api and any(handling.is_agent or handling.is_port for handling in handlings):
                # Nothing then tells the messages that only .NET's ports and agents send from the rest.
                raise CannotReplayError(f"the trace has no message.send spans, which {quoted(executor)} needs")

    async def _answer(self, entries: list[Payload], caller: ReplayCaller, answered: set[MadeRequest]) -> None:
        while entries and not caller.error:
            answers, later = [], []
            for entry in entries:
                if request := self._request_for(entry, caller.requests, answered):
                    answered.add(request)
                    answers.append((request, self._typed_answer(entry, request)))
                else:
                    later.append(entry)
            if not answers:
                return  # The workflow did not ask, which the comparison shows.
            await caller.run(None, answers)
            entries = later

    def _typed_answer(self, entry: Payload, request: MadeRequest) -> Any:
        if isinstance(entry.value, Approval) and hasattr(request.data, "to_function_approval_response"):
            return request.data.to_function_approval_response(entry.value["approved"])
        what = f"the answer for {quoted(request.executor)}"
        if entry.handling and entry.handling.is_agent:
            self._recording.check_readable(entry.value, what)
            if result := tool_result(entry.value):
                return as_content(result)
            raise self._recording.stop(f"{what} is neither an approval nor a tool's result")
        return self._recording.typed(entry, [request.response_type], what)

    def _request_for(
        self, answer: Payload, requests: list[MadeRequest], answered: set[MadeRequest]
    ) -> MadeRequest | None:
        """Of an executor's open requests, that with the recorded data, or else that in the same place."""
        executor = self._story.name(answer.executor)
        made = [request for request in requests if request.executor == executor]
        waiting = [request for request in made if request not in answered]
        if len(waiting) < 2 or answer.handling is None:
            return next(iter(waiting), None)
        asked = [(key, h) for h in self._handlings[executor] for key in _requests_of(h)]
        wanted = answer.handling.request_id or request_id_in(answer.handling.input)
        place = next((place for place, (key, _) in enumerate(asked) if key == wanted), None)
        if place is None:
            return waiting[0]
        if place < len(made) and made[place] in waiting:
            waiting.insert(0, made[place])
        data = [entry.value for entry in self._entries[asked[place][1]] if entry.role == "asked"]
        same = (r for r in waiting if data and not self._equality.mismatch(data[0], self._cast.as_recorded(r.data)))
        return next(same, waiting[0])

    def stub_for(self, executor_id: str, actor: Actor, attempt: int) -> Callable[[Scene], Awaitable[None]] | None:
        executor, self._actors[executor_id] = actor.executor, actor
        self._turns_left -= 1
        if self._turns_left < 0:
            return _end_loop
        for player in (self._stubs, self._agents):
            player.begin_turn(executor_id, is_retry=attempt > 1)
        AGENT_INTERCEPTOR.cover_fields_of(executor)
        is_stub = (
            executor_id in self._cast.stubs and type(executor).__name__ not in AGENT_HOSTS
        )  # An agent is one anyway.
        return self._stubs.play if is_stub else None


async def _end_loop(scene: Scene) -> None:
    raise NotRecordedError(f"The run is over {_SPARE_TURNS:,} turns longer than the recording. A loop has no way out.")


def _gets_past(failed: Run, following: Run) -> bool:
    """Whether a call that failed in one run is made again in the next, and succeeds."""
    calls = {(h.executor, h.input) for run in failed.with_nested() for h in run.handlings if h.failed}
    return any(not h.failed and (h.executor, h.input) in calls for r in following.with_nested() for h in r.handlings)


def _requests_of(handling: Handling) -> tuple[str | None, ...]:
    if handling.asked or not handling.is_port or handling.trigger == "response":
        return handling.asked
    return (request_id_in(handling.output),) if handling.output else ()


def _cancellations(session: Session) -> Iterator[Run]:
    """The runs in which the caller may have given up on requests: some were open, and nothing new came."""
    for before, run in pairwise(session.runs):
        arrivals = (handling for handling in run.handlings if handling.trigger != "message")
        is_unprompted = all(h.trigger == "response" and h.input == "null" and h.waited_seconds == 0 for h in arrivals)
        is_delivered = any(routing.is_external for routing in run.routings)
        if session.engine == "twinflow" and before.outcome == "waiting" and is_unprompted and not is_delivered:
            yield run
