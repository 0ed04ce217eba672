"""The exceptions that C# code catches."""

from twinflow._core.errors import AlreadyAnsweredError, WorkflowException
from twinflow._telemetry.type_names import clr_name


@clr_name("System.InvalidOperationException")
class InvalidOperationException(WorkflowException, RuntimeError):
    """The graph, the run or the call is not in a state that allows what was asked."""

    @property
    def Message(self) -> str:
        """The exception's text."""
        return str(self)


@clr_name("System.Reflection.TargetInvocationException")
class TargetInvocationException(WorkflowException):
    """A handler raised `InnerException`."""

    def __init__(self, message: str, innerException: Exception) -> None:
        super().__init__(message)
        self.Message = message
        self.InnerException = self.__cause__ = innerException


class RepeatedResponseException(InvalidOperationException, AlreadyAnsweredError):
    """A response to a request that this run has already had one for."""
