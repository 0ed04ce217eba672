"""What the trace tools raise."""


class TraceError(ValueError):
    """The input cannot be used. The message names the cause, the place and the remedy."""


class NoWorkflowSpansError(TraceError):
    """None of the spans comes from a workflow."""

    def __init__(self, spans: int) -> None:
        super().__init__(
            f"Found no workflow spans among {spans:,} span{'' if spans == 1 else 's'}. Turn workflow telemetry on, "
            "and have the tracer provider listen to its source."
        )
