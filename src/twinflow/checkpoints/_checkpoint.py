"""One saved session."""

import uuid
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, Self

import attrs
import orjson

from twinflow._core.dispatch import declared_in_process
from twinflow._core.errors import WorkflowCheckpointException

from . import _document
from ._codec import Codec, Json
from ._large_values import references
from ._leases import SessionUpdate


def answer_key(request_id: str, asked_at: float) -> str:
    """An entry of a checkpoint's `answers`. The time tells apart two askings that use one request id."""
    return f"{asked_at!r}:{request_id}"


@attrs.frozen
class StoredMessage:
    """A message that was on its way when the checkpoint was taken."""

    data: Any
    source_id: str
    """Empty for an input or an answer."""
    target_id: str | None


@attrs.frozen
class StoredRequest:
    """A request that was waiting for an answer when the checkpoint was taken."""

    request_id: str
    source_executor_id: str
    data: Any
    request_type: type
    response_type: Any
    type: Literal["request_info"] = "request_info"


@attrs.define
class WorkflowCheckpoint:
    """A session between two supersteps. A store of your own keeps `to_dict()` and gives back `from_dict()`."""

    workflow_name: str
    graph_signature_hash: str
    checkpoint_id: str = attrs.Factory(lambda: str(uuid.uuid4()))
    previous_checkpoint_id: str | None = None
    timestamp: str = attrs.Factory(lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    iteration_count: int = attrs.field(default=0, kw_only=True)
    metadata: dict[str, Any] = attrs.field(factory=dict, kw_only=True)
    version: str = attrs.field(default=_document.VERSION, kw_only=True)
    session_id: str = attrs.field(default="", kw_only=True)
    answers: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    """The requests that this checkpoint is the first to show as answered or cancelled, as "<asked_at>:<id>"."""
    replay: bool = attrs.field(default=False, kw_only=True)
    """Whether `answers` may repeat earlier ones, because the caller asked for that."""
    session: dict[str, Json] = attrs.field(factory=dict, kw_only=True, repr=False)
    """The whole session, encoded."""
    update: SessionUpdate | None = attrs.field(default=None, kw_only=True, repr=False, eq=False)
    """What a `SessionStorage` must do along with saving it. It is no part of the stored checkpoint."""

    def to_dict(self) -> dict[str, Json]:
        """JSON data with a checksum, which covers the order of keys too."""
        document: dict[str, Json] = orjson.loads(_document.seal(fields_of(self)))
        return document

    @classmethod
    def from_dict(cls, data: Mapping[str, Json]) -> Self:
        """Check and read what `to_dict` returned."""
        checkpoint = cls(**_document.unseal(data, "The checkpoint"))
        for name in references(checkpoint.session):
            raise WorkflowCheckpointException(
                f"Checkpoint {checkpoint.checkpoint_id!r} keeps a value in {name}. Load it with FileCheckpointStorage."
            )
        return checkpoint

    @property
    def request_ids(self) -> list[str]:
        """The ids of the pending requests. Unlike the views below, it needs none of the workflow's classes."""
        return list(self.session.get("requests", ()))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the shared state. Under the .NET API, it has one dict for each scope."""
        codec = Codec(declared_in_process())
        return {key: codec.decode(value, f"state[{key!r}]") for key, value in self.session.get("state", {}).items()}

    @property
    def messages(self) -> dict[str, list[StoredMessage]]:
        """A copy of the queued messages, by sender."""
        codec = Codec(declared_in_process())
        by_sender: dict[str, list[StoredMessage]] = {}
        for receiver, box in [(None, self.session.get("held", [])), *self.session.get("inboxes", {}).items()]:
            for stored in _single_messages(box):
                data = codec.decode(stored["value"], "a message")
                message = StoredMessage(data, stored.get("source", ""), receiver or stored.get("target"))
                by_sender.setdefault(message.source_id, []).append(message)
        return by_sender

    @property
    def pending_request_info_events(self) -> dict[str, StoredRequest]:
        """A copy of the requests that wait for an answer, by id."""
        codec = Codec(declared_in_process())
        pending = {}
        for key, stored in self.session.get("requests", {}).items():
            data = codec.decode(stored["data"], f"request {key!r}")
            response_type = codec.decode_type(stored["response_type"])
            pending[key] = StoredRequest(key, stored["executor_id"], data, type(data), response_type)
        return pending


def _single_messages(box: list[Json]) -> Iterator[Json]:
    for message in box:
        yield from message.get("parts", [message])


def fields_of(checkpoint: WorkflowCheckpoint) -> dict[str, Any]:
    """Raises if they are not fit to be saved."""
    return _document.checked({name: getattr(checkpoint, name) for name in _document.FIELDS})


def from_bytes(body: bytes, subject: str) -> WorkflowCheckpoint:
    """`subject` begins an error message, as in "The checkpoint in a.json"."""
    return WorkflowCheckpoint(**_document.unseal(_document.parse(body, subject), subject))


def oldest_first(checkpoints: list[WorkflowCheckpoint]) -> list[WorkflowCheckpoint]:
    """For checkpoints whose order of saving is not known: by time, but never ahead of the previous checkpoint."""
    unplaced = {checkpoint.checkpoint_id: checkpoint for checkpoint in checkpoints}
    ordered: list[WorkflowCheckpoint] = []
    for checkpoint in sorted(checkpoints, key=lambda checkpoint: checkpoint.timestamp):
        ancestry, key = [], checkpoint.checkpoint_id
        while key in unplaced:
            ancestry.append(unplaced.pop(key))
            key = ancestry[-1].previous_checkpoint_id or ""
        ordered.extend(reversed(ancestry))
    return ordered
