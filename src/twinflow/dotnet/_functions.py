"""Ready-made executors: a function, one with typed state, and one that folds its messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import GenericAlias, NoneType
from typing import Any, Generic, TypeVar

from twinflow._core.annotations import type_arguments
from twinflow._core.signatures import MISSING, Signature
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._executor import Executor, TInput, TOutput
from twinflow.dotnet._options import ExecutorOptions, StatefulExecutorOptions
from twinflow.dotnet._protocol import ProtocolBuilder

TState = TypeVar("TState")


@clr_name(f"{FRAMEWORK}.FunctionExecutor")
class FunctionExecutor(Executor):
    """Runs a function of `(message)` or `(message, context)`. A plain `def` runs on the event loop.

    `BindAsExecutor` makes one, and has the same arguments.
    """

    def __init__(
        self,
        id: str,
        handler: Callable[..., Any],
        options: ExecutorOptions | None = None,
        *,
        messageType: Any = None,
        resultType: Any = None,
        sentMessageTypes: Iterable[Any] = (),
        outputTypes: Iterable[Any] = (),
        declareCrossRunShareable: bool = True,
    ) -> None:
        super().__init__(id, options, declareCrossRunShareable)
        self._declared = ProtocolBuilder().SendsMessageTypes(sentMessageTypes).YieldsOutputTypes(outputTypes)
        self._declared.RouteBuilder.AddHandler(handler, messageType, resultType)

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        protocolBuilder.add(self._declared.handlers[0])
        return protocolBuilder.SendsMessageTypes(self._declared.sends).YieldsOutputTypes(self._declared.yields)

    def _twinflow_type(self) -> type | GenericAlias:
        if self.__class__ is not FunctionExecutor:
            return self.__class__
        handler = self._declared.handlers[0]
        results = [result for result in handler.returns if result is not NoneType]
        return GenericAlias(FunctionExecutor, (handler.takes, *(results if len(results) < 2 else [object])))


class StatefulExecutor(Executor[TInput, TOutput], Generic[TState, TInput, TOutput]):
    """An executor with one value of state, which lives in the run and so in its checkpoints."""

    def __init__(
        self,
        id: str,
        initialStateFactory: Callable[[], TState],
        options: ExecutorOptions | None = None,
        declareCrossRunShareable: bool = False,
        *,
        stateKey: str = "State",
        scopeName: str | None = None,
    ) -> None:
        super().__init__(id, options, declareCrossRunShareable)
        if isinstance(options, StatefulExecutorOptions):
            stateKey, scopeName = options.StateKey or stateKey, options.ScopeName or scopeName
        self._state = (stateKey, initialStateFactory, scopeName)

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        protocolBuilder.mentions.append(type_arguments(self.__class__).get(TState, object))  # type: ignore[misc]
        return protocolBuilder

    async def ReadStateAsync(self, context: IWorkflowContext) -> TState:
        """The state, which the first read makes with `initialStateFactory`."""
        return await context.ReadOrInitStateAsync(*self._state)

    async def QueueStateUpdateAsync(self, state: TState, context: IWorkflowContext) -> None:
        """Replace the state. Other executors see that in the next superstep."""
        key, _, scope = self._state
        await context.QueueStateUpdateAsync(key, state, scope)

    async def InvokeWithStateAsync(
        self, invocation: Callable[[TState, IWorkflowContext], Any], context: IWorkflowContext
    ) -> None:
        """Replace the state with what `invocation(state, context)` returns."""
        await context.InvokeWithStateAsync(invocation, *self._state)


class AggregatingExecutor(Executor):
    """Returns `aggregator(aggregate, message)` for each message. The first aggregate is None."""

    def __init__(
        self,
        id: str,
        aggregator: Callable[[Any, Any], Any],
        options: ExecutorOptions | None = None,
        *,
        messageType: Any = None,
    ) -> None:
        super().__init__(id, options, declareCrossRunShareable=True)
        signature = Signature(aggregator)
        if len(signature.parameters) < 2:
            raise ValueError(f"The aggregator {signature.place} must take (aggregate, message).")
        self._aggregator = aggregator
        self._message_type = messageType or signature.resolve(signature.parameters[1].annotation)
        self._result_type = signature.resolve(signature.returns)

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        types = (object if given is MISSING else given for given in (self._message_type, self._result_type))
        protocolBuilder.RouteBuilder.AddHandler(self._fold, *types)
        return protocolBuilder

    async def _fold(self, message: Any, context: IWorkflowContext) -> Any:
        aggregate = self._aggregator(await context.ReadStateAsync("Aggregate"), message)
        await context.QueueStateUpdateAsync("Aggregate", aggregate)
        return aggregate
