"""The classes that one codec may name: those declared or registered, their fields' types and their subclasses.

A stored name leads only to one of these, or to a loaded exception class, so a checkpoint cannot make the process call
anything else. The one module that it can have imported is a moved class's old home, in that class's own package.
"""

import contextlib
import dataclasses
import inspect
import pkgutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints
from weakref import WeakValueDictionary

import attrs

from twinflow._core.data import Kind, is_applications, kind_of, package_of

from ._annotations import is_alias
from ._classes import has_dict_methods, is_pydantic_model, is_standard, unparametrized
from ._registry import REGISTRY, NamedType, default_name


class Catalog:
    def __init__(self, declared: Iterable[object]) -> None:
        self._declared = tuple(declared)
        self._classes: dict[str, Any] = {}
        self._parts: dict[Any, list[Any]] = {}

    def name_of(self, cls: Any) -> str:
        """The stored name of a class. Raises LookupError, with the remedy, if the name would not lead back to it."""
        name = _name(cls)
        if self._classes.get(name) is not cls:
            self._scan()
        if name not in self._classes and isinstance(cls, type) and issubclass(cls, BaseException):
            self._classes[name] = _LOADED[name] = cls
        if name not in self._classes:
            raise LookupError(
                f"the workflow does not declare the type {name}. Name it in a handler's annotations, "
                f"or call register_checkpoint_type({cls.__name__})"
            )
        if self._classes[name] is not cls:
            raise LookupError(
                f"two different classes are called {name}. "
                f"Tell them apart with register_checkpoint_type({cls.__name__}, name=...)"
            )
        return name

    def named(self, name: str) -> Any:
        if name not in self._classes:
            self._scan()
        if name in self._classes:
            return self._classes[name]
        # One process may run a file as a script, and the next import it.
        module, _, qualname = name.partition(":")
        namesakes = [
            cls
            for known, cls in self._classes.items()
            if known.partition(":")[2] == qualname and "__main__" in (module, known.partition(":")[0])
        ]
        if len(namesakes) == 1:
            return namesakes[0]
        if (cls := self._moved(module, qualname) or _loaded_exception(name)) is not None:
            return cls
        raise LookupError(
            f"this program neither declares nor registers the type {name!r}. Import the class and pass it to "
            f"register_checkpoint_type, with name={name!r} if it has moved"
        )

    def _moved(self, module: str, qualname: str) -> Any:
        """A class that this codec may name, and that its old module still exports."""
        homes = {cls.__module__.partition(".")[0] for cls in self._classes.values() if cls.__name__ == qualname}
        # The module that is left behind may be one that nothing imports any more.
        is_beside = module.partition(".")[0] in homes and not module.endswith("__main__")
        if module in sys.modules or is_beside:
            with contextlib.suppress(AttributeError, ImportError, ValueError):
                found = pkgutil.resolve_name(f"{module}:{qualname}")
                return found if self._may_name(found) else None
        return None

    def _may_name(self, cls: Any) -> bool:
        return any(cls is known for known in self._classes.values())

    def forget(self) -> None:
        self._classes = {}

    def _scan(self) -> None:
        """Of two classes with one name, a declared one wins over a subclass, and a later subclass over an earlier."""
        classes: dict[str, Any] = {}
        seen: dict[int, Any] = {}
        pending: deque[Any] = deque([*REGISTRY.names, *self._declared])
        subclasses: deque[Any] = deque()
        while pending or subclasses:
            annotation = (pending or subclasses).popleft()
            if id(annotation) in seen:
                continue
            seen[id(annotation)] = annotation
            is_class = isinstance(annotation, type) and get_origin(annotation) is None
            if not is_class and not is_alias(annotation):
                pending.extend(_arguments(annotation))
                continue
            classes.setdefault(_name(annotation), annotation)
            if annotation not in self._parts:
                self._parts[annotation] = list(_field_types(annotation) if is_class else _aliased(annotation))
            pending.extend(self._parts[annotation])
            if is_class and not is_standard(annotation):
                subclasses.extend(reversed(type.__subclasses__(annotation)))
        self._classes = classes


class OpenCatalog(Catalog):
    """Also names the data classes that the program has loaded. Nothing declares the types of an executor's fields."""

    def name_of(self, cls: Any) -> str:
        try:
            return super().name_of(cls)
        except LookupError:
            if not _is_harmless(cls):
                raise
        self._classes[_name(cls)] = _LOADED[_name(cls)] = cls
        return _name(cls)

    def named(self, name: str) -> Any:
        try:
            return super().named(name)
        except LookupError:
            if (cls := _LOADED.get(name) or _search_loaded(name)) is None:
                raise
        self._classes[name] = _LOADED[name] = cls
        return cls

    def _may_name(self, cls: Any) -> bool:
        return super()._may_name(cls) or _is_harmless(cls)


_LOADED: WeakValueDictionary[str, type] = WeakValueDictionary()


def _is_harmless(cls: Any) -> bool:
    """Whether a stored value may name the class. Rebuilding a library's own could run code that nobody chose."""
    if not isinstance(cls, type) or is_standard(cls) or kind_of(cls) is Kind.RESOURCE:
        return False
    is_record = dataclasses.is_dataclass(cls) or attrs.has(cls) or is_pydantic_model(cls) or issubclass(cls, Enum)
    return is_record or package_of(cls) == "agent_framework" or (is_applications(cls) and package_of(cls) != "twinflow")


def _loaded_exception(name: str) -> type | None:
    """Nothing declares what a handler may catch, and rebuilding an exception runs none of its class's code."""
    classes: list[type] = [BaseException]
    for cls in classes:
        classes += type.__subclasses__(cls)
    cls = _LOADED.get(name, object)
    return cls if cls in classes else next((cls for cls in reversed(classes) if _name(cls) == name), None)


def _search_loaded(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    classes, seen = [object], set[int]()
    for cls in classes:
        classes += [sub for sub in type.__subclasses__(cls) if id(sub) not in seen]
        seen.update(map(id, type.__subclasses__(cls)))
    namesakes = [cls for cls in reversed(classes) if cls.__qualname__ == qualname and _is_harmless(cls)]
    moved = [cls for cls in namesakes if "__main__" in (module, _name(cls).partition(":")[0])]
    return next((cls for cls in namesakes if _name(cls) == name), moved[0] if len(moved) == 1 else None)


def _name(cls: Any) -> str:
    return REGISTRY.names.get(cls) or default_name(cls)


def _loaded_class(name: str) -> Iterator[Any]:
    if name.partition(":")[0] in sys.modules:
        with contextlib.suppress(AttributeError, ValueError):
            yield pkgutil.resolve_name(name)


def _arguments(annotation: Any) -> Iterable[Any]:
    origin, args = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, list | tuple):
        return annotation
    if isinstance(annotation, NamedType):
        return _loaded_class(annotation.name)
    if isinstance(annotation, TypeVar):
        return [annotation.__bound__, *annotation.__constraints__]
    if isinstance(annotation, dataclasses.InitVar):
        return [annotation.type]
    if origin is Literal:
        return map(type, args)
    if origin is Annotated:
        return args[:1]
    return [origin, *args] if origin else []


def _aliased(alias: Any) -> Iterator[Any]:
    with contextlib.suppress(NameError):
        yield alias.__supertype__ if hasattr(alias, "__supertype__") else alias.__value__


def _field_types(cls: Any) -> Iterator[Any]:
    if is_standard(cls):
        return
    if is_pydantic_model(cls):
        yield unparametrized(cls)
        yield from cls.__pydantic_generic_metadata__["args"]
        yield from (field.annotation for field in getattr(cls, "__pydantic_fields__", {}).values())
    elif attrs.has(cls):
        yield from (field.type for field in attrs.fields(cls))
    elif not dataclasses.is_dataclass(cls) and not has_dict_methods(cls) and inspect.isfunction(cls.__init__):
        yield from _resolved(inspect.get_annotations(cls.__init__), cls.__init__.__globals__, cls)
    for base in cls.__mro__:
        if not is_standard(base) and not base.__module__.startswith("pydantic."):
            yield from (get_args(generic) for generic in vars(base).get("__orig_bases__", ()))
            module = getattr(sys.modules.get(base.__module__), "__dict__", {})
            yield from _resolved(inspect.get_annotations(base), module, base)


def _resolved(annotations: dict[str, Any], module: dict[str, Any], owner: type) -> Iterator[Any]:
    nested = {name: member for name, member in vars(owner).items() if isinstance(member, type)}
    for name, annotation in annotations.items():
        # One at a time: a name that is imported only for type checkers must not hide the other fields.
        with contextlib.suppress(Exception):
            holder = type("Holder", (), {"__annotations__": {name: annotation}})
            yield get_type_hints(holder, module, {owner.__name__: owner, **nested})[name]
