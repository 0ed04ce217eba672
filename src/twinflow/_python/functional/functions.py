"""What is read from a decorated function: where its context goes, its code's fingerprint, and the classes it names."""

import ast
import dataclasses
import hashlib
import inspect
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import CodeType
from typing import Any

import attrs

from twinflow._core.annotations import members
from twinflow._core.signatures import MISSING, Signature

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Function:
    """`context_class` is the annotation that asks for the context, as the name `ctx` does."""

    def __init__(self, function: Callable[..., Any], decorator: str, context_class: type) -> None:
        if not inspect.iscoroutinefunction(function):
            name = getattr(function, "__name__", function)
            raise TypeError(f"@{decorator} takes async functions, and {name!r} is not one. Write `async def`.")
        self.function = function
        self.parameters = [p for p in inspect.signature(function).parameters.values() if p.kind not in _VARIADIC]
        self._signature = Signature(function)
        wanted = (p for p in self.parameters if p.name == "ctx" or context_class in self._types_of(p.annotation))
        self.context = next(wanted, None)
        self.code = _fingerprint(getattr(inspect.unwrap(function), "__code__", None))

    def _types_of(self, annotation: Any) -> tuple[Any, ...]:
        with suppress(ValueError):  # It names a class that comes later, or only for type checkers.
            return () if annotation is MISSING else members(self._signature.resolve(annotation))
        return ()

    def call(self, context: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The context goes where it is declared, and takes the place of none of the caller's arguments."""
        wanted = self.context
        if wanted is None or wanted.name in kwargs or any(each is context for each in args):
            return self.function(*args, **kwargs)
        place = self.parameters.index(wanted)
        if wanted.kind is wanted.KEYWORD_ONLY or len(args) < place:
            return self.function(*args, **kwargs, **{wanted.name: context})
        return self.function(*args[:place], context, *args[place:], **kwargs)

    def declared_types(self, seen: set[int]) -> Iterator[Any]:
        """Its annotations, the data classes that it names, and the same for the steps that it names."""
        for annotation in (*(p.annotation for p in self.parameters if p is not self.context), self._signature.returns):
            yield from self._types_of(annotation)
        for value in _named_by(inspect.unwrap(self.function)):
            inner = getattr(value, "__dict__", {}).get("_function")
            if isinstance(inner, Function) and id(inner) not in seen:
                seen.add(id(inner))
                yield from inner.declared_types(seen)
            elif isinstance(value, type) and _is_data_class(value):
                yield value


def _named_by(function: Any) -> Iterator[Any]:
    codes = [function.__code__] if inspect.isfunction(function) else []
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        yield from (function.__globals__.get(name) for name in code.co_names)
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _is_data_class(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or attrs.has(cls) or issubclass(cls, Enum) or hasattr(cls, "model_validate")


@lru_cache(maxsize=1024)
def _fingerprint(code: CodeType | None) -> str:
    """Of the body's source, so that comments, layout and Python's version do not change it."""
    if code is None:
        return ""
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
        text = "\n".join(map(ast.unparse, definition.body[ast.get_docstring(definition) is not None :]))
    except (OSError, SyntaxError, AttributeError, TypeError):  # It was typed at a prompt, or made by `exec`.
        text = repr([code.co_code, code.co_names, [each for each in code.co_consts if not isinstance(each, CodeType)]])
    return hashlib.sha256(text.encode()).hexdigest()[:12]
