"""What every profile has: the delivery statuses, the span events and our own attributes."""

from types import MappingProxyType

from twinflow.profiles._model import Attribute, Events, Fact, Spelling, Table


def optional(key: str, fact: Fact, spelling: Spelling = "plain") -> Attribute:
    return Attribute(key, fact, spelling, required=False)


def payload(key: str, fact: Fact) -> Attribute:
    return Attribute(key, fact, "json", required=False, sensitive=True)


def table(**values: str | bool) -> Table:
    return Table(MappingProxyType(values))


STATUSES = table(
    delivered="delivered",
    buffered="buffered",
    type_mismatch="dropped type mismatch",
    target_mismatch="dropped target mismatch",
    condition_false="dropped condition false",
    none_selected="dropped condition false",
    exception="exception",
)
DELIVERED = table(**{verdict: verdict == "delivered" for verdict in STATUSES.values})

BUILD_EVENTS = Events(
    started="build.started",
    validated="build.validation_completed",
    completed="build.completed",
    error="build.error",
    error_type_key="build.error.type",
    error_message_key="build.error.message",
)
RUN_EVENTS = Events(
    started="workflow.started", completed="workflow.completed", error="workflow.error", recovered="twinflow.recovered"
)

RUN_ATTRIBUTES = (
    optional("twinflow.outcome", "outcome"),
    optional("twinflow.checkpoint.id", "checkpoint_id"),
    optional("twinflow.stalled.joins", "stalled_joins"),
    optional("twinflow.stalled.sources", "stalled_sources"),
    optional("gen_ai.usage.input_tokens", "input_tokens"),
    optional("gen_ai.usage.output_tokens", "output_tokens"),
)
HANDLE_ATTRIBUTES = (
    optional("twinflow.superstep", "superstep"),
    optional("twinflow.sources", "sources"),
    optional("twinflow.outcome", "outcome"),
    optional("twinflow.attempt", "attempt"),
    optional("twinflow.request.id", "request_id"),
    optional("twinflow.request.asked", "requests_asked"),
    optional("twinflow.request.wait_seconds", "request_wait"),
)
ROUTE_ATTRIBUTES = (
    Attribute("edge_group.delivered", "verdict", DELIVERED),
    Attribute("edge_group.delivery_status", "verdict", STATUSES),
    optional("twinflow.targets", "targets"),
    optional("twinflow.dropped_targets", "dropped_targets"),
)
