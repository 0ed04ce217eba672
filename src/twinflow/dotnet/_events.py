"""The events of a run. Subclass `WorkflowEvent` for your own."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, TypeVar, cast

from attrs import frozen

from twinflow._core.annotations import matcher
from twinflow.dotnet._external import ExternalRequest

T = TypeVar("T")


class OutputTag(StrEnum):
    """Marks the yields of an executor in `WithOutputFrom`."""

    Intermediate = "intermediate"


@frozen
class CheckpointInfo:
    """Names a checkpoint, for `ResumeAsync` and `RestoreCheckpointAsync`."""

    SessionId: str
    CheckpointId: str


@frozen
class SuperStepStartInfo:
    """Who sent the messages of a superstep, and whether some came from the caller."""

    SendingExecutors: frozenset[str]
    HasExternalMessages: bool


@frozen
class SuperStepCompletionInfo:
    """Who ran in a superstep, what is left, and its checkpoint if there is a store."""

    ActivatedExecutors: frozenset[str]
    InstantiatedExecutors: frozenset[str]
    """Those that ran for the first time in this run."""
    StateUpdated: bool
    HasPendingMessages: bool
    HasPendingRequests: bool
    Checkpoint: CheckpointInfo | None


class WorkflowEvent:
    """Something that happened in a run, with its `Data`. Subclass it for `AddEventAsync`."""

    Data: Any = None

    def __init__(self, data: Any = None) -> None:
        self.Data = data

    def __repr__(self) -> str:
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_") and value is not None}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


class WorkflowStartedEvent(WorkflowEvent):
    """The run has begun, or goes on after a halt."""


class SuperStepEvent(WorkflowEvent):
    """The base of the events of a superstep. `StepNumber` counts from 0."""

    def __init__(self, stepNumber: int, data: Any = None) -> None:
        self.StepNumber = stepNumber
        self.Data = data


class SuperStepStartedEvent(SuperStepEvent):
    """A superstep has begun."""

    _sources: list[str | None] | None = None

    def __init__(self, stepNumber: int, startInfo: SuperStepStartInfo | None = None) -> None:
        super().__init__(stepNumber, startInfo)

    @property
    def StartInfo(self) -> SuperStepStartInfo:
        """Who sent its messages."""
        if self._sources is None:
            return cast(SuperStepStartInfo, self.Data)
        return SuperStepStartInfo(frozenset(filter(None, self._sources)), None in self._sources)


class SuperStepCompletedEvent(SuperStepEvent):
    """A superstep has been committed."""

    _facts: tuple[list[str], Mapping[str, int], bool, bool, bool, CheckpointInfo | None] | None = None

    def __init__(self, stepNumber: int, completionInfo: SuperStepCompletionInfo | None = None) -> None:
        super().__init__(stepNumber, completionInfo)

    @property
    def CompletionInfo(self) -> SuperStepCompletionInfo:
        """Who ran in it, what is left, and its checkpoint."""
        if self._facts is None:
            return cast(SuperStepCompletionInfo, self.Data)
        activated, first_steps, state_updated, has_messages, has_requests, checkpoint = self._facts
        instantiated = frozenset(key for key in activated if first_steps[key] == self.StepNumber)
        return SuperStepCompletionInfo(
            frozenset(activated), instantiated, state_updated, has_messages, has_requests, checkpoint
        )


class ExecutorEvent(WorkflowEvent):
    """The base of the events about the executor `ExecutorId`."""

    def __init__(self, executorId: str, data: Any = None) -> None:
        self.ExecutorId = executorId
        self.Data = data


class ExecutorInvokedEvent(ExecutorEvent):
    """A handler has been called. `Data` is the message."""


class ExecutorCompletedEvent(ExecutorEvent):
    """A handler has returned. `Data` is its return value."""


class ExecutorFailedEvent(ExecutorEvent):
    """A handler has raised. `Data` is the exception."""


class WorkflowOutputEvent(WorkflowEvent):
    """`Data` is what `ExecutorId`, which the builder named in `WithOutputFrom`, has yielded."""

    def __init__(self, data: Any, executorId: str, tags: tuple[OutputTag, ...] = ()) -> None:
        self.Data = data
        self.ExecutorId = executorId
        self.Tags = tags

    def Is(self, dataType: Any) -> bool:
        """Whether the data has that type."""
        return matcher(dataType)(self.Data)

    IsType = Is

    @property
    def SourceId(self) -> str:
        """C#'s older name for `ExecutorId`."""
        return self.ExecutorId

    def As(self, dataType: type[T]) -> T | None:
        """The data if it has that type, or else None."""
        return self.Data if self.Is(dataType) else None

    AsType = As

    def IsIntermediate(self) -> bool:
        """Whether its executor was named in `WithIntermediateOutputFrom`."""
        return OutputTag.Intermediate in self.Tags


OUTPUT_EVENT_CLASSES: dict[type, Callable[[Any, str, tuple[OutputTag, ...]], WorkflowOutputEvent]] = {}
"""By the class of the output, for those that have an event class of their own."""


class RequestInfoEvent(WorkflowEvent):
    """The workflow asks the caller. Answer with `event.Request.CreateResponse(value)`."""

    def __init__(self, request: ExternalRequest) -> None:
        self.Data = request

    @property
    def Request(self) -> ExternalRequest:
        """The request."""
        request: ExternalRequest = self.Data
        return request


class WorkflowErrorEvent(WorkflowEvent):
    """The run failed, and has ended."""

    @property
    def Exception(self) -> builtins.Exception:
        """What the run failed with. A handler's own exception is its `InnerException`."""
        error: builtins.Exception = self.Data
        return error


class SubworkflowErrorEvent(WorkflowErrorEvent):
    """The run failed inside the sub-workflow `SubworkflowId`."""

    def __init__(self, subworkflowId: str, exception: Exception) -> None:
        self.Data = exception
        self.SubworkflowId = subworkflowId


class WorkflowWarningEvent(WorkflowEvent):
    """Something went amiss, and the run goes on. `Data` names it, such as a lost message or a stalled barrier."""


class SubworkflowWarningEvent(WorkflowWarningEvent):
    """A warning from inside the sub-workflow `SubworkflowId`."""

    def __init__(self, message: str, subworkflowId: str) -> None:
        self.Data = message
        self.SubworkflowId = subworkflowId
