"""How instances of the program's own classes are taken apart and rebuilt.

Rebuilding sets fields directly. `__init__`, validators and converters have run once already, and a second run
could change the value.
"""

import dataclasses
import enum
import functools
import logging
import sys
from collections.abc import Callable, Collection, Iterator
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

import attrs

from ._builtin import Form
from ._exceptions import exception_form
from ._own_dicts import own_dict_form

_ATTRIBUTES = "$attributes"
_NATIVE_TYPE_FLAGS = 1 << 7 | 1 << 8  # Py_TPFLAGS_DISALLOW_INSTANTIATION and Py_TPFLAGS_IMMUTABLETYPE
_MISSING: Any = object()
_ATTRS_FACTORY: Any = attrs.Factory  # A class, though its stubs call it a function.

_Default = Callable[[Any], Any] | None
"""Gives a field's value for an instance under construction. None if the field is required."""


def form_of(cls: Any, name: str) -> Form | None:
    """The form of a class, or None if its instances hold something that Python cannot see."""
    if issubclass(cls, BaseException):
        return exception_form(cls, name)
    if issubclass(cls, enum.Flag):
        return Form(name, lambda flag: flag.value, cls)
    if issubclass(cls, enum.Enum):
        return Form(name, lambda member: member.name, lambda member: cls[member])
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _namedtuple_form(cls, name)
    if is_pydantic_model(cls):
        return _pydantic_form(cls, name)
    if _is_subclass(cls, "pydantic.networks", "_BaseUrl", "_BaseMultiHostUrl"):
        return Form(name, str, cls)
    native = next((base for base in cls.__mro__[:-1] if _is_native(base)), None)
    if native is None and (dataclasses.is_dataclass(cls) or attrs.has(cls)):
        return _record_form(cls, name)
    if hasattr(cls, "__twinflow_fields__"):
        return Form(name, cls.__twinflow_fields__, lambda fields: cls(**fields))
    if has_dict_methods(cls):
        return own_dict_form(cls, name)
    if is_standard(cls):
        return None
    if native is None:
        return _plain_form(cls, name)
    if native in (str, int, float, bytes, tuple, frozenset, list, dict, set):
        return _builtin_subclass_form(cls, name, native)
    return None


def is_standard(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names and not dataclasses.is_dataclass(cls)


def is_pydantic_model(cls: type) -> bool:
    return _is_subclass(cls, "pydantic.main", "BaseModel")


def has_dict_methods(cls: type) -> bool:
    return callable(getattr(cls, "to_dict", None)) and callable(getattr(cls, "from_dict", None))


def unparametrized(cls: Any) -> Any:
    """`Box` for pydantic's `Box[int]`, which is a class that exists only once some code has spelt it out."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _is_subclass(cls: type, module: str, *names: str) -> bool:
    # If the library is not loaded, no class derives from it.
    return issubclass(cls, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def _is_native(cls: type) -> bool:
    return bool(cls.__flags__ & _NATIVE_TYPE_FLAGS) or isinstance(vars(cls).get("__new__"), BuiltinFunctionType)


def _attribute_reader(cls: type, *, omit: Collection[str] = ()) -> Callable[[Any], dict[str, Any]]:
    """Reads what an instance holds in its slots and its `__dict__`, less what is only a cache."""
    members = [member for base in cls.__mro__[:-1] for member in vars(base).items()]
    skipped = {*omit, "__orig_class__", "__weakref__", "__dict__", "_attrs_cached_hash"}
    skipped.update(key for key, member in members if isinstance(member, functools.cached_property))
    slots = [(key, slot) for key, slot in members if isinstance(slot, MemberDescriptorType) and key not in skipped]

    def read(instance: Any) -> dict[str, Any]:
        found = {key: value for key, value in getattr(instance, "__dict__", {}).items() if key not in skipped}
        for key, slot in slots:
            try:
                found[key] = slot.__get__(instance)
            except AttributeError:
                continue
        return found

    return read


def _set_all(instance: Any, values: dict[str, Any]) -> Any:
    for key, value in values.items():
        object.__setattr__(instance, key, value)
    return instance


def _fit_fields(name: str, stored: dict[str, Any], known: Collection[str], required: Collection[str]) -> None:
    """Drops the fields that the class has lost, so that a deployment does not strand its sessions."""
    lost = [key for key in stored if key not in known]
    if lost and (gained := [key for key in known if key not in stored]):
        raise ValueError(
            f"the class no longer has the field {lost[0]!r}, and has gained {gained[0]!r}, which may be the same one "
            "renamed. Keep the old field, with a default, until the waiting sessions have ended"
        )
    for key in lost:
        del stored[key]
        _warn_of_lost_field(name, key)
    if absent := [key for key in required if key not in stored]:
        raise ValueError(f"the checkpoint has no value for the field {absent[0]!r}; give the field a default")


@functools.lru_cache(maxsize=1024)
def _warn_of_lost_field(name: str, key: str) -> None:
    logging.getLogger("twinflow").warning(
        "The class %s has no field %r any more, so its stored value is dropped.", name, key
    )


def _record_fields(cls: Any) -> Iterator[tuple[str, _Default]]:
    def default(value: Any, factory: Any, *, init: bool) -> _Default:
        if factory is not _MISSING:
            return lambda _: factory()
        return None if value is _MISSING and init else lambda _: value

    if attrs.has(cls):
        for field in attrs.fields(cls):
            value = _MISSING if field.default is attrs.NOTHING else field.default
            if type(value) is not _ATTRS_FACTORY:
                yield field.name, default(value, _MISSING, init=field.init)
            else:
                yield field.name, value.factory if value.takes_self else default(_MISSING, value.factory, init=True)
    else:
        for field in dataclasses.fields(cls):
            value, factory = (
                _MISSING if part is dataclasses.MISSING else part for part in (field.default, field.default_factory)
            )
            yield field.name, default(value, factory, init=field.init)


def _record_form(cls: Any, name: str) -> Form:
    defaults = dict(_record_fields(cls))
    required = [key for key, default in defaults.items() if default is None]
    read_others = _attribute_reader(cls, omit=defaults)
    caches_hash = "_attrs_cached_hash" in getattr(getattr(cls.__hash__, "__code__", None), "co_names", ())

    def flatten(instance: Any) -> dict[str, Any]:
        flat = {key: value for key in defaults if (value := getattr(instance, key, _MISSING)) is not _MISSING}
        if others := read_others(instance):
            flat[_ATTRIBUTES] = others
        return flat

    def rebuild(flat: dict[str, Any]) -> Any:
        instance = object.__new__(cls)
        if _ATTRIBUTES in flat:
            _set_all(instance, flat.pop(_ATTRIBUTES))
        if caches_hash:
            object.__setattr__(instance, "_attrs_cached_hash", None)
        if flat.keys() == defaults.keys():
            return _set_all(instance, flat)
        _fit_fields(name, flat, defaults, required)
        _set_all(instance, flat)
        for key, default in defaults.items():
            if key not in flat and default is not None and (value := default(instance)) is not _MISSING:
                object.__setattr__(instance, key, value)
        return instance

    return Form(name, flatten, rebuild)


def _plain_form(cls: Any, name: str) -> Form:
    def rebuild(flat: dict[str, Any]) -> Any:
        instance = object.__new__(cls)
        if not hasattr(instance, "__dict__"):
            _fit_fields(name, flat, [key for key in flat if hasattr(cls, key)], ())
        return _set_all(instance, flat)

    return Form(name, _attribute_reader(cls), rebuild)


def _namedtuple_form(cls: Any, name: str) -> Form:
    def rebuild(flat: dict[str, Any]) -> Any:
        _fit_fields(name, flat, cls._fields, [key for key in cls._fields if key not in cls._field_defaults])
        values = {**cls._field_defaults, **flat}
        return tuple.__new__(cls, [values[key] for key in cls._fields])

    return Form(name, lambda row: dict(zip(cls._fields, row, strict=True)), rebuild)


def _pydantic_form(cls: Any, name: str) -> Form:
    def flatten(model: Any) -> dict[str, Any]:
        actual = type(model)
        flat = {key: model.__dict__[key] for key in actual.model_fields if key in model.__dict__}
        notes = {
            "$unset": [key for key in flat if key not in model.model_fields_set],
            "$extra": model.__pydantic_extra__,
            "$private": model.__pydantic_private__,
            "$args": list(actual.__pydantic_generic_metadata__["args"]),
        }
        return flat | {key: note for key, note in notes.items() if note}

    def rebuild(flat: dict[str, Any]) -> Any:
        actual = cls[tuple(flat.pop("$args"))] if "$args" in flat else cls
        unset, extra, private = flat.pop("$unset", ()), flat.pop("$extra", {}), flat.pop("$private", {})
        fields = actual.model_fields
        _fit_fields(name, flat, fields, [key for key, field in fields.items() if field.is_required()])
        given = {*flat, *extra}.difference(unset)
        for key, field in fields.items():
            if key not in flat:
                flat[key] = field.get_default(call_default_factory=True, validated_data=flat)
        for key, attribute in actual.__private_attributes__.items():
            if key not in private and attribute.default is not sys.modules["pydantic_core"].PydanticUndefined:
                private[key] = attribute.get_default()
        state: dict[str, Any] = {"__dict__": {key: flat[key] for key in fields}, "__pydantic_fields_set__": given}
        if not actual.__pydantic_root_model__:
            state["__pydantic_extra__"] = extra if actual.model_config.get("extra") == "allow" else None
            state["__pydantic_private__"] = private if actual.__private_attributes__ else None
        return _set_all(object.__new__(actual), state)

    return Form(name, flatten, rebuild)


def _builtin_subclass_form(cls: Any, name: str, base: Any) -> Form:
    read = _attribute_reader(cls)
    # A subclass may have changed what `str()` and its like return, so the base class is asked.
    as_base = getattr(base, f"__{base.__name__}__") if base in (str, int, float, bytes) else base

    def rebuild(flat: dict[str, Any]) -> Any:
        instance = base.__new__(cls, flat["base"])
        if base in (list, dict, set):
            base.__init__(instance, flat["base"])
        return _set_all(instance, flat[_ATTRIBUTES])

    return Form(name, lambda instance: {"base": as_base(instance), _ATTRIBUTES: read(instance)}, rebuild)
