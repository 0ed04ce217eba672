"""Functions as executors."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from inspect import isawaitable
from types import GenericAlias
from typing import Any, overload

from twinflow._core.graph import Node
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor
from twinflow._python.handlers import Declaration
from twinflow._python.protocol import Protocol
from twinflow._telemetry.type_names import FRAMEWORK, clr_name


@clr_name(f"{FRAMEWORK}.FunctionExecutor")
class FunctionExecutor(Executor):
    """Runs a function of `(message)` or `(message, ctx)`. A plain `def` runs in a worker thread.

    Args:
        func: The function. Its annotations say what it takes, sends and yields.
        id: Its name in the workflow, and by default the function's.
        input: The type that it takes, in place of the annotations.
        output: The type that it sends, likewise.
        workflow_output: The type that it yields, likewise.

    Raises:
        ValueError: The function has other parameters, is a generator, or does not say what it takes.
    """

    def __init__(
        self,
        func: Callable[..., Any],
        id: str | None = None,
        *,
        input: Any = None,
        output: Any = None,
        workflow_output: Any = None,
    ) -> None:
        if not callable(func) or isinstance(func, staticmethod | classmethod):
            raise ValueError(f"An executor is made from a plain function, not {func!r}. For methods, use @handler.")
        self._func = func
        self._declaration = Declaration(func, (input,), output, workflow_output, is_method=False)
        self._declaration.check()
        self._protocol: Protocol | None = None
        name = getattr(func, "__name__", "FunctionExecutor") if id is None else id
        # A subclass may have fields of its own, so it must declare itself.
        super().__init__(name, defer_discovery=True, shareable=type(self) is FunctionExecutor or None)

    def _twinflow_protocol(self) -> Protocol:
        if self._protocol is None:
            self._protocol = Protocol(repr(self.id), [(self._declaration.resolve({}), self._as_method())])
        return self._protocol

    def _twinflow_new_protocol(self) -> Protocol:
        self._protocol = None  # The function may be a method of the pattern.
        return self._twinflow_protocol()

    def _twinflow_node(self, protocol: Protocol) -> Node:
        node = super()._twinflow_node(protocol)
        if type(self) is FunctionExecutor:
            node.executor_type = GenericAlias(FunctionExecutor, tuple(protocol.input_types))
        return node

    def _as_method(self) -> Callable[[Executor, Any, WorkflowContext], Awaitable[Any]]:
        function = self._func if self._declaration.signature.is_async else _in_thread(self._func)
        if self._declaration.takes_context:
            return lambda executor, message, ctx: function(message, ctx)
        return lambda executor, message, ctx: function(message)


def _in_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[None]]:
    def run(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except StopIteration as error:  # A future cannot hold one, and would never finish.
            raise RuntimeError("The function raised StopIteration.") from error

    async def call(*arguments: Any) -> None:
        result = await asyncio.to_thread(run, *arguments)
        if isawaitable(result):
            await result

    return call


@overload
def executor(func: Callable[..., Any], /) -> FunctionExecutor: ...
@overload
def executor(
    *, id: str | None = None, input: Any = None, output: Any = None, workflow_output: Any = None
) -> Callable[[Callable[..., Any]], FunctionExecutor]: ...
def executor(
    func: Callable[..., Any] | None = None,
    /,
    *,
    id: str | None = None,
    input: Any = None,
    output: Any = None,
    workflow_output: Any = None,
) -> Any:
    """Turn a function of `(message)` or `(message, ctx)` into an executor. The arguments are `FunctionExecutor`'s.

    Example:
        ```python
        @executor
        async def shout(text: str, ctx: WorkflowContext[str]) -> None:
            await ctx.send_message(text.upper())
        ```
    """

    def wrap(function: Callable[..., Any]) -> FunctionExecutor:
        return FunctionExecutor(function, id, input=input, output=output, workflow_output=workflow_output)

    return wrap if func is None else wrap(func)
