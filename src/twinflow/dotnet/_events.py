"""The events of a run. Subclass `WorkflowEvent` for your own."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

from attrs import frozen

from twinflow._core.annotations import matcher
from twinflow.dotnet._external import ExternalRequest

T = TypeVar("T")


class OutputTag(StrEnum):
    Intermediate = "intermediate"


@frozen
class CheckpointInfo:
    SessionId: str
    CheckpointId: str


@frozen
class SuperStepStartInfo:
    SendingExecutors: frozenset[str]
    HasExternalMessages: bool


@frozen
class SuperStepCompletionInfo:
    ActivatedExecutors: frozenset[str]
    InstantiatedExecutors: frozenset[str]
    """Those that ran for the first time in this run."""
    StateUpdated: bool
    HasPendingMessages: bool
    HasPendingRequests: bool
    Checkpoint: CheckpointInfo | None


class WorkflowEvent:
    Data: Any = None

    def __init__(self, data: Any = None) -> None:
        self.Data = data

    def __repr__(self) -> str:
        fields = {name: value for name, value in vars(self).items() if not name.startswith("_") and value is not None}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in fields.items())})"


class WorkflowStartedEvent(WorkflowEvent): ...


class SuperStepEvent(WorkflowEvent):
    StepNumber: int


class SuperStepStartedEvent(SuperStepEvent):
    _sources: list[str | None]

    @property
    def StartInfo(self) -> SuperStepStartInfo:
        return SuperStepStartInfo(frozenset(filter(None, self._sources)), None in self._sources)


class SuperStepCompletedEvent(SuperStepEvent):
    _facts: tuple[list[str], Mapping[str, int], bool, bool, bool, CheckpointInfo | None]

    @property
    def CompletionInfo(self) -> SuperStepCompletionInfo:
        activated, first_steps, state_updated, has_messages, has_requests, checkpoint = self._facts
        instantiated = frozenset(key for key in activated if first_steps[key] == self.StepNumber)
        return SuperStepCompletionInfo(
            frozenset(activated), instantiated, state_updated, has_messages, has_requests, checkpoint
        )


class ExecutorEvent(WorkflowEvent):
    def __init__(self, executorId: str, data: Any = None) -> None:
        self.ExecutorId = executorId
        self.Data = data


class ExecutorInvokedEvent(ExecutorEvent):
    """`Data` is the message."""


class ExecutorCompletedEvent(ExecutorEvent):
    """`Data` is the handler's return value."""


class ExecutorFailedEvent(ExecutorEvent):
    """`Data` is the exception."""


class WorkflowOutputEvent(WorkflowEvent):
    def __init__(self, data: Any, executorId: str, tags: tuple[OutputTag, ...] = ()) -> None:
        self.Data = data
        self.ExecutorId = executorId
        self.Tags = tags

    def Is(self, dataType: Any) -> bool:
        return matcher(dataType)(self.Data)

    IsType = Is

    @property
    def SourceId(self) -> str:
        """C#'s older name for `ExecutorId`."""
        return self.ExecutorId

    def As(self, dataType: type[T]) -> T | None:
        return self.Data if self.Is(dataType) else None

    AsType = As

    def IsIntermediate(self) -> bool:
        return OutputTag.Intermediate in self.Tags


OUTPUT_EVENT_CLASSES: dict[type, Callable[[Any, str, tuple[OutputTag, ...]], WorkflowOutputEvent]] = {}
"""By the class of the output, for those that have an event class of their own."""


class RequestInfoEvent(WorkflowEvent):
    def __init__(self, request: ExternalRequest) -> None:
        self.Data = request

    @property
    def Request(self) -> ExternalRequest:
        request: ExternalRequest = self.Data
        return request


class WorkflowErrorEvent(WorkflowEvent):
    """The run failed, and has ended."""

    @property
    def Exception(self) -> builtins.Exception:
        error: builtins.Exception = self.Data
        return error


class SubworkflowErrorEvent(WorkflowErrorEvent):
    def __init__(self, subworkflowId: str, exception: Exception) -> None:
        self.Data = exception
        self.SubworkflowId = subworkflowId


class WorkflowWarningEvent(WorkflowEvent):
    """`Data` names a lost message or a stalled join."""


class SubworkflowWarningEvent(WorkflowWarningEvent):
    def __init__(self, message: str, subworkflowId: str) -> None:
        self.Data = message
        self.SubworkflowId = subworkflowId
