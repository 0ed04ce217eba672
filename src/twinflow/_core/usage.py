"""The tokens that models have reported. They were paid for, so unlike all else they outlast an attempt that fails."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from threading import RLock
from typing import Any, Protocol

Counts = Mapping[str, int]
"""By the names in upstream's `UsageDetails`, such as `input_token_count`."""
Tally = dict[tuple[str, str], Counts]
"""By executor and model. An executor in a sub-workflow is "sub-workflow/executor"."""


class Payer(Protocol):
    """Takes the tokens of the model calls that some code makes: a handler's call, or something on the way to it."""

    def spend(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        """`inner_id` names the executor of an inner workflow that spent them. Returns whether a metric has them."""


PAYER: ContextVar[Payer | None] = ContextVar("twinflow.payer", default=None)
"""It is None outside a turn."""
SPENDING = RLock()
"""A turn's threads may report tokens at the same moment."""


def run_for(payer: Payer | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = PAYER.set(payer)
    try:
        return function(*args, **kwargs)
    finally:
        PAYER.reset(token)


def summed(one: Counts, other: Counts) -> dict[str, int]:
    return {name: one.get(name, 0) + other.get(name, 0) for name in {**one, **other}}


def add(tally: Tally, key: tuple[str, str], counts: Counts) -> None:
    tally[key] = summed(tally.get(key, {}), counts)


def dump_tally(tally: Tally) -> list[Any]:
    return [[*key, dict(counts)] for key, counts in tally.copy().items()]


def load_tally(rows: list[Any]) -> Tally:
    return {(executor_id, model): counts for executor_id, model, counts in rows}


class TokenUsage:
    """The tokens that models reported, those of failed attempts and of sub-workflows included."""

    __slots__ = ("_tally",)

    def __init__(self, tally: Tally | None = None) -> None:
        self._tally = dict(tally or {})

    @property
    def details(self) -> dict[str, int]:
        """Every count that was reported, under upstream's names, such as `cache_read_input_token_count`."""
        total: dict[str, int] = {}
        for counts in self._tally.values():
            total = summed(total, counts)
        return total

    @property
    def input_tokens(self) -> int:
        """The tokens of the prompts."""
        return self.details.get("input_token_count", 0)

    @property
    def output_tokens(self) -> int:
        """The tokens of the replies."""
        return self.details.get("output_token_count", 0)

    @property
    def total_tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    @property
    def by_executor(self) -> dict[str, TokenUsage]:
        """An executor in a sub-workflow is "sub-workflow/executor"."""
        return self._by(0)

    @property
    def by_model(self) -> dict[str, TokenUsage]:
        """A model that neither its reply nor its client names is "unknown"."""
        return self._by(1)

    def _by(self, place: int) -> dict[str, TokenUsage]:
        parts: dict[str, TokenUsage] = {}
        for key, counts in self._tally.items():
            parts.setdefault(key[place], TokenUsage())._tally[key] = counts
        return parts

    def __add__(self, other: TokenUsage) -> TokenUsage:
        total = TokenUsage(self._tally)
        for key, counts in other._tally.items():
            add(total._tally, key, counts)
        return total

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TokenUsage) and self._tally == other._tally

    def __repr__(self) -> str:
        return f"TokenUsage(input_tokens={self.input_tokens}, output_tokens={self.output_tokens})"
