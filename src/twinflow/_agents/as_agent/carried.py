"""The session of a workflow whose agent is a step of another. The outer session carries it, as one checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import orjson

from twinflow._agents.metering import Meter
from twinflow._agents.upstream import Message
from twinflow._local.ids import new_hex_id
from twinflow._local.stored import AT_REST
from twinflow.checkpoints import CheckpointStorage, SessionUpdate, WorkflowCheckpoint
from twinflow.checkpoints._listed import ListedStorage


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

    `state` is the agent session's own, and `on_progress` is called once the inner session has taken the call.
    """

    def __init__(self, state: dict[str, Any], meter: Meter, on_progress: Callable[[], None] | None) -> None:
        self._state, self._call, self._on_progress = state, meter.call, on_progress
        turn, answers = self._call.turn, self._call.message.answers
        self._records = turn.steps = {} if turn.steps is None else turn.steps
        self._key = f"{self._call.number if answers is None else answers.id}\0workflow {state.get('turns', 0)}"
        [text] = self._records.get(self._key) or [state.get("checkpoint")]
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
        stage = self._call.stage
        if update is None or update.status in (None, *AT_REST) or not (stage.is_resumable or stage.is_saved):
            return
        self._records[self._key] = [self._text()]
        if self._on_progress is not None:
            self._on_progress()
        await stage.record_step(self._call.turn, self._key)

    def said_before(self) -> list[Message]:
        """What executors said in an attempt that failed, in turns that will not be played again."""
        record = self._records.get(f"{self._key} said")
        return [] if record is None else list(self._call.stage.open_codec.decode(record[0], "an agent's reply"))

    async def keep_said(self, messages: list[Message]) -> None:
        stage, key = self._call.stage, f"{self._key} said"
        self._records[key] = [stage.open_codec.encode(messages, "an agent's reply")]
        await stage.record_step(self._call.turn, key)

    def keep(self) -> None:
        """Put the session in the agent's, now that the call has succeeded."""
        if self._latest.checkpoint is not None:
            self._state["checkpoint"] = self._text()

    def _text(self) -> str:
        assert self._latest.checkpoint is not None
        return orjson.dumps(self._latest.checkpoint.to_dict()).decode()
