"""The base class of executors, and its adapter to the engine."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any, ClassVar, get_args

from twinflow._core.actor import Actor
from twinflow._core.annotations import is_compatible, matcher, overlaps
from twinflow._core.call import Call
from twinflow._core.copying import duplicate
from twinflow._core.graph import Node
from twinflow._core.messages import Request
from twinflow._core.patterns import note_executor_class
from twinflow._core.validation import check_executor_id
from twinflow._python.context import WorkflowContext
from twinflow._python.handlers import DECLARATION
from twinflow._python.protocol import Protocol, discover
from twinflow._telemetry.gateway import TELEMETRY


class Executor:
    """A step of a workflow. Mark its methods with `@handler`.

    Each session works on its own copy of the instance, so a field may hold what belongs to one run. What the
    constructor was given, and what is not data, such as a client, is shared.

    Args:
        id: Its name in the workflow.
        shareable: Use this very instance for all sessions, and never copy or save its fields, as for a cache. It may
            be a class attribute too.
    """

    shareable = False
    _twinflow_class_protocol: ClassVar[Protocol | None] = None
    _twinflow_never_called: ClassVar[tuple[str, ...]] = ("execute", "can_handle")
    """Methods that upstream's engine calls and ours does not. A check in an override would let everything through."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._twinflow_class_protocol = None
        note_executor_class(cls)
        for name in cls._twinflow_never_called:
            owner = next((base for base in cls.__mro__ if name in vars(base)), Executor)
            if not owner.__module__.startswith("twinflow.") and not hasattr(vars(owner)[name], DECLARATION):
                raise TypeError(
                    f"{owner.__name__}.{name} would never run, since twinflow calls handlers directly. Move its work "
                    "into a @handler, a decorator under @handler, or an edge's condition. If it is a helper, rename it."
                )

    def __init__(
        self,
        id: str,
        *,
        type: str | None = None,
        type_: str | None = None,
        defer_discovery: bool = False,
        shareable: bool | None = None,
        **_: Any,  # Upstream lets subclasses pass on keywords that it has no use for.
    ) -> None:
        if not id or id.__class__ is not str:
            check_executor_id(id)
        self.id = id
        self.type = self.type_ = type or type_ or self.__class__.__name__
        if shareable is not None:
            self.shareable = shareable
        if self._twinflow_class_protocol is None and not defer_discovery:
            self._twinflow_protocol()

    def _twinflow_protocol(self) -> Protocol:
        cls = self.__class__
        if cls._twinflow_class_protocol is None:
            cls._twinflow_class_protocol = discover(cls)
        return cls._twinflow_class_protocol

    def _twinflow_new_protocol(self) -> Protocol:
        return self._twinflow_protocol()

    def _twinflow_exclusive(self) -> object:
        """An agent's `session`, which no other executor of the workflow may have."""
        return None

    def _twinflow_node(self, protocol: Protocol) -> Node:
        actor = ExecutorActor(self, protocol)
        return Node(self.id, self.__class__, actor, not self.shareable, protocol.messages.declared, self.type)

    @property
    def input_types(self) -> list[Any]:
        """The types of the messages that its handlers take."""
        return list(self._twinflow_protocol().input_types)

    @property
    def output_types(self) -> list[Any]:
        """The types of the messages that it declares to send."""
        return list(self._twinflow_protocol().output_types)

    @property
    def workflow_output_types(self) -> list[Any]:
        """The types that it declares to yield."""
        return list(self._twinflow_protocol().workflow_output_types)

    def can_handle(self, message: object) -> bool:
        """Whether one of its handlers takes this message."""
        return self._twinflow_protocol().find(message) is not None

    def is_request_supported(self, request_type: Any, response_type: Any) -> bool:
        """Whether a `@response_handler` takes requests and responses of these types."""
        return any(
            is_compatible(request_type, asked) and is_compatible(response_type, answered)
            for asked, answered in map(get_args, self._twinflow_protocol().answers.accepted)
        )

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({getattr(self, 'id', None)!r})"

    def to_dict(self) -> dict[str, Any]:
        """Its id and type, as the workflow's definition lists them."""
        return {"id": self.id, "type": self.type}

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """Return the fields that a checkpoint should hold. Without this, those that changed are saved."""
        return {}

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""


class ExecutorActor(Actor):
    executor: Executor

    def __init__(self, executor: Executor, protocol: Protocol) -> None:
        self.executor = executor
        self._protocol = protocol
        self.accepts = protocol.find

    def acting_for(self, executor: Executor) -> Actor:
        return ExecutorActor(executor, executor._twinflow_class_protocol or executor._twinflow_new_protocol())

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        request = call.message.answers
        if request is None:
            method = self._protocol.find(value)
            if method is not None:
                return method(self.executor, value, WorkflowContext(call))
        elif (method := self._protocol.answers.find((request.data, value))) is not None:
            return method(self.executor, request.data, value, WorkflowContext(call))
        raise RuntimeError(
            f"No one handler of executor {self.executor.id!r} takes this {type(value).__name__}: its items have mixed "
            "types, or it was changed after it was sent. Widen a handler's type."
        )

    def accepted_types(self) -> tuple[Any, ...]:
        return self._protocol.messages.accepted

    def expects_answer(self, request: Request) -> bool:
        return any(
            matcher(asked)(request.data) and overlaps(request.response_type, answered)
            for asked, answered in map(get_args, self._protocol.answers.accepted)
        )

    def accepts_answer(self, request: Request, value: Any) -> bool:
        return self._protocol.answers.find((request.data, value)) is not None

    def use_result(self, result: Any, call: Call) -> None:
        if not call.sent and not call.yielded and call.stage.graph.outgoing[self.executor.id]:
            TELEMETRY.hint(call, "result.ignored", "Its return value goes nowhere. Use ctx.send_message to pass it on.")

    def reported_output(self, result: Any, call: Call) -> Any:
        return sent_and_yielded(call)

    @property
    def has_checkpoint_hooks(self) -> bool:  # type: ignore[override]
        return type(self.executor).on_checkpoint_save is not Executor.on_checkpoint_save

    async def save(self, call: Call) -> Any:
        fields = await self.executor.on_checkpoint_save()
        if not isinstance(fields, dict):
            raise TypeError(
                f"on_checkpoint_save of {self.executor.id!r} returned a {type(fields).__name__}, not a dict."
            )
        return {key: duplicate(value) for key, value in fields.items()}

    async def restore(self, snapshot: Any, call: Call) -> None:
        await self.executor.on_checkpoint_restore({key: duplicate(value) for key, value in snapshot.items()})


def sent_and_yielded(call: Call) -> list[Any] | None:
    context: WorkflowContext = WorkflowContext(call)
    return context.get_sent_messages() + context.get_yielded_outputs() or None
