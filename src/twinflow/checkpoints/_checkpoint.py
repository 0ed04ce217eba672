"""One saved session."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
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

ENVELOPE = "twinflow.checkpoint"
"""The key of `metadata` under which a checkpoint in upstream's shape holds ours."""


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


@attrs.define(init=False)
class WorkflowCheckpoint:
    """A session between two supersteps. A store of your own keeps `to_dict()` and gives back `from_dict()`."""

    workflow_name: str
    graph_signature_hash: str
    checkpoint_id: str
    previous_checkpoint_id: str | None
    timestamp: str
    iteration_count: int
    metadata: dict[str, Any]
    version: str
    session_id: str
    answers: tuple[str, ...]
    """The requests that this checkpoint is the first to show as answered or cancelled, as "<asked_at>:<id>"."""
    replay: bool
    """Whether `answers` may repeat earlier ones, because the caller asked for that."""
    session: dict[str, Json] = attrs.field(repr=False)
    """The whole session, encoded."""
    update: SessionUpdate | None = attrs.field(repr=False, eq=False)
    """What a `SessionStorage` must do along with saving it. It is no part of the stored checkpoint."""
    allowed_types: tuple[object, ...] = attrs.field(init=False, repr=False, eq=False)
    """Those of the store that it was loaded from, for `state`, `messages` and `pending_request_info_events`."""

    def __init__(
        self,
        workflow_name: str,
        graph_signature_hash: str,
        checkpoint_id: str | None = None,
        previous_checkpoint_id: str | None = None,
        timestamp: str | None = None,
        messages: Mapping[str, Iterable[Any]] | None = None,
        state: Mapping[str, Any] | None = None,
        pending_request_info_events: Mapping[str, Any] | None = None,
        iteration_count: int = 0,
        metadata: dict[str, Any] | None = None,
        version: str = _document.VERSION,
        *,
        session_id: str = "",
        answers: tuple[str, ...] = (),
        replay: bool = False,
        session: dict[str, Json] | None = None,
        update: SessionUpdate | None = None,
    ) -> None:
        """One that is given `messages`, `state` or requests serves to test a store, and cannot be resumed."""
        self.workflow_name, self.graph_signature_hash = workflow_name, graph_signature_hash
        self.checkpoint_id = str(uuid.uuid4()) if checkpoint_id is None else checkpoint_id
        self.previous_checkpoint_id = previous_checkpoint_id
        self.timestamp = datetime.now(UTC).isoformat(timespec="microseconds") if timestamp is None else timestamp
        self.iteration_count, self.version = iteration_count, version
        self.metadata = {} if metadata is None else metadata
        self.session_id, self.answers, self.replay, self.update = session_id, answers, replay, update
        self.session, self.allowed_types = {} if session is None else session, ()
        if state or messages or pending_request_info_events:
            self.session = _by_hand(state or {}, messages or {}, pending_request_info_events or {})

    def to_dict(self) -> dict[str, Json]:
        """JSON data with a checksum, which covers the order of keys too."""
        document: dict[str, Json] = orjson.loads(_document.seal(fields_of(self)))
        return document

    @classmethod
    def from_dict(cls, data: Mapping[str, Json]) -> Self:
        """Check and read what `to_dict` returned."""
        if isinstance(data, Mapping) and "format" not in data and ENVELOPE in (data.get("metadata") or ()):
            data = _document.parse(data["metadata"][ENVELOPE].encode(), "The checkpoint")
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
        codec = Codec([*declared_in_process(), *self.allowed_types])
        return {key: codec.decode(value, f"state[{key!r}]") for key, value in self.session.get("state", {}).items()}

    @property
    def messages(self) -> dict[str, list[StoredMessage]]:
        """A copy of the queued messages, by sender."""
        codec = Codec([*declared_in_process(), *self.allowed_types])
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
        codec = Codec([*declared_in_process(), *self.allowed_types])
        pending = {}
        for key, stored in self.session.get("requests", {}).items():
            data = codec.decode(stored["data"], f"request {key!r}")
            response_type = codec.decode_type(stored["response_type"])
            pending[key] = StoredRequest(key, stored["executor_id"], data, type(data), response_type)
        return pending


def _by_hand(state: Mapping[str, Any], messages: Mapping[str, Iterable[Any]], requests: Mapping[str, Any]) -> Json:
    codec = Codec(declared_in_process())
    return {
        "by_hand": True,
        "state": {key: codec.encode(value, f"state[{key!r}]") for key, value in state.items()},
        "held": [
            {"value": codec.encode(message.data, "a message"), "source": source, "target": message.target_id}
            for source, sent in messages.items()
            for message in sent
        ],
        "requests": {
            key: {
                "executor_id": request.source_executor_id,
                "data": codec.encode(request.data, f"request {key!r}"),
                "response_type": codec.encode_type(request.response_type),
                "asked_at": 0.0,
            }
            for key, request in requests.items()
        },
    }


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
