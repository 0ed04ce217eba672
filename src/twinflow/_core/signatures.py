"""Reads the annotations of a user's function, also when they are postponed."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, SimpleNamespace
from typing import Any, get_type_hints

from twinflow._core.annotations import is_type, members

MISSING: Any = inspect.Parameter.empty
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Signature:
    """A function's positional parameters. Annotations resolve late, so that they may name later classes."""

    def __init__(self, function: Callable[..., Any], *other_annotations: object) -> None:
        signature = inspect.signature(function)
        self.parameters = [p for p in signature.parameters.values() if p.kind in _POSITIONAL]
        self.returns = signature.return_annotation
        target = inspect.unwrap(function.func if isinstance(function, partial) else function)
        if not inspect.isroutine(target) and not isinstance(target, type):
            target = type(target).__call__
        self.name: str = getattr(target, "__qualname__", repr(target))
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(target)
        self.is_generator = inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target)
        self._code = getattr(target, "__code__", None)
        self._globals: dict[str, Any] = getattr(target, "__globals__", {})
        annotations = (*(p.annotation for p in self.parameters), self.returns, *other_annotations)
        self._locals = {p.__name__: p for p in getattr(target, "__type_params__", ())} | self._enclosing(annotations)

    @property
    def place(self) -> str:
        return (
            self.name if self._code is None else f"{self.name} ({self._code.co_filename}:{self._code.co_firstlineno})"
        )

    def resolve(self, annotation: Any) -> Any:
        """The type that an annotation stands for, or MISSING."""
        if annotation is MISSING or type(annotation) is type:
            return annotation
        try:
            holder = SimpleNamespace(__annotations__={"value": annotation})
            resolved = get_type_hints(holder, self._globals, self._locals)["value"]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise ValueError(
                f"Cannot resolve the annotation {annotation!r} of {self.place}: {error}. Messages are routed by "
                "type, so import it at run time and not under TYPE_CHECKING."
            ) from error
        if not all(map(is_type, members(resolved))):
            raise ValueError(f"The annotation {annotation!r} of {self.place} is not a type. Name a class or a union.")
        return resolved

    def _enclosing(self, annotations: tuple[object, ...]) -> dict[str, Any]:
        """The local names that the annotations mention. They must be read now, while their frames exist."""
        wanted = {name for a in annotations if not isinstance(a, type) for name in re.findall(r"\w+", str(a))}
        found: dict[str, Any] = {}
        frame: FrameType | None = sys._getframe(1)
        while wanted and frame is not None:
            scope = re.sub(r"<generic parameters of (\w+)>", r"\1", frame.f_code.co_qualname)
            if frame.f_globals is self._globals and f"{scope}." in self.name:
                names = frame.f_locals
                found |= {name: names[name] for name in wanted if name in names and _names_types(names[name])}
                wanted -= found.keys()
            frame = frame.f_back
        return found


def _names_types(value: object) -> bool:
    return inspect.ismodule(value) or isinstance(value, type) or type(value).__module__ in _TYPING_MODULES


_TYPING_MODULES = ("typing", "types", "typing_extensions", "collections.abc")
