"""Tells whether a call is made in a loop, and with which items. Bytecode says so even where there is no source."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile, pairwise, takewhile
from types import CodeType, FrameType

from twinflow._local.matching.frames import Variables

_HEADS = ("FOR_ITER", "GET_ANEXT")
_ENDS = ("RETURN_", "RAISE_", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
"""Nothing that starts so goes on to the next instruction."""


def loop_items(frames: list[FrameType]) -> Variables | None:
    """The variables of the `for` loops that these frames are in, or None if they are in no loop of any kind."""
    items: Variables | None = None
    for depth, frame in enumerate(frames):
        if (names := _loop_variables(frame.f_code, frame.f_lasti)) is not None:
            items = (items or {}) | {f"{depth} {name}": frame.f_locals.get(name) for name in names}
    return items


@lru_cache(maxsize=1024)
def _loop_variables(code: CodeType, offset: int) -> tuple[str, ...] | None:
    instructions = list(dis.get_instructions(code))
    following = {
        one.offset: [] if one.opname.startswith(_ENDS) else [two.offset] for one, two in pairwise(instructions)
    }
    for each in instructions:
        # An `await` is a little loop too, which jumps back to its `SEND`.
        if each.opcode in dis.hasjrel and dis.opname[code.co_code[each.argval]] != "SEND":
            following.setdefault(each.offset, []).append(each.argval)
    here = max(each.offset for each in instructions if each.offset <= offset)
    around = [n for n, each in enumerate(instructions) if each.opname in _HEADS and _is_inside(each, here, following)]
    is_in_loop = bool(around) or here in _reached(following, here)
    return tuple(name for n in around for name in _stored(instructions[n:])) if is_in_loop else None


def _is_inside(head: dis.Instruction, here: int, following: dict[int, list[int]]) -> bool:
    """`async for` does not say where it ends, and an `except` block may be put after its loop. Both lead back to it."""
    if head.opname == "FOR_ITER" and head.offset < here < head.argval:
        return True
    return head.offset < here and head.offset in _reached(following, here, lowest=head.offset)


def _reached(following: dict[int, list[int]], start: int, lowest: int = 0) -> set[int]:
    reached: set[int] = set()
    pending = [start]
    for offset in pending:
        new = {each for each in following.get(offset, ()) if each >= lowest} - reached
        reached |= new
        pending += new
    return reached


def _stored(instructions: list[dis.Instruction]) -> Iterator[str]:
    def is_target(each: dis.Instruction) -> bool:
        return each.opname.startswith(("STORE_", "UNPACK_"))

    for each in takewhile(is_target, dropwhile(lambda each: not is_target(each), instructions)):
        names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
        yield from names[: each.opname.count("STORE_")]
        if "LOAD_" in each.opname:
            return
