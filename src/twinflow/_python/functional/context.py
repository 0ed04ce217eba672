"""What a workflow function and its steps are given to act on their run."""

from __future__ import annotations

from typing import Any

from twinflow._core.annotations import is_type, members
from twinflow._core.call import Call
from twinflow._core.errors import WorkflowException
from twinflow._python.context import WorkflowContext
from twinflow._python.events import WorkflowEvent
from twinflow._python.functional.pausing import Scope
from twinflow._python.functional.replay import CURRENT, Question, Replay


class RunContext:
    """Lets a `@workflow` function or a `@step` ask the caller, add events and keep state.

    It is given to a parameter that has this annotation or the name `ctx`. One that you make yourself has state, and
    serves to test a step outside any run.

    Args:
        workflow_name: The name of the workflow.
        streaming: What `is_streaming` returns.
        run_kwargs: The keywords that `run` was given beyond its own.
    """

    _replay: Replay | None = None
    _body: Scope

    def __init__(
        self, workflow_name: str, *, streaming: bool = False, run_kwargs: dict[str, Any] | None = None
    ) -> None:
        self.workflow_name = workflow_name
        self._streaming = streaming
        self._run_kwargs = run_kwargs or {}
        self._state: dict[str, Any] = {}

    async def request_info(self, request_data: Any, response_type: Any, *, request_id: str | None = None) -> Any:
        """Ask the caller, and return the answer.

        Until there is one, the function goes no further. Its run ends with a `request_info` event once its other
        branches have finished their steps. The answer runs the function again from its top, so put whatever must
        not happen twice in a `@step`.

        Args:
            request_data: What the caller is shown.
            response_type: The type of the answer, which may also be None.
            request_id: By default `auto::0`, `auto::1` and so on, counted in each session.

        Raises:
            TypeError: `response_type` is not a type.
        """
        if not all(map(is_type, members(response_type))):
            raise TypeError(f"request_info takes the type of the answer as response_type, but got {response_type!r}.")
        return await self._running().ask(self._scope(), Question(request_data, response_type, request_id))

    async def add_event(self, event: WorkflowEvent[Any]) -> None:
        """Put an event of your own in the run's stream, as `WorkflowContext.add_event` does."""
        await WorkflowContext(self._call).add_event(event)

    def get_state(self, key: str, default: Any = None) -> Any:
        """The value under that key, or `default`. State starts empty for each message, and lasts across pauses."""
        self._touch(key)
        return self._state.get(key, default)

    def set_state(self, key: str, value: Any) -> None:
        """Keep a value under that key.

        Raises:
            ValueError: The key starts with an underscore.
        """
        if key.startswith("_"):
            raise ValueError(f"The state key {key!r} starts with an underscore, which is reserved. Choose another.")
        self._touch(key)
        self._state[key] = value

    def is_streaming(self) -> bool:
        """Whether the caller reads the run's events as they come."""
        return self._streaming

    @property
    def run_kwargs(self) -> dict[str, Any]:
        """The keywords that `run` was given beyond its own. They hold for the answers that follow."""
        return self._run_kwargs

    @property
    def session_id(self) -> str:
        """The id of the run's session."""
        return self._call.stage.session_id

    @property
    def _call(self) -> Call:
        return self._running().call

    def _running(self) -> Replay:
        if self._replay is None:
            raise WorkflowException("This RunContext belongs to no run. Run the workflow, or use a mock context.")
        return self._replay

    def _scope(self) -> Scope:
        context, scope = CURRENT.get((None, self._body))
        return scope if context is self else self._body

    def _touch(self, key: str) -> None:
        for scope in () if self._replay is None else self._scope().chain():
            scope.touched.add(key)


def get_run_context() -> RunContext | None:
    """The context of the `@workflow` function that is running, or None outside one."""
    context: RunContext | None = CURRENT.get((None, None))[0]
    return context
