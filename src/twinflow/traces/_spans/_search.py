"""Finds text in spans. The page's `archive.js` does the same for a file, where no server is there to ask."""

import json
import re
from collections.abc import Iterable
from typing import Any

from twinflow.traces._spans._span import Attributes, Span

_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=repr, ensure_ascii=False)


class TextSearch:
    """Looks in names, ids, errors, events and the values of attributes, whatever their case."""

    def __init__(self, wanted: str) -> None:
        self.wanted = wanted.strip().lower()
        self._barren: dict[int, Attributes] = {}
        """Attributes with no match, by identity, since spans share them. Keeping each keeps its id its own."""

    def first_match(self, spans: Iterable[Span]) -> str | None:
        """The first text that holds what is wanted."""
        for span in spans:
            for text in (span.status_message, span.name, span.span_id, span.trace_id):
                if self.wanted in text.lower():
                    return text
            if found := self._in(span.attributes):
                return found
            for event in span.events:
                if found := event.name if self.wanted in event.name.lower() else self._in(event.attributes):
                    return found
        return None

    def _in(self, attributes: Attributes) -> str | None:
        if id(attributes) in self._barren:
            return None
        for value in attributes.values():
            if self.wanted in (text := _unescaped(as_text(value))).lower():
                return text
        self._barren[id(attributes)] = attributes
        return None


def _unescaped(text: str) -> str:
    """.NET writes an apostrophe, and every letter outside ASCII, as an escape."""
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), text) if "\\u" in text else text
