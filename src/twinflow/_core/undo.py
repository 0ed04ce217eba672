"""Takes back what an unfinished turn has changed in place, so that it can be played again from its start."""

from typing import Any

from attrs import evolve

from twinflow._core.actor import Actor
from twinflow._core.copying import IMMUTABLE, Snapshot
from twinflow._core.fields import Fields
from twinflow._core.images import Image
from twinflow._core.messages import Message
from twinflow._core.turn import Turn


class Undo:
    """Made before the turn starts, if it `is_needed`, or else when it first reads state.

    `readers` is shared by the turns of one superstep.
    """

    __slots__ = ("_fields", "_initialized", "_messages", "_readers", "_state", "_turn")

    def __init__(self, turn: Turn, actor: Actor, initialized: set[str], readers: dict[int, set[str]]) -> None:
        self._turn = turn
        self._fields = {} if actor.fields is None else {actor.fields: actor.fields.image()}
        self._initialized = None if turn.executor_id in initialized else initialized
        self._readers = readers
        self._state: dict[int, Image] = {}
        self._messages: dict[Message, Snapshot | Image] = {}
        for message in turn.inbox:
            for part in message.parts or (message,):
                if type(part.value) not in IMMUTABLE:
                    # An image is slower to take, but passes over what cannot be copied, such as a lock.
                    snapshot = Snapshot(part.value)
                    self._messages[part] = snapshot if snapshot.is_copy_of(part.value) else Image([part.value])

    @staticmethod
    def is_needed(turn: Turn, actor: Actor) -> bool:
        if actor.fields is not None or actor.has_turn_hooks or len(turn.inbox) != 1:
            return True
        return turn.inbox[0].parts is not None or type(turn.inbox[0].value) not in IMMUTABLE

    def note_read(self, value: Any) -> None:
        """The turn has been handed a value of the state itself."""
        if type(value) not in IMMUTABLE and id(value) not in self._state:
            self._state[id(value)] = Image([value])
            self._readers.setdefault(id(value), set()).add(self._turn.executor_id)

    def note_reached(self, fields: Fields) -> None:
        """The turn has got hold of another executor."""
        if fields not in self._fields:
            self._fields[fields] = fields.image()

    def leave_alone(self, fields: Fields) -> None:
        """Another turn has got hold of that executor too, and its changes must stay."""
        self._fields.pop(fields, None)

    def apply(self) -> None:
        for fields, image in self._fields.items():
            image.put_back(fields.executor)
        if self._initialized is not None:
            self._initialized.discard(self._turn.executor_id)
        written = {id(value) for value in (self._turn.writes or {}).values()}
        for key, state in self._state.items():
            if len(self._readers[key]) == 1 or key in written:  # Otherwise the change may be a sibling's.
                state.put_back()
        if self._messages:
            self._turn.inbox = list(map(self._as_it_came, self._turn.inbox))

    def _as_it_came(self, message: Message) -> Message:
        """Siblings may hold the same value, so one that was changed is replaced, and not changed back."""
        if message.parts is not None:
            return evolve(message, parts=list(map(self._as_it_came, message.parts)))
        snapshot = self._messages.get(message)
        if isinstance(snapshot, Image):
            return evolve(message, value=snapshot.copy(message.value, {})) if snapshot.has_changed() else message
        has_changed = snapshot is not None and snapshot.differs_from(message.value)
        return evolve(message, value=snapshot.read()) if snapshot is not None and has_changed else message
