"""Payloads as System.Text.Json 10 wrote them, through a draft and through the types that a port would have."""

import json
import sys
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag, auto
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar
from uuid import UUID

import pytest
from attrs import evolve

from tests.testing.test_replay_doubts import verdict
from tests.testing.test_replay_mistakes import Access, giving, in_csharp
from twinflow.testing import replay_async
from twinflow.traces import scaffold

LINES = Path(__file__).with_name("csharp_payloads.jsonl").read_text(encoding="utf-8").splitlines()
PAYLOADS = {payload["name"]: payload for payload in map(json.loads, LINES)}
T = TypeVar("T")


async def echoing(name):
    """The spans of a C# service whose one executor returns its input."""
    payload = PAYLOADS[name]
    written = dict.fromkeys(("executor.input", "executor.output", "message.content"), payload["json"])
    written["message.type"] = payload["type"]
    spans = await in_csharp(lambda n: n, 1)
    return [evolve(span, attributes={k: written.get(k, v) for k, v in span.attributes.items()}) for span in spans]


@pytest.mark.parametrize("api", ["python", "dotnet"])
@pytest.mark.parametrize("name", PAYLOADS)
async def test_a_draft_that_is_filled_in_replays(name, api, monkeypatch):
    spans = await echoing(name)
    body = "await ctx.yield_output(message)" if api == "python" else "return message"
    monkeypatch.setitem(sys.modules, "draft", module := ModuleType("draft"))
    exec(source := scaffold(spans, api).replace("raise NotImplementedError", body), vars(module))
    result = await replay_async(spans, module.build)
    assert result.passed, f"{source}\n{result}"


@dataclass
class Times:
    at: datetime
    utc: datetime
    day: date
    unset: datetime
    never: datetime
    date: date
    time: time
    late: timedelta
    short: timedelta
    stamp: str
    forever: timedelta


@dataclass
class Scalars:
    id: UUID
    blob: bytes
    grade: str
    big: int
    small: float
    huge: float
    tiny: float
    whole: float
    price: Decimal
    link: str
    none: int | None
    version: str
    b: int
    third: float
    sq: float


class Tier(Enum):
    BASIC = auto()
    GOLD = auto()


@dataclass
class Collections:
    grid: list[list[int]]
    bands: dict[str, list[int]]
    by_number: dict[int, str]
    by_tier: dict[Tier, int | None]
    by_id: dict[UUID, int]
    tags: set[str]
    extra: dict[str, Any]
    pairs: list[dict[str, Any]]
    by_day: dict[date, Decimal]
    by_flag: dict[bool, int]
    stack: list[int]


@dataclass
class Tuples:
    value: Any
    old: tuple[int, str]


class State(Enum):
    OPEN = "open"
    IN_REVIEW = "in review"


class Letters(Flag):
    A = auto()
    B = auto()


@dataclass
class Flags:
    access: Access
    nothing: Access
    tier: Tier
    state: State
    named: Letters
    odd: int


class Payment:
    pass


@dataclass
class CardPayment(Payment):
    last4: str


@dataclass
class Cash(Payment):
    pass


@dataclass
class Voucher(Payment):
    pass


@dataclass
class Wire3(Payment):
    iban: str


@dataclass
class Cart:
    payments: list[Payment]
    first: Payment
    pet: dict[str, str]
    shape: dict[str, Any]


@dataclass
class Line:
    sku: str
    qty: int


@dataclass
class Page(Generic[T]):
    items: list[T]
    total: int


def paying(cart, payment):
    return replace(cart, payments=[cart.payments[0], payment, cart.payments[2]])


@pytest.mark.parametrize(
    ("name", "annotation", "mistake", "expected"),
    [
        ("times", Times, lambda m: replace(m, day=m.day + timedelta(1)), "differs"),
        ("times", Times, lambda m: replace(m, stamp=datetime.fromisoformat(m.stamp).isoformat()), "differs"),
        ("times", Times, lambda m: replace(m, stamp=datetime.fromisoformat(m.stamp)), "not checked"),
        ("scalars", Scalars, lambda m: replace(m, blob=m.blob[::-1]), "differs"),
        ("collections", Collections, lambda m: replace(m, extra={"N": 1, "S": "x"}), "differs"),
        ("collections", Collections, lambda m: replace(m, by_number={**m.by_number, 3: None}), "differs"),
        ("collections", Collections, lambda m: replace(m, by_tier={**m.by_tier, Tier.BASIC: None}), "differs"),
        ("collections", Collections, lambda m: replace(m, bands={"high": [1], "low": []}), "differs"),
        ("tuples", Tuples, lambda m: replace(m, old=(2, "a")), "differs"),
        ("tuples", Tuples, lambda m: replace(m, value=(1, "a")), "not checked"),
        ("flags", Flags, lambda m: replace(m, access=Access.READ), "differs"),
        ("flags", Flags, lambda m: replace(m, named=Letters.A), "differs"),
        ("poly", Cart, lambda m: paying(m, Voucher()), "not checked"),
        ("poly", Cart, lambda m: paying(m, m.first), "differs"),
        ("polyroot", CardPayment, lambda m: Cash(), "differs"),
        ("generic", Page[Line], lambda m: replace(m, items=[Line("A", 3)]), "differs"),
        ("arr", list[Line], lambda m: m * 2, "differs"),
        ("dict", dict[str, int], lambda m: {"high": 1}, "differs"),
    ],
)
async def test_a_port_with_pythons_own_types_passes_unless_it_is_wrong(name, annotation, mistake, expected):
    spans = await echoing(name)
    result = await replay_async(spans, giving(lambda message: message, annotation))
    assert result.passed, str(result)
    assert verdict((await replay_async(spans, giving(mistake, annotation))).comparison) == expected
