"""Annotations as data: a request's response type, or a type held in a field."""

import collections.abc
import typing
from collections.abc import Callable
from pathlib import Path, PurePath
from types import EllipsisType, GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, TypeVar, Union, get_args, get_origin

from ._builtin import BUILTIN_FORMS
from ._classes import unparametrized

_ABSTRACT = (
    "Callable", "Collection", "Container", "Hashable", "Iterable", "Iterator", "Mapping", "MutableMapping",
    "MutableSequence", "MutableSet", "Sequence", "Sized",
)  # fmt: skip
_ALIASES = ("AbstractSet", "Counter", "DefaultDict", "Deque", "Dict", "FrozenSet", "List", "OrderedDict", "Set")

STANDARD_TYPES: dict[str, Any] = {
    **{form.name: cls for cls, form in BUILTIN_FORMS.items()},
    **{cls.__name__: cls for cls in (bool, list, object, type, NoneType, Path, PurePath, Exception)},
    **{name: getattr(collections.abc, name) for name in (*_ABSTRACT, "Set")},
    **{f"typing.{name}": getattr(typing, name) for name in (*_ABSTRACT, *_ALIASES, "Tuple", "Type")},
    "None": None,
    "Any": Any,
    "...": ...,
}
_STANDARD_NAMES = {id(annotation): name for name, annotation in STANDARD_TYPES.items()} | {id(type(Path())): "Path"}


def is_annotation(value: object) -> bool:
    return isinstance(value, type | GenericAlias | UnionType | EllipsisType) or type(value).__module__ in (
        "typing",
        "typing_extensions",
    )


def is_alias(annotation: object) -> bool:
    """Whether this is a `NewType`, or the result of a `type` statement."""
    return isinstance(annotation, NewType) or type(annotation).__name__ == "TypeAliasType"


def flatten_annotation(annotation: Any, name_of: Callable[[Any], str]) -> Any:
    """A name, or a mapping of names. The values of a `Literal` are left for the codec."""

    def flatten(part: Any) -> Any:
        if name := _STANDARD_NAMES.get(id(part)):
            return name
        if isinstance(part, list):  # The parameters of a Callable.
            return [flatten(item) for item in part]
        if isinstance(part, TypeVar):
            return flatten(part.__bound__ or Any)
        origin, args = get_origin(part), get_args(part)
        if origin is Annotated:
            return flatten(args[0])
        if origin is Literal:
            return {"literal": list(args)}
        if origin is Union or origin is UnionType:
            return {"union": flatten(list(args))}
        if origin is not None:
            # `typing.List[int]` does not equal `list[int]`, so the spelling is kept.
            spelling = None if isinstance(part, GenericAlias) else f"typing.{getattr(part, '_name', None)}"
            return {"generic": spelling if spelling in STANDARD_TYPES else flatten(origin), "args": flatten(list(args))}
        if isinstance(part, type) and (generic := unparametrized(part)) is not part:
            args = vars(part)["__pydantic_generic_metadata__"]["args"]
            return {"generic": name_of(generic), "args": flatten(list(args))}
        if isinstance(part, type) or is_alias(part):
            return name_of(part)
        raise ValueError(f"{part!r} is not a class, a union, a generic, a Literal, Any or None")

    return flatten(annotation)


def rebuild_annotation(flat: Any, named: Callable[[str], Any]) -> Any:
    def rebuild(part: Any) -> Any:
        match part:
            case str():
                return STANDARD_TYPES[part] if part in STANDARD_TYPES else named(part)
            case list():
                return [rebuild(item) for item in part]
            case {"literal": [*values]}:
                return Literal[tuple(values)]
            case {"union": [*members]}:
                return Union[tuple(rebuild(members))]  # noqa: UP007
            case {"generic": str(origin), "args": [*args]}:
                return rebuild(origin)[tuple(rebuild(args))]
        raise ValueError(f"{part!r:.80} does not describe a type")

    return rebuild(flat)
