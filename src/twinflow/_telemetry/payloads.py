"""Users' values and exception texts, made fit to export: redacted first, then written out, then cut."""

import traceback
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from typing import Any, TypeVar

from twinflow._core.copying import duplicate
from twinflow._telemetry.application_log import log_notice
from twinflow._telemetry.json_text import json_text, respell_as_dotnet
from twinflow._telemetry.plain_json import plain_json, unchecked_json
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.type_names import qualified_name_of

Written = TypeVar("Written")

WITHHELD = "[Withheld]"
CUT = "[cut]"


class Payloads:
    def __init__(self, settings: Settings) -> None:
        self._redact = settings.options.redact
        self._limit = settings.options.max_payload_length
        self._as_dotnet = settings.profile.runtime == "dotnet"
        self._latest: tuple[Any, str | None, str] = (None, "null", "null")

    def json(self, kind: str, value: Any) -> str:
        """`kind` is "input", "output" or "content"."""
        if self._redact is None:
            # A handler's output under the Python API is a list of what it sent.
            is_wrapped = type(value) is list and len(value) == 1
            text = self._plain(value[0] if is_wrapped else value)
            if text is not None and len(text) + 2 <= self._limit:
                return f"[{text}]" if is_wrapped else text
        return self._written(kind, value, self._as_json)

    def text(self, kind: str, text: str) -> str:
        """`kind` is "exception.message", "exception.stacktrace" or "log.event"."""
        return self._written(kind, text, self._as_text)

    def field(self, name: str, value: Any) -> str | float:
        """A field of a handler's log record. Numbers stay numbers."""
        return self._written(f"log.{name}", value, lambda value: value if _is_number(value) else self._as_text(value))

    def _plain(self, value: Any) -> str | None:
        """A value is written as it is sent, as its sender's output and as an input, so the latest is remembered."""
        if type(value) is int:
            return unchecked_json(value)
        latest, unchecked, latest_text = self._latest
        if value is latest and type(value) is str:
            return latest_text
        # It may have been changed in place.
        if value is latest and unchecked is not None and unchecked_json(value) == unchecked:
            return latest_text
        text = plain_json(value, self._limit, respell_as_dotnet if self._as_dotnet else None)
        if text is not None:
            self._latest = (value, unchecked_json(value) if self._as_dotnet else text, text)
        return text

    def _written(self, kind: str, value: Any, write: Callable[[Any], Written]) -> Written | str:
        if self._redact is not None:
            try:
                value = self._redact(kind, _copy_of(value))
            except Exception as error:
                _report_withholding("log" if kind.startswith("log.") else kind, type(error).__name__)
                return WITHHELD
        return write(value)

    def _as_text(self, value: Any) -> str:
        return self._capped(value) if isinstance(value, str) else self._as_json(value)

    def _as_json(self, value: Any) -> str:
        return self._capped(json_text(value, self._limit, as_dotnet=self._as_dotnet))

    def _capped(self, text: str) -> str:
        if len(text) > self._limit:
            text = text[: self._limit] + CUT
        # Protobuf refuses a lone surrogate, such as an undecodable file name holds, and the whole batch would be lost.
        return text if text.isascii() else text.encode(errors="replace").decode()


def exception_fields(error: BaseException, payloads: Payloads | None) -> dict[str, str]:
    """OpenTelemetry's attributes for an exception. Without `payloads`, its type alone."""
    fields = {"exception.type": qualified_name_of(type(error))}
    if payloads is not None:
        try:
            message = str(error)
        except Exception:
            message = f"[Unprintable: {type(error).__name__}]"
        fields["exception.message"] = payloads.text("exception.message", message)
        fields["exception.stacktrace"] = payloads.text(
            "exception.stacktrace", "".join(traceback.format_exception(error))
        )
    return fields


def _copy_of(value: Any) -> Any:
    """A callback may blank a field in place, so it never gets the workflow's own value. Raises if there is no copy."""
    copied = duplicate(value)
    return deepcopy(value) if copied is value else copied


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63)


@cache
def _report_withholding(kind: str, error_type: str) -> None:
    """Once for each cause. The error's own text may quote the value."""
    log_notice(
        "telemetry.withheld",
        f"The redact callback, or the copying of its argument, raised {error_type} for a value of the kind {kind!r}. "
        f"Such values are exported as {WITHHELD}.",
    )
