"""Finds the queries in a dashboard or a file of rules, each with its name and its place."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from attrs import frozen

_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
# Azure's templates allow comments, and editors a comma after the last item.
_JSON_COMMENT = re.compile(rf"({_JSON_STRING.pattern}?)|//.*|/\*(?s:.*?)(?:\*/|\Z)|^```.*", re.MULTILINE)
_LAST_COMMA = re.compile(rf"({_JSON_STRING.pattern}?)|,(?=\s*[]}}])")
_JSON_CHARACTER = re.compile(r"\\u[dD][89abAB]..\\u....|\\u....|\\.|.", re.DOTALL)
# These hold what a panel shows, such as the names of its columns, and nothing that is sent to the back end.
_NOT_QUERIES = re.compile(
    "fieldConfig|options|transformations|title|description|legendFormat|alias|links|tags|datasource|current|"
    "definition|label|displayName|summary|content_?[tT]ext|json"
)
_TITLES = ("title", "displayName", "alert", "name")
_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'[^'\n]*')|(?<!\S)(?://|#(?!\w)|-- ).*""")
# A blank line ends a query, unless a statement goes on. So does the next rule of a YAML list.
_BREAK = re.compile(r"(?<![;\s])[ \t\r]*\n(?:[ \t\r]*\n)+(?![\s]*\|)|\n(?=[ \t]*- (?:alert|record|uid|title|name):)")
_HEADING = re.compile(
    r"""\A\s*(?://|#)[ \t]*(\S.{0,59}?)\s*$|^[ \t-]*(?:alert|record|title):[ \t]*["']?([^"'#\r\n]*[^"'#\s])""",
    re.MULTILINE,
)


@frozen
class Query:
    """Comments are blanked out of `text`. `place` gives the position in the file of a position in `text`."""

    text: str
    name: str | None
    place: Callable[[int], int]


def queries_in(text: str) -> Iterator[Query]:
    strict = _blanked(_LAST_COMMA, _blanked(_JSON_COMMENT, text))
    try:
        document = json.loads(strict, object_pairs_hook=tuple)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, tuple | list):
        yield from _Dashboard(strict).queries(document, None)
        return
    start = 0
    for end, following in [*(found.span() for found in _BREAK.finditer(text)), (len(text), 0)]:
        heading = _HEADING.search(text[start:end])
        yield Query(_without_comments(text[start:end]), heading and (heading[1] or heading[2]), start.__add__)
        start = following


def _without_comments(text: str) -> str:
    return _blanked(_COMMENT, text)


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """With spaces for each match, so that places stay the same. The first group is a string, which is kept."""
    return pattern.sub(lambda found: found[1] or " " * len(found[0]), text)


class _Dashboard:
    """Walks the document, in which an object is a tuple of pairs, in step with the string literals of its text."""

    def __init__(self, text: str) -> None:
        self._literals = _JSON_STRING.finditer(text)
        self._row: str | None = None

    def queries(self, value: Any, name: str | None) -> Iterator[Query]:
        if isinstance(value, str):
            yield from _of_string(value, next(self._literals), name)
        elif isinstance(value, list):
            for item in value:
                yield from self.queries(item, name)
        elif isinstance(value, tuple):
            name = self._name(dict(value)) or name
            for key, item in value:
                next(self._literals)
                if key == "targets" and isinstance(item, list):
                    yield from (self._target(target, name, is_alone=len(item) == 1) for target in item)
                elif _NOT_QUERIES.fullmatch(key):
                    self._strings(item)
                else:
                    yield from self.queries(item, name)

    def _name(self, fields: dict[str, Any]) -> str | None:
        title = next((fields[key] for key in _TITLES if fields.get(key) and isinstance(fields[key], str)), None)
        if fields.get("type") == "row":
            self._row = title
        if title is None and "targets" in fields and "id" in fields:
            return f"panel {fields['id']}" + (f" under {self._row}" if self._row else "")
        return title

    def _target(self, target: Any, name: str | None, *, is_alone: bool) -> Query:
        """All of a target is one query, since an editor's filters keep names and values in strings of their own."""
        strings = self._strings(target)
        reference = dict(target).get("refId") if isinstance(target, tuple) and not is_alone else None
        # A filter's lone name or value stands for one in quotes.
        texts = [
            f'"{text}"' if re.fullmatch(r"[\w. ]+", text) else f" {_without_comments(text)} " for text, _ in strings
        ]

        def place(position: int) -> int:
            for text, (_, literal) in zip(texts, strings, strict=True):
                if position <= len(text):
                    return _place_in(literal, position - 1)
                position -= len(text) + 1
            return 0

        return Query("\n".join(texts), f"{name}: {reference}" if name and reference else name, place)

    def _strings(self, value: Any) -> list[tuple[str, re.Match[str]]]:
        if isinstance(value, str):
            return [(value, next(self._literals))]
        found = []
        for item in value if isinstance(value, list | tuple) else ():
            if isinstance(value, tuple):
                next(self._literals)
                strings = self._strings(item[1])
                found += [] if _NOT_QUERIES.fullmatch(item[0]) else strings
            else:
                found += self._strings(item)
        return found


def _of_string(text: str, literal: re.Match[str], name: str | None) -> Iterator[Query]:
    if not re.match(r'\{\s*"', text):
        yield Query(_without_comments(text), name, lambda position: _place_in(literal, position))
        return
    for inner in queries_in(text):  # An Azure workbook in a template is JSON inside a string.
        yield Query(inner.text, inner.name or name, lambda at, inner=inner: _place_in(literal, inner.place(at)))  # type: ignore[misc]


def _place_in(literal: re.Match[str], position: int) -> int:
    """Where in the file a character of a JSON string is, given that an escape takes several."""
    for number, character in enumerate(_JSON_CHARACTER.finditer(literal[0], 1)):
        if number == position:
            return literal.start() + character.start()
    return literal.start()
