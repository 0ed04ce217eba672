"""Turns a changed field into values that a checkpoint can hold, and back. What it cannot becomes a tagged tuple."""

import array
import io
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

from twinflow._core.data import are_same, attributes_of, contents_of, fill, is_protobuf, refill, set_attributes
from twinflow._core.images import Image

SHARED, _BUFFER, _CHANGES = "twinflow:shared-object", "twinflow:buffer", "twinflow:changes"
"""For an object that every process makes for itself, for a buffer or a lock, and for the changes to an object."""
_LOCKS = {"_thread.lock": "threading:Lock", "_thread.RLock": "threading:RLock", "asyncio.locks.Lock": "asyncio:Lock"}


class NotHereError(Exception):
    """A saved field refers to a shared object that this process does not have."""


def changes_to(value: Any, made: Image, outer: tuple[int, ...] = ()) -> Any:
    """What to save of an object that the constructor made, and so will make again.

    The attributes that have not changed stay out, since they may be secrets, or settings that a deployment changes.
    """
    if isinstance(value, defaultdict):
        return dict(value)  # Its factory cannot be saved.
    if id(value) not in made.parts:
        return value
    _, items, before = made.parts[id(value)]
    now_items, now = contents_of(value)
    if not before or items or not are_same(items, now_items) or type(value).__module__.startswith("xml."):
        return value
    changed, outer = {}, (*outer, id(value))
    for name, held in now.items():
        if name not in before or held is not before[name]:
            changed[name] = held
        elif id(held) not in outer and made.part(held).has_changed():
            changed[name] = changes_to(held, made, outer)
    return _CHANGES, changed, [name for name in before if name not in now]


def are_changes(loaded: Any) -> bool:
    return type(loaded) is tuple and len(loaded) == 3 and type(loaded[0]) is str and loaded[0] == _CHANGES


def without_clients(changes: Any, clients: Container[int]) -> Any:
    """So that a client which an object has made on first use does not keep the object's data from being saved."""
    kept = {name: value for name, value in changes[1].items() if id(value) not in clients}
    return _CHANGES, {k: without_clients(v, clients) if are_changes(v) else v for k, v in kept.items()}, changes[2]


def saveable(value: Any, image: Image, markers: dict[int, Any]) -> Any:
    """`markers` has what stands for each shared object, by id."""
    stand_ins = {key: lock for key, other in image.others.items() if image.parts and (lock := _described_lock(other))}
    stand_ins |= {key: markers[key] for key in image.others.keys() & markers.keys()}
    stand_ins |= {key: _described(buffer) for key, (buffer, _) in image.buffers.items()}
    return image.copy(value, stand_ins) if stand_ins else value


def resolved(value: Any, shared: Callable[[str], Any]) -> Any:
    """The reverse of `saveable`."""
    image, meant = Image([value]), {}
    for key, (part, items, _) in image.parts.items():
        if type(part) is tuple and len(items) > 1 and type(items[0]) is str:
            if items[0] == SHARED:
                meant[key] = shared(items[1])
            elif items[0] == _BUFFER:
                meant[key] = _buffer(*items[1:])
    return image.copy(value, meant) if meant else value


def poured(loaded: Any, own: Any, made: Image, done: set[int]) -> Any:
    """Put loaded data into the objects that the constructor made, which other fields and callbacks may refer to."""
    if id(own) in made.buffers and refill(own, loaded):
        return own
    is_patch = are_changes(loaded)
    if id(own) not in made.parts or id(own) in done or isinstance(own, tuple | frozenset):
        return own if is_patch else loaded
    if not is_patch and type(loaded) is not type(own) and not (type(loaded) is dict and isinstance(own, defaultdict)):
        return loaded
    done.add(id(own))
    (items, attributes), before = ([], loaded[1]) if is_patch else contents_of(loaded), attributes_of(own)
    if isinstance(own, dict) and not is_patch:
        items = [*loaded, *(poured(value, own.get(key), made, done) for key, value in loaded.items())]
    for name in before.keys() & loaded[2] if is_patch else before.keys() - attributes.keys():
        object.__delattr__(own, name)
    set_attributes(own, {name: poured(value, before.get(name), made, done) for name, value in attributes.items()})
    if not is_patch:
        fill(own, items)
    return own


def _described(buffer: Any) -> Any:
    """A buffer as plain values. One of a kind that is not known here stays as it is, for the codec to judge."""
    if type(buffer) is array.array:
        return _BUFFER, "array", buffer.typecode, buffer.tolist()
    if type(buffer) in (io.StringIO, io.BytesIO):
        return _BUFFER, "text" if isinstance(buffer, io.StringIO) else "bytes", buffer.getvalue(), buffer.tell()
    if is_protobuf(type(buffer)):
        return _BUFFER, "protobuf", buffer.DESCRIPTOR.full_name, buffer.SerializePartialToString()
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
    if kind == "protobuf":
        from google.protobuf import descriptor_pool, message_factory

        descriptor = descriptor_pool.Default().FindMessageTypeByName(parts[0])
        return message_factory.GetMessageClass(descriptor).FromString(parts[1])
    if kind == "numpy":
        import numpy  # type: ignore[import-not-found, unused-ignore]

        return numpy.frombuffer(parts[2], parts[0]).reshape(parts[1]).copy()
    stream = io.StringIO(parts[0]) if kind == "text" else io.BytesIO(parts[0])
    stream.seek(parts[1])
    return stream
