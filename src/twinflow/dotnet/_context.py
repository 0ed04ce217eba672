"""What a handler is given to act on the workflow."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from inspect import isawaitable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from twinflow._core.call import Call
from twinflow._core.turn import DELETED
from twinflow._local.steps import run_step
from twinflow._telemetry.gateway import TELEMETRY
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowEvent

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

T = TypeVar("T")


class _Declared(Protocol):
    """Finds the class under which an executor has declared a value, or None."""

    declared_send: Callable[[object], type | None]
    declared_yield: Callable[[object], type | None]


async def resolved(result: object) -> Any:
    """Lets a user's function be async or not."""
    return await result if isawaitable(result) else result


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(
            f'State keys and scope names are strings, not {name!r}. Leave out C#\'s type: ReadStateAsync("k").'
        )
    return name


class IWorkflowContext:
    """What a handler is given, to send messages, yield outputs and use the session's state.

    State with no `scopeName` is private to the executor. Others see a write in the next superstep.
    """

    __slots__ = ("_call", "_protocol")

    def __init__(self, call: Call, protocol: _Declared) -> None:
        self._call = call
        self._protocol = protocol

    def SendMessageAsync(self, message: object, targetId: str | None = None) -> Awaitable[None]:
        """Send along this executor's edges, to arrive in the next superstep.

        Args:
            message: A value of a type that the executor declares, with `@SendsMessage` or as a return type.
            targetId: Send it to this executor alone. An edge must lead there.

        Raises:
            InvalidOperationException: The type is not declared.
        """
        declared = self._protocol.declared_send(message)
        if declared is None:
            raise self._call.refuse_send(message, targetId, self._undeclared("send", message, "SendsMessage"))
        return self._call.send_and_route(message, targetId, None if declared is object else declared)

    async def YieldOutputAsync(self, output: object) -> None:
        """Give the caller an output, if the builder named this executor in `WithOutputFrom`.

        Raises:
            InvalidOperationException: The type is not declared, with `@YieldsOutput` or as a return type.
        """
        if self._protocol.declared_yield(output) is None:
            raise self._undeclared("yield", output, "YieldsOutput")
        call = self._call
        if not call.stage.graph.outputs:
            TELEMETRY.hint(call, "output.unseen", "It yielded, but the workflow names no outputs. Add WithOutputFrom.")
        if (pause := call.output(output, call.designation())) is not None:
            await pause

    async def AddEventAsync(self, workflowEvent: WorkflowEvent) -> None:
        """Put an event of your own in the run's stream.

        Raises:
            TypeError: It is not a `WorkflowEvent`.
        """
        if not isinstance(workflowEvent, WorkflowEvent):
            raise TypeError(f"AddEventAsync takes a WorkflowEvent, not a {type(workflowEvent).__name__}.")
        if (pause := self._call.emit(workflowEvent)) is not None:
            await pause

    def StepAsync(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, Any]:
        """Run a side effect once, and record its result. If this turn is played again, it gives that result instead.

        A step that raised is run again. A name may repeat and steps may overlap, so long as each attempt starts
        the same ones. A plain `def` runs on the event loop. See `CurrentStepKey` too.
        """
        return run_step(self._call, name, function, args, kwargs, threaded=False)

    async def RequestHaltAsync(self) -> None:
        """Halt after this superstep. What is queued stays, and the run can go on."""
        self._call.turn.more().halts = True

    async def ReadStateAsync(self, key: str, scopeName: str | None = None, *, default: Any = None) -> Any:
        """The value under `key` in that scope, or in this executor's own.

        `default` is for a key that has no value: C#'s `ReadStateAsync<int>("n")` is `ReadStateAsync("n", default=0)`.
        """
        return self._call.read(self._scope(scopeName), _checked_name(key), default)

    async def ReadOrInitStateAsync(
        self, key: str, initialStateFactory: Callable[[], T], scopeName: str | None = None
    ) -> T:
        """The value under `key`. If there is none, what `initialStateFactory()` returns is stored and returned."""
        state: T | None = await self.ReadStateAsync(key, scopeName)
        if state is None:
            state = initialStateFactory()
            await self.QueueStateUpdateAsync(key, state, scopeName)
        return state

    async def ReadStateKeysAsync(self, scopeName: str | None = None) -> set[str]:
        """The keys that have values in that scope, or in this executor's own."""
        return set(self._call.keys(self._scope(scopeName)))

    async def QueueStateUpdateAsync(self, key: str, value: object, scopeName: str | None = None) -> None:
        """Keep `value` under `key`, in that scope or in this executor's own. None removes the key."""
        self._call.write(self._scope(scopeName), _checked_name(key), DELETED if value is None else value)

    async def QueueClearScopeAsync(self, scopeName: str | None = None) -> None:
        """Remove every key of that scope, or of this executor's own."""
        for key in await self.ReadStateKeysAsync(scopeName):
            self._call.delete(self._scope(scopeName), key)

    async def InvokeWithStateAsync(
        self,
        invocation: Callable[[Any, IWorkflowContext], Any],
        key: str,
        initialStateFactory: Callable[[], Any] | None = None,
        scopeName: str | None = None,
    ) -> None:
        """Replace the state under `key` with what `invocation(state, context)` returns."""
        state = await self.ReadStateAsync(key, scopeName)
        if state is None and initialStateFactory is not None:
            state = initialStateFactory()
        await self.QueueStateUpdateAsync(key, await resolved(invocation(state, self)), scopeName)

    @property
    def TraceContext(self) -> dict[str, str] | None:
        """The W3C context of the send that carried this message, if it was traced."""
        origin = self._call.message.origin
        return None if origin is None else {"traceparent": str(origin)}

    @property
    def ConcurrentRunsEnabled(self) -> bool:
        """Always true: runs may overlap, since each has its own executors."""
        return True

    @property
    def SessionId(self) -> str:
        """The id of the run's session."""
        return self._call.stage.session_id

    @property
    def Logger(self) -> FilteringBoundLogger:
        """A structlog logger bound to this workflow, session and executor."""
        return TELEMETRY.handler_logger(self._call)

    def _scope(self, name: str | None) -> str:
        return f"private:{self._call.turn.executor_id}" if name is None else f"shared:{_checked_name(name)}"

    def _undeclared(self, action: str, value: object, decorator: str) -> InvalidOperationException:
        name = type(value).__name__
        return InvalidOperationException(
            f"Executor {self._call.turn.executor_id!r} cannot {action} a value of type {name}, which it has not "
            f"declared. Put @{decorator}({name}) on its class or its handler."
        )
