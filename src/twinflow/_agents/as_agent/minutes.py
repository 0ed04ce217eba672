"""The record of one call, made as the workflow runs, since the caller's own reply may lag behind or never be read."""

from collections.abc import Callable
from typing import Any

from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.events import Events, Output, Recital, TurnStart
from twinflow._agents.as_agent.past_calls import note_start
from twinflow._core.graph import Designation
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.unfinished import Owed
from twinflow._local.admission import work_of


class Minutes(Events):
    """A sink that passes its events on. For a repeated call, it puts the earlier attempt's words first."""

    session: Session | None = None
    """Set once it is loaded."""

    def __init__(
        self, call: AgentCall, events: Events, output_in: Callable[[Any], Output | None], *, is_kept: bool
    ) -> None:
        self._call, self._events, self._output_in, self._is_kept = call, events, output_in, is_kept
        self._kept: list[tuple[int, Any]] = []
        """Each with its superstep, or -1 if an earlier attempt made it."""
        self._has_recited = False
        self._recalled: Recital | None = None
        self.has_begun = False
        """Whether a turn has. Until then, the outputs are those that an earlier call has left unread."""
        self.emit = self._take

    def output(self, executor_id: str, value: Any, designation: Designation) -> object:
        """Gives the event that the reader gets, by which the session knows whether it has been read."""
        self._take(event := Output(executor_id, value))
        return self._recalled if self._recalled is not None and self._recalled.unread is event else event

    def _take(self, event: Any) -> None:
        self.recite()
        if isinstance(event, TurnStart) and not self.has_begun:
            self.has_begun = True
            if self.session is not None:
                note_start(self.session, self._call.new)
        if not isinstance(event, TurnStart | Output | Request) and (output := self._output_in(event)) is not None:
            self._owe(output, event)
        if isinstance(event, Request):
            self._events.emit(event)
        elif self.has_begun or not (self._has_recited or self._call.is_behind):
            self._pass_on(event)
        elif self._has_recited and (output := self._output_in(event)) is not None:
            self._recalled = Recital([], output)
            self._pass_on(self._recalled)

    def _owe(self, output: Output, event: Any) -> None:
        """A handler's own event is part of the reply, so the session must keep it as it does an output."""
        for turn in () if self.session is None else self.session.turns:
            if turn.executor_id == output.executor_id and not turn.is_finished:
                turn.more().owed.append(Owed(turn.executor_id, turn.step, output.value, "intermediate", event=event))

    def recite(self) -> None:
        """Not before the session has taken the call, since it may yet find that this is no repetition."""
        again, self._call.again = self._call.again, None
        if again is not None and self.session is not None and again[0] == work_of(self.session):
            self._has_recited = True
            self._pass_on(Recital(again[1]))

    def _pass_on(self, event: Any) -> None:
        if self._is_kept and self.session is not None:
            self._kept.append((self.session.step if self.has_begun else -1, event))
        self._events.emit(event)

    def lasting(self, session: Session) -> list[Any]:
        """The events of the turns that will not be played again."""
        finished = {turn.executor_id for turn in session.turns if turn.is_finished}

        def lasts(step: int, event: Any) -> bool:
            if step < session.step or not session.turns:
                return True
            told = event if isinstance(event, TurnStart) else self._output_in(event)
            return told is not None and told.executor_id in finished

        return [event for step, event in self._kept if lasts(step, event)]
