"""Keeps one object that an executor holds in two places from becoming two objects when it is saved and loaded.

A path is a field's name, followed by the name of an attribute or the place of an item for each level below it.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from twinflow._core.data import Contents, contents_of, fill, set_attributes, tuple_like

Path = tuple[str | int, ...]
Parts = Mapping[int, tuple[Any, list[Any], dict[str, Any]]]


def find_aliases(fields: dict[str, tuple[Any, Parts]]) -> list[tuple[Path, Path]]:
    """Each later path to an object, with its first. `fields` has each value with the parts of its image."""
    first: dict[int, Path] = {}
    aliases = []
    for name, (value, parts) in fields.items():
        pending: list[tuple[Path, Any]] = [((name,), value)] if id(value) in parts else []
        for path, part in pending:
            if not isinstance(part, tuple | frozenset) and first.setdefault(id(part), path) is not path:
                aliases.append((path, first[id(part)]))
            elif not isinstance(part, set | frozenset):  # Their items have no lasting places.
                _, items, attributes = parts[id(part)]
                held: list[tuple[str | int, Any]] = [*enumerate(items), *attributes.items()]
                pending += [((*path, step), each) for step, each in held if id(each) in parts]
    return aliases


def restore_aliases(executor: object, aliases: list[Any]) -> None:
    """Make each later path lead to the first one's object again. A path that a changed class lacks is passed over."""
    opened: dict[int, tuple[Any, Contents]] = {}
    refilled = set()

    def inside(holder: Any, step: str | int) -> Any:
        if id(holder) not in opened:
            opened[id(holder)] = holder, contents_of(holder)
        return opened[id(holder)][1][isinstance(step, str)]

    def at(path: Path) -> Any:
        value = executor
        for step in path:
            value = inside(value, step)[step]
        return value

    def put(path: Path, value: Any) -> None:
        holder, step = at(path[:-1]), path[-1]
        inside(holder, step)[step] = value
        if isinstance(step, str):
            set_attributes(holder, {step: value})
        elif isinstance(holder, tuple):
            put(path[:-1], tuple_like(holder, inside(holder, step)))
        else:
            refilled.add(id(holder))

    for path, first in aliases:
        with suppress(LookupError, TypeError):
            if at(path) is not (original := at(first)) and type(at(path)) is type(original):
                put(path, original)
    for key in refilled:
        fill(opened[key][0], opened[key][1][0])
