"""The exception in a row of Application Insights. Its `outerMessage` may be a log's line, or a wrapper's message."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from twinflow.traces._facts._type_names import bare
from twinflow.traces._facts._vocabulary import with_unknown
from twinflow.traces._spans._span import Attributes

_WRAPPERS = ("TargetInvocationException", "AggregateException")
_NO_STACK = "None"
_LAST_FRAME = re.compile(r'.*^  File "[^\n]*\n(?: [^\n]*\n)*', re.DOTALL | re.MULTILINE)


def with_exception(attributes: Attributes, row: Mapping[str, Any]) -> Attributes:
    """The row's properties, and its exception under OpenTelemetry's names."""
    details, logger = _details(row.get("details")), attributes.get("logger_name")
    outer = details[0] if details else {}
    name = row.get("exception") or row.get("type") or outer.get("type") or outer.get("typeName")
    text = row.get("exception_message") or outer.get("message")
    stack = str(outer.get("rawStack") or outer.get("stack") or _NO_STACK)
    told = {"exception.stacktrace": None if stack == _NO_STACK else stack}
    if logger and (own := _message_in(stack, str(name))) is not None:  # Python's exporter prefers the log's line.
        told["log.message"], text = None if logger == "twinflow" else text, own
    elif logger == "twinflow" or text == "Exception":  # That word stands in for an empty message.
        text = None
    elif logger and not details:
        attributes = with_unknown(attributes, "exception.stacktrace")
    inner = [(each.get("type") or each.get("typeName"), each.get("message")) for each in details[1:]]
    inner = inner or [(row.get("innermost"), row.get("innermost_message"))]
    for cause, said in inner:
        if cause and bare(str(name)) in _WRAPPERS:
            name, text = cause, said
        elif said and str(said) not in str(text) and not logger:
            text = f"{text} ---> {cause}: {said}" if text else said
    told |= {"exception.type": name, "exception.message": text}
    return {**attributes, **{key: str(value) for key, value in told.items() if value}}


def _details(written: Any) -> list[dict[str, Any]]:
    """The exception and those inside it, outermost first. A cell that was cut gives none."""
    if isinstance(written, str):
        with suppress(orjson.JSONDecodeError):
            written = orjson.loads(written)
    return [each for each in written if isinstance(each, dict)] if isinstance(written, list) else []


def _message_in(stack: str, name: str) -> str | None:
    """What follows the exception's type at the end of a Python traceback, or None if that is not how it ends."""
    frames = _LAST_FRAME.match(stack)
    written, _, text = stack[frames.end() if frames else 0 :].rstrip().partition(": ")
    return text if bare(written) == bare(name) else None
