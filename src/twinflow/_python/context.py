"""What a handler is given to act on the workflow."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from datetime import timedelta
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Never

from twinflow._core.annotations import describe, is_type, members
from twinflow._core.call import Call
from twinflow._core.copying import IMMUTABLE, Snapshot
from twinflow._core.durations import check_seconds
from twinflow._local.coercion import checked_response
from twinflow._local.steps import run_step
from twinflow._python.events import WorkflowEvent
from twinflow._python.sink import read_all
from twinflow._telemetry.gateway import TELEMETRY

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger
    from typing_extensions import TypeVar

    SendT = TypeVar("SendT", default=Never, contravariant=True)
    YieldT = TypeVar("YieldT", default=Never, contravariant=True)
else:
    from typing import TypeVar

    SendT, YieldT = TypeVar("SendT"), TypeVar("YieldT")

_RESERVED_EVENTS = frozenset({"output", "intermediate", "started", "status", "failed", "request_info"})
_ABSENT = object()


class State:
    """The session's shared state. Values are copied in and out, so change one by setting it again."""

    __slots__ = ("_call",)

    def __init__(self, call: Call) -> None:
        self._call = call

    def get(self, key: str, default: Any = None) -> Any:
        """A copy of the value under `key`, or `default` if there is none."""
        return self._call.read("", key, default)

    def set(self, key: str, value: Any) -> None:
        """Keep a copy of `value` under `key`."""
        self._call.write("", key, value)

    def has(self, key: str) -> bool:
        """Whether there is a value under `key`."""
        return self.get(key, _ABSENT) is not _ABSENT

    def delete(self, key: str) -> None:
        """Remove the value under `key`. Raises `KeyError` if there is none."""
        if not self.has(key):
            raise KeyError(f"The workflow's state has no key {key!r}.")
        self._call.delete("", key)

    def clear(self) -> None:
        """Remove every value."""
        for key in self._call.keys(""):
            self._call.delete("", key)

    def export_state(self) -> dict[str, Any]:
        """A copy of all the values, by key."""
        return {key: self.get(key) for key in self._call.keys("")}


class WorkflowContext(Generic[SendT, YieldT]):
    """What a handler is given, to send messages, yield outputs, ask questions and use the session's state.

    `WorkflowContext[Send, Yield]` declares the types that the handler sends on and yields. Both may be left out.
    A context works only until its handler returns.

    Example:
        ```python
        @executor
        async def shout(text: str, ctx: WorkflowContext[None, str]) -> None:
            await ctx.yield_output(text.upper())
        ```
    """

    __slots__ = ("_call",)

    if not TYPE_CHECKING:
        # Python 3.11's own type variables have no defaults.
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self, call: Call) -> None:
        self._call = call

    async def send_message(self, message: SendT, target_id: str | None = None) -> None:
        """Send a message along this executor's edges, to arrive in the next superstep.

        A message that no executor takes gives a warning, or fails the run if the workflow is strict.

        Args:
            message: The value to send.
            target_id: Only this executor gets it. An edge must lead there.
        """
        self._call.send(message, target_id)

    async def yield_output(self, output: YieldT) -> None:
        """Give the caller an output, which a stream shows at once. The builder's `output_from` says whose count."""
        call = self._call
        pause = call.output(output, call.designation())
        if call.yielded is None:
            call.yielded = []
        call.yielded.append(output if type(output) in IMMUTABLE else Snapshot(output))
        if pause is not None:
            await pause

    async def add_event(self, event: WorkflowEvent[Any]) -> None:
        """Put an event of your own in the run's stream."""
        if not isinstance(event, WorkflowEvent):
            raise TypeError(f'add_event takes a WorkflowEvent, not a {type(event).__name__}: WorkflowEvent("data", x).')
        if event.type in _RESERVED_EVENTS:
            event = WorkflowEvent.warning(
                f"Executor {self._call.turn.executor_id!r} added an event of type {event.type!r}, which only the "
                "engine may make, so it was left out. Use yield_output or request_info, or another event type."
            )
        if (pause := self._call.emit(event)) is not None:
            await pause

    def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        """Run a side effect once, and record its result. If this turn is played again, it gives that result instead.

        A step that raised is run again. A name may repeat and steps may overlap, so long as each attempt starts
        the same ones. A plain `def` runs in a worker thread. See `current_step_key` too.

        Example:
            ```python
            receipt = await ctx.step("charge", bank.charge, order.card, order.total)
            ```
        """
        return run_step(self._call, name, function, args, kwargs, threaded=True)

    async def request_info(
        self,
        request_data: object,
        response_type: Any,
        *,
        request_id: str | None = None,
        timeout: float | timedelta | None = None,  # noqa: ASYNC109
        default: Any = _ABSENT,
    ) -> None:
        """Ask the caller. This returns at once; the answer goes to a `@response_handler`.

        Args:
            request_data: What the caller is shown.
            response_type: The type of the answer.
            request_id: Random by default.
            timeout: Seconds until its deadline, after which an answer is refused. The workflow's next `sweep` then
                gives it `default`, or cancels it if there is none.
            default: Its answer after the deadline.
        """
        if not all(map(is_type, members(response_type))):
            raise TypeError(f"request_info takes the type of the answer as response_type, but got {response_type!r}.")
        call = self._call
        request_id = request_id or call.stage.new_id()
        if timeout is None:
            if default is not _ABSENT and default is not None:
                raise ValueError("A request's default is its answer after a deadline, so it needs a timeout too.")
            default = _ABSENT
        deadline = None if timeout is None else call.stage.now() + check_seconds(timeout, "A request's timeout")
        answer = () if default is _ABSENT else (checked_response(request_id, response_type, default),)
        request = call.ask(request_data, response_type, request_id, deadline, answer)
        if not call.stage.actors[request.executor_id].expects_answer(request):
            detail = (
                f"No response handler takes an answer of type {describe(response_type)} to a request of type "
                f"{type(request_data).__name__}, so the answer will be lost. Add a @response_handler."
            )
            TELEMETRY.hint(call, "request.unhandled", detail)

    def get_state(self, key: str, default: Any = None) -> Any:
        """A copy of the session's state under `key`, or `default` if there is none."""
        return self._call.read("", key, default)

    def set_state(self, key: str, value: Any) -> None:
        """Keep a copy of `value` in the session's state, where every executor can read it under `key`."""
        self._call.write("", key, value)

    @property
    def state(self) -> State:
        """The session's state, with `get`, `set`, `has`, `delete`, `clear` and `export_state`."""
        return State(self._call)

    @property
    def request_id(self) -> str | None:
        """In a response handler, the id of the request that was answered."""
        request = self._call.message.answers
        return None if request is None else request.id

    @property
    def session_id(self) -> str:
        """The id of the session that this handler runs in."""
        return self._call.stage.session_id

    @property
    def logger(self) -> FilteringBoundLogger:
        """A structlog logger bound to this workflow, session and executor."""
        return TELEMETRY.handler_logger(self._call)

    @property
    def source_executor_ids(self) -> list[str]:
        """Who sent the message: several after a join, and `internal:` with its own id for an input or an answer."""
        return self._call.message.sources or [f"internal:{self._call.turn.executor_id}"]

    def get_source_executor_id(self) -> str:
        """Who sent the message. Raises `RuntimeError` after a join, where there are several."""
        first, *others = self.source_executor_ids
        if others:
            raise RuntimeError("This message came through a join, from several executors. Use source_executor_ids.")
        return first

    def is_streaming(self) -> bool:
        """Whether the run was started with `stream=True`."""
        return self._call.stage.streaming

    def get_sent_messages(self) -> list[Any]:
        """What this handler has sent so far."""
        return [message.value for message in self._call.sent]

    def get_yielded_outputs(self) -> list[Any]:
        """Copies of what this handler has yielded so far."""
        return read_all(self._call.yielded or [])

    def get_runtime_tools(self) -> Any:
        """The `tools` that were passed to `run`."""
        return (self._call.stage.run_arguments or {}).get("tools")
