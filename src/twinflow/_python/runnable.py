"""`run`, as a workflow and the handle of one of its sessions both have it."""

from __future__ import annotations

from collections.abc import Coroutine, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack, overload

from attrs import Factory, frozen

from twinflow._core.usage import TokenUsage
from twinflow._core.validation import check_storage
from twinflow._local.operating import SessionInfo, find_session
from twinflow._python.events import WorkflowEvent
from twinflow._python.result import ResponseStream, WorkflowRunResult
from twinflow._python.runner import RunCall, Runner
from twinflow._python.sink import request_event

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
        """Run until nothing is left to do. Pass a message alone, or `responses`, a `checkpoint_id` or both.

        If a run that has a store or a named session fails or is cancelled, repeating the call finishes its work.

        Args:
            message: The input for the start executor. On a workflow, each one starts a new session.
            stream: Return a `ResponseStream` of the events as they happen, in place of a result to await.
            responses: Answers to pending requests, by request id. They find their own session.
            checkpoint_id: Go on from this checkpoint, in place of the session's latest state.
            checkpoint_storage: A store in place of the builder's.
            include_status_events: Put the status events in the result too.
            replay: Allow answers that the store shows as given after `checkpoint_id`.
            tools: Passed on to the agents.
            function_invocation_kwargs: Passed on to the agents' tools.
            client_kwargs: Passed on to the agents' chat clients.

        Raises:
            AlreadyAnsweredError: A request has been answered, has been cancelled or has passed its deadline.
            SessionBusyError: The session was still running after the builder's `busy_timeout`.
            Exception: What a handler raised, with a note that names its session and executor.

        Example:
            ```python
            asked = await workflow.run("order 17")
            [request] = asked.get_request_info_events()
            done = await workflow.run(responses={request.request_id: True})
            ```
        """
        call = self._run_call(message, responses, checkpoint_id, checkpoint_storage)
        call.replay, call.with_statuses = replay, include_status_events
        if tools is not None or function_invocation_kwargs is not None or client_kwargs is not None:
            call.set_arguments(
                AgentArguments(
                    tools=tools, function_invocation_kwargs=function_invocation_kwargs, client_kwargs=client_kwargs
                )
            )
        return self._start(call, stream=stream)

    def _run_call(
        self,
        message: Any,
        responses: Mapping[str, Any] | None,
        checkpoint_id: str | None,
        storage: CheckpointStorage | None,
    ) -> RunCall:
        if (message is None) == (responses is None and checkpoint_id is None):
            raise ValueError("Pass run() a message other than None alone, or else responses, a checkpoint_id or both.")
        if responses is not None and (not isinstance(responses, Mapping) or not (responses or checkpoint_id)):
            raise ValueError(f"responses must map at least one request id to its answer, but is {responses!r}.")
        call = self._call(storage, checkpoint_id)
        call.message, call.responses = message, responses
        return call

    def _call(self, storage: CheckpointStorage | None, checkpoint_id: str | None = None) -> RunCall:
        if storage is not None:
            check_storage(storage)
            if self._session_id is not None:
                self._storage = storage  # A handle keeps to the session that it has run.
        return RunCall(self._session_id, self._storage if storage is None else storage, checkpoint_id)

    def _start(self, call: RunCall, *, stream: bool) -> Coroutine[Any, Any, WorkflowRunResult] | ResponseStream:
        if stream:
            return ResponseStream(partial(self._runner.run, call), is_stored=call.storage is not None)
        return self._runner.run(call, WorkflowRunResult())

    async def cancel_pending_requests(
        self,
        request_ids: Iterable[str],
        *,
        checkpoint_id: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        **arguments: Unpack[AgentArguments],
    ) -> WorkflowRunResult:
        """Give up on these requests, and run whatever that frees. Ids that are not pending are passed over."""
        call = self._call(checkpoint_storage, checkpoint_id)
        call.set_arguments(arguments)
        return await self._runner.withdraw([request_ids] if isinstance(request_ids, str) else list(request_ids), call)


class WorkflowSession(Runnable):
    """One session of a workflow. Its state, fields and half-filled joins last from run to run."""

    _session_id: str

    def __init__(self, workflow: Runnable, session_id: str) -> None:
        self._runner = workflow._runner
        self._storage = workflow._storage
        self._session_id = session_id

    @property
    def id(self) -> str:
        """The session's id."""
        return self._session_id

    @overload
    def resume(
        self,
        *,
        stream: Literal[False] = False,
        checkpoint_storage: CheckpointStorage | None = None,
        **arguments: Unpack[AgentArguments],
    ) -> Coroutine[Any, Any, WorkflowRunResult]: ...
    @overload
    def resume(
        self,
        *,
        stream: Literal[True],
        checkpoint_storage: CheckpointStorage | None = None,
        **arguments: Unpack[AgentArguments],
    ) -> ResponseStream: ...
    def resume(
        self,
        *,
        stream: bool = False,
        checkpoint_storage: CheckpointStorage | None = None,
        **arguments: Unpack[AgentArguments],
    ) -> Coroutine[Any, Any, WorkflowRunResult] | ResponseStream:
        """Finish the work of a run that failed or was cut short, and give the outputs that its caller has not had.

        Turns that had finished are not played again. If nothing is left, it does nothing. The arguments are `run`'s.
        """
        call = self._call(checkpoint_storage)
        call.set_arguments(arguments)
        return self._start(call, stream=stream)

    async def info(
        self, *, checkpoint_storage: CheckpointStorage | None = None
    ) -> SessionInfo[WorkflowEvent[Any]] | None:
        """The session's status and requests, as `list_sessions` gives them, or None if there is no such session."""
        store = await self._runner.store_of_session(self._call(checkpoint_storage), self._session_id)
        return await find_session(self._runner.sessions, store, request_event, self._session_id)

    async def usage(self, *, checkpoint_storage: CheckpointStorage | None = None) -> TokenUsage:
        """The tokens of all the session's runs so far, those that failed included."""
        return await self._runner.usage(self._call(checkpoint_storage), self._session_id)

    async def end(self, *, checkpoint_storage: CheckpointStorage | None = None) -> None:
        """End the session for good, in its store too. Its requests are cancelled, and its id starts afresh."""
        await self._runner.let_go(self._call(checkpoint_storage), end=True)

    async def close(self) -> None:
        """Let go of the session's memory. With a store it lives on, and without one it is gone."""
        await self._runner.let_go(self._call(None), end=False)

    aclose = close

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
