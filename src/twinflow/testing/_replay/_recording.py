"""One recorded session, as those who play it back look things up in it."""

import re
from collections import defaultdict
from enum import Enum
from typing import Any

from attrs import frozen

from twinflow.testing._live import Marker, as_recorded
from twinflow.testing._typing import MisfitError, typed
from twinflow.traces import Handling
from twinflow.traces._compare._stories import Story
from twinflow.traces._facts._type_names import bare
from twinflow.traces._values._equality import Equality, dotted
from twinflow.traces._values._replies import RecordedReplies
from twinflow.traces._values._transcript import Api, Payload

_TYPE_NAME = re.compile(r'"TypeName":\s*"([^"]*)"')


class CannotReplayError(Exception):
    """The recording lacks something. The session then counts as not checked."""


class NotRecordedError(Exception):
    """Fails a replayed run that goes where the recording did not."""


@frozen
class Cast:
    """What is the same for all sessions."""

    api: Api
    input_types: list[Any]
    declared_types: list[Any]
    stubs: frozenset[str]
    replies: RecordedReplies
    equality: Equality
    marker: Marker

    def as_recorded(self, value: Any) -> Any:
        return as_recorded(value, self.marker)

    def number_of(self, field: str, member: Enum) -> int | None:
        """What the recording has for this member, in that field."""
        return self.equality.number_of(field, self.as_recorded(member))


class Recording:
    def __init__(self, story: Story, cast: Cast) -> None:
        self.story, self.cast = story, cast
        self.handlings: dict[str, list[Handling]] = defaultdict(list)
        """By the executor's id in the workflow."""
        for run in story.sessions[0].all_runs():
            for handling in run.handlings:
                self.handlings[story.name(handling.executor)].append(handling)
        self.entries: dict[Handling | None, list[Payload]] = defaultdict(list)
        for entry in story.transcript.entries:
            self.entries[entry.handling].append(entry)
        self.obstacle: str | None = None
        """Why it cannot be replayed. It is kept, because a handler may catch the exception."""

    def typed(self, entry: Payload, annotations: list[Any], what: str, type_name: str | None = None) -> Any:
        if entry.role in ("input", "answer") and entry.handling:
            type_name = entry.handling.message_type
        self.check_readable(entry.value, what)
        cast, equality = self.cast, self.cast.equality

        def name_of(field: str, number: int) -> str | None:
            return equality.name_of(field or next(filter(equality.has_enum, _type_names(entry, type_name)), ""), number)

        try:
            return typed(entry.value, annotations, type_name, cast.declared_types, cast.number_of, name_of)
        except MisfitError as error:
            raise self.stop(f"{what} cannot take its type: {error}") from None

    def check_readable(self, value: Any, what: str) -> None:
        if flaw := self.cast.equality.first_flaw(value):
            raise self.stop(f"{dotted(flaw[0])} in {what} {flaw[1]}" if flaw[0] else f"{what} {flaw[1]}")

    def stop(self, reason: str) -> CannotReplayError:
        self.obstacle = self.obstacle or reason
        return CannotReplayError(self.obstacle)


def _type_names(entry: Payload, type_name: str | None) -> list[str]:
    """What a whole value may be called: by its type, which a .NET answer has in its envelope, or by its executor."""
    return [*map(bare, [type_name or "", *_TYPE_NAME.findall(entry.text or "")[-1:]]), entry.executor]
