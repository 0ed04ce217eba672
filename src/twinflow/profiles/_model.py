"""The shape of a profile. It holds data only, because tools read it in reverse too."""

from collections.abc import Mapping
from typing import Literal

from attrs import frozen

Operation = Literal["build", "session", "run", "handle", "send", "route"]
"""What the engine reports. A profile maps each to a span, or to none."""

EdgeKind = Literal["direct", "fan_out", "multi_select", "switch", "fan_in", "input", "response"]
"""How a message travels. `input` and `response` are the ways into a workflow from outside."""

Verdict = Literal[
    "delivered", "buffered", "type_mismatch", "target_mismatch", "condition_false", "none_selected", "exception"
]
"""What an edge did with a message. Releases disagree on how to spell `none_selected`, so it is kept apart."""

Fact = Literal[
    "workflow_id",
    "workflow_name",  # Only if the user gave one.
    "workflow_label",  # The name, or a generated one.
    "workflow_description",
    "definition",
    "start_id",
    "session_id",
    "checkpoint_id",
    "outcome",
    "stalled_joins",  # Parallel lists: the join into stalled_joins[i] waits for stalled_sources[i].
    "stalled_sources",
    "input_tokens",
    "output_tokens",
    "executor_id",
    "executor_type",
    "superstep",
    "attempt",
    "sources",
    "input",
    "output",
    "request_id",
    "requests_asked",
    "request_wait",
    "message_type",
    "message_kind",  # "standard" or "response".
    "content",
    "source_id",
    "named_target",
    "edge_kind",
    "edge_id",
    "endpoints",
    "verdict",
    "targets",
    "dropped_targets",
    "error_type",
    "nothing",  # For constants.
]
"""Something that the engine knows about an operation, and that an attribute can say."""

Style = Literal["plain", "bare_name", "qualified_name", "clr_name", "json", "dotnet_definition", "python_definition"]
"""A way to write a fact: `Order` is a bare name, `shop.Order` a qualified one, `System.Int32` a CLR one."""

Gap = Literal["failure_marks", "route_links", "join_route_links", "join_handle_links", "join_release_status"]
"""What a real release leaves out, besides attributes.

- `failure_marks`: a failed run has no ERROR status, `error.type` or error event.
- `route_links`: edge spans have no links.
- `join_route_links`: the edge span that releases a join links to its own message only.
- `join_handle_links`: an executor span has no link if a join released its message.
- `join_release_status`: the edge span that releases a join has neither delivery attribute.
"""


@frozen
class Constant:
    """Spells an attribute that always has `value`."""

    value: str


@frozen
class Table:
    """Spells a fact that takes one of a few values, by looking it up in `values`."""

    values: Mapping[str, str | bool]


@frozen
class ByEdgeKind:
    """Spells `endpoints` with a template over `{source}` and `{target}`.

    A kind with no template has no attribute, unless `otherwise` names the fact to write.
    """

    templates: Mapping[EdgeKind, str]
    otherwise: Fact | None = None


Spelling = Style | Constant | Table | ByEdgeKind
"""How a fact becomes an attribute's value."""


@frozen
class Attribute:
    """One attribute of a span.

    Attributes:
        key: Its name.
        fact: What it says.
        spelling: How that is written.
        required: Whether every span of this shape has it.
        sensitive: Whether it is written only with sensitive data on.
    """

    key: str
    fact: Fact
    spelling: Spelling = "plain"
    required: bool = True
    sensitive: bool = False

    @property
    def fixed_values(self) -> tuple[str | bool, ...]:
        """All that the attribute can say, or nothing if its value comes from the workflow."""
        if isinstance(self.spelling, Table):
            return tuple(dict.fromkeys(self.spelling.values.values()))
        return (self.spelling.value,) if isinstance(self.spelling, Constant) else ()


@frozen
class Events:
    """The span events of an operation that begins, and then completes or fails.

    Attributes:
        started: The name of the event at its start.
        completed: The name of the event at its end.
        error: The name of the event for a failure.
        error_type_key: That event's attribute for the exception's type.
        error_message_key: That event's attribute for the exception's text.
        validated: The name of the event for a graph that is found valid, if there is one.
        recovered: The name of the event for a retry, an expired request or a resume, if there is one.
        completed_after_error: Whether `completed` follows a failure too.
    """

    started: str
    completed: str
    error: str
    error_type_key: str = "error.type"
    error_message_key: str = "error.message"
    validated: str | None = None
    recovered: str | None = None
    completed_after_error: bool = False


@frozen
class SpanShape:
    """One kind of span.

    Attributes:
        name: Its name, or the first word of it.
        attributes: All that it may have.
        parent: The operation whose span is above it, or None for the caller's current span. When that span is disabled
            or absent, the nearest one that remains takes its place.
        name_suffix: The key of an attribute whose value follows `name`, after a space, in a span that has it.
        kind: Its OpenTelemetry span kind.
        links_to_sends: Whether it links to the spans that sent its messages.
        events: Its events, if it has any.
    """

    name: str
    attributes: tuple[Attribute, ...]
    parent: Operation | None = None
    name_suffix: str | None = None
    kind: Literal["INTERNAL", "PRODUCER"] = "INTERNAL"
    links_to_sends: bool = False
    events: Events | None = None

    def attribute(self, key: str) -> Attribute | None:
        """The attribute with that key, or None if this kind of span has none."""
        return next((attribute for attribute in self.attributes if attribute.key == key), None)


@frozen
class Profile:
    """A telemetry vocabulary: the spans of one release of Agent Framework.

    Attributes:
        name: What selects it, as in `enable_instrumentation(profile=name)`.
        summary: One line that describes it.
        runtime: Whose way of writing JSON, types and ids it follows.
        scope: The name of its instrumentation scope.
        scope_has_version: Whether that scope has a version.
        spans: The span of each operation that has one.
        traces_nested_runs: Whether a sub-workflow's run has a span of its own.
        base: The name of the profile that it is derived from, if any.
        gaps: What the real release leaves out of its traces. twinflow emits it all the same.
        omitted_attributes: Likewise for attributes, by operation and key.
    """

    name: str
    summary: str
    runtime: Literal["dotnet", "python"]
    scope: str
    scope_has_version: bool
    spans: Mapping[Operation, SpanShape]
    traces_nested_runs: bool
    base: str | None = None
    gaps: frozenset[Gap] = frozenset()
    omitted_attributes: frozenset[tuple[Operation, str]] = frozenset()
