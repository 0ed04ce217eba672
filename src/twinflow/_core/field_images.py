"""An executor's fields as they are at one moment, to compare with them later or to put back."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, Protocol

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import PATTERN, Kind, attributes_of, kind_of, set_attributes
from twinflow._core.images import Image
from twinflow._core.stand_ins import ABSENT


def fields_of(executor: Any) -> dict[str, Any]:
    fields = attributes_of(executor) if executor._twinflow_slots else executor.__dict__.copy()
    fields.pop(PATTERN, None)
    return fields


def is_constant(value: Any) -> bool:
    cls: type = type(value)
    return cls in IMMUTABLE or kind_of(cls) is Kind.CONSTANT


class Ownership(Protocol):
    """Knows which objects are an executor's own."""

    def __contains__(self, key: object, /) -> bool:
        """Whether this is the id of one that it shares."""

    def has_made(self, value: Any) -> bool:
        """Whether its code may have made an object that looks like a client."""


class FieldsImage:
    """Fields as they are now."""

    __slots__ = ("images", "values")

    def __init__(self, values: dict[str, Any], shared: Ownership) -> None:
        self.values = values
        self.images: dict[str, Image] = {}
        if not IMMUTABLE.issuperset(map(type, values.values())):
            self.images = {
                name: Image([value], shared, shared.has_made)
                for name, value in values.items()
                if not is_constant(value)
            }

    def differs(self, name: str, fields: dict[str, Any]) -> bool:
        """Whether the field was set, deleted or changed in place."""
        if fields.get(name, ABSENT) is not self.values.get(name, ABSENT):
            return True
        return name in self.images and self.images[name].has_changed()

    def note(self, name: str, value: Any, shared: Ownership) -> None:
        """Take one field as it is now."""
        self.values.pop(name, None)
        self.images.pop(name, None)
        if value is not ABSENT:
            self.values[name] = value
            if not is_constant(value):
                self.images[name] = Image([value], shared, shared.has_made)

    def put_back(self, executor: object, keep: Container[str] = ()) -> None:
        for name in fields_of(executor):
            if name not in self.values and name not in keep:
                object.__delattr__(executor, name)
        for name, image in self.images.items():
            if name not in keep:
                self.values[name] = image.put_back(self.values[name])
        set_attributes(executor, {name: value for name, value in self.values.items() if name not in keep})
