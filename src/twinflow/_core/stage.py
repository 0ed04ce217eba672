"""All that a turn needs from its host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from twinflow._core.execution import play_turn
from twinflow._core.usage import Counts, add

if TYPE_CHECKING:
    from twinflow._core.actor import Actor
    from twinflow._core.call import Call
    from twinflow._core.events import EventSink
    from twinflow._core.findings import Failure
    from twinflow._core.graph import Graph
    from twinflow._core.messages import Request
    from twinflow._core.observer import StepObserver
    from twinflow._core.state import State
    from twinflow._core.turn import Turn
    from twinflow._core.wire import Codec


class Stage(ABC):
    graph: Graph
    session_id: str
    actors: Mapping[str, Actor]
    state: State
    pending: Collection[str]
    """The ids of the requests that wait for an answer."""
    events: EventSink
    observer: StepObserver | None = None
    streaming = False
    run_arguments: Mapping[str, Any] | None = None
    """What the caller passed to the run for its agents."""
    is_resumable = False
    """Whether a run that is cut short can be taken up again, so that turns must keep what that takes."""
    is_saved = False
    """Whether the session leaves this process, so that executors' fields must be saved after each turn."""
    recorder: Any = None
    """Takes the journal entries of sub-workflows, with `note(path, entry)` and `flush()`."""
    path: tuple[str, ...] = ()
    """The ids of the sub-workflows that it is nested in."""
    run_key = 0
    """Its key in `RUNNING`, which an attempt's copy of it shares."""
    attempt = 1
    failure: Failure | None = None
    """The first in time, which need not be the first in the order of turns."""
    initialized: set[str]
    """Executors whose one-time set-up has run in this session and process."""

    @property
    @abstractmethod
    def codec(self) -> Codec: ...

    @property
    @abstractmethod
    def open_codec(self) -> Codec:
        """For the values whose types no handler declares."""

    @abstractmethod
    def askers(self) -> Mapping[str, str]:
        """By the id of each pending request, the executor that made it."""

    @abstractmethod
    def new_id(self) -> str: ...

    @abstractmethod
    def now(self) -> float:
        """Seconds since the epoch."""

    begin_turn = play_turn
    """A host may wrap the turn in what it needs around it."""

    def before_request(self, turn: Turn, request: Request) -> None:
        """A request is about to be announced."""

    def work_key(self) -> str:
        """With the session's id, tells this piece of work from any other, and is the same in every attempt at it."""
        return ""

    def is_turns_task(self, turn: Turn) -> bool:
        """Whether the caller is the handler itself, and not a task that it has started."""
        return True

    def task_among_runs(self) -> Any:
        """The running task, if the process has other runs under way that it could be working for."""
        return None

    def note_step(self) -> None:
        """A turn is about to start a recorded step."""

    async def record_step(self, turn: Turn, *keys: str) -> None:
        """Make what `turn.steps` has under those keys last."""

    def spend(self, turn: Turn, executor_id: str, model: str, counts: Counts) -> bool:
        """Count the tokens of this turn, or of a workflow that it runs. Returns whether a metric has them."""
        turn.usage = turn.usage or {}
        add(turn.usage, (executor_id, model), counts)
        return False

    def hint(self, call: Call, event: str, detail: str) -> None:
        """Log a likely mistake."""

    def before_change(self, turn: Turn, value: Any) -> None:
        """The turn is about to get a value of the state itself, which it may change in place."""

    def as_failure(self, error: BaseException) -> Exception | None:
        """What to fail a handler with that raised no `Exception`. None lets it through, as a cancellation."""
        return None

    def between_messages(self) -> Awaitable[None] | None:
        """Something to wait for, if a turn with a long inbox should let others run."""
        return None

    def backpressure(self) -> Awaitable[None] | None:
        """Something to wait for, if the reader of the events has fallen behind."""
        return None
