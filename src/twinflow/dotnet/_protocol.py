"""What an executor handles, sends and yields."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import NoneType
from typing import Any, Self

from twinflow._core.annotations import describe, members, runtime_class
from twinflow._core.dispatch import Dispatch
from twinflow._core.signatures import MISSING, Signature
from twinflow.dotnet._declarations import SENDS, YIELDS, Handler, Invoke, checked_types, declared_by, read_handler
from twinflow.dotnet._external import ExternalRequest, ExternalResponse


class RouteBuilder:
    """Adds handlers in code. It is `ProtocolBuilder.RouteBuilder`."""

    def __init__(self, protocol: ProtocolBuilder) -> None:
        self._protocol = protocol

    def AddHandler(self, handler: Callable[..., Any], messageType: Any = None, resultType: Any = None) -> Self:
        """Add a function of `(message)` or `(message, context)`. The types may be annotations instead."""
        if isinstance(handler, type) or not callable(handler):
            raise TypeError("AddHandler takes the function first, as in AddHandler(handle, messageType=Order).")
        takes, returns = (MISSING if given is None else given for given in (messageType, resultType))
        self._protocol.add(read_handler(handler, Signature(handler), is_method=False, takes=takes, returns=returns))
        self._protocol.declare_from([handler])
        return self

    def AddCatchAll(self, handler: Callable[..., Any]) -> Self:
        """Add a handler for every message that no other handler takes."""
        return self.AddHandler(handler, object)


class ProtocolBuilder:
    """What `Executor.ConfigureProtocol` is given, to add handlers and declare types. Calls can be chained."""

    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        self.sends: list[Any] = []
        self.yields: list[Any] = []
        self.mentions: list[Any] = []
        """Other types that a checkpoint may hold."""
        self.RouteBuilder = RouteBuilder(self)

    def ConfigureRoutes(self, configure: Callable[[RouteBuilder], object]) -> Self:
        """Call `configure` with the `RouteBuilder`."""
        configure(self.RouteBuilder)
        return self

    def SendsMessage(self, *types: Any) -> Self:
        """Declare types that the executor sends."""
        self.sends += checked_types(types)
        return self

    def YieldsOutput(self, *types: Any) -> Self:
        """Declare types that the executor yields."""
        self.yields += checked_types(types)
        return self

    def SendsMessageTypes(self, types: Iterable[Any]) -> Self:
        """`SendsMessage`, for a list of types."""
        return self.SendsMessage(*types)

    def YieldsOutputTypes(self, types: Iterable[Any]) -> Self:
        """`YieldsOutput`, for a list of types."""
        return self.YieldsOutput(*types)

    def add(self, handler: Handler) -> None:
        """Add a handler whose signature has been read. Raises `ValueError` if another takes the same type."""
        for other in self.handlers:
            if set(members(other.takes)) == set(members(handler.takes)):
                raise ValueError(f"Both {other.name} and {handler.name} handle {describe(handler.takes)}. Keep one.")
        self.handlers.append(handler)

    def declare_from(self, holders: list[Any]) -> None:
        """Declare the types that `@SendsMessage` and `@YieldsOutput` have put on these classes and functions."""
        self.sends += declared_by(holders, SENDS)
        self.yields += declared_by(holders, YIELDS)


class Protocol:
    """A return type counts as declared, for sends and for yields. Requests and responses may always be sent."""

    def __init__(self, owner: str, builder: ProtocolBuilder) -> None:
        if not builder.handlers:
            raise ValueError(f"Executor {owner} has no handlers. Give it HandleAsync, or a @MessageHandler method.")
        results = [result for handler in builder.handlers for result in handler.returns if result is not NoneType]
        self.declares_results = all(handler.returns for handler in builder.handlers)
        self.sends = tuple(dict.fromkeys([*builder.sends, *results]))
        self.yields = tuple(dict.fromkeys([*builder.yields, *results]))
        routes = ((handler.takes, handler.invoke) for handler in builder.handlers)
        self.messages: Dispatch[Invoke] = Dispatch(routes, (*self.sends, *self.yields, *builder.mentions))
        self.find = self.messages.find
        self.declared_send = _nearest_of(tuple(dict.fromkeys([*self.sends, ExternalRequest, ExternalResponse])))
        self.declared_yield = _nearest_of(self.yields)


def _nearest_of(declared: tuple[Any, ...]) -> Callable[[object], type | None]:
    """Finds the class under which a value was declared. It is `object` where that says less than the value's own."""
    return Dispatch((member, member if member is runtime_class(member) else object) for member in declared).find
