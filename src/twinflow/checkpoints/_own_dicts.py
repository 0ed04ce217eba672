"""Classes that have `to_dict` and `from_dict`. The pair is tried at each save, since it often loses something.

Upstream's messages turn a date into text, and its replies forget their structured value. What does not come back is
stored beside the dict, as corrections: each a path of attributes, keys and indexes, and the value that belongs there.
"""

import functools
import sys
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import Kind, attributes_of, is_applications, kind_of, package_of, set_attributes

from ._builtin import Form

_DICT, _CORRECTIONS = "$dict", "$corrections"
_MODEL, _RAW = "$model", "raw_representation"
_UPSTREAM = "agent_framework"
_ABSENT: Any = object()

_Correction = tuple[list[Any], Any]


def own_dict_form(cls: Any, name: str) -> Form:
    def flatten(instance: Any) -> Any:
        flat = instance.to_dict()
        back = cls.from_dict(deepcopy(flat))  # Some readers take their argument apart.
        if type(back) is not type(instance):
            raise ValueError(f"from_dict gives back a {type(back).__name__}. {_remedy(cls)}")
        corrections = [[path, _stored(value)] for path, value in _in_attributes(instance, back, [], set())]
        if corrections and not any(package_of(base) == _UPSTREAM for base in cls.__mro__):
            # What the class leaves out may be a secret, so it is not stored behind its back.
            named = flat if isinstance(flat, dict) else ()
            omitted = [path[0] for path, _ in corrections if path[0] not in named and path[0].lstrip("_") not in named]
            if omitted and instance != back:
                raise ValueError(f"to_dict and from_dict lose its attribute {omitted[0]!r}. {_remedy(cls)}")
            corrections = [[path, value] for path, value in corrections if path[0] not in omitted]
        return {_DICT: flat, _CORRECTIONS: corrections} if corrections else flat

    def rebuild(flat: Any) -> Any:
        if type(flat) is not dict or flat.keys() != {_DICT, _CORRECTIONS}:
            return cls.from_dict(flat)
        instance = cls.from_dict(flat[_DICT])
        for (*steps, last), value in flat[_CORRECTIONS]:
            holder, value = functools.reduce(_part, steps, instance), _restored(value)
            if type(holder) in (list, dict):
                holder[last] = value
            else:
                set_attributes(holder, {last: value})
        return instance

    return Form(name, flatten, rebuild)


def _stored(value: Any) -> Any:
    """A provider's client leaves its own pydantic models in a reply, which no workflow could have declared."""
    if type(value) is list:
        return list(map(_stored, value))
    if type(value) is dict:
        return {key: _stored(item) for key, item in value.items() if key != _RAW}
    if hasattr(cls := type(value), "model_dump") and not is_applications(cls):
        return _MODEL, cls.__module__, cls.__name__, value.model_dump(by_alias=True, exclude_unset=True)
    return value


def _restored(value: Any) -> Any:
    if type(value) is list:
        return list(map(_restored, value))
    if type(value) is dict:
        return {key: _restored(item) for key, item in value.items()}
    if type(value) is tuple and len(value) == 4 and value[0] == _MODEL:
        # A stored name imports nothing, so a process that has not loaded the provider's package gets the plain data.
        cls: Any = getattr(sys.modules.get(value[1]), "__dict__", {}).get(value[2])
        return cls.model_validate(value[3]) if hasattr(cls, "__pydantic_validator__") else value[3]
    return value


def _remedy(cls: type) -> str:
    name = cls.__name__
    return f"If that is meant, call register_checkpoint_type({name}, encode={name}.to_dict, decode={name}.from_dict)"


def _part(holder: Any, step: Any) -> Any:
    """It follows data alone, so that a stored path cannot lead to a class or a module."""
    part = holder[step] if type(holder) in (list, dict) else attributes_of(holder)[step]
    if kind_of(type(part)) in (Kind.CONSTANT, Kind.RESOURCE):  # type: ignore[arg-type]
        raise ValueError(f"a correction leads into a {type(part).__name__}")
    return part


def _differences(was: Any, back: Any, path: list[Any], seen: set[int]) -> Iterator[_Correction]:
    cls: Any = type(was)
    if cls != type(back):  # noqa: E721
        yield path, was
    elif cls is list and len(was) == len(back):
        for index, (one, other) in enumerate(zip(was, back, strict=True)):
            if one is not other:
                yield from _differences(one, other, [*path, index], seen)
    elif cls is dict and was.keys() - {_RAW} == back.keys() - {_RAW}:
        for key, one in was.items():
            if key != _RAW and one is not back[key]:
                yield from _differences(one, back[key], [*path, key], seen)
    elif (kind := kind_of(cls)) is Kind.RESOURCE:
        return  # `from_dict` has made its own lock or client.
    elif kind is Kind.BUFFER:
        yield path, was
    elif kind in (Kind.CONSTANT, Kind.TUPLE) or isinstance(was, list | dict | set) or package_of(cls) == "collections":
        if was != back or (cls not in IMMUTABLE and kind is Kind.CONSTANT and repr(was) != repr(back)):
            yield path, was
    elif id(was) not in seen:
        yield from _in_attributes(was, back, path, seen | {id(was)})


def _in_attributes(was: Any, back: Any, path: list[Any], seen: set[int]) -> Iterator[_Correction]:
    others = attributes_of(back)
    for name, one in attributes_of(was).items():
        other = others.get(name, _ABSENT)
        # A provider's own response object is kept only for debugging, and upstream's copies drop it too.
        if one is other or name == _RAW:
            continue
        if not isinstance(getattr(type(was), name, None), functools.cached_property):
            yield from _differences(one, other, [*path, name], seen)
