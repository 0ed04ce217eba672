"""Lists where twinflow's Python API differs from upstream's installed workflow package: python -m compat.api_surface

It compares public names, the public members of classes, and the parameters of functions and methods. What twinflow
adds is no difference, since it breaks no port.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import agent_framework

import twinflow


def upstreams_names() -> dict[str, Any]:
    exported = {name: getattr(agent_framework, name) for name in agent_framework.__all__}
    return {
        name: value
        for name, value in exported.items()
        if str(getattr(value, "__module__", "")).startswith("agent_framework._workflows")
    }


def differences(theirs: dict[str, Any], ours: Any) -> Iterator[str]:
    """Each is `Name`, `Name.member` or `Name.member(parameter)`: something that a port may use and not find."""
    for name, their in sorted(theirs.items()):
        our = getattr(ours, name, None)
        if our is None:
            yield name
            continue
        yield from _in_parameters(name, their, our)
        for member in sorted(dir(their)) if isinstance(their, type) else ():
            # What a class inherits from another exported one is told once, of that one.
            if not member.startswith("_") and not any(
                base in theirs.values()
                and hasattr(base, member)
                and not hasattr(getattr(ours, base.__name__, None), member)
                for base in their.__mro__[1:]
            ):
                if _has(our, member):
                    yield from _in_parameters(f"{name}.{member}", getattr(their, member), getattr(our, member, None))
                else:
                    yield f"{name}.{member}"


def _has(cls: type, member: str) -> bool:
    return hasattr(cls, member) or any(member in vars(base).get("__annotations__", ()) for base in cls.__mro__)


def _in_parameters(name: str, theirs: Any, ours: Any) -> Iterator[str]:
    try:
        wanted, offered = inspect.signature(theirs).parameters, inspect.signature(ours).parameters
    except (TypeError, ValueError):  # It is no function.
        return
    takes_keywords = any(each.kind is each.VAR_KEYWORD for each in offered.values())
    places = list(offered)
    for place, parameter in enumerate(wanted.values()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL) or parameter.name == "self":
            continue
        if (our := offered.get(parameter.name)) is None:
            is_same = takes_keywords and parameter.kind is parameter.KEYWORD_ONLY
        else:
            keeps_place = our.kind is not our.KEYWORD_ONLY and places.index(our.name) == place
            keeps_default = parameter.default is parameter.empty or our.default is not our.empty
            is_same = keeps_default and (keeps_place or parameter.kind is parameter.KEYWORD_ONLY)
        if not is_same:
            yield f"{name}({parameter.name})"


if __name__ == "__main__":
    print(*differences(upstreams_names(), twinflow), sep="\n")
