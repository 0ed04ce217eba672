"""What a checkpoint and an answer carry."""

import dataclasses
import enum
import sys
import types
from datetime import date
from decimal import Decimal
from typing import Generic, Literal, NamedTuple, TypeVar

import attrs
import pydantic
import pytest
from agent_framework import AgentResponse, Content, Message
from typing_extensions import TypedDict

from twinflow._local.coercion import checked_response
from twinflow.checkpoints import CheckpointEncodingError
from twinflow.checkpoints._codec import Codec

T = TypeVar("T")


class Line(pydantic.BaseModel):
    sku: str


def through(value, *declared):
    return Codec([type(value), *declared]).decode(Codec([type(value), *declared]).encode(value))


def test_what_to_dict_changes_in_a_message_comes_back():
    facts = {"day": date(2026, 1, 2), "price": Decimal("1.10"), "pair": (1, 2), "none": None, "by": {1: "a"}}
    call = Content.from_function_call("c", "pay", arguments=dict(facts))
    back = through(Message("assistant", [call], additional_properties=dict(facts)))
    assert back.additional_properties == back.contents[0].arguments == facts


@pytest.mark.parametrize("was_read", [False, True])
def test_a_structured_reply_keeps_its_value(was_read):
    reply = AgentResponse(messages=[Message("assistant", ['{"sku": "tea"}'])], response_format=Line)
    assert not was_read or reply.value
    assert through(reply, Line).value == Line(sku="tea")
    with pytest.raises(CheckpointEncodingError, match="register_checkpoint_type"):
        through(reply)


def test_a_class_that_leaves_an_attribute_out_of_to_dict_is_refused():
    class Account:
        def __init__(self, day, secret=None):
            self.day, self.secret = day, secret

        def to_dict(self):
            return {"day": str(self.day)}

        @classmethod
        def from_dict(cls, data):
            return cls(data["day"])

    assert through(Account(date(2026, 1, 2))).day == date(2026, 1, 2)
    with pytest.raises(CheckpointEncodingError, match="lose its attribute 'secret'"):
        through(Account("today", "s3"))


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


@pytest.mark.parametrize(
    "error",
    [
        Declined(code=51),
        FileNotFoundError(2, "gone", "a.txt"),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        ImportError("no", name="numpy"),
        ExceptionGroup("two", [KeyError("k"), TimeoutError()]),
    ],
)
def test_an_exception_is_a_value_that_nothing_need_declare(error):
    back = Codec().decode(Codec().encode(error))
    assert (type(back), str(back), repr(back), vars(back)) == (type(error), str(error), repr(error), vars(error))


def test_a_class_may_move_and_lose_a_field(monkeypatch):
    old, new = dataclasses.make_dataclass("Ticket", ["id", "fax"]), dataclasses.make_dataclass("Ticket", ["id"])
    old.__module__, new.__module__ = "desk", "desk.tickets"
    stored = Codec([old]).encode(old(1, "555"))
    with pytest.raises(CheckpointEncodingError, match="neither declares nor registers"):
        Codec([new]).decode(stored)
    monkeypatch.setitem(sys.modules, "desk", types.SimpleNamespace(Ticket=new))
    assert vars(Codec([new]).decode(stored)) == {"id": 1}


class Verdict(enum.Enum):
    YES = "yes"


@attrs.define
class Offer:
    price: Decimal


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Stay(TypedDict):
    day: date


class Point(NamedTuple):
    x: float
    day: date


@pytest.mark.parametrize(
    ("annotation", "sent", "wanted"),
    [
        (Verdict | None, "yes", Verdict.YES),
        (dict[int, Offer], {"1": {"price": "1.10"}}, {1: Offer(Decimal("1.10"))}),
        (tuple[Verdict, ...], ["yes"], (Verdict.YES,)),
        (set[int], [1, 2], {1, 2}),
        (Box[date], {"item": "2026-01-02"}, Box(date(2026, 1, 2))),
        (list[Stay], [{"day": "2026-01-02"}], [{"day": date(2026, 1, 2)}]),
        (Point, [1, "2026-01-02"], Point(1.0, date(2026, 1, 2))),
        (list[Line | Offer], [{"sku": "a"}, {"price": 1}, Line(sku="b")], [Line(sku="a"), Offer(1), Line(sku="b")]),
        (Box[Content], {"item": {"type": "text", "text": "a"}}, Box(Content.from_text("a"))),
    ],
)
def test_json_becomes_the_declared_type(annotation, sent, wanted):
    assert checked_response("r", annotation, sent) == wanted


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (bool, "yes"),
        (list[int], ["1"]),
        (list[str], "ab"),
        (list[str], {"a": "b"}),
        (dict[str, int], [1]),
        (Verdict, "no"),
        (Literal["a"], "b"),
        (Offer, {"price": 1, "other": 2}),
        (Stay, {}),
        (Content, {}),
        (Declined, {}),
    ],
)
def test_nothing_is_guessed(annotation, sent):
    with pytest.raises(ValueError, match="is not a valid"):
        checked_response("r", annotation, sent)
