"""Tells data from everything else, and takes data apart and puts it together.

Data belongs to one session: containers, dataclasses, models and the application's plain classes. The rest, such as
a client, a lock, an agent or a function, is only ever referred to.
"""

import copy
import dataclasses
import dis
import inspect
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Iterator, MutableMapping, MutableSequence, MutableSet
from enum import Enum
from functools import lru_cache
from io import BytesIO, StringIO
from itertools import islice
from operator import is_
from pathlib import Path
from threading import Thread
from types import BuiltinFunctionType, CodeType, FunctionType, SimpleNamespace
from typing import Any

import attrs

from twinflow._core.copying import IMMUTABLE


class Kind(Enum):
    """How the instances of a class are treated."""

    CONSTANT = "never changes, so it needs no copy"
    TUPLE = "cannot change, but its items may"
    RECORD = "a container, dataclass or model"
    PLAIN = "a class of the application: data, unless it is a client, or holds a lock and may be somebody else's"
    LIBRARY = "a library's plain class: data, if it holds nothing else"
    BUFFER = "data that Python cannot look into, such as an array"
    RESOURCE = "not data"


PATTERN = "_twinflow_pattern"
"""The attribute in which an executor has its `Pattern`."""

APPLICATION_PACKAGES: set[str] = set()
"""The packages that define executors. They count as the application even if they are installed."""

HASHES = ("HASH", "HMAC", "blake2b", "blake2s")
_CONTAINERS = (OrderedDict, dict, list, set, deque)
_CONSTANTS = (str, bytes, int, float, complex, range, Enum, type)
_CONSTANT_MODULES = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "re", "uuid", "zoneinfo"})
_HANDLE_MODULES = frozenset(
    {"_thread", "threading", "asyncio", "socket", "ssl", "sqlite3", "_io", "queue", "subprocess", "concurrent"}
)
_SHAREABLE_MODULES = ("_thread", "threading", "asyncio.locks", "concurrent.futures.thread", "_io", "sqlite3")
"""Their objects still work if copies of their holder share them. A socket needs that very holder."""
_QUEUE_MODULES = ("queue", "asyncio.queues")
"""So does a queue, if the holder has a worker for it."""
_STANDARD_KINDS = {
    **dict.fromkeys(("bytearray", "array", "StringIO", "BytesIO", *HASHES), Kind.BUFFER),
    **dict.fromkeys(("SimpleNamespace", "UserDict", "UserList", "UserString", "ChainMap"), Kind.RECORD),
    **dict.fromkeys(("Namespace", "Element", "ElementTree", "LoggerAdapter"), Kind.RECORD),
}
_DOCUMENT_MODULES = ("email.message", "email.mime", "xml.dom.minidom", "csv", "configparser", "html", "graphlib")
_SIGNS_OF_A_RESOURCE = ("__del__", "create_session")
_SIGNS_OF_A_MANAGER = ("__enter__", "__aenter__", "aclose")


def package_of(cls: type | FunctionType) -> str:
    return (cls.__module__ or "").partition(".")[0]


def is_applications(cls: type | FunctionType) -> bool:
    """Whether the class or function is the application's own, and not of the standard library or an installed one."""
    if package_of(cls) in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    return package_of(cls) in APPLICATION_PACKAGES or not _is_installed(package_of(cls), path)


@lru_cache(maxsize=4096)
def _is_installed(package: str, path: str) -> bool:
    if "site-packages" in path or "dist-packages" in path:
        return True
    # With `pip install --target`, as for a serverless function, libraries lie beside the application.
    folder = next((each.parent for each in Path(path).parents if each.name == package), Path(path).parent)
    own = Path(path).relative_to(folder).as_posix().encode()
    return bool(path) and any(
        b"\n" + own + b"," in b"\n" + each.read_bytes() for each in folder.glob("*.dist-info/RECORD")
    )


@lru_cache(maxsize=4096)
def kind_of(cls: type, is_own: bool = False) -> Kind:
    """`is_own` says that an executor made the instance, so that being a context manager does not make it a client."""
    package = package_of(cls)
    if cls in IMMUTABLE or issubclass(cls, _CONSTANTS) or package in _CONSTANT_MODULES:
        return Kind.CONSTANT
    if issubclass(cls, tuple | frozenset):
        return Kind.TUPLE
    container: Any = next((base for base in _CONTAINERS if issubclass(cls, base)), None)
    if container is not None:
        try:
            container.__new__(cls)
        except TypeError:  # It is written in C, and may hold more than its items.
            return Kind.RESOURCE
        return Kind.RECORD
    if hasattr(cls, "_twinflow_stands_for"):
        return Kind.RESOURCE
    if package == "twinflow":
        return Kind.RECORD if getattr(cls, "_twinflow_is_data", False) else Kind.CONSTANT
    if any(base.__module__ == "http.cookiejar" and base.__name__ in ("Cookie", "CookieJar") for base in cls.__mro__):
        return Kind.RECORD
    if package in sys.stdlib_module_names and not dataclasses.is_dataclass(cls):
        is_document = cls.__module__.startswith(_DOCUMENT_MODULES)
        return Kind.PLAIN if is_document else _STANDARD_KINDS.get(cls.__name__, Kind.RESOURCE)
    if (hasattr(cls, "__array__") and hasattr(cls, "copy")) or is_protobuf(cls):
        return Kind.BUFFER
    if any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in cls.__mro__[:-1]):
        return Kind.RESOURCE
    is_record = dataclasses.is_dataclass(cls) or attrs.has(cls) or hasattr(cls, "__pydantic_fields__")
    if any(hasattr(cls, sign) for sign in _SIGNS_OF_A_RESOURCE):
        return Kind.RESOURCE
    libraries = [b for b in cls.__mro__ if package_of(b) not in sys.stdlib_module_names and not is_applications(b)]
    if (libraries or not is_own) and any(hasattr(cls, sign) for sign in _SIGNS_OF_A_MANAGER):
        return Kind.RESOURCE
    if not libraries:
        return Kind.RECORD if is_record else Kind.PLAIN
    if any(_is_service(base) for base in libraries):
        return Kind.RESOURCE
    return Kind.RECORD if is_record or hasattr(cls, "from_dict") else Kind.LIBRARY


def is_protobuf(cls: type) -> bool:
    return hasattr(cls, "SerializePartialToString")


def _is_service(cls: type) -> bool:
    members = dict(vars(cls))  # Looking at a lazy member, as pydantic has, can add others.
    return "close" in members or "__call__" in members or any(map(inspect.iscoroutinefunction, members.values()))


def _is_element(value: object) -> bool:
    """An XML element is a container with attributes, but keeps both where only its own methods reach."""
    return type(value).__module__ == "xml.etree.ElementTree" and type(value).__name__ == "Element"


def attributes_of(instance: object) -> dict[str, Any]:
    """What an object's attributes are bound to, in its dictionary and in its slots."""
    if _is_element(instance):
        return {name: getattr(instance, name) for name in ("tag", "attrib", "text", "tail")}
    state: Any = object.__getstate__(instance)
    return {**(state[0] or {}), **state[1]} if type(state) is tuple else dict(state or ())


def set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    """Bind attributes past any `__setattr__`, since frozen classes and models refuse or check an assignment."""
    for name, value in attributes.items():
        if inspect.ismemberdescriptor(slot := getattr(type(instance), name, None)):
            slot.__set__(instance, value)
        elif _is_element(instance):
            object.__setattr__(instance, name, value)
        else:
            vars(instance)[name] = value


Contents = tuple[list[Any], dict[str, Any]]
"""An object's items and its attributes. A mapping's items are its keys, and then its values."""


def contents_of(value: Any) -> Contents:
    cls = type(value)
    if cls is list or cls is tuple or cls is set:
        return list(value), {}
    if cls is dict:
        return [*value, *value.values()], {}
    if isinstance(value, dict):
        return [*value, *value.values()], attributes_of(value)
    is_sequence = isinstance(value, list | set | deque | tuple | frozenset) or _is_element(value)
    return list(value) if is_sequence else [], attributes_of(value)


def blank_like(value: Any) -> Any:
    """An empty object of the same class, made without its `__init__`."""
    if _is_element(value):
        return type(value)("")
    if hasattr(type(value), "__struct_fields__"):  # Only msgspec can make one of its structs.
        return copy.copy(value)
    base: Any = next((base for base in _CONTAINERS if isinstance(value, base)), None)
    maker: Any = base or (SimpleNamespace if isinstance(value, SimpleNamespace) else object)
    blank = maker.__new__(type(value))
    if isinstance(value, defaultdict):
        blank.default_factory = value.default_factory
    elif base is deque:
        deque.__init__(blank, (), value.maxlen)
    return blank


def fill(target: Any, items: list[Any]) -> None:
    """Replace a container's items. A subclass's own methods are passed over, as they may count or refuse."""
    base: Any = next((base for base in _CONTAINERS if isinstance(target, base)), None)
    if base is not None:
        base.clear(target)
        if isinstance(target, dict):
            base.update(target, zip(items, items[len(items) // 2 :], strict=False))
        else:
            (base.update if base is set else base.extend)(target, items)
    elif _is_element(target):
        target[:] = items


def refill(stream: Any, model: Any) -> bool:
    """Make a stream in memory like another, since a writer may hold it. False if they are not two of one kind."""
    if is_stream := type(stream) is type(model) and type(stream) in (StringIO, BytesIO) and not stream.closed:
        stream.truncate(stream.seek(0))
        stream.write(model.getvalue())
        stream.seek(model.tell())
    return is_stream


def tuple_like(value: Any, items: Iterable[Any]) -> Any:
    return (tuple if isinstance(value, tuple) else frozenset).__new__(type(value), items)


def are_same(one: Iterable[Any], other: Iterable[Any]) -> bool:
    one, other = list(one), list(other)
    return len(one) == len(other) and all(map(is_, one, other))


def is_client(value: Any, attributes: dict[str, Any], shared: Container[int], has_made: Callable[[Any], bool]) -> bool:
    """For an object whose class alone does not tell, and which has these attributes."""
    classes: list[type] = [type(held) for held in attributes.values() if id(held) not in shared]
    if kind_of(type(value)) is Kind.LIBRARY:  # type: ignore[arg-type]
        resources = _resources_in(attributes, shared)
        if isinstance(value, MutableMapping | MutableSequence | MutableSet):  # It may have a lock or a clock.
            return any(_is_connection(each) or hasattr(each, "close") for each in resources)
        return any(True for _ in resources)
    handles = [cls for cls in classes if package_of(cls) in _HANDLE_MODULES and kind_of(cls) is Kind.RESOURCE]
    shareable = _SHAREABLE_MODULES if _takes_from_a_queue(type(value)) else (*_SHAREABLE_MODULES, *_QUEUE_MODULES)  # type: ignore[arg-type]
    if any(cls.__module__ not in shareable or issubclass(cls, Thread) for cls in handles):
        return True
    # Copies of a pool would each lend the same connections.
    pools = [held for held in attributes.values() if type(held) in (list, set, deque) and id(held) not in shared]
    if any(_is_connection(item) for pool in pools for item in islice(pool, 1)):
        return True
    is_guarded = bool(handles) or kind_of(type(value)) is Kind.RESOURCE  # type: ignore[arg-type]
    # One copy would close the connection that the others still use.
    reopens = any(_is_connection(held) and name in _rebound_in(type(value)) for name, held in attributes.items())  # type: ignore[arg-type]
    return is_guarded and (reopens or not has_made(value))


def _resources_in(attributes: dict[str, Any], shared: Container[int]) -> Iterator[Any]:
    """Those among a library's object's attributes, and among those of the other such objects that it holds."""
    pending, seen = list(attributes.values()), set()
    for held in pending:
        if id(held) not in shared and id(held) not in seen:
            seen.add(id(held))
            kind: Kind = kind_of(type(held))  # type: ignore[arg-type]
            if kind in (Kind.RESOURCE, Kind.BUFFER):
                yield held
            elif kind is Kind.LIBRARY:
                pending += attributes_of(held).values()


@lru_cache(maxsize=1024)
def _rebound_in(cls: type) -> frozenset[str]:
    """The attributes that its methods set, the constructor apart."""
    methods = [each for base in cls.__mro__ for name, each in vars(base).items() if name != "__init__"]
    steps = (step for each in methods if type(each) is FunctionType for step in dis.get_instructions(each))
    return frozenset(step.argval for step in steps if step.opname == "STORE_ATTR")


@lru_cache(maxsize=1024)
def _takes_from_a_queue(cls: type) -> bool:
    codes = [each.__code__ for base in cls.__mro__ for each in vars(base).values() if type(each) is FunctionType]
    for code in codes:
        codes += (each for each in code.co_consts if isinstance(each, CodeType))
    signs = {"get", "get_nowait", "Thread", "create_task", "ensure_future", "submit"}
    return any(not signs.isdisjoint(code.co_names) for code in codes)


def _is_connection(value: object) -> bool:
    cls: type = type(value)
    return (hasattr(cls, "cursor") or hasattr(cls, "fileno")) and kind_of(cls) is Kind.RESOURCE
