"""What a Magentic manager is given and gives back."""

from __future__ import annotations

import copy
import json
from abc import abstractmethod
from dataclasses import dataclass, field, fields
from typing import Any, Self

from twinflow._agents.upstream import Message

_FLAGS = ("is_request_satisfied", "is_in_loop", "is_progress_being_made")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass
class _Record:
    def to_dict(self) -> dict[str, Any]:
        """Its fields as JSON data."""
        return {each.name: _as_json(getattr(self, each.name)) for each in fields(self)}

    @classmethod
    @abstractmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The reverse of `to_dict`."""

    def to_json(self) -> str:
        """Its fields as JSON text."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, raw: str) -> Self:
        """The reverse of `to_json`."""
        return cls.from_dict(json.loads(raw))

    def clone(self, *, deep: bool = True) -> Self:
        """A copy, which shares nothing with this one if it is `deep`."""
        return copy.deepcopy(self) if deep else copy.copy(self)


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_json, value))
    return value.to_dict() if isinstance(value, _Record | Message) else copy.copy(value)


def _as_message(data: Any) -> Message:
    return data if isinstance(data, Message) else Message.from_dict(data)


@dataclass
class MagenticTaskLedger(_Record):
    """The manager's latest list of facts, and its latest plan."""

    facts: Message
    plan: Message

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        return cls(_as_message(data["facts"]), _as_message(data["plan"]))


@dataclass
class MagenticProgressLedgerItem(_Record):
    """The manager's answer to one question about progress, with its reason."""

    reason: str
    answer: str | bool

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The reverse of `to_dict`. An answer that is neither text nor a bool becomes empty."""
        answer = data.get("answer")
        return cls(data.get("reason", ""), answer if isinstance(answer, str | bool) else "")


@dataclass
class MagenticProgressLedger(_Record):
    """The manager's judgement in one round. The first three answers are bools, and the last two are text."""

    is_request_satisfied: MagenticProgressLedgerItem
    is_in_loop: MagenticProgressLedgerItem
    is_progress_being_made: MagenticProgressLedgerItem
    next_speaker: MagenticProgressLedgerItem
    instruction_or_question: MagenticProgressLedgerItem

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        return cls(*(MagenticProgressLedgerItem.from_dict(data.get(each.name, {})) for each in fields(cls)))


def read_ledger(data: dict[str, Any]) -> MagenticProgressLedger:
    """A ledger as a model wrote it. Taken as it comes, the text "false" would count as true, and end the task."""
    entries = {name: entry if isinstance(entry, dict) else {"answer": entry} for name, entry in data.items()}
    ledger = MagenticProgressLedger.from_dict(entries)
    for name in _FLAGS:
        item = getattr(ledger, name)
        answer = _TRUTH.get(str(item.answer).strip().lower())
        if answer is None and ledger.is_request_satisfied.answer is not True:
            raise ValueError(f"the answer to {name} is neither true nor false")
        item.answer = bool(answer)
    return ledger


@dataclass
class MagenticContext(_Record):
    """How a task stands, for a manager to judge.

    Attributes:
        task: What the user asked for.
        chat_history: The plan, the instructions and the replies since the last reset.
        participant_descriptions: What each member is good for, by name.
        round_count: How many times progress has been checked.
        stall_count: Goes up with each round that makes no progress, and down with each that does.
        reset_count: How many times the team has started again.
    """

    task: str
    chat_history: list[Message] = field(default_factory=list)
    participant_descriptions: dict[str, str] = field(default_factory=dict)
    round_count: int = 0
    stall_count: int = 0
    reset_count: int = 0

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The reverse of `to_dict`. Raises ValueError if the task or the participants are missing."""
        task, team = data.get("task"), data.get("participant_descriptions")
        if not isinstance(task, str) or not isinstance(team, dict) or not team:
            raise ValueError("A MagenticContext needs a 'task' as text, and a dict of 'participant_descriptions'.")
        counts = (data.get(name, 0) for name in ("round_count", "stall_count", "reset_count"))
        return cls(task, list(map(_as_message, data.get("chat_history", ()))), dict(team), *counts)

    def reset(self) -> None:
        """Clear the history and the stalls, and count a reset."""
        self.chat_history.clear()
        self.stall_count = 0
        self.reset_count += 1
