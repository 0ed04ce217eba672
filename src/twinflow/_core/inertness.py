"""Tells whether a class's code could ever give an instance a field. If not, and it has none, no session needs a copy.

It reads the methods' instructions, and whatever it does not understand counts as a possible change.
"""

import dis
from functools import lru_cache
from itertools import pairwise
from types import FunctionType

from twinflow._core.data import package_of

_BASE = ("twinflow", "Executor")
_READS = ("LOAD_ATTR", "LOAD_METHOD")
_WAYS_AROUND = frozenset({"__dict__", "__setattr__", "__init__", "__getattribute__", "locals", "vars", "eval", "exec"})


@lru_cache(maxsize=1024)
def is_inert(cls: type) -> bool:
    """Whether its methods, the constructor apart, use `self` only to read attributes."""
    for base in cls.__mro__:
        if base.__module__ in ("builtins", "typing", "abc") or (package_of(base), base.__name__) == _BASE:
            continue
        for name, member in dict(vars(base)).items():
            if name in ("__init__", "__dict__", "__weakref__"):
                continue
            # A default that it only reads is there for other code to set.
            is_constant = name.startswith(("__", "_twinflow", "_abc")) or name.isupper()
            if not (is_constant or hasattr(member, "__get__")) or not _only_reads(member):
                return False
    return True


def _only_reads(member: object) -> bool:
    if isinstance(member, staticmethod | classmethod) or not hasattr(type(member), "__get__"):
        return True
    if type(member) is property:
        return all(map(_only_reads, (member.fget, member.fset, member.fdel)))
    if type(member) is not FunctionType or not (code := member.__code__).co_argcount:
        return False
    own = code.co_varnames[0]
    if own in code.co_cellvars or not _WAYS_AROUND.isdisjoint(code.co_names):
        return False
    for this, following in pairwise(dis.get_instructions(code)):
        # From Python 3.13, one instruction may name two variables.
        *others, last = this.argval if "FAST" in this.opname and type(this.argval) is tuple else (this.argval,)
        is_read = "LOAD_FAST" in this.opname and following.opname in _READS
        if "FAST" in this.opname and (own in others or (last == own and not is_read)):
            return False
    return True
