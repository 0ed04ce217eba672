"""`run`, as a workflow and the handle of one of its sessions both have it."""

from __future__ import annotations

from collections.abc import Coroutine, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, overload

from attrs import Factory, frozen

from twinflow._core.validation import check_storage
from twinflow._python.result import ResponseStream, WorkflowRunResult
from twinflow._python.runner import Order, Runner

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage


@frozen
class WorkflowInvocationKwargs:
    """Keywords for every agent, and more for some, by executor id."""

    global_kwargs: Mapping[str, Any] = Factory(dict)
    executor_kwargs: Mapping[str, Mapping[str, Any]] = Factory(dict)


Keywords = Mapping[str, Any] | WorkflowInvocationKwargs | None


class AgentArguments(TypedDict, total=False):
    """Passed on to the workflow's agents."""

    tools: Any
    function_invocation_kwargs: Keywords
    client_kwargs: Keywords


class RunArguments(AgentArguments, total=False):
    responses: Mapping[str, Any] | None
    checkpoint_id: str | None
    checkpoint_storage: CheckpointStorage | None
    include_status_events: bool
    replay: bool


class Runnable:
    _runner: Runner
    _storage: CheckpointStorage | None
    _session_id: str | None = None

    @overload
    def run(
        self, message: Any = None, *, stream: Literal[False] = False, **arguments: Unpack[RunArguments]
    ) -> Coroutine[Any, Any, WorkflowRunResult]: ...
    @overload
    def run(
        self, message: Any = None, *, stream: Literal[True], **arguments: Unpack[RunArguments]
    ) -> ResponseStream: ...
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
        tools: Any = None,
        function_invocation_kwargs: Keywords = None,
        client_kwargs: Keywords = None,
    ) -> Coroutine[Any, Any, WorkflowRunResult] | ResponseStream:
        """Run until nothing is left to do. Pass a message alone, or responses, a checkpoint_id or both.

        Await the result, or pass `stream=True` and iterate over the events. `replay=True` allows an answer that the
        store shows as given already.
        """
        if (message is None) == (responses is None and checkpoint_id is None):
            raise ValueError("Pass run() a message other than None alone, or else responses, a checkpoint_id or both.")
        if responses is not None and (not isinstance(responses, Mapping) or not (responses or checkpoint_id)):
            raise ValueError(f"responses must map at least one request id to its answer, but is {responses!r}.")
        runner = self._runner
        holder = runner.engine.holder
        # A response may be for the very session that is running, which gets other advice once it has been found.
        if holder is not None and message is not None and not (holder.feed is not None and holder.feed.is_abandoned()):
            raise runner.engine.busy_error()
        storage = self._storage if checkpoint_storage is None else checkpoint_storage
        check_storage(storage)
        order = Order(self._session_id, storage, message, responses, checkpoint_id, replay, include_status_events)
        if tools is not None or function_invocation_kwargs is not None or client_kwargs is not None:
            order.run_arguments = AgentArguments(
                tools=tools, function_invocation_kwargs=function_invocation_kwargs, client_kwargs=client_kwargs
            )
        return ResponseStream(partial(runner.run, order)) if stream else runner.run(order, WorkflowRunResult())

    async def cancel_pending_requests(
        self,
        request_ids: Iterable[str],
        *,
        checkpoint_id: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        **arguments: Unpack[AgentArguments],
    ) -> WorkflowRunResult:
        """Give up on these requests, and run whatever that frees. Ids that are not pending are passed over."""
        storage = self._storage if checkpoint_storage is None else checkpoint_storage
        order = Order(self._session_id, storage, checkpoint_id=checkpoint_id, run_arguments=arguments)
        return await self._runner.withdraw([request_ids] if isinstance(request_ids, str) else list(request_ids), order)


class WorkflowSession(Runnable):
    """One session of a workflow. Its state and its half-filled joins last from run to run, until it is closed."""

    _session_id: str

    def __init__(self, workflow: Runnable, session_id: str) -> None:
        self._runner = workflow._runner
        self._storage = workflow._storage
        self._session_id = session_id

    @property
    def id(self) -> str:
        return self._session_id

    async def close(self) -> None:
        """End the session, and forget its state and pending requests. Its checkpoints stay in their store."""
        await self._runner.sessions.end(self._session_id)

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
