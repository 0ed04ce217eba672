"""What a type annotation means at run time: which values fit it, and which other annotations."""

import typing
from collections.abc import Callable, Collection, Iterable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

Matcher = Callable[[Any], bool]


def members(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of an annotation, with unions, aliases and type variables taken apart."""
    origin = get_origin(annotation)
    if annotation is typing.Never or annotation is typing.NoReturn:
        return ()
    if annotation is None:
        return (NoneType,)
    if origin is Union or origin is UnionType:
        return members_of_all(get_args(annotation))
    if origin is Annotated:
        return members(get_args(annotation)[0])
    if isinstance(annotation, TypeVar):
        return members_of_all(annotation.__constraints__ or (annotation.__bound__ or Any,))
    if isinstance(annotation, typing.NewType):
        return members(annotation.__supertype__)
    if type(origin or annotation).__name__ == "TypeAliasType":
        alias = origin or annotation
        return members(
            substitute(alias.__value__, dict(zip(alias.__type_params__, get_args(annotation), strict=False)))
        )
    return (annotation,)


def members_of_all(annotations: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(member for annotation in annotations for member in members(annotation)))


def substitute(annotation: Any, arguments: Mapping[Any, Any]) -> Any:
    """Put `arguments` in place of the type variables in an annotation."""
    if isinstance(annotation, TypeVar):
        return arguments.get(annotation, annotation)
    parameters = () if get_origin(annotation) is None else getattr(annotation, "__parameters__", ())
    if not any(parameter in arguments for parameter in parameters):
        return annotation
    return annotation[tuple(arguments.get(parameter, parameter) for parameter in parameters)]


def type_arguments(cls: type) -> dict[Any, Any]:
    """What a class and its bases bind the type variables of their generic bases to."""
    arguments: dict[Any, Any] = {}
    for ancestor in cls.__mro__:
        for base in vars(ancestor).get("__orig_bases__", ()):
            parameters = getattr(get_origin(base), "__parameters__", ())
            for parameter, argument in zip(parameters, get_args(base), strict=False):
                arguments[parameter] = substitute(argument, arguments)
    return arguments


def is_type(member: Any) -> bool:
    """Whether one of `members` is something that values can be matched against."""
    return get_origin(member) is Literal or isinstance(get_origin(member) or member, type)


def runtime_class(member: Any) -> type:
    """A class that every value fitting `member` is an instance of."""
    cls = get_origin(member) or member
    if cls is Any or not isinstance(cls, type) or _is_protocol(cls):
        return object
    # `typing.is_typeddict` does not know the TypedDict of typing_extensions.
    return dict if issubclass(cls, dict) and hasattr(cls, "__required_keys__") else cls


def value_check(member: Any) -> Matcher | None:
    """What an instance of `runtime_class(member)` must also pass, or None if its class is enough."""
    origin, arguments = get_origin(member), get_args(member)
    if origin is Literal:
        return lambda value: any(type(value) is type(choice) and value == choice for choice in arguments)
    if _is_protocol(origin or member) and not arguments:
        return _has_members_of(member)
    if (keys_needed := _required_keys(origin or member)) is not None:
        return lambda value: keys_needed <= value.keys()
    if origin is type and arguments:
        return lambda value: is_compatible(value, arguments[0])
    if not arguments or not isinstance(origin, type):
        return None
    if origin is tuple and arguments[-1] is not ...:
        slots = [matcher(argument) for argument in arguments]
        return lambda value: len(value) == len(slots) and all(fits(v) for fits, v in zip(slots, value, strict=True))
    if origin.__module__ not in ("builtins", "collections", "collections.abc"):
        if _is_protocol(origin):
            return _has_members_of(origin)
        return lambda value: is_compatible(getattr(value, "__orig_class__", origin), member)
    if issubclass(origin, Mapping) and len(arguments) == 2:
        keys, values = _all_matcher(arguments[0]), _all_matcher(arguments[1])
        return lambda value: keys(value.keys()) and values(value.values())
    # Looking inside any other iterable might use it up.
    return _all_matcher(arguments[0]) if issubclass(origin, Collection) else None


def matcher(annotation: Any) -> Matcher:
    """A test of whether a value fits the annotation, the items of containers included."""
    options = [(runtime_class(member), value_check(member)) for member in members(annotation)]
    return lambda value: any(isinstance(value, cls) and (check is None or check(value)) for cls, check in options)


def _all_matcher(annotation: Any) -> Matcher:
    options = members(annotation)
    if Any in options or object in options:
        return lambda items: True
    if all(get_origin(option) is None and not _is_protocol(option) for option in options):
        classes = tuple(map(runtime_class, options))

        def all_instances(items: Iterable[object]) -> bool:
            for cls in set(map(type, items)):  # noqa: SIM110 (a generator would double the cost of a join)
                if not issubclass(cls, classes):
                    return False
            return True

        return all_instances
    # Built on first use, since an alias may refer to itself.
    return lambda items: all(map(matcher(annotation), items))


def _required_keys(cls: Any) -> frozenset[str] | None:
    """Of a TypedDict. With postponed annotations, Python itself takes NotRequired keys for required."""
    if not hasattr(cls, "__required_keys__"):
        return None
    return frozenset(key for key in cls.__required_keys__ if "NotRequired" not in str(cls.__annotations__[key]))


def _is_protocol(cls: object) -> bool:
    return bool(getattr(cls, "_is_protocol", False))


def _has_members_of(protocol: type) -> Matcher:
    from typing_extensions import get_protocol_members

    names = get_protocol_members(protocol)
    return lambda value: all(hasattr(value, name) for name in names)


def is_compatible(source: Any, target: Any, assumed: tuple[Any, ...] = ()) -> bool:
    """Whether every value of the type `source` fits `target`. `assumed` ends the comparison of recursive aliases."""
    if (source, target) in assumed:
        return True
    targets, assumed = members(target), (*assumed, (source, target))
    return all(any(_member_fits(member, option, assumed) for option in targets) for member in members(source))


def overlaps(one: Any, other: Any) -> bool:
    """Whether some value may fit both."""
    return any(_member_fits(a, b) or _member_fits(b, a) for a in members(one) for b in members(other))


def _member_fits(source: Any, target: Any, assumed: tuple[Any, ...] = ()) -> bool:
    if source == target or target is Any or target is object:
        return True
    if get_origin(source) is Literal:
        return all(map(matcher(target), get_args(source)))
    if get_origin(target) is Literal or not issubclass(runtime_class(source), runtime_class(target)):
        return False
    if (has := _required_keys(source)) is not None and (needs := _required_keys(target)) is not None:
        return needs <= has
    given, wanted = (tuple(a for a in get_args(side) if a is not ...) for side in (source, target))
    if len(wanted) == 1 and runtime_class(source) is tuple:
        wanted *= len(given)
    return all(
        g is Any or isinstance(g, list) or is_compatible(g, w, assumed) for g, w in zip(given, wanted, strict=False)
    )


def describe(annotation: Any) -> str:
    if isinstance(annotation, type) and get_origin(annotation) is None:
        return "None" if annotation is NoneType else annotation.__name__
    return str(annotation).replace("typing.", "")


def describe_all(annotations: Iterable[Any]) -> str:
    return " or ".join(map(describe, annotations)) or "nothing"
