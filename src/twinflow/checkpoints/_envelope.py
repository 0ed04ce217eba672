"""A checkpoint in upstream's shape, for a store that may have been written for upstream.

Such a store keeps only the fields that upstream's checkpoints have, and gives back upstream's class. So the whole of
ours travels as one text in `metadata`, which also keeps it safe from a database that reorders keys.
"""

import dataclasses
from typing import Any, ClassVar

import attrs

from . import _document
from ._checkpoint import ENVELOPE, WorkflowCheckpoint, fields_of, from_bytes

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


def enveloped(checkpoint: WorkflowCheckpoint) -> WorkflowCheckpoint:
    fields = fields_of(checkpoint)
    fields["metadata"] = checkpoint.metadata | {ENVELOPE: _document.seal(fields).decode()}
    return _Enveloped(**fields)


def opened(stored: Any) -> WorkflowCheckpoint | None:
    """What a store gave back, as our class. None if it is one that upstream wrote."""
    text = stored.metadata.get(ENVELOPE)
    if not isinstance(text, str):
        return stored if isinstance(stored, WorkflowCheckpoint) else None
    checkpoint = from_bytes(text.encode(), f"Checkpoint {stored.checkpoint_id!r}")
    return attrs.evolve(checkpoint, checkpoint_id=stored.checkpoint_id)  # A store may give ids of its own.
