"""Images of data, which can be compared with it later, put back or copied."""

import pickle
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import (
    HASHES,
    PATTERN,
    Kind,
    are_same,
    attributes_of,
    blank_like,
    contents_of,
    fill,
    is_client,
    is_protobuf,
    kind_of,
    refill,
    set_attributes,
    tuple_like,
)


class Image:
    """The data that can be reached from some values, as it is now. It holds shallow copies, so it is quick to take.

    Args:
        roots: The values.
        shared: The ids of objects that are to be left alone, whatever they are.
        has_made: Tells whether the values' owner made an object itself. If so, a lock in it does not make it shared.
    """

    __slots__ = ("buffers", "others", "parts")

    def __init__(
        self, roots: Iterable[Any], shared: Container[int] = (), has_made: Callable[[Any], bool] = lambda _: False
    ) -> None:
        self.parts: dict[int, tuple[Any, list[Any], dict[str, Any]]] = {}
        self.buffers: dict[int, tuple[Any, bytes]] = {}
        self.others: dict[int, Any] = {}
        """What the data refers to that is shared, or is not data."""
        pending = list(roots)
        for value in pending:
            key = id(value)
            if type(value) in IMMUTABLE or key in self.parts:
                continue
            kind = Kind.RESOURCE if key in shared else kind_of(type(value))  # type: ignore[arg-type]
            if kind is Kind.CONSTANT:
                continue
            if kind is Kind.BUFFER:
                self.buffers[key] = (value, _frozen(value))
                continue
            if kind is Kind.RESOURCE and (key in shared or kind_of(type(value), True) is kind or not has_made(value)):  # type: ignore[arg-type]
                self.others[key] = value
                continue
            items, attributes = contents_of(value)
            is_in_graph = PATTERN in attributes and attributes[PATTERN].executor_id is not None
            if is_in_graph or (
                kind not in (Kind.RECORD, Kind.TUPLE) and is_client(value, attributes, shared, has_made)
            ):
                self.others[key] = value
                continue
            self.parts[key] = (value, items, attributes)
            if not IMMUTABLE.issuperset(map(type, items)):
                pending += items
            pending += attributes.values()

    def part(self, root: Any) -> "Image":
        """The image of one of its objects, with all that it leads to."""
        image, pending = Image(()), [id(root)]
        for key in pending:
            if key in self.buffers:
                image.buffers[key] = self.buffers[key]
            elif key in self.parts and key not in image.parts:
                _, items, attributes = image.parts[key] = self.parts[key]
                pending += map(id, (*items, *attributes.values()))
        return image

    def has_changed(self) -> bool:
        """Whether any of the data was changed in place since the image was taken."""
        return not all(_is_intact(*part) for part in self.parts.values()) or bool(self._replacements())

    def put_back(self, root: Any = None) -> Any:
        """Undo every change in place. Returns `root`, or what stands for it, as most buffers can only be replaced."""
        copies = {key: was for key, was in self._replacements().items() if not refill(self.buffers[key][0], was)}
        for value, items, attributes in self.parts.values():
            if not isinstance(value, tuple | frozenset) and (copies or not _is_intact(value, items, attributes)):
                for name in attributes_of(value).keys() - attributes.keys():
                    object.__delattr__(value, name)
                set_attributes(value, {name: self._copy_of(held, copies) for name, held in attributes.items()})
                fill(value, self._copies_of(items, copies))
        return self._copy_of(root, copies)

    def copy(self, root: Any, copies: dict[int, Any]) -> Any:
        """A copy of `root` as it was. `copies` says what stands for some objects, by id, and gains the rest."""
        self.start_copies(copies)
        self.finish_copies(copies)
        return self._copy_of(root, copies)

    def start_copies(self, copies: dict[int, Any]) -> None:
        """Make the empty objects, so that what refers to them can be copied before they are filled."""
        for key, (_, frozen) in self.buffers.items():
            if key not in copies:
                copies[key] = _thawed(frozen)
        for key, (value, _, _) in self.parts.items():
            if key not in copies and not isinstance(value, tuple | frozenset):
                copies[key] = blank_like(value)

    def finish_copies(self, copies: dict[int, Any]) -> None:
        mutable = [(copies[key], *part[1:]) for key, part in self.parts.items() if _is_mutable(part[0])]
        # Attributes come first, since the hash of a key may depend on them.
        for target, _, attributes in mutable:
            if attributes:
                set_attributes(target, {name: self._copy_of(held, copies) for name, held in attributes.items()})
        for target, items, _ in mutable:
            if items:
                fill(target, self._copies_of(items, copies))

    def _replacements(self) -> dict[int, Any]:
        return {key: _thawed(was) for key, (value, was) in self.buffers.items() if _frozen(value) != was}

    def _copies_of(self, items: list[Any], copies: dict[int, Any]) -> list[Any]:
        return items if IMMUTABLE.issuperset(map(type, items)) else [self._copy_of(item, copies) for item in items]

    def _copy_of(self, value: Any, copies: dict[int, Any]) -> Any:
        key = id(value)
        if key not in copies and key in self.parts and not _is_mutable(value):
            items = self._copies_of(self.parts[key][1], copies)
            return value if are_same(items, value) else tuple_like(value, items)
        return copies.get(key, value)


class _Fingerprint(bytes):
    """For a buffer that pickle cannot always take."""

    make: Callable[[], Any]


def _frozen(buffer: Any) -> bytes:
    if is_protobuf(cls := type(buffer)):
        frozen = _Fingerprint(content := buffer.SerializePartialToString(deterministic=True))
        frozen.make = partial(cls.FromString, content)
    elif cls.__name__ in HASHES:
        frozen = _Fingerprint(buffer.digest())
        frozen.make = buffer.copy().copy
    else:
        return pickle.dumps(buffer)
    return frozen


def _thawed(frozen: bytes) -> Any:
    return frozen.make() if isinstance(frozen, _Fingerprint) else pickle.loads(frozen)


def _is_mutable(value: object) -> bool:
    return not isinstance(value, tuple | frozenset)


def _is_intact(value: Any, items: list[Any], attributes: dict[str, Any]) -> bool:
    now_items, now_attributes = contents_of(value)
    return (
        are_same(items, now_items)
        and attributes.keys() == now_attributes.keys()
        and are_same(attributes.values(), now_attributes.values())
    )
