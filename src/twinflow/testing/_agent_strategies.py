"""Draws agent scenarios."""

from __future__ import annotations

from collections.abc import Sequence

from hypothesis import strategies as st

from twinflow.testing._format import Json

_PATTERNS = ("sequential", "concurrent", "handoff", "group_chat", "magentic")
_NAMES = ("ann", "bob", "cyd", "dee")
_TURNS = ["Add a cake.", "Make it Sunday."]


@st.composite
def agent_scenarios(
    draw: st.DrawFn,
    patterns: Sequence[str] = _PATTERNS,
    *,
    approvals: bool = True,
    failures: bool = True,
    turns: bool = True,
    as_agent: bool = True,
) -> Json:
    """Teams of two to four scripted agents, as scenarios for `record`. Each runs under both APIs, and ends.

    Args:
        patterns: Those to choose from: "sequential", "concurrent", "handoff", "group_chat" and "magentic".
        approvals: Allow tools that need approval.
        failures: Allow a model to fail.
        turns: Allow later messages of the user.
        as_agent: Allow the workflow to be run as an agent.
    """

    def chance(one_in: int) -> bool:
        return draw(st.integers(1, one_in)) == one_in

    pattern, names = draw(st.sampled_from(patterns)), _NAMES[: draw(st.integers(2, len(_NAMES)))]
    options = draw(_options(pattern, names))
    agents = []
    for name in names:
        tools: list[Json] = [{"name": "lookup"}] if chance(3) else []
        tools += [{"name": "refund", "approval": True}] if approvals and chance(4) else []
        targets = [other for other in names if other != name] if pattern == "handoff" else []
        targets = options["handoffs"].get(name, []) if "handoffs" in options else targets
        replies: list[Json] = []
        for number in range(1, draw(st.integers(0, 3)) + 1):
            reply: Json = {}
            if tools and chance(2):
                reply["calls"] = draw(st.lists(st.sampled_from([t["name"] for t in tools]), min_size=1, unique=True))
            if targets and not chance(3):
                reply["handoff"] = draw(st.sampled_from(targets))
            if not reply or chance(2):
                reply["text"] = f"Point {number} from {name}."
            replies.append({"error": "The model is down."} if failures and chance(25) else reply)
        replies.append({"text": f"The last word of {name}."})  # It repeats, so it must call nothing.
        described = {"name": name, "description": f"Knows {name} work", "instructions": f"Act as {name}."}
        agents.append({**described, "tools": tools, "replies": replies})
    return {
        "id": "drawn",
        "pattern": pattern,
        "stream": draw(st.booleans()),
        "as_agent": as_agent and chance(4),
        "agents": agents,
        "options": options,
        "input": "Plan a picnic.",
        "turns": _TURNS[: draw(st.integers(0, 2))] if turns else [],
        "approvals": draw(st.lists(st.booleans(), max_size=3)),
    }


def _options(pattern: str, names: Sequence[str]) -> st.SearchStrategy[Json]:
    member, flag = st.sampled_from(names), st.booleans()
    if pattern == "handoff":
        # Each hands off to the next, so that all can be reached, and perhaps to others.
        routes = {
            name: st.sets(member).map(lambda more, name=name, after=after: sorted({after, *more} - {name}))  # type: ignore[misc]
            for name, after in zip(names, [*names[1:], names[0]], strict=True)
        }
        optional = {"handoffs": st.fixed_dictionaries(routes), "autonomous": st.integers(0, 2)}
        return st.fixed_dictionaries({}, optional=optional)
    if pattern == "group_chat":
        speakers = st.lists(member, min_size=1, max_size=4)
        return st.fixed_dictionaries({"rounds": st.integers(1, 5)}, optional={"speakers": speakers})
    if pattern == "magentic":
        step = st.fixed_dictionaries({"speaker": member, "stall": flag})
        plan = st.lists(step, max_size=5).map(lambda steps: [*steps, {"done": True}])
        limits = {"max_rounds": st.integers(1, 4), "max_stalls": st.integers(0, 2), "max_resets": st.integers(1, 2)}
        return st.fixed_dictionaries({"plan": plan, "review": flag}, optional=limits)
    if pattern not in _PATTERNS:
        raise ValueError(f"Unknown pattern {pattern!r}. Choose from {', '.join(_PATTERNS)}.")
    return st.fixed_dictionaries({"last_only" if pattern == "sequential" else "aggregate": flag})
