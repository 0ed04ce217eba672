"""The states of a session and the moves between them. Only `Sessions` makes a move. The manual draws this table."""

from typing import Literal

State = Literal["new", "running", "waiting", "stalled", "completed", "interrupted", "failed", "closed"]
Move = Literal["start", "wait", "stall", "complete", "interrupt", "fail", "close"]

_IDLE: dict[Move, State] = {"start": "running", "close": "closed"}

MOVES: dict[State, dict[Move, State]] = {
    "new": _IDLE,
    "running": {
        "wait": "waiting",
        "stall": "stalled",
        "complete": "completed",
        "interrupt": "interrupted",
        "fail": "failed",
    },
    "waiting": _IDLE,
    "stalled": _IDLE,
    "completed": _IDLE,
    "interrupted": _IDLE,
    "failed": _IDLE,
    "closed": {"close": "closed"},
}


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    moves = [f"    {state} --> {to}: {move}" for state in MOVES for move, to in MOVES[state].items() if to != state]
    return "\n".join(["stateDiagram-v2", "    [*] --> new", *moves])
