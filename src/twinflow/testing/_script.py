"""Interprets a scenario's values, conditions and actions, and keeps a journal of what its handlers saw."""

from __future__ import annotations

import asyncio
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

from attrs import Factory, define
from opentelemetry import trace

from twinflow import clr_name
from twinflow.testing._format import Json, ScenarioError

MAX_MESSAGES = 20_000


@clr_name("Scenarios.Order")
@dataclasses.dataclass(frozen=True)
class Order:
    """The one class among a scenario's values."""

    Id: int
    Note: str


Value = int | str | Order
TYPES: dict[str, type] = {"int": int, "str": str, "Order": Order}


def decode(data: Any) -> Value:
    return Order(**data) if isinstance(data, dict) else data


def encode(value: Value) -> Any:
    return dataclasses.asdict(value) if isinstance(value, Order) else value


@define(eq=False)
class Visit:
    """One call of a handler, as the handler itself saw it. `span_id` names the span that was current there."""

    executor: str
    received: list[Value]
    span_id: str
    sent: list[tuple[Value, str | None]] = Factory(list)
    """Each value, with the target that it named."""
    ending: Literal["returned", "raised", "cancelled"] = "cancelled"


@define(eq=False)
class Journal:
    """What a scenario's handlers saw, which owes nothing to the engine's own telemetry.

    Give one to `build_workflow` or `record`. It has nothing to do with the journal that a store keeps for a session.
    """

    visits: list[Visit] = Factory(list)
    messages: int = 0

    @contextmanager
    def visit(self, executor: str, received: list[Value]) -> Iterator[Visit]:
        """Note one call of a handler, and how the block ends. Raises as `check_limit` does."""
        self.messages += len(received)
        self.check_limit()
        visit = Visit(executor, received, f"{trace.get_current_span().get_span_context().span_id:016x}")
        self.visits.append(visit)
        try:
            yield visit
        except Exception:
            visit.ending = "raised"
            raise
        visit.ending = "returned"

    def check_limit(self) -> None:
        """Raise `ScenarioError` if the handlers have had so many messages that a loop must be endless."""
        if self.messages > MAX_MESSAGES:
            raise ScenarioError(f"It handles more than {MAX_MESSAGES:,} messages. Give its loop a way out.")


class Script(ABC):
    """What is the same under both APIs. A subclass says how its API's context is called."""

    error_class: ClassVar[type[Exception]]

    def __init__(self, journal: Journal, tracer_provider: trace.TracerProvider | None) -> None:
        self.journal = journal
        self._tracer_provider = tracer_provider

    @abstractmethod
    async def send(self, context: Any, value: Value, target: str | None) -> None: ...

    @abstractmethod
    async def output(self, context: Any, value: Value) -> None: ...

    @abstractmethod
    async def read(self, context: Any, key: str) -> int: ...

    @abstractmethod
    async def write(self, context: Any, key: str, value: Value) -> None: ...

    def size(self, value: object) -> int:
        match value:
            case Order():
                return value.Id
            case str():
                return len(value)
            case int():
                return value
        return -1  # A .NET port's ExternalResponse travels along its edges too.

    def holds(self, condition: Any, value: object) -> bool:
        match condition:
            case "raise":
                raise self.error_class("predicate failed")
            case {"lt": int(limit)}:
                return self.size(value) < limit
            case {"ge": int(limit)}:
                return self.size(value) >= limit
            case {"mod": [int(modulus), int(remainder)]}:
                return abs(self.size(value)) % modulus == remainder
        return condition in ("true", None)

    def predicate(self, condition: Any) -> Callable[[Any], bool]:
        def when(value: Any) -> bool:  # Its name shows in workflow.definition.
            return self.holds(condition, value)

        return when

    async def evaluate(self, expression: Any, value: Value, context: Any) -> Value:
        match expression, value:
            case "to_str", _:
                return str(self.size(value))
            case "to_int", _:
                return self.size(value)
            case {"const": data}, _:
                return decode(data)
            case {"state": key}, _:
                return await self.read(context, key)
            case {"add": int(amount)}, Order() as order:
                return Order(order.Id + amount, order.Note)
            case {"add": int(amount)}, str(text):
                return f"{text}{amount}"
            case {"add": int(amount)}, int(number):
                return number + amount
        return value

    async def perform(self, executor: Json, values: Sequence[Value], context: Any) -> Value | None:
        """Run an executor's actions on each value, and give back what its handler is to return."""
        with self.journal.visit(executor["id"], list(values)) as visit:
            for value in values:
                for action in executor["actions"]:
                    if not self.holds(action.get("if"), value):
                        continue
                    result = await self.evaluate(action.get("value"), value, context)
                    if action["do"] in ("send", "return"):
                        visit.sent.append((result, action.get("target")))
                    if action["do"] == "return":
                        return result
                    await self._act(action, result, context)
        return None

    async def _act(self, action: Json, value: Value, context: Any) -> None:
        match action["do"]:
            case "send":
                await self.send(context, value, action.get("target"))
            case "yield":
                await self.output(context, value)
            case "set":
                await self.write(context, action["key"], value)
            case "raise":
                raise self.error_class(action["message"])
            case "span":
                trace.get_tracer("user", tracer_provider=self._tracer_provider).start_span(action["name"]).end()
            case "pause":
                for _ in range(action["ticks"]):
                    await asyncio.sleep(0)
