"""How far the function has got with one message. It is kept in the session's state while the function is paused."""

from __future__ import annotations

from typing import Any, Self

import orjson
from attrs import Factory, asdict, define

from twinflow._core.call import Call
from twinflow._core.copying import IMMUTABLE, Snapshot, duplicate


@define
class Progress:
    """The users' values in it are `packed`. Steps and requests are known by keys that each replay derives again."""

    code: str
    message: Any
    state: Any
    results: dict[str, Any] = Factory(dict)
    """By step: its code's fingerprint, and its result."""
    errors: dict[str, Any] = Factory(dict)
    """By step: what it raised, if the function went on past that."""
    asked: dict[str, str] = Factory(dict)
    """By request: its id, while it is pending."""
    answers: dict[str, Any] = Factory(dict)
    cancelled: dict[str, float] = Factory(dict)
    """By step: after how many seconds the function cancelled it, as a timeout does, if it went on past that."""
    notes: dict[str, Any] = Factory(dict)
    """What each step works on, by which a replay knows its call."""

    def __deepcopy__(self, memo: object) -> Self:
        return self  # The state copies what it is given, and `read` has made its own copy.

    def write(self, call: Call, key: str) -> None:
        call.write("", key, orjson.dumps(asdict(self, recurse=False)).decode() if call.stage.is_saved else self)

    @staticmethod
    def read(call: Call, key: str) -> Progress | None:
        kept = call.read("", key)
        if not isinstance(kept, Progress):
            return None if kept is None else Progress(**orjson.loads(kept))
        tables = map(dict, (kept.results, kept.errors, kept.asked, kept.answers, kept.cancelled, kept.notes))
        return Progress(kept.code, kept.message, kept.state, *tables)


def packed(call: Call, value: Any, what: str) -> Any:
    """A copy that later changes to the value do not reach. With a store, it is JSON."""
    if call.stage.is_saved:
        return call.stage.open_codec.encode(value, what)
    return value if type(value) in IMMUTABLE else Snapshot(value)


def unpacked(call: Call, kept: Any) -> Any:
    if call.stage.is_saved:
        return call.stage.open_codec.decode(kept, "a value of a paused function")
    return duplicate(kept.read()) if isinstance(kept, Snapshot) else kept
