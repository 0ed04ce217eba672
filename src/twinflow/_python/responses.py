"""Checks an answer against the type that was asked for."""

import dataclasses
from typing import Any, get_args, get_origin, get_type_hints

import attrs

from twinflow._core.annotations import describe, matcher, members


def checked_response(request_id: str, response_type: Any, value: Any) -> Any:
    """The answer as that type. An int may stand for a float, and a dict, as a web form gives one, for a class."""
    try:
        return _coerce(value, response_type)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The response to request {request_id!r} is not a valid {describe(response_type)}: {error}"
        ) from error


def _coerce(value: Any, annotation: Any) -> Any:
    if matcher(annotation)(value):
        return value
    problem: Exception = TypeError(f"found {type(value).__name__} where {describe(annotation)} belongs.")
    for member in members(annotation):
        try:
            converted = _convert(value, member)
        except (TypeError, ValueError) as error:
            problem = error
        else:
            if converted is not value:
                return converted
    raise problem


def _convert(value: Any, member: Any) -> Any:
    if member is float and type(value) is int:
        return float(value)
    if get_origin(member) is list and isinstance(value, list):
        return [_coerce(item, get_args(member)[0]) for item in value]
    if not isinstance(value, dict) or not isinstance(member, type):
        return value
    if hasattr(member, "model_validate"):
        return member.model_validate(value)
    if dataclasses.is_dataclass(member) or attrs.has(member):
        hints = _field_types(member)
        return member(**{name: _coerce(item, hints.get(name, Any)) for name, item in value.items()})
    return value


def _field_types(cls: type) -> dict[str, Any]:
    try:
        return get_type_hints(cls)
    except NameError as error:
        raise TypeError(f"a dict cannot be checked against {cls.__name__} ({error}). Pass an instance.") from error
