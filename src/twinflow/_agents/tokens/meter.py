"""Counts the tokens of one call of a client or an agent, and none twice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from twinflow._agents.tokens.repeats import is_repeat
from twinflow._core.usage import PAYER, Counts, Payer, summed

_TOTALS = ("input_token_count", "output_token_count")


class Meter:
    """Show it each update and the response. Within `with`, it also hears of the calls that this one makes in turn.

    Those count for themselves. A client or agent that only hands the work on, as a router does, reports their tokens
    again, so a report that is a sum of theirs is left out.

    Args:
        outer: Who pays.
        model: The model that was asked for, in case the reply names none.
        has_helpers: It is known to make calls that it does not report, as a client does to compact a history. Its
            report is then left out only if it is the very object that one of those gave.
        may_cache: It stands before another client or agent, so a reply that has been given before is left out.
    """

    def __init__(self, outer: Payer, model: object, *, has_helpers: bool = False, may_cache: bool = False) -> None:
        self._outer, self._model, self._has_helpers, self._may_cache = outer, model, has_helpers, may_cache
        self._reported: Counts = {}
        self._spent: Counts = {}
        self._inner_counts: list[Counts] = []
        self._inner_reports: list[object] = []
        self._hands_on = self._is_over = False
        self._response_id: object = None

    def __enter__(self) -> None:
        self._token = PAYER.set(self)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # Its event loop is gone, and some other task is closing it.
            PAYER.reset(self._token)

    def spend(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        if self._is_over:  # It is a worker that this call has left behind.
            return False
        self._inner_counts.append(counts)
        return self._outer.spend(model, counts, inner_id)

    def read_update(self, update: Any) -> None:
        """Tokens count as they are reported, since a stream may fail or be left before its end."""
        self._note_names(update)
        for content in getattr(update, "contents", ()):
            if getattr(content, "type", None) == "usage":
                self._take(content.usage_details, {} if content.merge_mode == "replace" else self._reported)

    def read_response(self, response: Any) -> None:
        self._note_names(response)
        details = getattr(response, "usage_details", None) or getattr(response, "usage", None)  # Embeddings have that.
        if isinstance(details, Mapping):
            self._take(details, {}, response)
        self._is_over = True

    def _note_names(self, reply: Any) -> None:
        self._response_id = getattr(reply, "response_id", None) or self._response_id
        if not self._spent:
            self._model = getattr(reply, "model", None) or self._model

    def _take(self, details: Mapping[str, Any] | None, before: Counts, response: object = None) -> None:
        if isinstance(self._outer, Meter):
            self._outer._inner_reports.append(details)
        self._reported = summed(before, counts_of(details))
        if self._may_cache and is_repeat(response, self._response_id, self._reported) and not self._spent:
            self._hands_on = True
        self._hands_on = self._hands_on or any(details is each for each in self._inner_reports)
        own = {} if self._hands_on or self._is_sum_of_inner() else self._reported
        more = summed(own, {name: -count for name, count in self._spent.items()})
        if any(more.values()):
            self._spent = own
            self._outer.spend(str(self._model or "unknown"), more)

    def _is_sum_of_inner(self) -> bool:
        if self._has_helpers or not self._inner_counts:
            return False
        return all(_is_sum(self._reported.get(n, 0), [each.get(n, 0) for each in self._inner_counts]) for n in _TOTALS)


def _is_sum(total: int, parts: list[int]) -> bool:
    """Whether some of the parts add up to the total. Bit n of `sums` says that some add up to n."""
    if total in parts or total >= sum(parts):
        return total in parts or total == sum(parts)
    sums = 1
    for part in parts:
        sums |= sums << part if 0 < part < total else 0
    return total >= 0 and bool(sums >> total & 1)


def model_of(source: object, options: object = None) -> object:
    """The model that a client, or an agent with these options, asks for."""
    tables: Iterable[Any] = options, getattr(source, "default_options", None)
    named = next((table["model"] for table in tables if isinstance(table, Mapping) and table.get("model")), None)
    return named or getattr(getattr(source, "client", None), "model", None) or getattr(source, "model", None)


def counts_of(details: Mapping[str, Any] | None) -> Counts:
    return {name: count for name, count in (details or {}).items() if type(count) is int}
