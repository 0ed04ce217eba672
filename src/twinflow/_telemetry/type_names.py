"""The three ways that profiles spell a type."""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar, get_args, get_origin
from weakref import WeakKeyDictionary

from twinflow._core.annotations import members, runtime_class

ClassT = TypeVar("ClassT", bound=type)

FRAMEWORK = "Microsoft.Agents.AI.Workflows"
_CORE_LIBRARY = "System.Private.CoreLib, Version=10.0.0.0, Culture=neutral, PublicKeyToken=7cec85d7bea7798e"
_UNSAID_ARGUMENTS: dict[type, tuple[type, ...]] = {
    list: (object,),
    set: (object,),
    frozenset: (object,),
    dict: (object, object),
}
_GIVEN_NAMES: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def clr_name(name: str) -> Callable[[ClassT], ClassT]:
    """Make a decorator that gives a class its C# name, which spans have under the `dotnet` profiles.

    Args:
        name: The name with its namespace, as in `@clr_name("Contoso.Orders.Validate")`.

    Raises:
        TypeError: `name` is not text, or is empty.
    """
    if not isinstance(name, str) or not name:
        raise TypeError('clr_name takes the full C# name, as in @clr_name("Contoso.Orders.Validate").')

    def register(cls: ClassT) -> ClassT:
        _GIVEN_NAMES[cls] = name
        for cached in SPELLING_CACHES:
            cached.cache_clear()
        return cls

    return register


bare_name_of: Callable[[Any], str] = attrgetter("__name__")


def _qualified_name(annotation: Any) -> str:
    cls = get_origin(annotation) or annotation
    module: str = cls.__module__
    if module.startswith("twinflow."):
        module = module.partition("._")[0]
    return str(cls.__qualname__) if module == "builtins" else f"{module}.{cls.__qualname__}"


def _clr_name(annotation: Any) -> str:
    from twinflow.profiles import CLR_NAMES

    options = members(annotation)
    member = options[0] if len(options) == 1 else object
    cls = runtime_class(member)
    qualified = qualified_name_of(cls)
    name = _GIVEN_NAMES.get(cls) or CLR_NAMES.get(qualified, qualified)
    given = [] if cls is object else [a for a in get_args(member) if a is not ... and not isinstance(a, list)]
    arguments = given or _UNSAID_ARGUMENTS.get(cls, ())
    if not arguments:
        return name
    spelled = ",".join(f"[{clr_name_of(argument)}, {assembly_of(argument)}]" for argument in arguments)
    return f"{name}`{len(arguments)}[{spelled}]"


def assembly_of(annotation: Any) -> str:
    """Python has no assemblies, so the first part of a class's name stands in for one."""
    name = clr_name_of(annotation)
    if name.startswith("System."):
        return _CORE_LIBRARY
    if name.startswith("Microsoft.Extensions.AI."):
        return "Microsoft.Extensions.AI.Abstractions, Version=10.7.0.0, Culture=neutral, PublicKeyToken=null"
    if name.startswith(FRAMEWORK):
        return f"{FRAMEWORK}, Version=1.17.0.0, Culture=neutral, PublicKeyToken=null"
    return f"{name.partition('.')[0]}, Version=1.0.0.0, Culture=neutral, PublicKeyToken=null"


_cached_clr_name = lru_cache(maxsize=1024)(_clr_name)
SPELLING_CACHES: list[Any] = [_cached_clr_name]
"""The cached functions that a new C# name makes stale."""
clr_name_of: Callable[[Any], str] = _cached_clr_name
qualified_name_of: Callable[[Any], str] = lru_cache(maxsize=1024)(_qualified_name)
