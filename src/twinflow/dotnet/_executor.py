"""The base class of executors, and its adapter to the engine."""

from __future__ import annotations

from collections.abc import Awaitable
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from twinflow._core.actor import Actor
from twinflow._core.annotations import type_arguments
from twinflow._core.call import Call
from twinflow._core.copying import duplicate
from twinflow._core.graph import Node
from twinflow._core.patterns import note_executor_class
from twinflow._core.signatures import MISSING, Signature
from twinflow._core.validation import check_executor_id
from twinflow._local.invocation import Invocation
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._context import IWorkflowContext, resolved
from twinflow.dotnet._declarations import SIGNATURE, read_handler, refuse_overloads
from twinflow.dotnet._descriptions import ProtocolDescriptor
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._options import DEFAULT_OPTIONS, ExecutorOptions
from twinflow.dotnet._protocol import Protocol, ProtocolBuilder

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    TInput = TypeVar("TInput", default=Any)
    TOutput = TypeVar("TOutput", default=Any)
else:
    from typing import TypeVar

    TInput, TOutput = TypeVar("TInput"), TypeVar("TOutput")

_TURN_HOOKS = ("InitializeAsync", "OnMessageDeliveryStartingAsync", "OnMessageDeliveryFinishedAsync")
_CHECKPOINT_HOOKS = ("OnCheckpointingAsync", "OnCheckpointRestoredAsync")


class IResettableExecutor:
    """An executor whose fields are cleared when its run is disposed."""

    async def ResetAsync(self) -> None:
        """Clear the fields, and release what the run held."""
        raise NotImplementedError(f"{type(self).__name__} is an IResettableExecutor, so it needs a ResetAsync method.")


@clr_name(f"{FRAMEWORK}.Executor")
class Executor(Generic[TInput, TOutput]):
    """A step of a workflow. Give it `HandleAsync(self, message, context)`, or `@MessageHandler` methods, async or not.

    A handler's return value is sent on and yielded. To send or yield another type through the context, declare it with
    `@SendsMessage` or `@YieldsOutput`.

    Each run works on its own copy of the instance. What the constructor was given, and what is not data, such as a
    client, is shared.

    Args:
        id: Its name in the workflow.
        options: What happens to a handler's return value.
        declareCrossRunShareable: All runs use this very instance, which is never copied or saved.

    Example:
        ```python
        class Shout(Executor[str, str]):
            async def HandleAsync(self, message: str, context: IWorkflowContext) -> str:
                return message.upper()
        ```
    """

    _twinflow_class_protocol: ClassVar[Protocol | None] = None
    _twinflow_hooks: ClassVar[tuple[bool, bool]] = (False, False)
    """Whether the class has hooks around its turns, and checkpoint hooks."""

    if not TYPE_CHECKING:
        # Python 3.11's own type variables have no defaults.
        __class_getitem__ = classmethod(GenericAlias)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._twinflow_class_protocol = None
        note_executor_class(cls)
        cls._twinflow_hooks = (_overrides(cls, _TURN_HOOKS), _overrides(cls, _CHECKPOINT_HOOKS))
        handle = vars(cls).get("HandleAsync")
        if handle is not None and not hasattr(handle, SIGNATURE):
            refuse_overloads(handle)
            setattr(handle, SIGNATURE, Signature(handle))

    def __init__(self, id: str, options: ExecutorOptions | None = None, declareCrossRunShareable: bool = False) -> None:
        check_executor_id(id)
        if options is not None and not isinstance(options, ExecutorOptions):
            raise TypeError(f"The options of executor {id!r} must be an ExecutorOptions, not {options!r}.")
        self.Id = id
        self.Options = options or DEFAULT_OPTIONS
        self.IsCrossRunShareable = declareCrossRunShareable

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        """Override this to add handlers, and to declare types, in code."""
        return protocolBuilder

    async def InitializeAsync(self, context: IWorkflowContext) -> None:
        """Called before this executor's first message of a run."""

    async def OnMessageDeliveryStartingAsync(self, context: IWorkflowContext) -> None:
        """Called before this executor's messages of each superstep."""

    async def OnMessageDeliveryFinishedAsync(self, context: IWorkflowContext) -> None:
        """Called after this executor's messages of each superstep."""

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        """Write into state the fields that a checkpoint should hold. Without this, those that changed are saved.

        It is called only in a run with a checkpoint manager, and once the executor has had a message.
        """

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        """Read back what `OnCheckpointingAsync` wrote."""

    def DescribeProtocol(self) -> ProtocolDescriptor:
        """The types that it accepts, and those that it declares to yield and to send."""
        protocol = protocol_of(self)
        return ProtocolDescriptor(protocol.messages.accepted, protocol.yields, protocol.sends)

    def BindExecutor(self) -> ExecutorBinding:
        """This executor as a node. The builder does that itself for any executor that it is given."""
        node = node_of(self)
        return ExecutorBinding(node.id, node, self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, 'Id', None)!r})"

    def _twinflow_type(self) -> type | GenericAlias:
        return self.__class__


def _overrides(cls: type, hooks: tuple[str, ...]) -> bool:
    return any(getattr(cls, hook) is not getattr(Executor, hook) for hook in hooks)


def _class_protocol_builder(cls: type) -> ProtocolBuilder:
    builder, arguments = ProtocolBuilder(), type_arguments(cls)
    attributes = {name: value for ancestor in reversed(cls.__mro__) for name, value in vars(ancestor).items()}
    for name, method in attributes.items():
        signature = getattr(method, "__dict__", {}).get(SIGNATURE)
        if name == "HandleAsync":
            takes, returns = (arguments.get(variable, MISSING) for variable in Executor.__parameters__)  # type: ignore[attr-defined]
            signature = signature or Signature(method)
        elif signature is not None:
            takes = returns = MISSING
        else:
            continue
        builder.add(
            read_handler(method, signature, is_method=True, takes=takes, returns=returns, type_arguments=arguments)
        )
    builder.declare_from([*cls.__mro__, *attributes.values()])
    return builder


def protocol_of(executor: Executor) -> Protocol:
    cls = executor.__class__
    if cls.ConfigureProtocol is not Executor.ConfigureProtocol:
        builder = _class_protocol_builder(cls)
        executor.ConfigureProtocol(builder)
        return Protocol(repr(executor.Id), builder)
    if cls._twinflow_class_protocol is None:
        cls._twinflow_class_protocol = Protocol(cls.__name__, _class_protocol_builder(cls))
    return cls._twinflow_class_protocol


def node_of(executor: Executor) -> Node:
    try:
        executor_id, is_pattern = executor.Id, not executor.IsCrossRunShareable
    except AttributeError:
        raise ValueError(f"{type(executor).__name__}.__init__ must call super().__init__(id).") from None
    actor = ExecutorActor(executor, executor._twinflow_class_protocol or protocol_of(executor))
    node = Node(executor_id, executor._twinflow_type(), actor, is_pattern, actor.protocol.messages.declared)
    node.waits_for_rest = getattr(executor, "_twinflow_waits_for_rest", False)
    return node


async def pass_on_result(result: Any, call: Call, options: ExecutorOptions, declared_type: type | None) -> None:
    """Send a return value, then yield it."""
    designation = call.designation() if options.AutoYieldOutputHandlerResultObject else None
    if options.AutoSendMessageHandlerResultObject:
        is_final = designation is not None or not call.stage.graph.outgoing[call.turn.executor_id]
        await call.send_and_route(result, None, declared_type, is_final)
    if designation is not None and (pause := call.output(result, designation)) is not None:
        await pause


class ExecutorActor(Actor):
    executor: Executor
    saves_before_first_turn = False

    def __init__(self, executor: Executor, protocol: Protocol) -> None:
        self.executor = executor
        self.protocol = protocol
        self.accepts = protocol.find
        self.has_turn_hooks, self.has_checkpoint_hooks = executor._twinflow_hooks

    def acting_for(self, executor: Executor) -> Actor:
        return ExecutorActor(executor, protocol_of(executor))

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        invoke = self.protocol.find(value)
        if invoke is None:
            raise RuntimeError(f"A {type(value).__name__} was changed after it was sent, and now fits no handler.")
        return invoke(self.executor, value, IWorkflowContext(call, self.protocol))

    def accepted_types(self) -> tuple[Any, ...]:
        return self.protocol.messages.accepted

    def use_result(self, result: Any, call: Call) -> Awaitable[None]:
        declared = self.protocol.declared_send(result)
        if declared is None and type(result) is int and self.protocol.declared_send(0.0) is float:
            result, declared = float(result), float  # As C# converts it.
        if declared is None and self.protocol.declares_results:
            raise InvalidOperationException(
                f"A handler of {self.executor.Id!r} returned a value of type {type(result).__name__}, which is not "
                "its declared return type. Correct the one or the other."
            )
        return pass_on_result(result, call, self.executor.Options, None if declared is object else declared)

    async def before_turn(self, call: Call) -> None:
        await self.initialize(call)
        await resolved(self.executor.OnMessageDeliveryStartingAsync(IWorkflowContext(call, self.protocol)))

    async def initialize(self, call: Call) -> None:
        if self.executor.Id not in call.stage.initialized:
            await resolved(self.executor.InitializeAsync(IWorkflowContext(call, self.protocol)))
            call.stage.initialized.add(self.executor.Id)

    async def after_turn(self, call: Call) -> None:
        await resolved(self.executor.OnMessageDeliveryFinishedAsync(IWorkflowContext(call, self.protocol)))

    async def save(self, call: Call) -> Any:
        await self.initialize(call)
        await resolved(self.executor.OnCheckpointingAsync(IWorkflowContext(call, self.protocol)))
        # State holds values by reference, and these must not change when the executor's fields do.
        for (scope, key), value in list((call.turn.writes or {}).items()):
            call.write(scope, key, duplicate(value))
        return True

    async def restore(self, snapshot: Any, call: Call) -> None:
        await self.initialize(call)
        # If its last turn is part of a superstep that has yet to be committed, what its hook saved is still there.
        turns = call.stage.session.turns if isinstance(call.stage, Invocation) else ()
        saved = next((t.writes for t in turns if t.is_finished and t.executor_id == self.executor.Id), None) or {}
        call.turn.writes = saved | (call.turn.writes or {})
        await resolved(self.executor.OnCheckpointRestoredAsync(IWorkflowContext(call, self.protocol)))
        written = call.turn.writes.items()
        call.turn.writes = {key: value for key, value in written if saved.get(key, MISSING) is not value} or None

    @property
    def is_resettable(self) -> bool:  # type: ignore[override]
        return isinstance(self.executor, IResettableExecutor)

    async def reset(self) -> None:
        if isinstance(self.executor, IResettableExecutor):
            await resolved(self.executor.ResetAsync())
