"""Plays one recorded session on the workflow."""

from collections.abc import Awaitable, Callable
from itertools import groupby
from typing import Any

from twinflow.testing._replay._agents import MUZZLE
from twinflow.testing._replay._callers import Caller, MadeRequest
from twinflow.testing._replay._engine import Scene
from twinflow.testing._replay._recording import CannotReplayError, Cast, NotRecordedError, Recording
from twinflow.testing._replay._speakers import Speakers
from twinflow.testing._replay._stubs import Stubs
from twinflow.traces import Handling
from twinflow.traces._compare._stories import Story
from twinflow.traces._facts._type_names import AGENT_HOSTS
from twinflow.traces._values._chat import Approval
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
        self._turns_left = 3 * sum(map(len, self._handlings.values())) + _SPARE_TURNS
        self.speak, self.differences = self._agents.speak, self._agents.differences

    async def play(self, caller: Caller) -> None:
        """Raises `CannotReplayError` if the recording turns out not to hold all that is needed."""
        self._check_whole()
        answered: set[MadeRequest] = set()
        arrivals = [entry for entry in self._story.transcript.entries if entry.role in ("input", "answer")]
        for (role, _), group in groupby(arrivals, self._batch):
            if role == "input":
                await caller.run(self._recording.typed(next(group), self._cast.input_types, "the input"), [])
            else:
                await self._answer(list(group), caller, answered)
            if self._recording.obstacle:  # A handler may have caught the exception.
                raise CannotReplayError(self._recording.obstacle)
            if caller.error:
                return

    def _batch(self, entry: Payload) -> tuple[str, object]:
        """Answers that came in one run are given together."""
        return entry.role, entry.handling.run if entry.handling and entry.role == "answer" else entry

    def _check_whole(self) -> None:
        (session,) = self._story.sessions
        if not self._story.transcript.entries:
            raise CannotReplayError("its spans hold no payloads")
        if not self._story.inputs or session.is_resumed:
            raise CannotReplayError("the trace begins after its input")
        if any(run.outcome == "cancelled" for run in session.runs):
            raise CannotReplayError("it was cancelled, or its trace is cut short")
        lacks_sends = not any(run.messages for run in session.all_runs())
        changes_api = self._cast.api == "python" and self._story.transcript.api == "dotnet"
        for executor, handlings in self._handlings.items():
            if lacks_sends and changes_api and any(handling.is_agent or handling.is_port for handling in handlings):
                # Nothing then tells the messages that only .NET's ports and agents send from the rest.
                raise CannotReplayError(f"the trace has no message.send spans, which {quoted(executor)} needs")

    async def _answer(self, entries: list[Payload], caller: Caller, answered: set[MadeRequest]) -> None:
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
            raise self._recording.stop(f"{what} is no approval, and an agent's other requests cannot be replayed")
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

    def stub_for(self, executor_id: str, executor: object, attempt: int) -> Callable[[Scene], Awaitable[None]] | None:
        self._turns_left -= 1
        if self._turns_left < 0:
            return _end_loop
        for player in (self._stubs, self._agents):
            player.begin_turn(executor_id, is_retry=attempt > 1)
        MUZZLE.cover_fields_of(executor)
        is_stub = (
            executor_id in self._cast.stubs and type(executor).__name__ not in AGENT_HOSTS
        )  # An agent is one anyway.
        return self._stubs.play if is_stub else None


async def _end_loop(scene: Scene) -> None:
    raise NotRecordedError(f"The run is over {_SPARE_TURNS:,} turns longer than the recording. A loop has no way out.")


def _requests_of(handling: Handling) -> tuple[str | None, ...]:
    if handling.asked or not handling.is_port or handling.trigger == "response":
        return handling.asked
    return (request_id_in(handling.output),) if handling.output else ()
