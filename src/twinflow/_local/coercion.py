"""Makes an answer the type that was asked for, since a web form or a terminal can send only JSON.

Pydantic reads each value, strictly: "yes" is no bool, and "1" no int. The records and classes that it does not know,
such as attrs classes and upstream's `Content`, are taken apart here.
"""

import dataclasses
import json
from collections.abc import Mapping
from copy import deepcopy
from datetime import date, datetime, time
from enum import Enum
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import attrs

from twinflow._core.annotations import describe, matcher, members, substitute, type_arguments


def checked_response(request_id: str, response_type: Any, value: Any) -> Any:
    """The answer as that type. Raises ValueError, with the place of the fault, if it cannot be."""
    try:
        return coerced(value, response_type)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The response to request {request_id!r} is not a valid {describe(response_type)}: {error}"
        ) from error


def coerced(value: Any, annotation: Any) -> Any:
    """The value itself if it has that type, or else what it stands for as JSON. Raises TypeError or ValueError."""
    fits = matcher(annotation)(value)
    if fits and not (type(value) in (dict, list) and _mentions_typed_dict(annotation)):
        return value
    problem: Exception = _mismatch(value, annotation)
    for member in members(annotation):
        try:
            return _convert(value, member)
        except (TypeError, ValueError) as error:
            problem = problem if member is type(None) else error
        except RecursionError:
            raise ValueError("it is nested too deeply.") from None
    raise problem


def _mentions_typed_dict(annotation: Any) -> bool:
    """Any dict with its keys passes for one, so its values have yet to be read."""
    return hasattr(annotation, "__required_keys__") or any(map(_mentions_typed_dict, get_args(annotation)))


def _mismatch(value: Any, annotation: Any) -> TypeError:
    return TypeError(f"found {type(value).__name__} where {describe(annotation)} belongs.")


def _convert(value: Any, member: Any) -> Any:
    cls = get_origin(member) or member
    if isinstance(value, bool) and hasattr(cls, "to_function_approval_response"):
        raise TypeError(f"found bool. Answer an approval with request.data.to_function_approval_response({value}).")
    if hasattr(cls, "model_validate"):
        return _model(value, cls)
    if cls is Literal:
        named = (each for each in get_args(member) if isinstance(each, Enum) and type(each.value) is type(value))
        if (found := next((each for each in named if each.value == value), None)) is not None:
            return found
    if cls in (date, datetime, time) and (not isinstance(value, str) or value.lstrip("-").replace(".", "").isdigit()):
        raise _mismatch(value, member)  # Pydantic would take it for seconds since 1970.
    if isinstance(cls, type) and hasattr(cls, "_fields") and isinstance(value, list):
        value = dict(zip(cls._fields, value, strict=len(value) > len(cls._fields)))
    is_record = dataclasses.is_dataclass(cls) or attrs.has(cls) or hasattr(cls, "__required_keys__")
    if is_record or hasattr(cls, "_fields") or hasattr(cls, "from_dict"):
        if not isinstance(value, Mapping):
            raise _mismatch(value, member)
        return _record(value, cls, member) if is_record or hasattr(cls, "_fields") else _from_dict(value, cls)
    if cls is float and type(value) is int:
        return float(value)
    if cls in (str, int, float, bool, type(None)):
        raise _mismatch(value, member)
    return _by_pydantic(value, member)


def _model(value: Any, cls: Any) -> Any:
    """A model's own settings say how strict it is. A strict one takes dates and the like only from JSON."""
    try:
        return cls.model_validate(value)
    except ValueError:
        if not _is_json(value):
            raise
    return cls.model_validate_json(json.dumps(value))


def _is_json(value: Any) -> bool:
    parts = value.values() if type(value) is dict else value if type(value) is list else None
    return isinstance(value, str | int | float | None) if parts is None else all(map(_is_json, parts))


def _from_dict(value: Mapping[str, Any], cls: Any) -> Any:
    try:
        return cls.from_dict(deepcopy(value))
    except Exception as error:
        raise ValueError(f"{cls.__name__}.from_dict raised {type(error).__name__}: {error}") from error


def _record(value: Mapping[str, Any], cls: Any, member: Any) -> Any:
    try:
        hints, annotated = get_type_hints(cls), get_type_hints(cls, include_extras=True)
    except NameError as error:
        raise TypeError(f"a dict cannot be checked against {cls.__name__} ({error}). Pass an instance.") from error
    arguments = type_arguments(cls) | dict(zip(getattr(cls, "__parameters__", ()), get_args(member), strict=False))
    if hasattr(cls, "__required_keys__") and not matcher(cls)(value):
        raise TypeError(f"{cls.__name__} needs the key {min(cls.__required_keys__ - value.keys(), default='')!r}.")
    declared: Any = (
        attrs.fields(cls) if attrs.has(cls) else dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    )
    by_argument = {getattr(each, "alias", each.name): each.name for each in declared}
    derived, fields = {each.name for each in declared if not each.init}, {}
    for name, item in value.items():
        if name in derived:
            continue
        own = by_argument.get(name, name)
        try:
            fields[name] = _within_limits(coerced(item, substitute(hints.get(own, Any), arguments)), annotated.get(own))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name}: {error}") from error
    return cls(**fields)


def _within_limits(value: Any, annotation: Any) -> Any:
    """Checks constraints such as `Annotated[int, Field(gt=0)]`."""
    if get_origin(annotation) is not Annotated:
        return value
    from pydantic import TypeAdapter, ValidationError

    limits = [limit for each in get_args(annotation)[1:] for limit in getattr(each, "metadata", [each])]
    known = [limit for limit in limits if type(limit).__module__.startswith(("annotated_types", "pydantic._internal"))]
    try:
        if known and value is not None:
            TypeAdapter(Annotated[(type(value), *known)]).validate_python(value)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from error
    return value


def _by_pydantic(value: Any, member: Any) -> Any:
    from pydantic import PydanticUserError, ValidationError
    from pydantic_core import PydanticSerializationError, to_json

    try:
        if get_args(member) and get_origin(member) is not Literal:
            if not isinstance(value, list | dict):
                raise _mismatch(value, member)
            return _container_adapter(member, isinstance(value, dict)).validate_python(value)
        return _adapter(member).validate_json(to_json(value), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{step!r}]" for step in first["loc"])
        raise ValueError(f"{place and f'{place}: '}{first['msg'].removeprefix('Value error, ')}") from error
    except (PydanticUserError, PydanticSerializationError):
        raise _mismatch(value, member) from None


@lru_cache(maxsize=256)
def _adapter(annotation: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


@lru_cache(maxsize=256)
def _container_adapter(member: Any, has_keys: bool) -> Any:
    """Pydantic builds the container, and hands each item back. It reads keys itself, since JSON's are all text."""
    from pydantic import PlainValidator, TypeAdapter

    def item(annotation: Any, value: Any) -> Any:
        try:
            return coerced(value, annotation)
        except TypeError as error:
            raise ValueError(str(error)) from error

    parts = [part if part is ... else Annotated[Any, PlainValidator(partial(item, part))] for part in get_args(member)]
    if has_keys:
        parts[0] = get_args(member)[0]
    return TypeAdapter(get_origin(member)[tuple(parts)])
