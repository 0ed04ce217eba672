"""Values to plain JSON data and back. What JSON cannot say becomes `{"$type": name, "value": ...}`."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from ._annotations import flatten_annotation, is_annotation, rebuild_annotation
from ._builtin import BUILTIN_FORMS, Form
from ._catalog import Catalog, OpenCatalog
from ._classes import form_of, unparametrized
from ._errors import CheckpointEncodingError
from ._registry import REGISTRY, default_name

Json: TypeAlias = Any
"""None, a bool, a number, a string, or a list or string-keyed dict of these."""

MAX_DEPTH = 200
"""Levels of JSON in one value. The writer stops at 254, and a checkpoint needs some levels of its own."""

_TAG = "$type"
_LARGEST_EXACT_INT = 2**53


class _Fault(Exception):
    """Gathers the path to a value as it leaves each level, so that success pays nothing for it."""

    def __init__(self, reason: str) -> None:
        self.reason = reason
        self.steps: list[str] = []
        self.holders: list[object] = []

    def within(self, holder: object, step: str) -> "_Fault":
        self.steps.append(step)
        self.holders.append(holder)
        return self

    def describe(self, verb: str, root: str) -> str:
        reason, steps, seen = self.reason, self.steps[::-1], set()
        for position, holder in enumerate(reversed(self.holders)):
            if id(holder) in seen:
                reason = f"the {type(holder).__name__} there contains itself. Break the cycle, with an id for instance"
                steps = steps[:position]
                break
            seen.add(id(holder))
        path = "".join(steps if len(steps) <= 24 else [*steps[:12], " ... ", *steps[-12:]])
        return f"Cannot {verb} {root}{path}: {reason}."


def _too_deep() -> _Fault:
    return _Fault(f"it is nested more than {MAX_DEPTH} levels deep. Keep it in a flatter shape, such as a list")


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


class Codec:
    """Encodes the values of one workflow.

    Args:
        declared: The annotations that the workflow declares. Their classes, the types of those classes' fields,
            and their subclasses need no registering.
    """

    _catalog_class = Catalog

    def __init__(self, declared: Iterable[object] = ()) -> None:
        self._catalog = catalog = self._catalog_class(declared)
        self._annotation = Form(
            "type",
            lambda annotation: flatten_annotation(annotation, catalog.name_of),
            lambda flat: rebuild_annotation(flat, catalog.named),
        )
        self._reset()

    def encode(self, value: object, where: str = "value") -> Json:
        """Plain JSON data that shares nothing mutable with `value`. An error calls the value `where`."""
        if self._revision != REGISTRY.revision:
            self._reset()
        try:
            return self._encode(value, MAX_DEPTH)
        except _Fault as fault:
            raise CheckpointEncodingError(fault.describe("save", where)) from fault.__cause__

    def decode(self, data: Json, where: str = "value") -> Any:
        """The value that `encode` was given. It shares nothing mutable with `data`."""
        if self._revision != REGISTRY.revision:
            self._reset()
        try:
            return self._decode(data, MAX_DEPTH)
        except _Fault as fault:
            raise CheckpointEncodingError(fault.describe("restore", where)) from fault.__cause__

    def encode_type(self, annotation: object) -> Json:
        """A class, union, generic, `Literal`, `Any` or `None` as JSON data."""
        try:
            flat = self._annotation.flatten(annotation)
        except (LookupError, ValueError) as error:
            raise CheckpointEncodingError(f"Cannot save the type {annotation!r}: {error}.") from None
        return self.encode(flat, f"the type {annotation!r}")

    def decode_type(self, data: Json) -> Any:
        """The annotation that `encode_type` was given."""
        return self.decode({_TAG: self._annotation.name, "value": data}, "a type")

    def _reset(self) -> None:
        self._catalog.forget()
        self._by_class = dict(BUILTIN_FORMS)
        self._by_name = {form.name: form for form in (*BUILTIN_FORMS.values(), self._annotation)}
        self._revision = REGISTRY.revision

    def _encode(self, value: Any, room: int) -> Json:
        cls = type(value)
        if cls is str:
            if value.isascii() or _is_unicode(value):
                return value
        elif cls is int:
            if -_LARGEST_EXACT_INT <= value <= _LARGEST_EXACT_INT:
                return value
        elif value is None or cls is bool:
            return value
        elif cls is float:
            # JSON writers disagree on how to spell an exponent, and the checksum must not depend on the writer.
            if 1e-4 <= abs(value) < 1e15 or repr(value) == "0.0":
                return value
        elif cls is list:
            return self._map_list(self._encode, value, room)
        elif cls is dict and _has_plain_keys(value):
            return self._map_dict(self._encode, value, room, "[{!r:.60}]")
        if room <= 0:
            raise _too_deep()
        if (form := self._by_class.get(cls)) is None:
            if hasattr(cls, "_twinflow_encoded"):  # It never changes, so it keeps its encoding.
                return value._twinflow_encoded(lambda part: self._encode(part, room))
            if hasattr(cls, "_twinflow_plain"):
                return self._encode(cls._twinflow_plain(value), room)
            form = self._form_for(value)
        try:
            flat = form.flatten(value)
        except Exception as error:
            raise _Fault(f"its {form.name} could not be encoded: {error}") from error
        try:
            if type(flat) is dict and cls not in BUILTIN_FORMS and _has_plain_keys(flat):
                return {_TAG: form.name, "value": self._map_dict(self._encode, flat, room - 1, ".{}")}
            return {_TAG: form.name, "value": self._encode(flat, room - 1)}
        except _Fault as fault:
            fault.within(value, "")
            raise

    def _decode(self, data: Json, room: int) -> Any:
        cls = type(data)
        if cls is list:
            return self._map_list(self._decode, data, room)
        if cls is not dict:
            return data
        if _TAG not in data:
            return self._map_dict(self._decode, data, room, "[{!r:.60}]")
        if room <= 0:
            raise _too_deep()
        name = data[_TAG]
        if type(name) is not str or len(data) != 2 or "value" not in data:
            raise _Fault(f'a tagged value must hold a name in "{_TAG}", a "value" and nothing else')
        form = self._by_name.get(name) or self._form_named(name)
        flat = self._decode(data["value"], room - 1)
        try:
            return form.rebuild(flat)
        except Exception as error:
            reason = f"{error} was not found" if isinstance(error, KeyError) else error
            raise _Fault(f"the stored {name} could not be rebuilt: {reason}") from error

    @staticmethod
    def _map_list(convert: Any, items: list[Any], room: int) -> list[Any]:
        if room <= 0:
            raise _too_deep()
        done: list[Any] = []
        try:
            for item in items:
                done.append(item if type(item) is str and item.isascii() else convert(item, room - 1))
        except _Fault as fault:
            fault.within(items, f"[{len(done)}]")
            raise
        return done

    @staticmethod
    def _map_dict(convert: Any, items: dict[str, Any], room: int, step: str) -> dict[str, Any]:
        if room <= 0:
            raise _too_deep()
        done = {}
        try:
            for key, item in items.items():
                done[key] = item if type(item) is str and item.isascii() else convert(item, room - 1)
        except _Fault as fault:
            fault.within(items, step.format(key))
            raise
        return done

    def _form_for(self, value: object) -> Form:
        if is_annotation(value):
            return self._annotation
        cls = unparametrized(type(value))
        if cls not in REGISTRY.forms and form_of(cls, "") is None:
            raise _Fault(_needs_functions(cls))
        try:
            form = self._by_class[type(value)] = self._form_named(self._catalog.name_of(cls))
        except LookupError as error:
            raise _Fault(str(error)) from None
        return form

    def _form_named(self, name: str) -> Form:
        try:
            cls = self._catalog.named(name)
        except LookupError as error:
            raise _Fault(str(error)) from None
        form = REGISTRY.forms.get(cls) or (form_of(cls, name) if isinstance(cls, type) else None)
        if form is None:
            raise _Fault(_needs_functions(cls))
        self._by_name[name] = form
        return form


class OpenCodec(Codec):
    """For the values that nothing declares: executors' fields, outputs and run arguments."""

    _catalog_class = OpenCatalog


def _has_plain_keys(mapping: dict[Any, Any]) -> bool:
    for key in mapping:
        if type(key) is not str or not (key.isascii() or _is_unicode(key)):
            return False
    return _TAG not in mapping


def _needs_functions(cls: type) -> str:
    return (
        f"a checkpoint cannot hold a {default_name(cls).removeprefix('builtins:')}. Keep it out of messages and "
        "state, or pass its class to register_checkpoint_type with encode= and decode="
    )
