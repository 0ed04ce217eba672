"""C#'s binding extension methods, as functions: Python cannot add a method to a function."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any, cast

from twinflow._agents import AgentLike, is_agent
from twinflow._core.actor import Actor
from twinflow._core.graph import Node
from twinflow._core.signatures import Signature
from twinflow._core.validation import check_callable, check_executor_id
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._context import resolved
from twinflow.dotnet._executor import Executor, node_of
from twinflow.dotnet._functions import FunctionExecutor
from twinflow.dotnet._options import ExecutorOptions
from twinflow.dotnet._ports import RequestPort
from twinflow.dotnet._workflow import Workflow

if TYPE_CHECKING:
    from twinflow.dotnet._agents import AIAgentHostOptions

Bindable = ExecutorBinding | Executor | RequestPort | AgentLike | str
"""A string is a placeholder for the executor of that id."""


def BindAsExecutor(
    function: Callable[..., Any] | Workflow | AgentLike,
    id: str | None = None,
    options: ExecutorOptions | AIAgentHostOptions | None = None,
    threadsafe: bool = False,
    *,
    messageType: Any = None,
    resultType: Any = None,
    sentMessageTypes: Iterable[Any] = (),
    outputTypes: Iterable[Any] = (),
) -> ExecutorBinding:
    """Make a node of a workflow, of an agent, or of a function of `(message)` or `(message, context)`.

    Args:
        function: What is to run.
        id: Its name in the workflow. Only an agent needs none.
        options: `AIAgentHostOptions` for an agent, and otherwise `ExecutorOptions`.
        threadsafe: As in .NET, it changes nothing.
        messageType: The type that a function takes, if it has no annotation, as a lambda has none.
        resultType: The type that it returns, likewise.
        sentMessageTypes: The types that it sends through its context.
        outputTypes: The types that it yields through its context.

    Raises:
        TypeError: The id is missing, or `function` is none of those things.
    """
    if is_agent(function):
        from twinflow.dotnet._agents import bind_agent

        return bind_agent(function, id, options)
    if id is None:
        raise TypeError('BindAsExecutor needs an id for anything but an agent, as in BindAsExecutor(function, "id").')
    options = cast("ExecutorOptions | None", options)
    if isinstance(function, Workflow):
        return function.BindAsExecutor(id, options)
    return FunctionExecutor(
        id,
        check_callable(function, "What is neither a workflow nor an agent"),
        options,
        messageType=messageType,
        resultType=resultType,
        sentMessageTypes=sentMessageTypes,
        outputTypes=outputTypes,
    ).BindExecutor()


def BindExecutor(factory: Callable[[str, str], Executor | Awaitable[Executor]], id: str) -> ExecutorBinding:
    """Make a node of `factory(id, sessionId)`, which is called once for each run."""
    check_executor_id(id)
    signature = Signature(check_callable(factory, "An executor factory"))
    if len(signature.parameters) < 2:
        raise TypeError(f"The factory {signature.place} must take (id, sessionId).")
    promised = signature.resolve(signature.returns)

    async def make(session_id: str) -> Actor:
        executor = await resolved(factory(id, session_id))
        if not isinstance(executor, Executor) or executor.Id != id:
            raise TypeError(f"The factory of {id!r} must return an Executor with that id, but returned {executor!r}.")
        made = node_of(executor)
        # Only an instance tells the real class, and the types that it declares.
        node.executor_type, node.declared_types = made.executor_type, made.declared_types
        assert made.actor is not None
        return made.actor.owning_fields() if made.is_pattern else made.actor

    executor_type = promised if isinstance(promised, type) and issubclass(promised, Executor) else Executor
    node = Node(id, executor_type, None, type_label=executor_type.__name__, factory=make)
    return ExecutorBinding(id, node, factory)


def bind(participant: object) -> ExecutorBinding:
    if isinstance(participant, ExecutorBinding):
        return participant
    if isinstance(participant, Executor):
        return participant.BindExecutor()
    if isinstance(participant, RequestPort):
        return participant.BindAsExecutor()
    if isinstance(participant, str):
        check_executor_id(participant)
        return ExecutorBinding(participant)
    if is_agent(participant):
        return BindAsExecutor(participant)
    raise TypeError(f"Expected an executor, a port, an agent or an id, but got {participant!r}. {_remedy(participant)}")


def _remedy(given: object) -> str:
    if isinstance(given, type) and not issubclass(given, Executor):
        return "A generic argument is not a node: annotate the predicate, or pass messageType=."
    if any(
        base.__module__.startswith(("agent_framework._workflows.", "twinflow._python.")) for base in type(given).__mro__
    ):
        return "It belongs to the Python API: use the classes of twinflow.dotnet."
    return "Make an instance of an Executor class, or use BindAsExecutor for a function or a workflow."
