"""What an object's attributes are bound to, in its dictionary and in its slots."""

from typing import Any


def read_bindings(instance: object) -> dict[str, Any]:
    state: Any = object.__getstate__(instance)  # A dict, or that and a dict of the slots.
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else dict(state or {})


def write_bindings(instance: object, bindings: dict[str, Any]) -> None:
    for name in read_bindings(instance).keys() - bindings.keys():
        object.__delattr__(instance, name)
    for name, value in bindings.items():
        object.__setattr__(instance, name, value)
