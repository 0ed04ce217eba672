"""The option classes, with the names of their C# properties."""

from attrs import define, frozen

from twinflow._telemetry import settings


@frozen(kw_only=True)
class ExecutorOptions:
    """Whether a handler's return value is sent on, and whether it is yielded. By default it is both."""

    AutoSendMessageHandlerResultObject: bool = True
    AutoYieldOutputHandlerResultObject: bool = True


@frozen(kw_only=True)
class StatefulExecutorOptions(ExecutorOptions):
    """Where a `StatefulExecutor` keeps its state. With no `ScopeName`, it is private to the executor."""

    StateKey: str | None = None
    ScopeName: str | None = None


DEFAULT_OPTIONS = ExecutorOptions()


@define(kw_only=True)
class WorkflowTelemetryOptions:
    """What a workflow's telemetry holds. Each `Disable...` option removes one kind of span."""

    EnableSensitiveData: bool = False
    DisableWorkflowBuild: bool = False
    DisableWorkflowRun: bool = False
    DisableExecutorProcess: bool = False
    DisableEdgeGroupProcess: bool = False
    DisableMessageSend: bool = False
    MaxPayloadLength: int = settings.DEFAULT_MAX_PAYLOAD_LENGTH
    Redact: settings.Redactor | None = None


def translate_options(options: WorkflowTelemetryOptions) -> settings.WorkflowTelemetryOptions:
    return settings.WorkflowTelemetryOptions(
        enable_sensitive_data=options.EnableSensitiveData,
        disable_workflow_build=options.DisableWorkflowBuild,
        disable_workflow_run=options.DisableWorkflowRun,
        disable_executor_process=options.DisableExecutorProcess,
        disable_edge_group_process=options.DisableEdgeGroupProcess,
        disable_message_send=options.DisableMessageSend,
        max_payload_length=options.MaxPayloadLength,
        redact=options.Redact,
    )
