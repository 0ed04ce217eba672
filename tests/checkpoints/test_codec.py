import dataclasses
import enum
import functools
import json
import re
import subprocess
import sys
import threading
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import orjson
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import CheckpointEncodingError, Codec, register_checkpoint_type

T = TypeVar("T")
OrderId = NewType("OrderId", int)


class Colour(enum.Enum):
    RED = (1, 0, 0)
    BLUE = (0, 0, 1)


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    colour: Colour = Colour.RED


class Sku(str):
    pass


class Basket(dict):
    pass


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    at: "Point"


@dataclass
class Order:
    lines: list[Line]
    doubled: int = 1
    total: Decimal = field(init=False)

    def __post_init__(self):
        self.doubled *= 2
        self.total = sum(line.price for line in self.lines)
        self.note = "not a field"

    @functools.cached_property
    def lock(self):
        return threading.Lock()


@dataclass
class RushOrder(Order):
    access: Access = Access.READ


@dataclass
class Box(Generic[T]):
    item: T


@attrs.frozen(cache_hash=True)
class Account:
    _secret: str = attrs.field(converter=lambda text: text + "!")
    tags: tuple[str, ...] = ()


class Customer(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="Name")
    since: datetime | None = None
    site: pydantic.HttpUrl | None = None
    password: pydantic.SecretStr | None = None
    colour: Colour = Colour.RED
    _visits: int = 0


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Numbers(pydantic.RootModel[list[int]]):
    pass


class Shipment(TypedDict):
    order: Order


class Plain:
    def __init__(self, point: Point):
        self.__point = point

    def __eq__(self, other):
        return vars(self) == vars(other)

    def __repr__(self):
        return f"Plain({self.__point})"


DECLARED = [Shipment | None, Box[Account], dict[str, Customer], Page, Numbers, Plain, Sku, Basket, HTTPStatus, OrderId]
LINE = Line(Decimal("1.10"), Point(1))


def round_trip(value, declared=DECLARED):
    """Through JSON text and a second codec, as another process would see it."""
    encoded = Codec(declared).encode(value)
    text = orjson.dumps(encoded)
    assert json.dumps(encoded, separators=(",", ":"), ensure_ascii=False, allow_nan=False).encode() == text
    return Codec(declared).decode(orjson.loads(text))


# fmt: off
# The fixtures hold these too, so add new ones at the end.
VALUES = [
    None, True, 2**53 + 1, -(2**64), 1.0, -0.0, 1e-7, 1e300, float("inf"), "é\x00", "\ud83d\ude00 \\u1234 \udc80",
    b"\xff", bytearray(b"a"), 1 + 2j, Fraction(1, 3), Decimal("1.10"), UUID(int=7), (1, (2,)), {1, 2}, range(1, 9, 2),
    frozenset({(1, "a")}), {1: "a", (1, 2): "b", None: "c"}, {"\ud800": 1}, {"b": 1, "a": 2},
    {"$type": "tuple", "value": [1]}, deque([1], maxlen=3), OrderedDict(b=1, a=2), Counter("aab"),
    defaultdict(list, a=[1]), SimpleNamespace(a=(1,)), date(2024, 2, 29), time(1, 2, 3, 4, UTC), timedelta(-1, 2, 3),
    datetime(2024, 1, 2), datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 2, tzinfo=timezone(timedelta(0), "Z")),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")), ZoneInfo("UTC"), Path("a/b"),
    PureWindowsPath("C:/a"), ip_address("::1"), re.compile("a+", re.I), Colour.BLUE, Access.READ | Access.WRITE,
    HTTPStatus.OK, Point(1, Colour.BLUE), Sku("a"), Basket(a=(1,)), LINE, Order([LINE]), RushOrder([]),
    Box[Account](Account("a")), Plain(Point(2)), Page[Line](items=[LINE]), Numbers([1]), Box(Order),
    Box(list[Order]), {Colour.RED: {LINE}},
]
# fmt: on


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_value_comes_back_as_it_was(value):
    back = round_trip(value)
    assert (back, type(back)) == (value, type(value))
    assert repr(back) == repr(value)


def test_values_that_equality_or_repr_cannot_check():
    assert repr(round_trip([float("nan"), Decimal("NaN")])) == "[nan, Decimal('NaN')]"
    assert round_trip(-(10**5000)) == -(10**5000)
    assert hash(round_trip(Account("a"))) == hash(Account("a"))


def test_attributes_outside_the_fields_are_kept_but_caches_are_not():
    order = Order([LINE])
    assert order.lock
    assert vars(round_trip(order)) == vars(Order([LINE]))


def test_a_pydantic_model_keeps_what_was_set_its_extras_and_its_private_attributes():
    customer = Customer(Name="Ada", since="2024-01-02T03:04:05Z", site="https://a.example", password="pw", more=(1,))
    customer._visits = 3
    back = round_trip(customer)
    assert back == customer
    assert back.model_dump_json(exclude_unset=True) == customer.model_dump_json(exclude_unset=True)
    assert (back._visits, back.more, back.password.get_secret_value()) == (3, (1,), "pw")


def test_agent_messages_go_through_their_own_dict_methods():
    af = pytest.importorskip("agent_framework")
    session = af.AgentSession(session_id="s")
    session.state["history"] = [af.Message("user", ["hello"])]
    message, back = round_trip([af.Message("user", ["hi"]), session], [list[af.Message], af.AgentSession])
    assert (message.text, back.session_id, back.state["history"][0].text) == ("hi", "s", "hello")


KEYS = st.one_of(
    st.none(), st.integers(), st.floats(allow_nan=False), st.text(st.characters()), st.binary(), st.uuids(),
    st.datetimes(), st.timedeltas(), st.decimals(allow_nan=False), st.sampled_from(["$type", "value", *Colour]),
)  # fmt: skip
NESTED = st.recursive(
    KEYS | st.frozensets(KEYS, max_size=1),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner) | st.builds(Box, inner),
    max_leaves=12,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(NESTED)
def test_any_nesting_comes_back_as_it_was(value):
    assert repr(round_trip(value, [Box, Colour])) == repr(value)


def test_nothing_mutable_is_shared():
    codec, value = Codec(), {"a": [[1]]}
    encoded = codec.encode(value)
    value["a"][0].append(2)
    codec.decode(encoded)["a"][0].append(3)
    assert encoded == {"a": [[1]]}


# fmt: off
ANNOTATIONS = [
    int, bool, None, type(None), Any, object, Path, Order, Order | None, list[Line], dict[str, tuple[int, ...]],
    tuple[()], typing.List[int], typing.Dict, Sequence[str], Mapping[str, Any], Literal["a", 1, Colour.RED],  # noqa: UP006
    Box[int], Page[Line], type[Order], Callable[[int], str], OrderId, Shipment,
]
# fmt: on


@pytest.mark.parametrize("annotation", ANNOTATIONS, ids=str)
def test_an_annotation_comes_back_as_it_was(annotation):
    stored = json.dumps(Codec(DECLARED).encode_type(annotation))
    assert Codec(DECLARED).decode_type(json.loads(stored)) == annotation


def test_annotated_comes_back_as_its_type():
    assert Codec().decode_type(Codec().encode_type(Annotated[int, object()])) is int


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (
            {"a": [1, Box(LINE)]},
            r"state\['a'\]\[1\]\.item: .*declare the type \S+:Line.*register_checkpoint_type\(Line",
        ),
        (Box(threading.Lock()), r"state\.item: a checkpoint cannot hold a _thread:lock.*encode= and decode="),
        ([lambda: 1], r"state\[0\]: a checkpoint cannot hold a function"),
        (Box(Line), r"state\.item: .*declare the type \S+:Line"),
    ],
)
def test_an_unknown_type_is_refused_with_its_place_and_the_remedy(value, message):
    with pytest.raises(CheckpointEncodingError, match=message):
        Codec([Box]).encode(value, "state")


def test_a_cycle_is_refused_with_its_place():
    box = Box([])
    box.item.append(box)
    with pytest.raises(CheckpointEncodingError, match=r"value\['a'\]\.item\[0\]: the Box there contains itself"):
        Codec([Box]).encode({"a": box})


def test_nesting_is_limited_alike_in_both_directions():
    value = functools.reduce(lambda inner, _: [inner], range(200), 0)
    assert round_trip(value) == value
    for convert in (Codec().encode, Codec().decode):
        with pytest.raises(CheckpointEncodingError, match="more than 200 levels"):
            convert([value])


@pytest.mark.parametrize("name", ["this:s", "os:system", "subprocess:Popen", "builtins:eval"])
def test_a_stored_name_imports_and_calls_nothing(name):
    for data in ({"$type": name, "value": "x"}, {"$type": "type", "value": name}):
        with pytest.raises(CheckpointEncodingError, match="neither declares nor registers"):
            Codec([object, Any]).decode(data)
    assert "this" not in sys.modules


def version(*fields):
    cls = dataclasses.make_dataclass("Ticket", fields)
    cls.__module__ = "tickets"
    return cls


def test_a_class_may_gain_a_field_with_a_default_but_other_changes_are_named():
    old = version("id")
    stored = Codec([old]).encode(old(1))
    assert Codec([version("id", ("tags", list, field(default_factory=list)))]).decode(stored).tags == []
    with pytest.raises(CheckpointEncodingError, match="no value for the field 'owner'; give the field a default"):
        Codec([version("id", "owner")]).decode(stored)
    with pytest.raises(CheckpointEncodingError, match="no longer has the field 'id'"):
        Codec([version(("key", int, 0))]).decode(stored)


def test_two_classes_of_one_name_are_never_confused():
    first, second = version("id"), version("id")
    with pytest.raises(CheckpointEncodingError, match="two different classes are called tickets:Ticket"):
        Codec([first, second]).encode([first(1), second(2)])


def test_registering_reaches_a_codec_that_is_already_in_use():
    codec = Codec()
    assert codec.encode((1,))

    @register_checkpoint_type(name="test.guard", encode=lambda guard: guard.key, decode=lambda key: Guard(key))
    class Guard:
        def __init__(self, key):
            self.key, self.lock = key, threading.Lock()

    assert codec.encode(Guard("a")) == {"$type": "test.guard", "value": "a"}
    assert codec.decode({"$type": "test.guard", "value": "a"}).key == "a"
    with pytest.raises(WorkflowCheckpointException, match="is taken"):
        register_checkpoint_type(version("id"), name="test.guard")


@pytest.mark.parametrize(
    ("cls", "options"), [(LINE, {}), (Line, {"encode": str}), (Line, {"name": "tuple"}), (bytes, {"name": "b"})]
)
def test_a_bad_registration_is_refused(cls, options):
    with pytest.raises(WorkflowCheckpointException):
        register_checkpoint_type(cls, **options)


def test_a_class_of_a_script_is_found_when_the_script_is_run_or_imported(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import dataclasses, json\n"
        "from twinflow.checkpoints import Codec\n"
        "@dataclasses.dataclass\n"
        "class Cart: size: int\n"
        "if __name__ == '__main__': print(json.dumps(Codec([Cart]).encode(Cart(3))))\n"
    )
    run = functools.partial(subprocess.run, cwd=tmp_path, capture_output=True, text=True, check=True)
    stored = run([sys.executable, "shop.py"]).stdout
    reader = "from shop import *; print(Codec([Cart]).decode(json.loads(input())))"
    assert run([sys.executable, "-c", reader], input=stored).stdout.strip() == "Cart(size=3)"
