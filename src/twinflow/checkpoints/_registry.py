"""The classes that every workflow of this process may keep in a checkpoint."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

import attrs

from twinflow._core.errors import WorkflowCheckpointException

from ._annotations import STANDARD_TYPES
from ._builtin import BUILTIN_FORMS, Form

_Class = TypeVar("_Class", bound=type)


@attrs.define
class Registry:
    names: dict[type, str] = attrs.Factory(dict)
    forms: dict[type, Form] = attrs.Factory(dict)
    revision: int = 0


REGISTRY = Registry()


@attrs.frozen
class NamedType:
    """A class that the program has named as "module:qualname". It may not be defined yet."""

    name: str


def as_declared(classes: Iterable[str | type]) -> tuple[type | NamedType, ...]:
    """A store's `allowed_checkpoint_types`, as a codec takes them."""
    entries = [classes] if isinstance(classes, str) else list(classes)
    for entry in entries:
        if not isinstance(entry, type) and not (isinstance(entry, str) and all(entry.partition(":"))):
            raise WorkflowCheckpointException(
                f"allowed_checkpoint_types holds {entry!r}. Give a class, or its name as 'module:ClassName'."
            )
    return tuple(NamedType(entry) if isinstance(entry, str) else entry for entry in entries)


def default_name(cls: Any) -> str:
    # multiprocessing runs the main script under another name in its children.
    module = "__main__" if cls.__module__ == "__mp_main__" else cls.__module__
    if module.startswith("twinflow."):
        module = module.partition("._")[0]  # Stored checkpoints must outlast a change to our private layout.
    return f"{module}:{getattr(cls, '__qualname__', cls.__name__)}"


@overload
def register_checkpoint_type(
    cls: _Class,
    *,
    name: str | None = None,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> _Class: ...
@overload
def register_checkpoint_type(
    *,
    name: str | None = None,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> Callable[[_Class], _Class]: ...
def register_checkpoint_type(
    cls: type | None = None,
    *,
    name: str | None = None,
    encode: Callable[[Any], Any] | None = None,
    decode: Callable[[Any], Any] | None = None,
) -> Any:
    """Let checkpoints hold a class that no handler declares. Works as a decorator, with or without arguments.

    Args:
        cls: The class. The types of its fields, and its subclasses, come with it.
        name: What checkpoints call the class, "module:qualname" by default. Give the old name after moving one.
        encode: Turns an instance into values that a checkpoint can hold.
        decode: Turns what `encode` returned into an instance.
    """
    if cls is None:
        return lambda cls: register_checkpoint_type(cls, name=name, encode=encode, decode=decode)
    if not isinstance(cls, type):
        raise WorkflowCheckpointException(f"register_checkpoint_type takes a class, but was given {cls!r}.")
    own_name = default_name(cls)
    if (encode is None) != (decode is None):
        raise WorkflowCheckpointException(f"Register {own_name} with both encode= and decode=, or with neither.")
    if cls in BUILTIN_FORMS or cls in STANDARD_TYPES.values():
        if name is None and encode is None:
            return cls
        raise WorkflowCheckpointException(f"The stored form of {cls.__name__} is fixed. Register a subclass instead.")
    name = name or REGISTRY.names.get(cls, own_name)
    rivals = [other for other, taken in REGISTRY.names.items() if taken == name and other is not cls]
    if name in STANDARD_TYPES or name.startswith("$") or any(default_name(other) != own_name for other in rivals):
        raise WorkflowCheckpointException(f"The checkpoint type name {name!r} is taken. Give {own_name} another.")
    for earlier in rivals:  # The class has been defined again, as happens in a notebook.
        del REGISTRY.names[earlier]
        REGISTRY.forms.pop(earlier, None)
    REGISTRY.names[cls] = name
    if encode is not None and decode is not None:
        REGISTRY.forms[cls] = Form(name, encode, decode)
    elif cls in REGISTRY.forms:
        REGISTRY.forms[cls] = attrs.evolve(REGISTRY.forms[cls], name=name)
    REGISTRY.revision += 1
    return cls
