"""Sessions and runs as JSON data, and that data as lines for a terminal."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from enum import Enum
from itertools import groupby
from math import isfinite
from typing import TYPE_CHECKING, Any

import attrs
from rich.cells import cell_len

from twinflow.checkpoints import SessionRecord
from twinflow.cli._terminal import safe, without_passwords

if TYPE_CHECKING:
    from twinflow.cli._sessions.apis import Ran

Data = dict[str, Any]


def record_data(record: SessionRecord) -> Data:
    return {
        "workflow": record.workflow_name,
        "id": record.id,
        "status": record.status,
        "updated_at": _time(record.updated_at.timestamp()),
        "due_at": _time(record.due_at),
        "request_ids": list(record.request_ids),
        "checkpoint_id": record.checkpoint_id,
        "error": record.error and without_passwords(record.error),
    }


def request_data(stored: Data) -> Data:
    """`stored` is a request as the checkpoint format has it."""
    return {
        "id": stored["id"],
        "executor_id": stored["executor_id"],
        "data": _untagged(stored["data"]),
        "response_type": _type_name(stored["response_type"]),
        "asked_at": _time(stored["asked_at"]),
        "deadline": _time(stored.get("deadline")),
        **({"default": _untagged(stored["default"][0])} if stored.get("default") else {}),
    }


def run_data(ran: "Ran") -> Data:
    error = None if ran.error is None else without_passwords(f"{type(ran.error).__name__}: {ran.error}")
    return {"id": ran.id, "outcome": ran.outcome, "outputs": _plain(ran.outputs), "error": error}


def table_lines(records: list[Data]) -> Iterator[str]:
    rows = [["WORKFLOW", "SESSION", "STATUS", "UPDATED", "DUE", "REQUESTS"]]
    for each in records:
        requests = ", ".join(each["request_ids"][:3]) + ", ..." * (len(each["request_ids"]) > 3)
        cells = each["workflow"], each["id"], each["status"], each["updated_at"], each["due_at"], requests
        rows.append([safe(cell or "-") for cell in cells])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()


def session_lines(session: Data) -> Iterator[str]:
    yield f"Session {session['id']} of {session['workflow']}: {session['status']} since {session['updated_at']}"
    if session["error"]:
        yield f"  error     {session['error']}"
    for request in session["requests"]:
        yield f"Request {request['id']}, asked by {request['executor_id']} at {request['asked_at']}"
        yield from _request_lines(request["data"], request["response_type"])
        if request["deadline"]:
            then = _json(request["default"]) if "default" in request else "cancelled"
            yield f"  deadline  {request['deadline']}, then {then}"


def _request_lines(data: Any, response_type: str) -> list[str]:
    """An agent's request is long as JSON, so this gives only what a person needs to answer it."""
    match data:
        case {"type": "function_approval_request", "function_call": {"name": name, "arguments": arguments}}:
            return [f"  tool      {name} {_arguments(arguments)}", "  takes     true or false"]
        case {"agent_response": {"messages": [*_, {"contents": contents}]}, **rest} if not rest:
            return [f"  said      {_json(''.join(each.get('text') or '' for each in contents))}", "  takes     text"]
    return [f"  data      {_json(data)}", f"  takes     {response_type}"]


def run_lines(runs: Iterable[Data]) -> Iterator[str]:
    for run in runs:
        yield f"Session {run['id']}: {run['outcome']}"
        yield from _output_lines(run["outputs"])
        if run["error"]:
            yield f"  error     {run['error']}"


def _output_lines(outputs: list[Any]) -> Iterator[str]:
    """A reply that was streamed comes as many outputs, and is shown as one."""
    for speaker, group in groupby(outputs, _streamer):
        own = list(group)
        for output in [{**own[0], "contents": [part for each in own for part in each["contents"]]}] if speaker else own:
            messages = _messages(output)
            lines = [line for message in messages for line in _said(message)] if messages else [_json(output)]
            yield from (f"  output    {line}" for line in lines)


def _streamer(output: Any) -> tuple[Any, ...] | None:
    match output:
        case {"type": "agent_response_update", "contents": list()}:
            return output.get("author_name"), output.get("role"), output.get("message_id")
    return None


def _messages(output: Any) -> list[Data]:
    """Those of an agent's reply or a conversation. Any other output has none."""
    match output:
        case {"type": "message" | "agent_response_update", "contents": list(parts)}:
            return [output] if all(isinstance(part, dict) and "type" in part for part in parts) else []
        case {"type": "agent_response", "messages": inner} | {"agent_response": inner, "full_conversation": _}:
            return _messages(inner)
        case list() if all(found := list(map(_messages, output))):
            return [message for messages in found for message in messages]
    return []


def _said(message: Data) -> Iterator[str]:
    speaker = message.get("author_name") or message.get("role") or "agent"
    for kind, parts in groupby(message["contents"], lambda part: part["type"]):
        if kind == "text":
            yield f"{speaker}: {_json(''.join(str(part.get('text') or '') for part in parts))}"
        elif kind != "usage":
            yield from (f"{speaker}: [{_deed(part)}]" for part in parts)


def _deed(part: Data) -> str:
    match part:
        case {"type": "function_call", "name": name}:
            return f"calls {name} {_arguments(part.get('arguments') or {})}"
        case {"type": "function_approval_request", "function_call": {"name": name}}:
            return f"asks to call {name}"
        case {"type": "function_result"}:
            return f"a tool gave {_json(part.get('result'))}"
    return str(part["type"])


def _arguments(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else _json(arguments)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _untagged(value: Any) -> Any:
    """An encoded value without the names of its classes, or the envelope that a .NET port puts around it."""
    match value:
        case {"$type": _, "value": {"PortInfo": _, "RequestId": _, "Data": inner}}:
            return _untagged(inner)
        case {"$type": _, "value": inner}:
            return _untagged(inner)
        case dict():
            return {key: _untagged(item) for key, item in value.items()}
        case list():
            return list(map(_untagged, value))
    return value


def _type_name(encoded: Any) -> str:
    match encoded:
        case {"union": members}:
            return " | ".join(map(_type_name, members))
        case {"literal": values}:
            return " | ".join(_json(_untagged(value)) for value in values)
        case {"generic": origin, "args": arguments}:
            return f"{_type_name(origin)}[{', '.join(map(_type_name, arguments))}]"
    return "None" if encoded == "NoneType" else str(encoded)


def _plain(value: Any, above: tuple[int, ...] = ()) -> Any:
    """An output as JSON data. It has been handed over already, so no value may fail to be shown."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and isfinite(value)):
        return value
    if id(value) in above:
        return "..."
    above = (*above, id(value))
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, above) for item in value]
    if dataclasses.is_dataclass(type(value)):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    elif attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)
    elif hasattr(type(value), "model_fields"):
        value = dict(value)
    elif hasattr(type(value), "to_dict"):
        value = value.to_dict()
    return {str(key): _plain(item, above) for key, item in value.items()} if isinstance(value, Mapping) else str(value)
