"""The fields of one session's executor: which of them the session has changed, and how they are saved.

Both hosts use this, so the rule is the same wherever a turn is played.
"""

from __future__ import annotations

import array
import io
import os
import pkgutil
import sys
from collections import ChainMap, Counter, UserDict, UserList, defaultdict
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from twinflow._core.aliases import find_aliases, restore_aliases
from twinflow._core.data import Image, Kind, attributes_of, contents_of, fill, kind_of, set_attributes
from twinflow._core.errors import WorkflowException
from twinflow._core.field_images import FieldsImage, fields_of
from twinflow._core.patterns import Pattern

if TYPE_CHECKING:
    from twinflow._core.wire import Codec, Json

_SHARED, _BUFFER = "twinflow:shared-object", "twinflow:buffer"
"""These begin the tuples that stand for an object which every process makes for itself, and for a buffer."""
_LOCKS = {"_thread.lock": "threading:Lock", "_thread.RLock": "threading:RLock", "asyncio.locks.Lock": "asyncio:Lock"}


class Fields:
    """`pattern` says which objects the executor shares with other sessions."""

    __slots__ = ("_baseline", "_holder", "_references", "_revision", "executor", "pattern", "unsaved")

    def __init__(
        self, executor: object, pattern: Pattern, baseline: FieldsImage | None = None, revision: int = 0
    ) -> None:
        self.executor = executor
        self.pattern = pattern
        self.unsaved: dict[str, str] = {}
        """The changed fields that `dump` had to leave out, each with the reason."""
        self._holder = ""
        """Saved beside the names of those fields. If another is saved, this executor's values are out of date."""
        self._baseline = baseline
        self._revision = revision
        self._references: dict[str, Any] = {}

    def __contains__(self, key: object) -> bool:
        return key == id(self.executor) or key in self.pattern

    def has_made(self, value: Any) -> bool:
        return self.pattern.has_made(value)

    def image(self) -> FieldsImage:
        return FieldsImage(fields_of(self.executor), self)

    def track(self) -> FieldsImage:
        """Note the fields as the constructor left them. It must come before the first turn that is to be saved."""
        if self._baseline is None:
            self._baseline = self.image()
        return self._baseline

    def follow_pattern(self, instance: object) -> None:
        """Take what the caller has set on the instance. A stored session would have it too, if it were loaded now."""
        if self._baseline is not None:
            self.pattern.note_written(instance)
            revision = self.pattern.pass_on(self.executor, self._baseline, self._revision)
            if revision != self._revision:
                self._revision, self._references = revision, {}

    def _shared_objects(self) -> dict[str, Any]:
        """What its constructor's fields refer to that is not its own data, under names that every process agrees on."""
        if not self._references:
            self._references["self"] = self.executor
            for name, image in self.track().images.items():
                seen: Counter[str] = Counter()
                for other in image.others.values():
                    seen[kind := type(other).__name__] += 1
                    self._references[f"{name}:{kind}:{seen[kind]}"] = other
        return self._references

    def dump(self, codec: Codec) -> Json:
        """The fields that differ from what the constructor left."""
        baseline, fields, changed, in_place = self.track(), fields_of(self.executor), {}, []
        self.unsaved, images = {}, {}
        markers: dict[int, Any] = {id(other): (_SHARED, key) for key, other in self._shared_objects().items()}
        for name, value in fields.items():
            if baseline.differs(name, fields):
                is_in_place = value is baseline.values.get(name) and name in baseline.images
                try:
                    image = Image([value], markers, self.has_made)
                    changed[name] = codec.encode(_saveable(value, image, markers, is_in_place), f"the field {name}")
                    images[name] = image
                    in_place += [name] * is_in_place
                except WorkflowException as error:
                    self.unsaved[name] = str(error)
        self._holder = (self._holder or os.urandom(8).hex()) if self.unsaved else ""
        optional: Json = {"in_place": in_place, "unsaved": list(self.unsaved), "holder": self._holder}
        optional["aliases"] = self._aliases(fields, images, in_place)
        removed = [name for name in baseline.values if name not in fields]
        return {"changed": changed, "removed": removed} | {key: names for key, names in optional.items() if names}

    def reset(self, saved: Json | None) -> None:
        """Go back to what the constructor left, but keep what `saved` had to leave out."""
        unsaved = saved.get("unsaved", ()) if saved and saved.get("holder") == self._holder else ()
        self.unsaved = {name: reason for name, reason in self.unsaved.items() if name in unsaved}
        self.track().put_back(self.executor, keep=self.unsaved)

    def load(self, saved: Json, codec: Codec) -> list[str]:
        """Set what `dump` gave. Returns the fields that it had left out, and that nothing has set again."""
        baseline, fields = self.track(), fields_of(self.executor)
        for name in fields.keys() & saved.get("removed", ()):
            object.__delattr__(self.executor, name)
        for name, data in saved.get("changed", {}).items():
            value = self._resolved(codec.decode(data, f"the field {name}"))
            if name in saved.get("in_place", ()) and name in baseline.images:
                value = _poured(value, baseline.values[name], baseline.images[name], set())
            set_attributes(self.executor, {name: value})
        restore_aliases(self.executor, saved.get("aliases", []))
        return [name for name in saved.get("unsaved", ()) if not baseline.differs(name, fields)]

    def _aliases(self, fields: dict[str, Any], saved: dict[str, Image], in_place: list[str]) -> list[Any]:
        """The objects that the constructor made come first, so that it is the others that are replaced."""
        if not any(image.parts for image in saved.values()):
            return []
        held = {
            name: image
            for name, image in self.track().images.items()
            if name in fields and name not in saved and name not in self.unsaved
            if any(not image.parts.keys().isdisjoint(other.parts.keys()) for other in saved.values())
        }
        images = held | {name: saved[name] for name in in_place} | saved
        found = find_aliases({name: (fields[name], image.parts) for name, image in images.items()})
        return [[list(path), list(first)] for path, first in found if path[0] in saved]

    def _resolved(self, value: Any) -> Any:
        image, meant = Image([value]), {}
        for key, (part, items, _) in image.parts.items():
            if type(part) is tuple and len(items) > 1 and type(items[0]) is str:
                if items[0] == _SHARED:
                    meant[key] = self._shared_objects().get(items[1])
                elif items[0] == _BUFFER:
                    meant[key] = _buffer(*items[1:])
        return image.copy(value, meant) if meant else value


def _saveable(value: Any, image: Image, markers: dict[int, Any], is_in_place: bool) -> Any:
    stand_ins = {key: markers[key] for key in image.others.keys() & markers.keys()}
    stand_ins |= {key: _described(buffer) for key, (buffer, _) in image.buffers.items()}
    if image.parts:
        stand_ins = {key: lock for key, other in image.others.items() if (lock := _described_lock(other))} | stand_ins
    # The constructor makes these again, so only their contents need saving. A default factory cannot be saved.
    if is_in_place and isinstance(value, defaultdict):
        stand_ins[id(value)] = {}
    elif is_in_place and (type(value) in (UserDict, UserList, ChainMap) or _is_manager(value, image)):
        stand_ins[id(value)] = SimpleNamespace()
    return image.copy(value, stand_ins) if stand_ins else value


def _is_manager(value: Any, image: Image) -> bool:
    """Whether it is data only because the executor made it. A checkpoint may not name such a class."""
    return id(value) in image.parts and kind_of(type(value)) is Kind.RESOURCE  # type: ignore[arg-type]


def _poured(loaded: Any, own: Any, made: Image, done: set[int]) -> Any:
    """Put loaded data into the objects that the constructor made, which other fields and callbacks may refer to."""
    stands_in = (type(loaded) is dict and isinstance(own, defaultdict)) or (
        type(loaded) is SimpleNamespace and not done
    )
    if id(own) not in made.parts or id(own) in done or isinstance(own, tuple | frozenset):
        return loaded
    if type(loaded) is not type(own) and not stands_in:
        return loaded
    done.add(id(own))
    (items, attributes), before = contents_of(loaded), attributes_of(own)
    if isinstance(own, dict):
        items = [*loaded, *(_poured(value, own.get(key), made, done) for key, value in loaded.items())]
    for name in before.keys() - attributes.keys():
        object.__delattr__(own, name)
    set_attributes(own, {name: _poured(value, before.get(name), made, done) for name, value in attributes.items()})
    fill(own, items)
    return own


def _described(buffer: Any) -> Any:
    """A buffer as plain values. One of a kind that is not known here stays as it is, for the codec to judge."""
    if type(buffer) is array.array:
        return _BUFFER, "array", buffer.typecode, buffer.tolist()
    if type(buffer) in (io.StringIO, io.BytesIO):
        return _BUFFER, "text" if isinstance(buffer, io.StringIO) else "bytes", buffer.getvalue(), buffer.tell()
    with suppress(KeyError):
        if type(buffer) is sys.modules["numpy"].ndarray and buffer.dtype.kind not in "OV":
            return _BUFFER, "numpy", buffer.dtype.str, list(buffer.shape), buffer.tobytes()
    return buffer


def _described_lock(value: Any) -> tuple[str, ...] | None:
    """For one that guards a session's own data. Nobody holds it between turns, so a new one serves as well."""
    cls = type(value)
    return (_BUFFER, "lock", name) if (name := f"{cls.__module__}.{cls.__name__}") in _LOCKS else None


def _buffer(kind: str, *parts: Any) -> Any:
    if kind == "lock":
        return pkgutil.resolve_name(_LOCKS[parts[0]])()
    if kind == "array":
        return array.array(*parts)
    if kind == "numpy":
        import numpy  # type: ignore[import-not-found, unused-ignore]

        return numpy.frombuffer(parts[2], parts[0]).reshape(parts[1]).copy()
    stream = io.StringIO(parts[0]) if kind == "text" else io.BytesIO(parts[0])
    stream.seek(parts[1])
    return stream
