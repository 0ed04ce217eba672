"""The decorators that stand for C#'s attributes, and what a handler's signature declares."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import CodeType
from typing import Any, TypeVar, get_overloads, overload

from attrs import frozen

from twinflow._core.annotations import is_type, members, members_of_all, substitute
from twinflow._core.signatures import MISSING, Signature
from twinflow.dotnet._context import IWorkflowContext, resolved

T = TypeVar("T")

SIGNATURE, SENDS, YIELDS = "__twinflow_signature__", "__twinflow_sends__", "__twinflow_yields__"

Invoke = Callable[[Any, Any, IWorkflowContext], Awaitable[Any]]
"""A handler, as a function of the executor, the message and the context."""


@frozen
class Handler:
    takes: Any
    returns: Any
    invoke: Invoke
    name: str


def checked_types(types: Any) -> tuple[Any, ...]:
    found = members_of_all(types if isinstance(types, list | tuple) else [types])
    for member in found:
        if not is_type(member):
            raise TypeError(f"Expected a type, as in @SendsMessage(Order), but got {member!r}.")
    return found


def _declare(attribute: str, types: Any) -> Callable[[T], T]:
    declared = checked_types(types)

    def decorate(target: T) -> T:
        setattr(target, attribute, (*vars(target).get(attribute, ()), *declared))
        return target

    return decorate


def SendsMessage(*types: Any) -> Callable[[T], T]:
    """Declare what an executor class, a handler or a function sends."""
    return _declare(SENDS, types)


def YieldsOutput(*types: Any) -> Callable[[T], T]:
    """Declare what an executor class, a handler or a function yields."""
    return _declare(YIELDS, types)


@overload
def MessageHandler(method: T, /) -> T: ...
@overload
def MessageHandler(*, Send: Any = (), Yield: Any = ()) -> Callable[[T], T]: ...
def MessageHandler(method: Any = None, /, *, Send: Any = (), Yield: Any = ()) -> Any:
    """Mark `name(self, message, context)`, async or not, as the handler for the type of `message`.

    Args:
        method: The method. Its return type counts as declared, for sends and for yields.
        Send: The other types that it sends through its context.
        Yield: The other types that it yields through its context.
    """

    namespace = inspect.currentframe().f_back.f_locals  # type: ignore[union-attr]

    def mark(function: Any) -> Any:
        if "__qualname__" in namespace and hasattr(namespace.get(function.__name__), SIGNATURE):
            raise TypeError(
                f"{function.__qualname__} is defined twice. Python has no overloads, so the first would be lost. "
                "Give each @MessageHandler a name of its own."
            )
        setattr(function, SIGNATURE, Signature(function))
        return _declare(SENDS, Send)(_declare(YIELDS, Yield)(function))

    return mark if method is None else mark(method)


def refuse_overloads(method: Any) -> None:
    """For a class that is being made. Its second method of a name has replaced the first, whose code is still there."""
    code, frame = getattr(inspect.unwrap(method), "__code__", None), inspect.currentframe()
    while code is not None and frame is not None:
        for body in (each for each in frame.f_code.co_consts if isinstance(each, CodeType)):
            namesakes = [each for each in body.co_consts if isinstance(each, CodeType) and each.co_name == code.co_name]
            if any(each is code for each in namesakes):
                if len(namesakes) > 1 + len(get_overloads(method)):
                    raise TypeError(
                        f"{method.__qualname__} is defined twice. Python has no overloads, so the first would be lost. "
                        "Give each a name of its own, and mark it with @MessageHandler."
                    )
                return
        frame = frame.f_back


def declared_by(holders: Iterable[object], attribute: str) -> list[Any]:
    return [declared for holder in holders for declared in getattr(holder, "__dict__", {}).get(attribute, ())]


def read_handler(
    function: Callable[..., Any],
    signature: Signature,
    *,
    is_method: bool,
    takes: Any = MISSING,
    returns: Any = MISSING,
    type_arguments: Mapping[Any, Any] | None = None,
) -> Handler:
    """`takes` and `returns` come from generic arguments, and win over annotations."""
    parameters = signature.parameters[is_method:]
    if not parameters or any(extra.default is MISSING for extra in parameters[2:]):
        raise ValueError(
            f"The handler {signature.place} must take (message) or (message, context). "
            "It needs no cancellation token: it is cancelled as any asyncio code is."
        )
    if signature.is_generator:
        raise ValueError(f"{signature.place} is a generator. In place of `yield`, use context.YieldOutputAsync().")
    if takes is MISSING:
        takes = signature.resolve(parameters[0].annotation)
    if takes is MISSING:
        raise ValueError(
            f"The parameter {parameters[0].name!r} of {signature.place} has no type annotation. "
            "Messages are routed by type, so annotate it, or give the type as an argument."
        )
    if returns is MISSING:
        returns = signature.resolve(signature.returns)
    results = () if returns is MISSING else members(substitute(returns, type_arguments or {}))
    invoke = _adapt(function, is_method, len(parameters) > 1, signature.is_async)
    return Handler(substitute(takes, type_arguments or {}), results, invoke, signature.name)


def _adapt(function: Callable[..., Any], is_method: bool, takes_context: bool, is_async: bool) -> Invoke:
    if is_method and takes_context and is_async:
        return function
    wanted = slice(0 if is_method else 1, 3 if takes_context else 2)
    if is_async:
        return lambda *arguments: function(*arguments[wanted])
    return lambda *arguments: resolved(function(*arguments[wanted]))
