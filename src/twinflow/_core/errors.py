"""The exceptions of the engine, under upstream's names."""

from contextlib import suppress
from enum import Enum

from twinflow._core.annotations import describe_all


class AgentFrameworkException(Exception):
    """The root of upstream's hierarchy, so that existing `except` clauses keep catching."""


class WorkflowException(AgentFrameworkException):
    """A workflow could not be built or run as asked."""

    def __init__(self, *args: object) -> None:
        Exception.__init__(self, *args)  # Upstream's root logs each exception that is made.


class WorkflowRunnerException(WorkflowException):
    """The engine stopped a run."""


class WorkflowConvergenceException(WorkflowRunnerException):
    """Messages were still queued after `max_iterations` supersteps."""


class WorkflowCheckpointException(WorkflowRunnerException):
    """A checkpoint could not be saved, loaded or resumed."""


class AlreadyAnsweredError(WorkflowCheckpointException, RuntimeError, ValueError):
    """A request was answered or cancelled before. It is also what upstream raises for a request that is not pending."""

    request_id: str
    checkpoint_id: str | None = None
    """The session's latest checkpoint, if it has a store."""


class SessionBusyError(WorkflowException):
    """The session is running elsewhere, and the call could not wait for it, or has waited as long as it may."""


class WorkflowStrictException(WorkflowRunnerException):
    """A strict workflow lost a message, or ended with a half-filled join."""


class StateConflictError(WorkflowRunnerException):
    """Two executors wrote one key of scoped state in the same superstep."""


class ValidationTypeEnum(Enum):
    """Which check of a graph has failed. It is a `WorkflowValidationError`'s `validation_type`."""

    EDGE_DUPLICATION = "EDGE_DUPLICATION"
    EXECUTOR_DUPLICATION = "EXECUTOR_DUPLICATION"
    TYPE_COMPATIBILITY = "TYPE_COMPATIBILITY"
    GRAPH_CONNECTIVITY = "GRAPH_CONNECTIVITY"
    HANDLER_OUTPUT_ANNOTATION = "HANDLER_OUTPUT_ANNOTATION"
    OUTPUT_VALIDATION = "OUTPUT_VALIDATION"


class WorkflowValidationError(WorkflowException):
    """The graph cannot be built. `message` says why, and `validation_type` is a `ValidationTypeEnum`."""

    def __init__(self, message: str, validation_type: ValidationTypeEnum) -> None:
        super().__init__(message)
        self.message = message
        self.validation_type = validation_type

    def __str__(self) -> str:
        return f"[{self.validation_type.value}] {self.message}"


class EdgeDuplicationError(WorkflowValidationError):
    """Two edges join the same pair of executors. `edge_id` names the pair."""

    def __init__(self, edge_id: str) -> None:
        super().__init__(
            f"The edge {edge_id} was added twice, so its messages would arrive twice. Keep one of the two, "
            "and join their conditions if they have any.",
            ValidationTypeEnum.EDGE_DUPLICATION,
        )
        self.edge_id = edge_id


class TypeCompatibilityError(WorkflowValidationError):
    """An edge can deliver nothing: none of the `source_types` is among the `target_types`."""

    def __init__(
        self, source_executor_id: str, target_executor_id: str, source_types: list[object], target_types: list[object]
    ) -> None:
        super().__init__(
            f"The edge from {source_executor_id!r} to {target_executor_id!r} can deliver nothing: it carries "
            f"{describe_all(source_types)}, and the target handles {describe_all(target_types)}. "
            "Add a handler for that type, or change what the source declares.",
            ValidationTypeEnum.TYPE_COMPATIBILITY,
        )
        self.source_executor_id = source_executor_id
        self.target_executor_id = target_executor_id
        self.source_types = source_types
        self.target_types = target_types


class GraphConnectivityError(WorkflowValidationError):
    """No path leads from the start executor to some other executor."""

    def __init__(self, message: str) -> None:
        super().__init__(message, ValidationTypeEnum.GRAPH_CONNECTIVITY)


def add_note_once(error: BaseException, note: str) -> None:
    """The same exception may be raised by several attempts."""
    if note not in getattr(error, "__notes__", ()):
        with suppress(AttributeError):  # A frozen exception.
            error.add_note(note)
