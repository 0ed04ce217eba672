"""The `@workflow` decorator, and what it builds."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from functools import cached_property, partial, update_wrapper
from typing import TYPE_CHECKING, Any, Literal, overload

from twinflow._core.policy import Retry
from twinflow._python.builder import WorkflowBuilder
from twinflow._python.functional.context import RunContext
from twinflow._python.functional.executor import WorkflowFunction
from twinflow._python.functional.functions import Function
from twinflow._python.functional.runner import FunctionEngine, FunctionRunner
from twinflow._python.result import ResponseStream, WorkflowRunResult
from twinflow._python.workflow import Workflow

if TYPE_CHECKING:
    from twinflow._python.functional.agent import FunctionalWorkflowAgent
    from twinflow.checkpoints import CheckpointStorage

AsyncFunction = Callable[..., Awaitable[Any]]


class FunctionalWorkflow(Workflow):
    """A `@workflow` function that is ready to run. `FunctionalWorkflowDefinition.build` makes one.

    It is a `Workflow` with one executor, so runs overlap, and it has sessions, nests in a graph and runs on Temporal.

    Args:
        func: The function.
        name: The workflow's name, and by default the function's.
        description: What the workflow does.
        checkpoint_storage: Where its sessions are saved, after each step.
        allow_changed_graph: Let a session go on although the function, or a step that it has run, has been edited.
        timeout: Seconds for one attempt to get to the next pause or to the end.
        retry: How to try the function again when it fails. Its finished steps are not run again.
    """

    def __init__(
        self,
        func: AsyncFunction,
        *,
        name: str | None = None,
        description: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        allow_changed_graph: bool = False,
        timeout: float | None = None,
        retry: Retry | None = None,
    ) -> None:
        name = name or func.__name__
        builder = WorkflowBuilder(
            name=name,
            description=description,
            start_executor=WorkflowFunction(_checked(func), name),
            checkpoint_storage=checkpoint_storage,
            allow_changed_graph=allow_changed_graph,
        )
        if timeout is not None or retry is not None:
            builder.with_policy(timeout=timeout, retry=retry)
        built = builder.build()
        super().__init__(built._graph, built.executors, checkpoint_storage)
        self._engine = FunctionEngine(self._graph, self._engine.telemetry, saves_input=False)
        self._runner = FunctionRunner(self._engine, self.executors, checkpoint_storage)
        update_wrapper(self, func, updated=())  # type: ignore[arg-type]

    @overload
    def run(
        self, message: Any = None, *, stream: Literal[False] = False, **kwargs: Any
    ) -> Coroutine[Any, Any, WorkflowRunResult]: ...
    @overload
    def run(self, message: Any = None, *, stream: Literal[True], **kwargs: Any) -> ResponseStream: ...
    def run(
        self,
        message: Any = None,
        *,
        stream: bool = False,
        responses: Mapping[str, Any] | None = None,
        checkpoint_id: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        include_status_events: bool = False,
        replay: bool = False,
        **kwargs: Any,
    ) -> Coroutine[Any, Any, WorkflowRunResult] | ResponseStream:
        """Run the function until it returns or waits for answers. What it returns, unless None, is the one output.

        Args:
            message: The function's argument, which starts a new session.
            stream: Return the events as they come, and not an awaitable result.
            responses: Answers by request id. Where several sessions wait under one id, use `session(id).run`.
            checkpoint_id: Go on from this checkpoint. The steps that it holds are not run again.
            checkpoint_storage: A store in place of the one given to `build`.
            include_status_events: Keep the `status` events in an awaited result.
            replay: Allow an answer that the store shows as given already.
            **kwargs: For the function, as `RunContext.run_kwargs`.

        Raises:
            ValueError: A message comes with responses or a checkpoint, or an answer fits no pending request.
        """
        call = self._run_call(message, responses, checkpoint_id, checkpoint_storage)
        call.replay, call.with_statuses = replay, include_status_events
        if kwargs:
            call.set_arguments(kwargs)
        return self._start(call, stream=stream)

    def as_agent(
        self,
        name: str | None = None,
        *,
        description: str | None = None,
        context_providers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> FunctionalWorkflowAgent:
        """This workflow as an `agent_framework` agent. The arguments are those of `FunctionalWorkflowAgent`."""
        from twinflow._python.functional.agent import FunctionalWorkflowAgent

        return FunctionalWorkflowAgent(
            self, name=name, description=description, context_providers=context_providers, **kwargs
        )


class FunctionalWorkflowDefinition:
    """An async function that `@workflow` has decorated. The arguments are that decorator's.

    Attributes:
        name: The workflow's name.
        description: What the workflow does.
    """

    def __init__(
        self,
        func: AsyncFunction,
        *,
        name: str | None = None,
        description: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
    ) -> None:
        _checked(func)
        update_wrapper(self, func)  # type: ignore[arg-type]
        self.name: str = name or func.__name__
        self.description = description
        self._func, self._storage = func, checkpoint_storage

    def build(self, *, checkpoint_storage: CheckpointStorage | None = None, **options: Any) -> FunctionalWorkflow:
        """Make the workflow, which serves any number of callers.

        Args:
            checkpoint_storage: Where its sessions are saved.
            **options: `allow_changed_graph`, `timeout` and `retry`, as `FunctionalWorkflow` has them.
        """
        store = self._storage if checkpoint_storage is None else checkpoint_storage
        return FunctionalWorkflow(
            self._func, name=self.name, description=self.description, checkpoint_storage=store, **options
        )

    @cached_property
    def _built(self) -> FunctionalWorkflow:
        return self.build()

    def run(self, message: Any = None, **arguments: Any) -> Any:
        """`FunctionalWorkflow.run`, on a workflow that is built when it is first needed."""
        return self._built.run(message, **arguments)

    def as_agent(self, name: str | None = None, **arguments: Any) -> FunctionalWorkflowAgent:
        """`FunctionalWorkflow.as_agent`, on the same workflow as `run` uses."""
        return self._built.as_agent(name, **arguments)


def _checked(func: AsyncFunction) -> Function:
    function = Function(func, "workflow", RunContext)
    if len(names := [each.name for each in function.parameters if each is not function.context]) > 1:
        raise ValueError(
            f"The workflow function {func.__name__!r} has multiple parameters beside its RunContext: "
            f"{', '.join(names)}. It gets one message, so put them in one object."
        )
    return function


@overload
def workflow(func: AsyncFunction) -> FunctionalWorkflowDefinition: ...
@overload
def workflow(
    *, name: str | None = None, description: str | None = None, checkpoint_storage: CheckpointStorage | None = None
) -> Callable[[AsyncFunction], FunctionalWorkflowDefinition]: ...
def workflow(
    func: AsyncFunction | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    checkpoint_storage: CheckpointStorage | None = None,
) -> Any:
    """Make a workflow of an async function, which branches and loops in plain Python and calls `@step` functions.

    Args:
        func: It takes one message. It gets the `RunContext` if it has a parameter of that type, or one called `ctx`.
        name: The workflow's name, and by default the function's.
        description: What the workflow does.
        checkpoint_storage: The store to use if `build` is given none.

    Raises:
        TypeError: The function is not async.
        ValueError: It takes more than one message.

    Example:
        ```python
        @workflow
        async def refund(order_id: str, ctx: RunContext) -> str:
            approved = await ctx.request_info(await look_up(order_id), bool)
            return await pay_back(order_id) if approved else "refused"

        result = await refund.build().run("order-7")
        ```
    """
    define = partial(
        FunctionalWorkflowDefinition, name=name, description=description, checkpoint_storage=checkpoint_storage
    )
    return define if func is None else define(func)
