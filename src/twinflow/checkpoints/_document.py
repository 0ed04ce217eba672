"""The stored form of a checkpoint: versioned JSON with a checksum. See docs/checkpoint-format.md."""

import codecs
import hashlib
from collections.abc import Mapping
from types import NoneType
from typing import Any

import orjson

from twinflow._core.errors import WorkflowCheckpointException

from ._codec import Codec
from ._errors import CheckpointEncodingError, DamagedCheckpointError

FORMAT = "twinflow-checkpoint"
VERSION = "2.0"
READABLE_VERSIONS = ("1.0", VERSION)

FIELDS: dict[str, tuple[type, ...]] = {
    "version": (str,),
    "checkpoint_id": (str,),
    "previous_checkpoint_id": (str, NoneType),
    "workflow_name": (str,),
    "graph_signature_hash": (str,),
    "session_id": (str,),
    "timestamp": (str,),
    "iteration_count": (int,),
    "answers": (list, tuple),
    "replay": (bool,),
    "metadata": (dict,),
    "session": (dict,),
}

_REGISTERED_TYPES = Codec()
# orjson would write these in a way that does not come back as it was.
_ONLY_JSON = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


class ForeignDocumentError(WorkflowCheckpointException):
    """Sound JSON that twinflow did not write."""


def checked(fields: dict[str, Any]) -> dict[str, Any]:
    if fault := _fault_in(fields):
        raise _unfit(fields, fault)
    return fields


def seal(fields: dict[str, Any], *, indent: bool = False) -> bytes:
    document = {"format": FORMAT, **fields, "metadata": _REGISTERED_TYPES.encode(fields["metadata"], "metadata")}
    try:
        document["checksum"] = _checksum(document)
    except orjson.JSONEncodeError as error:
        raise _unfit(fields, f"it cannot be written as JSON ({error})") from error
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE if indent else None)


def parse(body: bytes, subject: str) -> Any:
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise damaged(subject, f"it is cut short, or is not JSON in UTF-8 ({error})") from None


def unseal(data: object, subject: str) -> dict[str, Any]:
    """The fields of a document that has passed every check."""
    if not isinstance(data, Mapping) or (data.get("format") != FORMAT and "session" not in data):
        hint = ""
        if isinstance(data, Mapping) and "pending_request_info_events" in data:
            hint = " Agent Framework wrote it, with pickles, so only Agent Framework can finish that run."
        raise ForeignDocumentError(f"{subject} is not in twinflow's format.{hint}")
    version = data.get("version")
    if isinstance(version, str) and version not in READABLE_VERSIONS:
        raise WorkflowCheckpointException(
            f"{subject} has format version {version!r:.40}, and this twinflow reads up to {VERSION!r}. "
            "Upgrade twinflow to read a newer format."
        )
    document = {key: value for key, value in data.items() if key != "checksum"}
    try:
        intact = data.get("checksum") == _checksum(document)
    except orjson.JSONEncodeError:
        intact = False
    if not intact:
        raise damaged(subject, "its checksum does not match, so its values or the order of its keys have changed")
    if absent := FIELDS.keys() - document.keys():
        raise damaged(subject, f"it has no {min(absent)}")
    fields = {name: document[name] for name in FIELDS}
    if fault := _fault_in(fields):
        raise damaged(subject, fault)
    metadata = _REGISTERED_TYPES.decode(fields["metadata"], "metadata")
    return {**fields, "answers": tuple(fields["answers"]), "metadata": metadata}


def damaged(subject: str, reason: str) -> DamagedCheckpointError:
    return DamagedCheckpointError(
        f"{subject} is damaged: {reason}. Restore it from a backup, or delete it from the store to fall back "
        "on the checkpoint before it."
    )


def dump(data: Any) -> bytes:
    """The one spelling that checksums are taken of."""
    return orjson.dumps(data, option=_ONLY_JSON)


def _unfit(fields: dict[str, Any], fault: str) -> CheckpointEncodingError:
    return CheckpointEncodingError(f"Cannot save checkpoint {fields['checkpoint_id']!r}: {fault}.")


def _checksum(document: dict[str, Any]) -> str:
    return "sha256:" + hashlib.sha256(dump(document)).hexdigest()


def _fault_in(fields: dict[str, Any]) -> str | None:
    for name, types in FIELDS.items():
        if not isinstance(fields[name], types):
            return f"its {name} must be a {types[0].__name__}, not {type(fields[name]).__name__}"
    if fields["version"] not in READABLE_VERSIONS:
        return f"its version must be {VERSION!r}"
    if not fields["checkpoint_id"]:
        return "its checkpoint_id is empty"
    if not all(isinstance(key, str) for key in fields["answers"]):
        return "its answers must be strings"
    requests = fields["session"].get("requests", {})
    if not isinstance(requests, dict) or not all(type(r) is dict and "asked_at" in r for r in requests.values()):
        return "its session's requests are malformed"
    return None
