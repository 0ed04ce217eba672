"""The decorators that mark handlers, and what their signatures declare."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, get_args, get_origin, overload

from attrs import frozen

from twinflow._core.annotations import describe, members, substitute
from twinflow._core.signatures import MISSING, Signature
from twinflow._python.context import WorkflowContext

MethodT = TypeVar("MethodT", bound=Callable[..., Awaitable[Any]])

DECLARATION = "__twinflow_handler__"


@frozen
class HandlerTypes:
    """`takes` is the message's type, or the request's and the response's."""

    takes: tuple[Any, ...]
    sends: tuple[Any, ...]
    yields: tuple[Any, ...]


class Declaration:
    """One handler's signature. `given` holds the types passed to the decorator, which win over annotations."""

    def __init__(
        self,
        function: Callable[..., Any],
        given: tuple[Any, ...],
        output: Any,
        workflow_output: Any,
        *,
        is_method: bool,
    ) -> None:
        self.signature = signature = Signature(function, *given, output, workflow_output)
        self.is_response = len(given) == 2
        self._given, self._outputs = given, (output, workflow_output)
        roles = ["original_request", "response"] if self.is_response else ["message"]
        parameters = signature.parameters[is_method:]
        self._values, contexts = parameters[: len(roles)], parameters[len(roles) :]
        self._context = contexts[0] if contexts else None
        required_extras = [p for p in contexts[1:] if p.default is MISSING]
        if len(self._values) < len(roles) or (is_method and not contexts) or required_extras:
            expected = f"(self, {', '.join(roles)}, ctx)" if is_method else "(message) or (message, ctx)"
            raise ValueError(f"{signature.place} must take {expected}, but has {len(signature.parameters)} parameters.")
        if signature.is_generator:
            raise ValueError(f"{signature.place} is a generator. In place of `yield`, use `await ctx.yield_output()`.")
        if is_method and not signature.is_async:
            raise ValueError(f"The handler {signature.place} must be a coroutine. Declare it with `async def`.")
        for parameter, explicit in zip(self._values, given, strict=True):
            if parameter.annotation is MISSING and explicit is None:
                raise ValueError(
                    f"The parameter {parameter.name!r} of {signature.place} has no type annotation. "
                    "Messages are routed by type, so annotate it, or give its type to the decorator."
                )

    @property
    def takes_context(self) -> bool:
        return self._context is not None

    def check(self) -> None:
        """Fail where the handler is defined, unless an annotation names a class that comes later."""
        try:
            self.resolve({})
        except ValueError as error:
            if not isinstance(error.__cause__, NameError):
                raise

    def resolve(self, type_arguments: Mapping[Any, Any]) -> HandlerTypes:
        def read(annotation: Any) -> Any:
            return substitute(self.signature.resolve(annotation), type_arguments)

        pairs = zip(self._values, self._given, strict=True)
        takes = tuple(read(parameter.annotation if given is None else given) for parameter, given in pairs)
        if any(given is not None for given in (*self._given, *self._outputs)):
            outputs = self._outputs
        else:
            outputs = self._context_arguments()
        sends, yields = (() if output in (None, type(None)) else members(read(output)) for output in outputs)
        return HandlerTypes(takes, sends, yields)

    def _context_arguments(self) -> tuple[Any, Any]:
        if self._context is None or self._context.annotation is MISSING:
            return None, None
        annotation = self.signature.resolve(self._context.annotation)
        if len(aliased := members(annotation)) == 1:
            [annotation] = aliased
        arguments = get_args(annotation)
        if (get_origin(annotation) or annotation) is not WorkflowContext or len(arguments) > 2:
            raise ValueError(
                f"The parameter {self._context.name!r} of {self.signature.place} is annotated {describe(annotation)}. "
                "Use twinflow's WorkflowContext, WorkflowContext[Send] or WorkflowContext[Send, Yield]."
            )
        send, output, *_ = (*arguments, None, None)
        return send, output


def _mark(function: MethodT | None, given: tuple[Any, ...], output: Any, workflow_output: Any) -> Any:
    def mark(method: MethodT) -> MethodT:
        declaration = Declaration(method, given, output, workflow_output, is_method=True)
        declaration.check()
        setattr(method, DECLARATION, declaration)
        return method

    return mark if function is None else mark(function)


@overload
def handler(func: MethodT, /) -> MethodT: ...
@overload
def handler(*, input: Any = None, output: Any = None, workflow_output: Any = None) -> Callable[[MethodT], MethodT]: ...
def handler(func: Any = None, /, *, input: Any = None, output: Any = None, workflow_output: Any = None) -> Any:
    """Mark `async def name(self, message, ctx)` as the executor's handler for the type of `message`.

    Args:
        func: The method. Annotate `ctx` as `WorkflowContext[Send, Yield]` to declare what it sends and yields.
        input: The type that it takes. If any of these three is given, they replace the annotations.
        output: The type that it sends.
        workflow_output: The type that it yields.

    Raises:
        ValueError: The method is not async, has other parameters, or does not say what it takes.

    Example:
        ```python
        @handler
        async def count(self, text: str, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(len(text))
        ```
    """
    return _mark(func, (input,), output, workflow_output)


@overload
def response_handler(func: MethodT, /) -> MethodT: ...
@overload
def response_handler(
    *, request: Any = None, response: Any = None, output: Any = None, workflow_output: Any = None
) -> Callable[[MethodT], MethodT]: ...
def response_handler(
    func: Any = None, /, *, request: Any = None, response: Any = None, output: Any = None, workflow_output: Any = None
) -> Any:
    """Mark `async def name(self, original_request, response, ctx)` as the receiver of answers to `ctx.request_info`.

    Args:
        func: The method. The annotations of its request and its response say which answers it gets.
        request: The request's type, in place of the annotation.
        response: The answer's type, likewise.
        output: The type that it sends.
        workflow_output: The type that it yields.

    Raises:
        ValueError: The method is not async, has other parameters, or does not say what it takes.
    """
    return _mark(func, (request, response), output, workflow_output)
