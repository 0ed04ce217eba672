"""Conditions and selectors, as C#'s generic ones behave."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from twinflow._core.annotations import matcher
from twinflow._core.graph import Selector
from twinflow._core.signatures import MISSING, Signature
from twinflow._core.validation import check_callable

_VALUE_TYPES = (int, float, bool)


def typed(function: Callable[..., Any], message_type: Any, role: str) -> Callable[..., Any]:
    """A function for one type of message gets `default(T)` in place of any other: None, or zero for a number."""
    if isinstance(function, type) and function is not bool:
        raise TypeError(f"{role} comes first, not its type. Annotate it, or pass messageType={function.__name__}.")
    check_callable(function, role)
    if message_type is None:
        if not getattr(function, "__annotations__", None):
            return function
        signature = Signature(function)
        message_type = signature.resolve(signature.parameters[0].annotation) if signature.parameters else MISSING
    if message_type in (MISSING, Any, object):
        return function
    fits, default = matcher(message_type), message_type() if message_type in _VALUE_TYPES else None

    @wraps(function)
    def call(message: object, *others: object) -> Any:
        return function(message if fits(message) else default, *others)

    return call


def by_index(selector: Callable[[Any, int], Iterable[int]]) -> Selector:
    @wraps(selector)
    def select(message: object, targets: list[str]) -> list[str]:
        indexes = list(selector(message, len(targets)))
        for index in indexes:
            if not isinstance(index, int) or not 0 <= index < len(targets):
                raise IndexError(f"A target selector chose {index!r}. Choose indexes from 0 to {len(targets) - 1}.")
        return [targets[index] for index in indexes]

    return select
