"""The HTTP response that an exception carries, for a handler that looks at it after a restart."""

import json
from contextlib import suppress
from typing import Any

from twinflow._core.wire import Json

_CREDENTIALS = ("cookie", "authorization", "token", "key", "secret")


class RecordedResponse:
    """Has what `requests`, `httpx` and their like agree on. It lacks the request, which holds credentials."""

    def __init__(self, described: Json) -> None:
        from email.message import Message  # It is slow to import, and seldom needed.

        self.status_code: int = described["status_code"]
        self.text: str = described["text"]
        self.content = self.text.encode()
        self.headers = Message()  # Its names ignore case.
        for name, value in described["headers"].items():
            self.headers[name] = value

    def json(self) -> Any:
        return json.loads(self.text)


def describe_response(response: Any, max_text: int) -> Json | None:
    """None if it is no HTTP response."""
    if not isinstance(status := getattr(response, "status_code", None), int):
        return None
    described: Json = {"status_code": int(status), "headers": {}, "text": ""}
    with suppress(Exception):  # A streamed response has no text until it is read.
        headers = ((str(name).lower(), str(value)) for name, value in response.headers.items())
        described["headers"] = {name: value for name, value in headers if not name.endswith(_CREDENTIALS)}
        described["text"] = response.text[:max_text].encode(errors="replace").decode()
    return described
