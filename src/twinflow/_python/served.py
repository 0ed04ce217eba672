"""One of our workflows, in the classes that upstream's front ends test for."""

from collections.abc import AsyncIterator, Collection
from typing import Any

from twinflow._agents.upstream import agent_framework
from twinflow._python.events import WorkflowEvent
from twinflow._python.workflow import Workflow

_DESCRIPTIONS = frozenset(name for name in dir(Workflow) if not name.startswith("_")) | {"executors"}
_OWN = frozenset({"run", "cancel_pending_requests", "resolve_pause_checkpoint_id"})


def as_upstream(workflow: Workflow, session_id: str | None = None) -> Any:
    """The workflow as an `agent_framework.Workflow`, for DevUI, AG-UI and other programs that want one.

    Args:
        workflow: The result of `WorkflowBuilder.build()`.
        session_id: The session that every run goes on with, such as AG-UI's thread. With none, each message starts one.
    """
    if not isinstance(workflow, Workflow):
        raise TypeError(f"as_upstream takes the result of twinflow's WorkflowBuilder.build(), not {workflow!r}.")
    return _Served(workflow, session_id)


class _Served(agent_framework.Workflow):
    """It has none of its base class's machinery. What describes the workflow is read from ours."""

    def __init__(self, workflow: Workflow, session_id: str | None) -> None:
        self._ours = workflow
        self._target = workflow if session_id is None else workflow.session(session_id)
        self._pending: dict[str, Any] = {}
        self._runner_context: Any = self  # Where AG-UI asks for the pending requests.

    def __getattribute__(self, name: str) -> Any:
        is_ours = name in _DESCRIPTIONS and name not in _OWN
        return getattr(self._ours, name) if is_ours else object.__getattribute__(self, name)

    async def get_pending_request_info_events(self) -> dict[str, Any]:
        return dict(self._pending)

    def run(self, message: Any = None, *, stream: bool = False, **arguments: Any) -> Any:
        with_statuses = arguments.get("include_status_events", False)

        def result(events: Any) -> Any:
            statuses = [event for event in events if event.type == "status"]
            kept = [e for e in events if e.type != "started" and (with_statuses or e.type != "status")]
            return agent_framework.WorkflowRunResult(kept, statuses)

        async def whole() -> Any:
            arguments["include_status_events"] = True
            done = await self._target.run(message, **arguments)
            self._settled(arguments.get("responses") or ())
            return result([self._converted(event) for event in done])

        return agent_framework.ResponseStream(self._events(message, arguments), finalizer=result) if stream else whole()

    async def _events(self, message: Any, arguments: dict[str, Any]) -> AsyncIterator[Any]:
        answered = {key: self._pending[key] for key in arguments.get("responses") or () if key in self._pending}
        async with self._target.run(message, stream=True, **arguments) as events:
            async for event in events:
                yield self._converted(event)
        # After a failure they stay, since the same answers finish the work.
        self._settled([key for key, request in answered.items() if self._pending.get(key) is request])

    async def cancel_pending_requests(self, request_ids: Collection[str], **arguments: Any) -> Any:
        done = await self._target.cancel_pending_requests(request_ids, **arguments)
        self._settled(request_ids)
        return agent_framework.WorkflowRunResult(
            list(map(self._converted, done)), list(map(self._converted, done.status_timeline()))
        )

    async def resolve_pause_checkpoint_id(self, request_ids: Collection[str], **arguments: Any) -> str | None:
        # A front end can read checkpoints only from a store that it has passed itself.
        if arguments.get("checkpoint_storage") is None:
            return None
        return await self._ours.resolve_pause_checkpoint_id(request_ids, **arguments)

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
