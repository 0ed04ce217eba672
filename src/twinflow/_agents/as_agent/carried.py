"""The session of a workflow whose agent is a step of another. The outer session carries it, as one checkpoint."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from typing import Any, cast

import orjson

from twinflow._agents.as_agent.events import Events, Output, TurnStart
from twinflow._agents.transcript import with_contents
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate
from twinflow._core.call import Call
from twinflow._core.errors import WorkflowException
from twinflow._core.session import Session
from twinflow._local.ids import new_hex_id
from twinflow._local.step_threads import turns_with_threads
from twinflow._local.stored import AT_REST
from twinflow.checkpoints import CheckpointStorage, SessionUpdate, WorkflowCheckpoint
from twinflow.checkpoints._listed import ListedStorage

_WHERE = "an output of a workflow that is a step"
_ENDING = "\0workflow's ending"


class _Latest:
    """As much of a store as one session needs in order to go on."""

    def __init__(self, text: str | None) -> None:
        self.checkpoint = None if text is None else WorkflowCheckpoint.from_dict(orjson.loads(text))

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        self.checkpoint = checkpoint
        return checkpoint.checkpoint_id

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        return [] if self.checkpoint is None else [self.checkpoint]

    async def delete(self, checkpoint_id: str) -> bool:
        return False


class CarriedStorage(ListedStorage):
    """The store of one call. Work in progress is a recorded step of the outer turn, so a retry goes on from it.

    The record has the outputs so far too, since the turns that made them are not played again.
    `state` is the agent session's own, and `on_progress` is called once the inner session has taken the call.
    """

    _session: Session | None = None
    _is_held = False
    _ending: Future[None] | None = None

    @classmethod
    async def open(cls, state: dict[str, Any], call: Call, on_progress: Callable[[], None] | None) -> CarriedStorage:
        """Once an earlier attempt has recorded all that it is going to."""
        if isinstance(ending := (call.turn.steps or {}).get(_ENDING), Future):
            await asyncio.wrap_future(ending)
        return cls(state, call, on_progress)

    def __init__(self, state: dict[str, Any], call: Call, on_progress: Callable[[], None] | None) -> None:
        self._state, self._call, self._on_progress = state, call, on_progress
        turn, answers = self._call.turn, self._call.message.answers
        self._records = turn.steps = {} if turn.steps is None else turn.steps
        self._key = f"{self._call.number if answers is None else answers.id}\0workflow {state.get('turns', 0)}"
        [(text, said)] = self._records.get(self._key) or [(state.get("checkpoint"), [])]
        self._said: list[list[Any]] = said
        """Each has a superstep, an executor's id and its encoded output. One with no output is the start of a turn."""
        self._is_retried = self._call.stage.is_resumable or self._call.stage.is_saved
        self.events = Events()
        """The sink for the inner run."""
        self._latest = _Latest(text)
        self.session_id = new_hex_id() if self._latest.checkpoint is None else self._latest.checkpoint.session_id
        super().__init__(cast("CheckpointStorage", self._latest))

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        update, checkpoint_id = checkpoint.update, await super().save(checkpoint)
        await self._record_progress(update)
        return checkpoint_id

    async def update(self, update: SessionUpdate) -> None:
        await super().update(update)
        await self._record_progress(update)

    async def _record_progress(self, update: SessionUpdate | None) -> None:
        """A finished call is not recorded: repeating it would start a new one."""
        if update is None:
            return
        self._is_held = not update.releases
        try:
            if update.status not in (None, *AT_REST) and self._is_retried:
                self._records[self._key] = [[self._text(), list(self._said)]]
                if self._on_progress is not None:
                    self._on_progress()
                await self._call.stage.record_step(self._call.turn, self._key)
        finally:
            if update.releases and self._ending is not None and not self._ending.done():
                self._ending.set_result(None)

    def note_ending(self) -> None:
        """If a step has outlasted the inner run, the outer turn has that to wait for, as for a thread of its own."""
        if self._is_held and self._session is not None and turns_with_threads(self._session):
            self._ending = self._records[_ENDING] = Future()
            self._ending.set_running_or_notify_cancel()

    def follow(self, session: Session, reader: Events, as_output: Callable[[Any], Output | None]) -> None:
        """Give the reader what the session's finished turns have said, and from now on all of `events`."""
        self._session = session
        finished = {turn.executor_id for turn in session.turns if turn.is_finished}
        last_whole_step = session.step - bool(session.turns)
        said = self._said = [each for each in self._said if each[0] <= last_whole_step or each[1] in finished]
        for _, source, *output in said:
            reader.emit(Output(source, self._decoded(output[0])) if output else TurnStart(source))
        has_begun, self._is_held = False, True

        def emit(event: Any) -> None:
            nonlocal has_begun
            if isinstance(event, TurnStart):
                has_begun = True
                said.append([session.step, event.executor_id])
            elif isinstance(event, Output) and not has_begun:
                return  # The session repeats those of the earlier outputs that it has no proof were read.
            elif self._is_retried and (output := as_output(event)) is not None:
                said.append([session.step, output.executor_id, self._encoded(output.value)])
            reader.emit(event)

        self.events.emit = emit

    def _encoded(self, value: Any) -> Any:
        """Without its tokens, which have been counted by the time that this is read. With a store, it is JSON."""
        if isinstance(value, AgentResponse):
            value = copy(value)
            value.usage_details = None
        elif isinstance(value, AgentResponseUpdate):
            value = with_contents(value, [content for content in value.contents if content.type != "usage"])
        if not self._call.stage.is_saved:
            return value
        try:
            return self._call.stage.open_codec.encode(value, _WHERE)
        except WorkflowException:  # A reply would show it as text too.
            return self._call.stage.open_codec.encode(str(value), _WHERE)

    def _decoded(self, kept: Any) -> Any:
        return self._call.stage.open_codec.decode(kept, _WHERE) if self._call.stage.is_saved else kept

    def keep(self) -> None:
        """Put the session in the agent's, now that the call has succeeded."""
        if self._latest.checkpoint is not None:
            self._state["checkpoint"] = self._text()

    def _text(self) -> str:
        assert self._latest.checkpoint is not None
        return orjson.dumps(self._latest.checkpoint.to_dict()).decode()
