"""A chat around a hub: its history, whose turn it is, and what each member has yet to be shown."""

from collections.abc import Collection, Iterable
from typing import Any

from twinflow._agents.sealed import Sealed, sealed
from twinflow._agents.upstream import Message
from twinflow._core.errors import WorkflowConvergenceException

RUNAWAY_ROUNDS = 500
"""A chat that has no limit on its rounds fails after this many."""


def check_not_runaway(rounds: int, limit: int | None) -> None:
    if limit is None and rounds >= RUNAWAY_ROUNDS:
        raise WorkflowConvergenceException(
            f"The chat has not ended after {RUNAWAY_ROUNDS} rounds. If it may take longer, give it a round limit."
        )


class Chat:
    """Its history, rounds and speaker are of the turn in progress. What a member has not been shown outlasts a turn."""

    _twinflow_is_data = True

    def __init__(self) -> None:
        self.history: Sealed[list[Message]] = Sealed([])
        self.rounds = 0
        self.speaker: str | None = None
        self.inputs: list[list[Message]] = []
        """Under the Python API, those that came while a turn waited for an answer. Each gets a turn after it."""
        self._news: list[tuple[str | None, list[Message]]] = []
        """Messages that have not been passed on, with the member who said them, or None for the user."""

    def anew(self) -> "Chat":
        return Chat()

    def begin_turn(self) -> None:
        self.rounds, self.speaker = 0, None

    def add_news(self, messages: list[Message], member: str | None) -> None:
        self._news = [*self._news, (member, messages)]

    def take_news(self, members: Iterable[str]) -> dict[str, list[Message]]:
        """What to show each member: all that is new, but its own words. So a turn's last reply is shown in the next."""
        news, self._news = self._news, []
        authors = {author for author, _ in news}
        shared = [message for _, messages in news for message in messages]
        return {
            member: [m for author, said in news if author != member for m in said] if member in authors else shared
            for member in members
            if authors and authors != {member}
        }

    def give_floor(self, speaker: object, members: Collection[str]) -> bool:
        """Note who speaks next. True if it has just spoken. Raises RuntimeError if it is no member."""
        if not isinstance(speaker, str) or speaker not in members:
            raise RuntimeError(
                f"The selection returned unknown participant {speaker!r}. Choose from {', '.join(map(repr, members))}."
            )
        is_repeat, self.speaker = speaker == self.speaker, speaker
        return is_repeat

    def dump(self) -> dict[str, Any]:
        news = [list(entry) for entry in self._news]
        turn = {"conversation": self.history, "round_index": self.rounds, "speaker": self.speaker}
        return turn | {"news": news, "inputs": self.inputs}

    def load(self, data: dict[str, Any]) -> None:
        self.history, self.rounds = sealed(data["conversation"]), data["round_index"]
        self.inputs = data.get("inputs", [])
        self.speaker, self._news = data.get("speaker"), [(who, said) for who, said in data.get("news", ())]
