"""The events of a run."""

from __future__ import annotations

import builtins
import sys
import traceback as tracebacks
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    DataT = TypeVar("DataT", default=Any)
else:
    from typing import TypeVar

    DataT = TypeVar("DataT")


class WorkflowEventSource(StrEnum):
    """Who made an event: the engine, or an executor's handler."""

    FRAMEWORK = "FRAMEWORK"
    EXECUTOR = "EXECUTOR"


class WorkflowRunState(str, Enum):  # noqa: UP042 (upstream's members print with their class's name)
    """How a run stands, as its `status` events tell."""

    STARTED = "STARTED"
    IN_PROGRESS = "IN_PROGRESS"
    IN_PROGRESS_PENDING_REQUESTS = "IN_PROGRESS_PENDING_REQUESTS"
    IDLE = "IDLE"
    IDLE_WITH_PENDING_REQUESTS = "IDLE_WITH_PENDING_REQUESTS"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


@dataclass
class WorkflowErrorDetails:
    """What a `failed` or `executor_failed` event says of an exception. Its text and traceback are sensitive data."""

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
        """Describe an exception.

        Args:
            exc: The exception.
            include_sensitive_data: If false, the message is only the class's name, and there is no traceback.
            executor_id: The executor that raised it.
            extra: Any further facts.
        """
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
        """The id to answer a `request_info` event under. On any other event, it raises `RuntimeError`."""
        return str(self._request_field(0, "request_id"))

    @property
    def source_executor_id(self) -> str:
        """The executor that made a `request_info` event. On any other event, it raises `RuntimeError`."""
        return str(self._request_field(1, "source_executor_id"))

    @property
    def request_type(self) -> Any:
        """The type of a `request_info` event's data. On any other event, it raises `RuntimeError`."""
        return self._request_field(2, "request_type")

    @property
    def response_type(self) -> Any:
        """The type of answer that a `request_info` event asks for. On any other event, it raises `RuntimeError`."""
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
        if self.type != "request_info":
            raise ValueError(f"Only a request_info event has a dict form, and this one's type is {self.type!r}.")
        fields = self.__twinflow_fields__()
        del fields["executor_id"]
        for key in ("request_type", "response_type"):
            named = fields[key]
            fields[key] = f"{named.__module__}.{named.__qualname__}" if isinstance(named, type) else str(named)
        return fields

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], *, allowed_types: Mapping[str, builtins.type[Any]] | None = None
    ) -> WorkflowEvent[Any]:
        """Make a `request_info` event again from what `to_dict` gave.

        Args:
            data: The dict.
            allowed_types: Classes by their names in it. Any other is looked for in the modules that are loaded.

        Raises:
            KeyError: A field is missing.
            TypeError: The data does not have the request's type.
            ValueError: No loaded class has a type's name.
        """
        asked, answered = (_type_named(data[key], allowed_types or {}) for key in ("request_type", "response_type"))
        if type(data["data"]) is not asked:
            raise TypeError(f"The request's data is a {type(data['data']).__name__}, not a {data['request_type']}.")
        return cls.request_info(data["request_id"], data["source_executor_id"], data["data"], answered)

    def __twinflow_fields__(self) -> dict[str, Any]:
        """The arguments that make this request again, for a checkpoint."""
        names = ("type", "data", "executor_id", "request_id", "source_executor_id", "request_type", "response_type")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def started(cls, data: Any = None) -> WorkflowEvent[Any]:
        """A run has begun."""
        return WorkflowEvent("started", data)

    @classmethod
    def status(cls, state: WorkflowRunState, data: Any = None) -> WorkflowEvent[Any]:
        """A run has moved to `state`."""
        return WorkflowEvent("status", data, state=state)

    @classmethod
    def failed(cls, details: WorkflowErrorDetails, data: Any = None) -> WorkflowEvent[Any]:
        """A run has failed, as `details` says."""
        return WorkflowEvent("failed", data, details=details)

    @classmethod
    def warning(cls, message: str) -> WorkflowEvent[str]:
        """Something went amiss, such as a lost message, and the run goes on."""
        return WorkflowEvent("warning", message)

    @classmethod
    def error(cls, exception: Exception) -> WorkflowEvent[Exception]:
        """An exception that a handler reports, and that does not fail the run."""
        return WorkflowEvent("error", exception)

    @classmethod
    def emit(cls, executor_id: str, data: Any) -> WorkflowEvent[Any]:
        """A `data` event, for a handler's own news."""
        return WorkflowEvent("data", data, executor_id=executor_id)

    @classmethod
    def request_info(
        cls, request_id: str, source_executor_id: str, request_data: Any, response_type: Any
    ) -> WorkflowEvent[Any]:
        """An executor asks the caller for a `response_type`, and shows it `request_data`."""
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
        """The superstep of that number has begun."""
        return WorkflowEvent("superstep_started", data, iteration=iteration)

    @classmethod
    def superstep_completed(cls, iteration: int, data: Any = None) -> WorkflowEvent[Any]:
        """The superstep of that number has been committed."""
        return WorkflowEvent("superstep_completed", data, iteration=iteration)

    @classmethod
    def executor_invoked(cls, executor_id: str, data: Any = None) -> WorkflowEvent[Any]:
        """A handler or a `@step` has been called. `data` is its input."""
        return WorkflowEvent("executor_invoked", data, executor_id=executor_id)

    @classmethod
    def executor_completed(cls, executor_id: str, data: Any = None) -> WorkflowEvent[Any]:
        """A handler or a `@step` has returned. `data` is what it sent and yielded, or the step's result."""
        return WorkflowEvent("executor_completed", data, executor_id=executor_id)

    @classmethod
    def executor_bypassed(cls, executor_id: str, data: Any = None) -> WorkflowEvent[Any]:
        """A `@step` was not run again, since it has its recorded result, which is `data`."""
        return WorkflowEvent("executor_bypassed", data, executor_id=executor_id)

    @classmethod
    def executor_failed(cls, executor_id: str, details: WorkflowErrorDetails) -> WorkflowEvent[WorkflowErrorDetails]:
        """A handler or a `@step` has raised, as `details` says."""
        return WorkflowEvent("executor_failed", details, executor_id=executor_id, details=details)


def _type_named(name: str, allowed: Mapping[str, Any]) -> Any:
    """It imports nothing, since the name may come from a browser. `list[x.Y]` is a list of that class."""
    if name in allowed:
        return allowed[name]
    if name.startswith("list[") and name.endswith("]"):
        return GenericAlias(list, (_type_named(name[5:-1], allowed),))
    parts = name.split(".") if "." in name else ["builtins", name]
    for cut in range(len(parts) - 1, 0, -1):
        found: Any = sys.modules.get(".".join(parts[:cut]))
        for part in parts[cut:]:
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type):
            return found
    raise ValueError(f"No loaded module has a class {name!r}. Import it, or pass it in allowed_types.")
