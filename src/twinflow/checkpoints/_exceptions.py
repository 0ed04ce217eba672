"""Exceptions as values. As in a pickle, they keep class, arguments and attributes, and lose traceback and cause."""

from typing import Any

from twinflow._core.data import attributes_of, set_attributes

from ._builtin import Form


def exception_form(cls: Any, name: str) -> Form:
    # The class's own `__init__` may take other arguments than those that it passes on, so it is not run again.
    base: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins" and issubclass(base, BaseException))

    def flatten(error: BaseException) -> dict[str, Any]:
        _, arguments, *state = base.__reduce__(error)
        attributes = {**(state[0] or {} if state else {}), **attributes_of(error)}
        if arguments != error.args:
            attributes["args"] = error.args
        flat = {"args": list(arguments), "attributes": attributes}
        rebuild(flat)  # A class that is written in C may refuse.
        return flat

    def rebuild(flat: dict[str, Any]) -> Any:
        error = base.__new__(cls, *flat["args"])
        base.__init__(error, *flat["args"])
        attributes = dict(flat["attributes"])
        error.args = attributes.pop("args", error.args)
        set_attributes(error, attributes)
        return error

    return Form(name, flatten, rebuild)
