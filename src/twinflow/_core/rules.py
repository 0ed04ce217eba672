"""The four rules in which the two upstream engines differ."""

from attrs import frozen

from twinflow._core.state import FlatState, ScopedState, State


@frozen
class Rules:
    name: str
    routes_in_send: bool
    """Edges judge a message inside the send, condition first. Otherwise: at the next superstep, type first."""
    joins_gather: bool
    """A join hands over one list, and checks types on arrival. Otherwise: single messages, checked on release."""
    state: type[State]
    cancels_siblings: bool
    """A failed handler cancels the other turns of its superstep. Otherwise they finish."""


DOTNET_RULES = Rules("dotnet", routes_in_send=True, joins_gather=False, state=ScopedState, cancels_siblings=False)
PYTHON_RULES = Rules("python", routes_in_send=False, joins_gather=True, state=FlatState, cancels_siblings=True)
