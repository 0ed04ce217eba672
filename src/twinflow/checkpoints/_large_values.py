"""A large value that stays the same from step to step gets a file of its own, which checkpoints refer to."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import orjson

from ._codec import Json
from ._document import damaged, dump, parse

FILE_NAME = re.compile(r"value\.[0-9a-f]{64}\.json")

_REFERENCE = "$file"
_SECTIONS = ("state", "snapshots", "fields", "children")
_LARGE = 32 * 1024
_MOST_REMEMBERED = 64 * 1024 * 1024

Session = dict[str, Json]


class LargeValues:
    """Remembers the large values of recent checkpoints, to tell which have not changed."""

    def __init__(self) -> None:
        self._recent: dict[object, tuple[bytes, str | None]] = {}
        self._size = 0
        self._lock = threading.Lock()

    def split(self, session: Session, session_key: object) -> tuple[Session, dict[str, bytes]]:
        """The session with references in place of such values, and their files by name."""
        files = {}

        def refer(place: tuple[str, str], value: Json) -> Json:
            with contextlib.suppress(orjson.JSONEncodeError):  # Writing the checkpoint reports it.
                if len(text := dump(value)) >= _LARGE and (name := self._name_if_unchanged((session_key, place), text)):
                    files[name] = text
                    return {"$type": _REFERENCE, "value": name}
            return value

        return _map_values(session, refer), files

    def _name_if_unchanged(self, place: object, text: bytes) -> str | None:
        with self._lock:
            earlier, name = self._recent.pop(place, (b"", None))
            name = (name or _name_for(text)) if text == earlier else None
            self._recent[place] = text, name
            self._size += len(text) - len(earlier)
            while self._size > _MOST_REMEMBERED and len(self._recent) > 1:
                self._size -= len(self._recent.pop(next(iter(self._recent)))[0])
        return name


def references(session: Session) -> Iterator[str]:
    for section in _sections(session).values():
        yield from filter(None, map(_referred_file, section.values()))


def join(session: Session, directory: Path, subject: str) -> Session:
    """The session as it was before `split`."""

    def resolve(_: object, value: Json) -> Json:
        if (name := _referred_file(value)) is None:
            return value
        try:
            stored = parse((directory / name).read_bytes(), f"{subject}, in its part {name},")
        except FileNotFoundError:
            raise damaged(subject, f"its part {name} is missing") from None
        with contextlib.suppress(orjson.JSONEncodeError):
            if _name_for(dump(stored)) == name:
                return stored
        raise damaged(subject, f"the checksum of its part {name} does not match")

    return _map_values(session, resolve)


def _name_for(text: bytes) -> str:
    return f"value.{hashlib.sha256(text).hexdigest()}.json"


def _referred_file(value: Json) -> str | None:
    match value:
        case {"$type": tag, "value": str(name)} if tag == _REFERENCE and FILE_NAME.fullmatch(name):
            return name
    return None


def _sections(session: Session) -> dict[str, dict[str, Any]]:
    return {name: session[name] for name in _SECTIONS if type(session.get(name)) is dict}


def _map_values(session: Session, convert: Callable[[tuple[str, str], Json], Json]) -> Session:
    return session | {
        name: {key: convert((name, key), value) for key, value in section.items()}
        for name, section in _sections(session).items()
    }
