"""Spans as plain data, whichever file or SDK they came from."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal

from attrs import define, field, frozen

Attributes = Mapping[str, Any]
"""Values are strings, booleans, numbers, bytes, None, and tuples or dicts of these. Spans may share one mapping."""

Kind = Literal["UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
Status = Literal["UNSET", "OK", "ERROR"]
SpanKey = tuple[str, str]
"""A trace id and a span id."""

# In the order of their numbers in OTLP.
KINDS: tuple[Kind, ...] = ("UNSPECIFIED", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")
STATUSES: tuple[Status, ...] = ("UNSET", "OK", "ERROR")

IS_REMOTE = 0x200
"""The flag of a span whose parent, or of a link whose target, is in another process."""

NO_ATTRIBUTES: Attributes = MappingProxyType({})


@frozen(cache_hash=True)
class Emitter:
    """The resource and the instrumentation scope of a span. `scope` is empty where a format leaves it out."""

    scope: str = ""
    scope_version: str = ""
    resource: Attributes = field(default=NO_ATTRIBUTES, hash=False)
    scope_attributes: Attributes = field(default=NO_ATTRIBUTES, hash=False)
    scope_schema_url: str = ""
    resource_schema_url: str = ""
    _resource_text: str = field(init=False, repr=False)

    @_resource_text.default
    def _hashable_resource(self) -> str:
        return repr(sorted(self.resource.items(), key=lambda item: item[0]))

    @property
    def service(self) -> str:
        """The resource's `service.name`, or an empty string."""
        return str(self.resource.get("service.name", ""))


@frozen
class Event:
    """Something that happened during a span, at a time in nanoseconds since the epoch."""

    name: str
    time_ns: int
    attributes: Attributes = NO_ATTRIBUTES


# Links and spans are not frozen, because files hold millions and frozen classes are slower to make.
@define(weakref_slot=False)
class Link:
    """A span's pointer to another, such as that of a handler to the send of its message."""

    trace_id: str
    span_id: str
    attributes: Attributes = NO_ATTRIBUTES
    flags: int = 0
    trace_state: str = ""

    @property
    def key(self) -> SpanKey:
        """The `Span.key` of the span that it points at."""
        return self.trace_id, self.span_id


@define(weakref_slot=False)
class Span:
    """One finished span. Ids are lower-case hex, and times are nanoseconds since the epoch."""

    trace_id: str
    span_id: str
    parent_id: str | None
    start_ns: int
    end_ns: int
    links: tuple[Link, ...] = ()
    emitter: Emitter = Emitter()
    name: str = ""
    attributes: Attributes = NO_ATTRIBUTES
    kind: Kind = "INTERNAL"
    events: tuple[Event, ...] = ()
    status: Status = "UNSET"
    status_message: str = ""
    flags: int = 0
    trace_state: str = ""
    dropped: tuple[int, int, int] = (0, 0, 0)
    """How many attributes, events and links the SDK left out."""

    @property
    def key(self) -> SpanKey:
        """Its trace id and span id, which together identify it."""
        return self.trace_id, self.span_id

    @property
    def parent_key(self) -> SpanKey | None:
        """Its parent's `key`, or None for a root."""
        return (self.trace_id, self.parent_id) if self.parent_id else None
