"""Tells a reply from a user's cache, which has the tokens of the call that filled it, from a model's own."""

from collections import OrderedDict
from contextlib import suppress
from weakref import WeakValueDictionary

from twinflow._core.usage import SPENDING, Counts

_REMEMBERED_IDS = 16_384
_RESPONSES: WeakValueDictionary[int, object] = WeakValueDictionary()
_IDS: OrderedDict[int, None] = OrderedDict()


def may_cache(source: object, method: str) -> bool:
    """Whether its class is a user's, and overrides a working `method` or holds something else that has one.

    Any other may give one reply again and again, as a test's model does, and each counts.
    """
    owners = [cls for cls in type(source).__mro__ if method in vars(cls)]
    if not owners or owners[0].__module__.startswith(("agent_framework", "twinflow.")):
        return False
    if any(not getattr(vars(cls)[method], "__isabstractmethod__", False) for cls in owners[1:]):
        return True
    return any(hasattr(type(value), method) for value in list(getattr(source, "__dict__", {}).values()))


def is_repeat(response: object, response_id: object, counts: Counts) -> bool:
    """Whether this very response has been given before, or one of this id and these tokens. A stream has only an id."""
    with SPENDING:
        is_known = response is not None and _RESPONSES.get(id(response)) is response
        with suppress(TypeError):  # It is None, or has slots.
            _RESPONSES[id(response)] = response
        if isinstance(response_id, str):
            key = hash((response_id, frozenset(counts.items())))
            is_known |= key in _IDS
            _IDS[key] = None
            _IDS.move_to_end(key)
            if len(_IDS) > _REMEMBERED_IDS:
                _IDS.popitem(last=False)
        return is_known
