"""Turns a decoded payload into a value of a Python type, whichever runtime's spelling it has."""

import base64
import inspect
import re
from collections import abc, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType
from typing import Any, Literal, NamedTuple, cast, get_args, get_origin, get_type_hints
from uuid import UUID

import attrs

from twinflow._core.annotations import describe, members, members_of_all, substitute
from twinflow._telemetry.type_names import clr_name_of
from twinflow.traces._facts._type_names import bare
from twinflow.traces._values._chat import ChatMessage, Part, field_key, is_chat
from twinflow.traces._values._equality import Path as FieldPath
from twinflow.traces._values._equality import dotted, field_of, member_key
from twinflow.traces._values._payloads import shown, tuple_items
from twinflow.traces._values._times import duration

_FROM_TEXT: Mapping[type, Callable[[str], Any]] = {
    str: str,
    datetime: datetime.fromisoformat,
    date: lambda text: date.fromisoformat(text.removesuffix("T00:00:00")),
    time: time.fromisoformat,
    timedelta: duration,
    UUID: UUID,
    Decimal: Decimal,
    Path: Path,
    bytes: lambda text: base64.b64decode(text, validate=True),
    float: {"NaN": float("nan"), "Infinity": float("inf"), "-Infinity": float("-inf")}.get,
}
_COLLECTIONS: Mapping[Any, type] = {
    **{cls: cls for cls in (list, tuple, set, frozenset, deque)},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((abc.Set, abc.MutableSet), set),
}


class MisfitError(Exception):
    """A recorded value cannot take its type."""

    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(f"{dotted(path) or 'it'} {problem}")
        self.depth = len(path)


class Field(NamedTuple):
    argument: str
    annotation: Any
    is_required: bool


class _Reading(NamedTuple):
    number_of: Callable[[str, Enum], int | None]
    name_of: Callable[[str, int], str | None] | None
    strict: bool = False
    """Whether a class that has no place for one of the fields does not fit."""


def typed(
    value: Any,
    annotations: Iterable[Any],
    type_name: str | None,
    known: Iterable[Any],
    number_of: Callable[[str, Enum], int | None],
    name_of: Callable[[str, int], str | None] | None = None,
    *,
    strict: bool = False,
) -> Any:
    """The value as one of these types. One that has the recorded `type_name` is preferred, also among `known`.

    `number_of` says which number a field has for an enum's member, and `name_of` which text a number stands for.
    Raises `MisfitError`, which names the field. When `strict`, a field that its class has no place for is a misfit too.
    """
    options = members_of_all(annotations)
    if type_name:
        takes_any = Any in options or object in options
        family = [*options, *(sub for option in options for sub in _subclasses(option)), *(known if takes_any else ())]
        called = tuple(o for o in members_of_all(family) if _is_called(o, type_name))
        options = tuple(o for o in called if clr_name_of(o) == type_name) or called or options
    return _first_fit(value, options, (), _Reading(number_of, name_of, strict))


def as_type(value: Any, annotation: Any) -> Any:
    """Turn decoded JSON into a value of a type, as `replay` and `twinflow sessions answer` do.

    Fields match whatever their case and underscores. A number stands for the enum member that has it as its value.

    Args:
        value: What `json.loads` gave, with `parse_float=Decimal`.
        annotation: A class, a collection or a union.

    Raises:
        MisfitError: It does not fit, or has a field that its class lacks. The message names the field.
    """
    return typed(value, [annotation], None, (), lambda field, member: member.value, strict=True)


@lru_cache(maxsize=1024)
def tag_of(cls: type, tags: frozenset[str | int]) -> str | int | None:
    """Of C#'s `$type`s, the longest that is made of words in the class's name, as `card` is in `CardPayment`."""
    if cls.__module__.startswith(("agent_framework", "twinflow")):
        return None
    names = [re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name) for name in (cls.__name__, bare(clr_name_of(cls)))]
    phrases = {"".join(words[i:j]).lower() for words in names for j in range(len(words) + 1) for i in range(j)}
    fitting = (tag for tag in tags if member_key(bare(str(tag))) in phrases)
    return max(fitting, key=lambda tag: (len(str(tag)), str(tag)), default=None)


def lookalikes(value: Any, annotations: Iterable[Any]) -> list[type]:
    """Those of these classes and their subclasses that have the value's fields, if JSON cannot tell them apart."""
    if not isinstance(value, dict) or "$type" in value or isinstance(value, ChatMessage):
        return []
    keys = set(map(field_key, value))
    fitting = {cls: _parameters(cls) for cls in records_among(annotations) if _parameters(cls).keys() <= keys}
    most = max(fitting.values(), key=len, default=None)
    same = [cls for cls, parameters in fitting.items() if parameters == most]
    return same if len({cls.__qualname__ for cls in same}) > 1 else []


def records_among(annotations: Iterable[Any]) -> list[type]:
    """The user's dataclasses, attrs classes and pydantic models, with their subclasses."""
    options = [option for option in members_of_all(annotations) if isinstance(option, type)]
    family = dict.fromkeys([*options, *(subclass for option in options for subclass in _subclasses(option))])
    records = (cls for cls in family if is_dataclass(cls) or hasattr(cls, "model_fields") or attrs.has(cls))
    return [cls for cls in records if not cls.__module__.startswith(("agent_framework", "twinflow", "pydantic"))]


def names_of(classes: Collection[type]) -> set[str]:
    """Their own names, but for those that `@clr_name` gives to another of them."""
    given = {name for cls in classes if (name := bare(clr_name_of(cls))) != cls.__name__}
    return {cls.__name__ for cls in classes} - given


@cache
def _parameters(cls: type) -> dict[str, inspect.Parameter]:
    """With their types and defaults, by which a field can name its class."""
    return {field_key(name): parameter for name, parameter in inspect.signature(cls).parameters.items()}


def _is_called(option: Any, name: str) -> bool:
    return isinstance(option, type) and bare(name) in (option.__name__, bare(clr_name_of(option)))


def _subclasses(option: Any) -> Iterator[type]:
    if isinstance(option, type) and option.__module__ not in ("builtins", "typing"):
        subclasses: list[type] = type.__subclasses__(option)
        for subclass in subclasses:
            yield subclass
            yield from _subclasses(subclass)


def _first_fit(value: Any, options: tuple[Any, ...], path: FieldPath, how: _Reading) -> Any:
    if isinstance(value, dict) and isinstance(tag := value.get("$type"), str | int):
        family = [*options, *(subclass for option in options for subclass in _subclasses(option))]
        tagged = (o for o in family if isinstance(o, type) and tag_of(o, frozenset({tag})) is not None)
        options = tuple(sorted(tagged, key=lambda cls: len(cls.__name__))) or options  # Paid comes before NotPaid.
    if len(options) == 1:
        return _convert(value, options[0], path, how)
    errors: list[MisfitError] = []
    # A value keeps its own type where that is allowed, and a class comes before a plain dict.
    ranked = sorted(options, key=lambda option: (option is not type(value) or option is dict, option in (Any, object)))
    for is_strict in (True,) if how.strict else (True, False):
        errors.clear()
        for option in ranked:
            try:
                return _convert(value, option, path, how._replace(strict=is_strict))
            except MisfitError as error:
                errors += [error] * (option is not NoneType)
    if len(errors) == 1 or any(error.depth > len(path) for error in errors):
        raise max(errors, key=lambda error: error.depth)
    raise MisfitError(path, f"is {shown(value, 40)}, which is no {' or '.join(map(describe, options)) or 'message'}")


def _convert(value: Any, option: Any, path: FieldPath, how: _Reading) -> Any:
    if option is Any or option is object:
        return plain(value)
    try:
        result = _built(value, option, path, how)
    except MisfitError:
        raise
    except Exception as error:  # It may come from the user's own validation.
        raise MisfitError(path, f"is {shown(value, 40)}, which {describe(option)} refuses ({error})") from error
    if result is None and not (value is None and (option is NoneType or None in get_args(option))):
        raise MisfitError(path, f"is {shown(value, 40)}, which is no {describe(option)}")
    return result


def _built(value: Any, option: Any, path: FieldPath, how: _Reading) -> Any:
    """None if the value is not of that kind at all."""
    cls: Any = get_origin(option) or option
    arguments = get_args(option)

    def part(item: Any, annotation: Any, key: str | int) -> Any:
        return _first_fit(item, members(annotation), (*path, key), how)

    if cls is Literal and (choices := [c for c in arguments if value == getattr(c, "value", c)]):
        return choices[0]
    if type(value) is int and (cls is str or (cls is Literal and isinstance(arguments[0], str))):
        return _name(value, arguments, path, how)
    if value is None or not isinstance(cls, type):
        return None
    if issubclass(cls, Enum):
        return _member(value, cls, path, how)
    if isinstance(value, ChatMessage) or is_chat(value):
        return _chat(value, option)
    if isinstance(value, str):
        read: Any = cls if hasattr(cls, "get_secret_value") else _FROM_TEXT.get(cls)
        return read(value) if read else None
    if isinstance(value, bool):
        return value if cls is bool else None
    if isinstance(value, int | Decimal):
        return cls(value) if cls in (float, Decimal) or (cls is int and isinstance(value, int)) else None
    if cls is tuple and isinstance(value, dict):
        value = tuple_items(value) or value
    if isinstance(value, list):
        if cls is tuple and arguments and arguments[-1] is not ...:
            return tuple(part(item, slot, n) for n, (item, slot) in enumerate(zip(value, arguments, strict=True)))
        items = (part(item, arguments[0] if arguments else Any, n) for n, item in enumerate(value))
        return _COLLECTIONS[cls](items) if cls in _COLLECTIONS else None
    if issubclass(cls, Mapping) and not hasattr(cls, "__required_keys__"):
        keys, values = arguments or (Any, Any)
        return {part(_as_key(key, keys), keys, key): part(item, values, key) for key, item in value.items()}
    if cls.__module__ in ("builtins", "collections", "collections.abc") or cls in _FROM_TEXT:
        return None
    bound = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    given, made = {field_key(name): name for name in value if name != "$type"}, {}
    for key, field in fields_of(cast(Any, cls)).items():
        annotation = substitute(field.annotation, bound)
        if name := given.pop(key, None) or given.pop(field_key(field.argument), None):
            made[field.argument] = part(value[name], annotation, name)
        elif field.is_required and NoneType not in members(annotation):
            raise MisfitError((*path, field.argument), f"is missing, and {cls.__name__} needs it")
        elif field.is_required:
            made[field.argument] = None
    if getattr(cls, "model_config", {}).get("extra") == "allow":
        return cls(**{name: plain(value[name]) for name in given.values()} | made)
    return None if given and how.strict else cls(**made)


def _as_key(key: str, annotation: Any) -> Any:
    """JSON's keys are text, whatever they were."""
    if {str, Any, object} & {*members(annotation)}:
        return key
    if annotation is bool:
        return {"true": True, "false": False}.get(key.lower(), key)
    if annotation is float:
        return Decimal(key)
    return int(key) if key.lstrip("-").isdecimal() else key


@cache
def fields_of(cls: Any) -> dict[str, Field]:
    """What the constructor takes, by the key of each field's name."""
    if hasattr(cls, "model_fields"):  # Pydantic's, without importing it.
        return {
            field_key(name): Field(alias if isinstance(alias, str) else name, f.annotation, f.is_required())
            for name, f in cls.model_fields.items()
            for alias in [f.validation_alias or f.alias]
        }
    hints = get_type_hints(cls)
    if hasattr(cls, "__required_keys__"):
        return {field_key(name): Field(name, hint, name in cls.__required_keys__) for name, hint in hints.items()}
    if not hints.keys() >= (parameters := inspect.signature(cls).parameters).keys():
        hints = get_type_hints(cls.__init__) | hints
    return {
        field_key(name): Field(name, hints.get(name, Any), parameter.default is parameter.empty)
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _member(value: Any, enum: type[Enum], path: FieldPath, how: _Reading) -> Enum | None:
    if isinstance(value, str) and issubclass(enum, Flag):  # C# writes several as "Read, Write".
        numbers = {member_key(name): member.value for name, member in enum.__members__.items()}
        return enum(sum({numbers[member_key(name)] for name in re.split("[,|]", value)}))
    if isinstance(value, str):
        found = [m for m in enum if value == m.value] or [m for m in enum if member_key(value) == member_key(m.name)]
        return found[0] if found else enum(value)
    if type(value) is not int or issubclass(enum, Flag):
        return enum(plain(value))
    field = field_of(path)
    by_number = {how.number_of(field, member): member for member in reversed(enum)}
    if None in by_number:
        advice = f"Give its names in C#'s order: --enum {field or enum.__name__}=NAME,NAME"
        raise MisfitError(path, f"is {value}, and nothing shows whether {enum.__name__} counts from 0 or 1. {advice}")
    return by_number.get(value)


def _name(number: int, choices: tuple[Any, ...], path: FieldPath, how: _Reading) -> Any:
    """The text that a port has in place of an enum's member. A `Literal` has `choices`."""
    if how.name_of is None:
        return None
    if (name := how.name_of(field_of(path), number)) is None:
        advice = f"give its names as the port spells them, in C#'s order: --enum {field_of(path) or 'TYPE'}=NAME,NAME"
        raise MisfitError(path, f"is {number}, which is no str. If that is an enum, {advice}")
    return next((c for c in choices if member_key(str(c)) == member_key(name)), None) if choices else name


def _chat(value: Any, option: Any) -> Any:
    messages = [value] if isinstance(value, ChatMessage) else value
    cls = get_origin(option) or option
    if cls is str:
        return messages[0]["text"] if len(messages) == 1 and messages[0]["role"] == "user" else None
    items = members_of_all(get_args(option)[:1] or [Any])
    if cls in _COLLECTIONS and any(item in (Any, object) or describe(item) == "Message" for item in items):
        return _COLLECTIONS[cls](plain(messages))
    if cls.__name__ in ("AgentExecutorRequest", "AgentResponse"):
        return cls(messages=plain(messages))
    return plain(messages[0]) if cls.__name__ == "Message" and len(messages) == 1 else None


def plain(value: Any) -> Any:
    """The value where no type is asked for: floats for fractions, and `agent_framework`'s chat messages."""
    if isinstance(value, ChatMessage):
        return _as_message(value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value


def _as_message(message: ChatMessage) -> Any:
    from twinflow._agents.upstream import Message

    contents = [as_content(part) for part in message.parts if part.kind != "other"]
    return Message(message["role"], contents, author_name=message.author)


def as_content(part: Part) -> Any:
    from twinflow._agents.upstream import Content

    if part.kind in ("call", "approval", "request"):
        call = Content.from_function_call(part.call_id or "", part.name or "", arguments=plain(part.value))
        if part.kind == "request":
            call.id, call.user_input_request = part.request_id, True
        return Content.from_function_approval_request(part.call_id or "", call) if part.kind == "approval" else call
    if part.kind == "result":
        return Content.from_function_result(part.call_id or "", result=plain(part.value))
    return Content.from_uri(part.value, media_type=part.name) if part.kind == "uri" else Content.from_text(part.value)
