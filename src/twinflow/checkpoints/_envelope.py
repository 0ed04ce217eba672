"""A checkpoint in upstream's shape, for a store that may have been written for upstream.

Such a store keeps only the fields that upstream's checkpoints have, and gives back upstream's class. So the whole of
ours travels as one text in `metadata`, which also keeps it safe from a database that reorders keys.
"""

import dataclasses
import sys
from contextlib import suppress
from typing import Any, ClassVar

import attrs

from twinflow._core.errors import WorkflowException

from . import _document
from ._checkpoint import ENVELOPE, WorkflowCheckpoint, fields_of, from_bytes
from ._codec import Codec

_UPSTREAM = "agent_framework"
_SHARED = ("workflow_name", "graph_signature_hash", "checkpoint_id", "previous_checkpoint_id", "timestamp")
_FIELDS = (*_SHARED, "iteration_count", "metadata")


class _Enveloped(WorkflowCheckpoint):
    __slots__ = ()
    # Some stores call `dataclasses.asdict` in place of `to_dict`.
    __dataclass_fields__: ClassVar[dict[str, Any]] = {
        field.name: field for field in dataclasses.fields(dataclasses.make_dataclass("Fields", _FIELDS))
    }

    def to_dict(self) -> dict[str, Any]:
        empty: dict[str, Any] = {"messages": {}, "state": {}, "pending_request_info_events": {}}
        return {name: getattr(self, name) for name in _FIELDS} | empty | {"version": "1.0"}


class _WithRequests(_Enveloped):
    """For upstream's own stores, whose readers look at the pending requests, as AG-UI does to check an answer."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        events = {key: _request_event(key, stored) for key, stored in self.session.get("requests", {}).items()}
        return super().to_dict() | {"pending_request_info_events": events}


def _request_event(request_id: str, stored: dict[str, Any]) -> Any:
    """Such a store refuses a class that it was not told of, so this has only JSON and upstream's `Content`."""
    upstream, data, response_type = sys.modules[_UPSTREAM], stored["data"], object
    with suppress(WorkflowException):
        if isinstance(content := Codec([upstream.Content]).decode(data, "a request"), upstream.Content):
            data, response_type = upstream.Content.from_dict(content.to_dict()), upstream.Content
    return upstream.WorkflowEvent.request_info(request_id, stored["executor_id"], data, response_type)


def enveloped(checkpoint: WorkflowCheckpoint, store: object) -> WorkflowCheckpoint:
    fields = fields_of(checkpoint)
    fields["metadata"] = checkpoint.metadata | {ENVELOPE: _document.seal(fields).decode()}
    is_upstreams = _UPSTREAM in sys.modules and any(cls.__module__.startswith(_UPSTREAM) for cls in type(store).__mro__)
    return (_WithRequests if is_upstreams else _Enveloped)(**fields)


def opened(stored: Any) -> WorkflowCheckpoint | None:
    """What a store gave back, as our class. None if it is one that upstream wrote."""
    text = stored.metadata.get(ENVELOPE)
    if not isinstance(text, str):
        return stored if isinstance(stored, WorkflowCheckpoint) else None
    checkpoint = from_bytes(text.encode(), f"Checkpoint {stored.checkpoint_id!r}")
    return attrs.evolve(checkpoint, checkpoint_id=stored.checkpoint_id)  # A store may give ids of its own.
