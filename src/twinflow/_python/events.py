"""The events of a run."""

from __future__ import annotations

import builtins
import traceback as tracebacks
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import TYPE_CHECKING, Any, Generic

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    DataT = TypeVar("DataT", default=Any)
else:
    from typing import TypeVar

    DataT = TypeVar("DataT")


class WorkflowEventSource(StrEnum):
    FRAMEWORK = "FRAMEWORK"
    EXECUTOR = "EXECUTOR"


class WorkflowRunState(str, Enum):  # noqa: UP042 (upstream's members print with their class's name)
    STARTED = "STARTED"
    IN_PROGRESS = "IN_PROGRESS"
    IN_PROGRESS_PENDING_REQUESTS = "IN_PROGRESS_PENDING_REQUESTS"
    IDLE = "IDLE"
    IDLE_WITH_PENDING_REQUESTS = "IDLE_WITH_PENDING_REQUESTS"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


@dataclass
class WorkflowErrorDetails:
    error_type: str
    message: str
    traceback: str | None = None
    executor_id: str | None = None
    extra: dict[str, Any] | None = None

    @classmethod
    def from_exception(
        cls,
        exc: BaseException,
        *,
        include_sensitive_data: bool = True,
        executor_id: str | None = None,
        extra: dict[str, Any] | None = None,
    ) -> WorkflowErrorDetails:
        name = type(exc).__name__
        if not include_sensitive_data:
            return cls(name, name, None, executor_id, extra)
        report = tracebacks.TracebackException.from_exception(exc)
        return cls(name, str(report), "".join(report.format()), executor_id, extra)


class WorkflowEvent(Generic[DataT]):
    """Something that happened in a run. `type` says what, and which of the other fields are set."""

    # Class-level defaults let the engine make an event by setting only the fields that it has.
    type: str
    data: DataT = None  # type: ignore[assignment]
    origin = WorkflowEventSource.FRAMEWORK
    state: WorkflowRunState | None = None
    details: WorkflowErrorDetails | None = None
    executor_id: str | None = None
    iteration: int | None = None
    _request: tuple[Any, Any, Any, Any] = (None, None, None, None)

    def __init__(
        self,
        type: str,
        data: DataT | None = None,
        *,
        origin: WorkflowEventSource | None = None,
        state: WorkflowRunState | None = None,
        details: WorkflowErrorDetails | None = None,
        executor_id: str | None = None,
        request_id: str | None = None,
        source_executor_id: str | None = None,
        request_type: builtins.type[Any] | None = None,
        response_type: Any = None,
        iteration: int | None = None,
    ) -> None:
        self.type = type
        self.data = data  # type: ignore[assignment]
        self.origin = origin or WorkflowEventSource.EXECUTOR
        self.state = state
        self.details = details
        self.executor_id = executor_id
        self.iteration = iteration
        self._request = (request_id, source_executor_id, request_type, response_type)

    def _request_field(self, place: int, name: str) -> Any:
        if self.type != "request_info":
            raise RuntimeError(f"Only a request_info event has a {name}, and this one's type is {self.type!r}.")
        return self._request[place]

    @property
    def request_id(self) -> str:
        return str(self._request_field(0, "request_id"))

    @property
    def source_executor_id(self) -> str:
        return str(self._request_field(1, "source_executor_id"))

    @property
    def request_type(self) -> Any:
        return self._request_field(2, "request_type")

    @property
    def response_type(self) -> Any:
        return self._request_field(3, "response_type")

    def __repr__(self) -> str:
        fields = {
            "type": repr(self.type),
            "state": self.state and self.state.value,
            "executor_id": self.executor_id and repr(self.executor_id),
            "iteration": self.iteration,
            "request_id": self._request[0] and repr(self._request[0]),
            "data": None if self.data is None else repr(self.data),
        }
        return f"WorkflowEvent({', '.join(f'{key}={text}' for key, text in fields.items() if text is not None)})"

    def to_dict(self) -> dict[str, Any]:
        """A request_info event, with its types by name."""
        fields = self.__twinflow_fields__()
        del fields["executor_id"]
        for key in ("request_type", "response_type"):
            named = fields[key]
            fields[key] = f"{named.__module__}.{named.__qualname__}" if isinstance(named, type) else str(named)
        return fields

    def __twinflow_fields__(self) -> dict[str, Any]:
        """The arguments that make this request again, for a checkpoint."""
        names = ("type", "data", "executor_id", "request_id", "source_executor_id", "request_type", "response_type")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def started(cls, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("started", data)

    @classmethod
    def status(cls, state: WorkflowRunState, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("status", data, state=state)

    @classmethod
    def failed(cls, details: WorkflowErrorDetails, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("failed", data, details=details)

    @classmethod
    def warning(cls, message: str) -> WorkflowEvent[str]:
        return WorkflowEvent("warning", message)

    @classmethod
    def error(cls, exception: Exception) -> WorkflowEvent[Exception]:
        return WorkflowEvent("error", exception)

    @classmethod
    def emit(cls, executor_id: str, data: Any) -> WorkflowEvent[Any]:
        return WorkflowEvent("data", data, executor_id=executor_id)

    @classmethod
    def request_info(
        cls, request_id: str, source_executor_id: str, request_data: Any, response_type: Any
    ) -> WorkflowEvent[Any]:
        return WorkflowEvent(
            "request_info",
            request_data,
            request_id=request_id,
            source_executor_id=source_executor_id,
            request_type=type(request_data),
            response_type=response_type,
        )

    @classmethod
    def superstep_started(cls, iteration: int, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("superstep_started", data, iteration=iteration)

    @classmethod
    def superstep_completed(cls, iteration: int, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("superstep_completed", data, iteration=iteration)

    @classmethod
    def executor_invoked(cls, executor_id: str, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("executor_invoked", data, executor_id=executor_id)

    @classmethod
    def executor_completed(cls, executor_id: str, data: Any = None) -> WorkflowEvent[Any]:
        return WorkflowEvent("executor_completed", data, executor_id=executor_id)

    @classmethod
    def executor_failed(cls, executor_id: str, details: WorkflowErrorDetails) -> WorkflowEvent[WorkflowErrorDetails]:
        return WorkflowEvent("executor_failed", details, executor_id=executor_id, details=details)
