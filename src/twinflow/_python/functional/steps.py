"""The `@step` decorator."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial, update_wrapper
from typing import Any, Generic, TypeVar, overload

from twinflow._python.functional.context import RunContext, get_run_context
from twinflow._python.functional.functions import Function
from twinflow._python.functional.replay import StepCall

R = TypeVar("R")


class StepWrapper(Generic[R]):
    """An async function that `@step` has decorated. The arguments are that decorator's.

    Attributes:
        name: What its events and its span call it.
    """

    def __init__(
        self,
        func: Callable[..., Awaitable[R]],
        *,
        name: str | None = None,
        replay_key: Callable[..., str] | None = None,
    ) -> None:
        function = Function(func, "step", RunContext)
        update_wrapper(self, func)
        self.name: str = name or _unbound(func).__name__
        self._function, self._replay_key = function, replay_key

    async def __call__(self, *args: Any, **kwargs: Any) -> R:
        """Run the step, or give its recorded result. Outside a run, it is a plain call.

        Raises:
            ValueError: Its `replay_key` is empty or repeated, or it needs one, or its code has changed.
        """
        function, context = self._function, get_run_context()
        if context is None:
            plain: R = await function.function(*args, **kwargs)
            return plain
        replay, scope = context._running(), context._scope()
        own_args = tuple(value for value in args if value is not context)
        own_kwargs = {name: value for name, value in kwargs.items() if value is not context}
        if self._replay_key is None:
            key, is_noted_first = replay.key_for_step(scope, self.name, function.function, own_args, own_kwargs)
        elif isinstance(given := self._replay_key(*args, **kwargs), str) and given:
            key, is_noted_first = replay.key_as_given(self.name, given), False
        else:
            raise ValueError(f"The replay_key of the step {self.name!r} must give a non-empty string, not {given!r}.")
        shown = {"args": own_args, "kwargs": own_kwargs} if own_args or own_kwargs else None
        call = StepCall(self.name, function.code, shown, partial(function.call, context, args, kwargs))
        result: R = await replay.step(context, scope, key, call, is_noted_first)
        return result


def _unbound(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, partial) else function


@overload
def step(func: Callable[..., Awaitable[R]]) -> StepWrapper[R]: ...
@overload
def step(
    *, name: str | None = None, replay_key: Callable[..., str] | None = None
) -> Callable[[Callable[..., Awaitable[R]]], StepWrapper[R]]: ...
def step(func: Any = None, *, name: str | None = None, replay_key: Callable[..., str] | None = None) -> Any:
    """Make an async function a recorded step of whichever `@workflow` function calls it.

    A step that has finished is not run again when that function is, after an answer, a failure or a crash. It gives a
    copy of its result. Each call is known by the step's name, its arguments, and the loops or task that it is in.

    Args:
        func: The function. It gets the `RunContext` if it has a parameter of that type, or one called `ctx`.
        name: What its events and its span call it, and by default the function's name.
        replay_key: Takes the call's arguments, and gives a string that tells the call from all others of the run. Use
            it where arguments differ by more than times and ids, or where concurrent calls differ only in clients.

    Raises:
        TypeError: The function is not async.

    Example:
        ```python
        @step
        async def charge(order_id: str) -> str:
            return await bank.charge(order_id, idempotency_key=current_step_key())
        ```
    """
    decorate: Callable[[Any], StepWrapper[Any]] = partial(StepWrapper, name=name, replay_key=replay_key)
    return decorate if func is None else decorate(func)
