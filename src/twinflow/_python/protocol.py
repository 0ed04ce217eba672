"""What an executor handles, sends and yields. It is worked out once for each class."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from types import GenericAlias
from typing import Any

from twinflow._core.annotations import describe, members, members_of_all, type_arguments
from twinflow._core.dispatch import Dispatch
from twinflow._python.handlers import DECLARATION, HandlerTypes

Method = Callable[..., Awaitable[Any]]


class Protocol:
    def __init__(self, owner: str, handlers: Iterable[tuple[HandlerTypes, Method]]) -> None:
        handlers = list(handlers)
        messages = [(types.takes[0], method) for types, method in handlers if len(types.takes) == 1]
        answers = [(GenericAlias(tuple, types.takes), method) for types, method in handlers if len(types.takes) == 2]
        if not messages:
            raise ValueError(f"Executor {owner} has no handlers. Mark at least one method with @handler.")
        _refuse_rivals(owner, messages)
        _refuse_rivals(owner, answers)
        self.input_types = list(dict.fromkeys(annotation for annotation, _ in messages))
        self.output_types = members_of_all(sent for types, _ in handlers for sent in types.sends)
        self.workflow_output_types = members_of_all(yielded for types, _ in handlers for yielded in types.yields)
        self.asks = bool(answers)
        self.answers: Dispatch[Method] = Dispatch(answers)
        """Matched against the pair of a request and its response."""
        mentions = (*self.output_types, *self.workflow_output_types, *self.answers.accepted)
        self.messages: Dispatch[Method] = Dispatch(messages, mentions)
        self.find = self.messages.find


def _refuse_rivals(owner: str, handlers: list[tuple[Any, Method]]) -> None:
    seen: dict[frozenset[Any], Method] = {}
    for annotation, method in handlers:
        rival = seen.setdefault(frozenset(members(annotation)), method)
        if rival is not method:
            raise ValueError(
                f"Executor {owner} has two handlers for {describe(annotation)}: "
                f"{rival.__name__} and {method.__name__}. Keep one."
            )


def discover(cls: type) -> Protocol:
    attributes = {name: value for ancestor in reversed(cls.__mro__) for name, value in vars(ancestor).items()}
    arguments = type_arguments(cls)
    marked = (value for _, value in sorted(attributes.items()) if DECLARATION in getattr(value, "__dict__", ()))
    return Protocol(cls.__name__, ((getattr(method, DECLARATION).resolve(arguments), method) for method in marked))
