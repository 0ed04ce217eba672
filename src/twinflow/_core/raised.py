"""Users' exceptions between processes, so that the caller's `except` clauses catch as they do locally."""

import sys
import traceback
from contextlib import suppress
from functools import reduce
from typing import Any

from twinflow._core.errors import WorkflowException
from twinflow._core.responses import RecordedResponse, describe_response
from twinflow._core.wire import Codec, Json, dump_error, load_error

_MAX_TEXT = 32_768


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in another process. Its text is the traceback there."""


def describe_error(error: Exception, codec: Codec) -> Json:
    """`dump_error`, with the traceback and whichever of its arguments and attributes can be encoded."""
    parts = {}
    for name, value in {"args": error.args, **vars(error)}.items():
        with suppress(WorkflowException):
            if len(str(encoded := codec.encode(value, name))) <= _MAX_TEXT:
                parts[name] = encoded
    data = dump_error(error)
    if "response" not in parts and (response := describe_response(vars(error).get("response"), _MAX_TEXT)):
        data["response"] = response
    stack = "".join(traceback.format_exception(error))
    return {
        **data,
        "message": _as_unicode(data["message"][:_MAX_TEXT]),
        "traceback": _as_unicode(stack[-_MAX_TEXT:]),
        "parts": parts,
    }


def _as_unicode(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def revive_error(data: Json, codec: Codec | None = None) -> Exception:
    """An instance of the same class if this process has loaded it, or else a stand-in with its name."""
    error = _instance(data, codec)
    if error is None:
        error = load_error(data)
    if "traceback" in data:
        error.__cause__ = RemoteTraceback(f"\n{data['traceback']}")
    return error


def _instance(data: Json, codec: Codec | None) -> Exception | None:
    # Nothing is imported and no `__init__` runs, since its parameters need not be the exception's arguments.
    with suppress(Exception):
        cls: Any = reduce(getattr, data["name"].split("."), sys.modules[data["module"]])
        if issubclass(cls, Exception):
            error: Exception = cls.__new__(cls)
            error.args = (data["message"],)
            if "response" in data:
                vars(error)["response"] = RecordedResponse(data["response"])
            if codec is not None:
                for name, part in data.get("parts", {}).items():
                    object.__setattr__(error, name, codec.decode(part, name))
            if str(error) != data["message"]:
                error.args = (data["message"],)
            if str(error) == data["message"]:
                return error
    return None
