"""Which values fit which annotations, and which handler wins."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, NewType, Protocol, TypedDict, TypeVar, Union

import pytest
from typing_extensions import TypeAliasType

from twinflow._core.annotations import is_compatible, matcher
from twinflow._core.dispatch import Dispatch

T = TypeVar("T")
OrderId = NewType("OrderId", int)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Base: ...


class Derived(Base): ...


class Box(Generic[T]): ...


class Row(TypedDict):
    id: int


class Closer(Protocol):
    def close(self): ...


class File:
    def close(self): ...


@pytest.mark.parametrize(
    ("annotation", "fits", "does_not"),
    [
        (int | None, None, "1"),
        (Base, Derived(), 1),
        (list[int], [1, True], [1, "2"]),
        (list[list[int | str]], [[], [1, "2"]], [[1.0]]),
        (set[str], {"a"}, ["a"]),
        (tuple[int, str], (1, "a"), (1, "a", "b")),
        (tuple[int, ...], (1, 2, 3), (1, "2")),
        (dict[str, Any], {"a": object()}, {1: 1}),
        (Mapping[str, int], {"a": 1}, {"a": "1"}),
        (Sequence[int], (1, 2), {1, 2}),
        (Literal["yes", 1], "yes", True),
        (Annotated[int, "cents"], 1, 1.0),
        (OrderId, 1, "1"),
        (TypeVar("Bounded", bound=Base), Derived(), 1),
        (Row, {"id": 1}, {"name": 1}),
        (type[Base], Derived, int),
        (Closer, File(), 1),
        (Box[int], Box[int](), Box[str]()),
        (Pair[int], (1, 2), (1, "2")),
    ],
)
def test_values_fit_annotations(annotation, fits, does_not):
    assert matcher(annotation)(fits)
    assert not matcher(annotation)(does_not)


def test_recursive_aliases_can_be_compared():
    def tree():
        alias = type("TypeAliasType", (), {"__type_params__": ()})()  # Python 3.11 cannot spell a recursive one.
        alias.__value__ = Union[int, list[alias]]  # noqa: UP007
        return alias

    assert is_compatible(tree(), tree())


def test_matching_does_not_use_up_an_iterator():
    items = iter([1, 2])
    assert matcher(Iterable[int])(items)
    assert list(items) == [1, 2]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (Derived, Base),
        (int, int | str),
        (list[Derived], list[Base]),
        (list[int], Sequence[int | None]),
        (tuple[int, bool], Sequence[int]),
        (Literal["a"], str),
        (dict[str, int], object),
    ],
)
def test_compatibility_goes_one_way(narrow, wide):
    assert is_compatible(narrow, wide)
    assert not is_compatible(wide, narrow)


@pytest.mark.parametrize("order", [list, reversed])
def test_the_most_specific_handler_wins_whatever_the_order(order):
    annotations = [Any, Base, Derived, int, bool, Literal["go"], str, Sequence[Any], list[Base], list[Derived]]
    find = Dispatch((annotation, str(annotation)) for annotation in order(annotations)).find
    values = [1.0, Base(), Derived(), 1, True, "go", "stop", (1,), [Base()], [Derived()]]
    for _ in range(2):
        assert [find(value) for value in values] == list(map(str, annotations))
