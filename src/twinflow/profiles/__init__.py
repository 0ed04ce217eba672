"""The telemetry vocabularies, as frozen data. The emitter, the trace tools and the docs all read these."""

from collections.abc import Mapping
from types import MappingProxyType

from twinflow.profiles._dotnet import CLR_NAMES, DOTNET, DOTNET_1_17
from twinflow.profiles._model import (
    Attribute,
    ByEdgeKind,
    Constant,
    EdgeKind,
    Events,
    Fact,
    Gap,
    Operation,
    Profile,
    SpanShape,
    Spelling,
    Style,
    Table,
    Verdict,
)
from twinflow.profiles._python import PYTHON, PYTHON_1_23, PYTHON_1_26, PYTHON_CLASSIC

__all__ = [
    "CLR_NAMES",
    "PROFILES",
    "Attribute",
    "ByEdgeKind",
    "Constant",
    "EdgeKind",
    "Events",
    "Fact",
    "Gap",
    "Operation",
    "Profile",
    "SpanShape",
    "Spelling",
    "Style",
    "Table",
    "UnknownProfileError",
    "Verdict",
    "get_profile",
]

PROFILES: Mapping[str, Profile] = MappingProxyType(
    {profile.name: profile for profile in (DOTNET, DOTNET_1_17, PYTHON, PYTHON_CLASSIC, PYTHON_1_23, PYTHON_1_26)}
)
"""Every profile, by name."""


class UnknownProfileError(ValueError):
    """No profile has the name that was asked for."""


def get_profile(name: str) -> Profile:
    """Look up a profile.

    Args:
        name: A key of `PROFILES`, such as `python` or `dotnet`.

    Raises:
        UnknownProfileError: There is no such profile. The message lists those that there are.
    """
    if name not in PROFILES:
        raise UnknownProfileError(f"Unknown telemetry profile {name!r}. Choose one of: {', '.join(PROFILES)}.")
    return PROFILES[name]
