"""One of our workflows, in the classes that upstream's front ends test for."""

from collections.abc import AsyncIterator, Collection
from types import SimpleNamespace
from typing import Any

from twinflow._agents.transcript import as_echo
from twinflow._agents.upstream import Message, agent_framework
from twinflow._python.events import WorkflowEvent
from twinflow._python.workflow import Workflow

_DESCRIPTIONS = frozenset(name for name in dir(Workflow) if not name.startswith("_")) | {"executors"}
_OWN = frozenset({"run", "cancel_pending_requests", "resolve_pause_checkpoint_id"})


def as_upstream(workflow: Workflow, session_id: str | None = None, *, conversation: bool = False) -> Any:
    """The workflow as an `agent_framework.Workflow`, for DevUI, AG-UI and other programs that want one.

    Args:
        workflow: The result of `WorkflowBuilder.build()`.
        session_id: The session that every run goes on with. With none, each message starts one. An id that a browser
            chose, such as AG-UI's thread id, may be another user's too, so pass `conversation` there.
        conversation: All runs go on with one new session, or with that of a checkpoint which a run names.

    Raises:
        TypeError: `workflow` is not one that twinflow has built.
        ValueError: Both `session_id` and `conversation` are given.
    """
    if not isinstance(workflow, Workflow):
        raise TypeError(f"as_upstream takes the result of twinflow's WorkflowBuilder.build(), not {workflow!r}.")
    if conversation and session_id is not None:
        raise ValueError("Pass as_upstream either a session_id or conversation=True.")
    return _Served(workflow, session_id, conversation)


class _SavedThrough:
    """The builder's store, with its leases, except that a checkpoint passes through a front end's wrapper of it.

    AG-UI notes the thread in each checkpoint, and after a restart takes answers only for those that have its note.
    """

    def __init__(self, store: Any, wrapper: Any) -> None:
        self._store, self.save = store, wrapper.save

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


class _Served(agent_framework.Workflow):
    """It has none of its base class's machinery. What describes the workflow is read from ours."""

    def __init__(self, workflow: Workflow, session_id: str | None, is_conversation: bool) -> None:
        self._ours = workflow
        self._is_conversation = is_conversation
        self._target = workflow.session(session_id) if is_conversation or session_id is not None else workflow
        self._pending: dict[str, Any] = {}
        self._runner_context: Any = self  # Where AG-UI asks for the pending requests.
        self._runner: Any = SimpleNamespace(context=SimpleNamespace(_checkpoint_storage=workflow._storage))

    def __getattribute__(self, name: str) -> Any:
        is_ours = name in _DESCRIPTIONS and name not in _OWN
        return getattr(self._ours, name) if is_ours else object.__getattribute__(self, name)

    async def get_pending_request_info_events(self) -> dict[str, Any]:
        return dict(self._pending)

    def _with_own_store(self, arguments: dict[str, Any]) -> dict[str, Any]:
        own, given = self._ours._storage, arguments.get("checkpoint_storage")
        if own is not None and any(held is own for held in getattr(given, "__dict__", {}).values()):
            has_leases = hasattr(own, "find_sessions")
            return arguments | {"checkpoint_storage": _SavedThrough(own, given) if has_leases else given}
        return arguments

    async def _follow_checkpoint(self, arguments: dict[str, Any]) -> None:
        """After a restart, a conversation is found by its checkpoint, whose owner the front end has checked."""
        store = self._ours._runner.store_of(self._ours._call(arguments.get("checkpoint_storage")))
        if (
            self._is_conversation
            and store is not None
            and (checkpoint_id := arguments.get("checkpoint_id")) is not None
        ):
            self._target = self._ours.session((await store.load(checkpoint_id)).session_id)

    async def _prepared(self, message: Any, arguments: dict[str, Any]) -> Any:
        """A browser sends earlier replies back."""
        await self._follow_checkpoint(arguments)
        if isinstance(message, list) and all(isinstance(item, Message) for item in message):
            return list(map(as_echo, message))
        return message

    def run(self, message: Any = None, *, stream: bool = False, **arguments: Any) -> Any:
        with_statuses, arguments = arguments.get("include_status_events", False), self._with_own_store(arguments)

        def result(events: Any) -> Any:
            statuses = [event for event in events if event.type == "status"]
            kept = [e for e in events if e.type != "started" and (with_statuses or e.type != "status")]
            return agent_framework.WorkflowRunResult(kept, statuses)

        async def whole() -> Any:
            arguments["include_status_events"] = True
            given = await self._prepared(message, arguments)
            done = await self._target.run(given, **arguments)
            self._settled(arguments.get("responses") or ())
            return result([self._converted(event) for event in done])

        return agent_framework.ResponseStream(self._events(message, arguments), finalizer=result) if stream else whole()

    async def _events(self, message: Any, arguments: dict[str, Any]) -> AsyncIterator[Any]:
        answered = {key: self._pending[key] for key in arguments.get("responses") or () if key in self._pending}
        message = await self._prepared(message, arguments)
        async with self._target.run(message, stream=True, **arguments) as events:
            async for event in events:
                yield self._converted(event)
        # After a failure they stay, since the same answers finish the work.
        self._settled([key for key, request in answered.items() if self._pending.get(key) is request])

    async def cancel_pending_requests(self, request_ids: Collection[str], **arguments: Any) -> Any:
        await self._follow_checkpoint(arguments := self._with_own_store(arguments))
        done = await self._target.cancel_pending_requests(request_ids, **arguments)
        self._settled(request_ids)
        return agent_framework.WorkflowRunResult(
            list(map(self._converted, done)), list(map(self._converted, done.status_timeline()))
        )

    async def resolve_pause_checkpoint_id(self, request_ids: Collection[str], **arguments: Any) -> str | None:
        # A front end can read checkpoints only from a store that it has passed itself.
        if arguments.get("checkpoint_storage") is None:
            return None
        return await self._ours.resolve_pause_checkpoint_id(request_ids, **self._with_own_store(arguments))

    def _settled(self, request_ids: Collection[str]) -> None:
        for key in request_ids:
            self._pending.pop(key, None)

    def _converted(self, event: WorkflowEvent[Any]) -> Any:
        if event.type == "request_info":
            request = self._pending[event.request_id] = agent_framework.WorkflowEvent.request_info(
                event.request_id, event.source_executor_id, event.data, event.response_type
            )
            return request
        details = None if event.details is None else agent_framework.WorkflowErrorDetails(**vars(event.details))
        kind: Any = event.type
        return agent_framework.WorkflowEvent(
            kind,
            details if event.data is event.details else event.data,
            origin=agent_framework.WorkflowEventSource(event.origin.value),
            state=None if event.state is None else agent_framework.WorkflowRunState(event.state.value),
            details=details,
            executor_id=event.executor_id,
            iteration=event.iteration,
        )
