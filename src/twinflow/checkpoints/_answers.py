"""The rule that an answer applies once."""

from collections.abc import Callable
from typing import Self

import attrs

from ._checkpoint import WorkflowCheckpoint
from ._errors import AlreadyAnsweredError


@attrs.frozen
class Claim:
    """A checkpoint's claim to be the first with its answers."""

    key: tuple[str, str]
    checkpoint_id: str
    previous_id: str | None
    answers: tuple[str, ...]
    unanswered: tuple[str, ...]

    @classmethod
    def of(cls, checkpoint: WorkflowCheckpoint) -> Self | None:
        if checkpoint.replay or not checkpoint.answers:
            return None
        return cls(
            (checkpoint.workflow_name, checkpoint.session_id),
            checkpoint.checkpoint_id,
            checkpoint.previous_checkpoint_id,
            tuple(checkpoint.answers),
            tuple(checkpoint.answer_keys),
        )

    def check(self, answered_in: Callable[[str], str | None], latest: str | None) -> None:
        """`answered_in` gives the checkpoint that first showed an answer, and `latest` is the session's."""
        if latest is None or any(answered_in(answer) == self.checkpoint_id for answer in self.answers):
            return  # The session is new, or this checkpoint is being saved again.
        for answer in filter(answered_in, self.answers):
            raise self._refusal(answer, latest, "was already answered or cancelled", "answer again")
        # Two people who answer different requests from one checkpoint would each leave out the other's answer.
        for answer in filter(answered_in, self.unanswered if self.previous_id != latest else ()):
            fact = f"was answered or cancelled after checkpoint {self.previous_id!r}, which lacks that answer"
            raise self._refusal(answer, latest, fact, "go on without it")

    def _refusal(self, answer: str, latest: str, fact: str, replay_would: str) -> AlreadyAnsweredError:
        request_id = answer.partition(":")[2]
        error = AlreadyAnsweredError(
            f"Request {request_id!r} of session {self.key[1]!r} {fact}. Resume from checkpoint {latest!r}, the "
            f"session's latest, or pass replay=True to {replay_would} on purpose."
        )
        error.request_id, error.checkpoint_id = request_id, latest
        return error
