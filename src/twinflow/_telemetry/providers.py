"""What the observers need to know about OpenTelemetry's providers, whoever made them."""

import threading
from collections.abc import Callable, Hashable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar

Made = TypeVar("Made")

_UNDERSCORE = "" if find_spec("opentelemetry.logs") else "_"
_REMEMBERED = 8


def logs_module(name: str) -> Any:
    """One of OpenTelemetry's modules for logs. `{_}` marks the underscore that its name has before release 1.46."""
    return import_module(name.format(_=_UNDERSCORE))


def is_stand_in(provider: object) -> bool:
    """Whether this is the API's stand-in for a provider that is yet to be installed."""
    # The API does not export the classes of its stand-ins for metrics and logs.
    cls = type(provider)
    return "Proxy" in cls.__name__ and cls.__module__.startswith("opentelemetry.")


class QuickProvider:
    """A provider made by `configure_otel_providers`. It knows where records go, so it can spare ours the SDK's cost."""

    def quick(self, name: str, version: str | None) -> Any:
        """In place of `get_tracer`, `get_meter` or `get_logger`."""
        raise NotImplementedError


def once_per_provider(make: Callable[..., Made]) -> Callable[..., Made]:
    """Caches by the identity of the first argument, since some vendors' providers cannot be hashed."""
    made: dict[tuple[Hashable, ...], tuple[object, Made]] = {}
    lock = threading.RLock()

    def get(provider: object, *arguments: Hashable) -> Made:
        key = (id(provider), *arguments)
        if (entry := made.get(key)) is None:
            with lock:
                if (entry := made.get(key)) is None:
                    if len(made) >= _REMEMBERED:
                        del made[next(iter(made))]
                    # The provider is kept, so that no other takes its id.
                    entry = made[key] = (provider, make(provider, *arguments))
        return entry[1]

    return get
