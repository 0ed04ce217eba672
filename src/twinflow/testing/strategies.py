"""Hypothesis strategies for workflows, teams of agents and telemetry options."""

from __future__ import annotations

from functools import cache
from math import inf
from typing import Any

from attrs import evolve, frozen
from hypothesis import strategies as st

from twinflow.profiles import PROFILES
from twinflow.testing._agent_strategies import agent_scenarios
from twinflow.testing._format import OPTIONS, TYPE_NAMES, Api, Json

__all__ = ["agent_scenarios", "profiles", "scenarios", "telemetry_options"]

_VALUES: dict[str, st.SearchStrategy[Any]] = {
    "int": st.integers(0, 4),
    "str": st.sampled_from(["", "ab", "private text"]),
    "Order": st.fixed_dictionaries({"Id": st.integers(0, 4), "Note": st.just("private note")}),
}
_ANY_VALUE = st.one_of(*_VALUES.values())
# Most hold, or few messages would get far.
_CONDITIONS: list[Any] = [
    "true",
    {"lt": 20},
    {"ge": 0},
    {"ge": 1},
    {"lt": 4},
    {"mod": [2, 0]},
    {"mod": [2, 1]},
    "false",
]
_GROWING: list[Any] = [{"add": 1}, {"add": 2}]
_MOST_ANSWERS = 4


def profiles() -> st.SearchStrategy[str]:
    """The names of the telemetry profiles."""
    return st.sampled_from(list(PROFILES))


def telemetry_options(api: Api = "dotnet") -> st.SearchStrategy[dict[str, bool]]:
    """Any mix of the six options, as keywords for that API's `WorkflowTelemetryOptions`.

    A scenario's options have the .NET names, and `capture_spans` takes the Python ones.
    """
    names = list(OPTIONS if api == "dotnet" else OPTIONS.values())
    return st.lists(st.sampled_from(names), unique=True).map(lambda chosen: dict.fromkeys(chosen, True))


@st.composite
def scenarios(
    draw: st.DrawFn,
    api: Api | None = None,
    *,
    races: bool = True,
    failures: bool = True,
    requests: bool = True,
    nesting: int = 2,
    pauses: bool = True,
    max_executors: int = 6,
    options: st.SearchStrategy[dict[str, bool]] | None = None,
) -> Json:
    """Scenarios that build and that end: every edge kind, named targets, loops, state and user spans.

    Args:
        api: Also use what only this API has. By default, both can play every scenario.
        races: Allow outputs that depend on the order of turns, and joins that meet a wrong type. Without these
            and failures, and with no `api`, both APIs give the same outputs.
        failures: Allow handlers and predicates that raise.
        requests: Allow requests to a person.
        nesting: How deep workflows may be nested.
        pauses: Allow handlers that really suspend.
        max_executors: The most that the outermost workflow has.
        options: The scenario's telemetry options. By default it has none.
    """
    main_type = draw(st.sampled_from(TYPE_NAMES))
    plan = _Plan(draw, api, races, failures, requests, nesting, pauses, max_executors, main_type)
    workflow, _ = plan.workflow("", 1)
    scenario: Json = {"id": "generated", "workflow": workflow, "input": draw(_VALUES[main_type])}
    if api is not None:
        scenario["only"] = api
    if _asks(workflow):
        # With one answer for all, and enough of them, it does not matter which request is the oldest.
        enough = _VALUES[main_type].map(lambda value: [value] * (_MOST_ANSWERS * max_executors))
        some = st.lists(_VALUES[main_type], min_size=1, max_size=_MOST_ANSWERS)
        scenario["responses"] = [] if plan.chance(6) else draw(some if races else enough)
    if options is not None:
        scenario["options"] = draw(options)
    return scenario


@cache
def _index_below(count: int) -> st.SearchStrategy[int]:
    return st.sampled_from(range(count))


def _asks(workflow: Json) -> bool:
    return any("request" in e or ("workflow" in e and _asks(e["workflow"])) for e in workflow["executors"])


@frozen
class _Plan:
    """Draws one workflow. Its edges lead forwards, but for one loop, in which a value's size only grows.

    Every executor takes the main type, so that most messages get somewhere, and the graph passes Python's type check.
    """

    draw: st.DrawFn
    api: Api | None
    races: bool
    failures: bool
    requests: bool
    nesting: int
    pauses: bool
    max_executors: int
    main_type: str
    is_in_loop: bool = False

    def chance(self, one_in: int) -> bool:
        return self.pick([False] * (one_in - 1) + [True]) is True

    def pick(self, choices: list[Any]) -> Any:
        return choices[self.draw(_index_below(len(choices)))]

    def workflow(self, prefix: str, inputs: float) -> tuple[Json, float]:
        """A workflow that is given at most `inputs` messages, and the most outputs that it can have."""
        sizes = list(range(1, self.max_executors + 1))
        size = self.pick([size for size in sizes for _ in range(size)])
        ids = [f"{prefix}n{index}" for index in range(size)]
        sources: dict[str, list[str]] = {ids[0]: []}
        for index in range(1, size):
            earlier = ids[index - 1 :: -1]
            sources[ids[index]] = list(dict.fromkeys(self.pick(earlier) for _ in range(self.pick([1, 1, 2, 2, 3]))))
        tail = self.draw(st.integers(0, size - 1)) if self.chance(4) else -1
        head = self.draw(st.integers(0, tail)) if tail >= 0 else size

        executors: dict[str, Json] = {}
        most_sent: dict[str, float] = {}
        most_outputs = 0.0
        edges: list[Json] = []
        joined: set[str] = set()
        for index, name in enumerate(ids):
            plan = evolve(self, is_in_loop=self.is_in_loop or head <= index <= tail)
            incoming = sources[name]
            received = inf if index >= head else sum(most_sent[source] for source in incoming) if index else inputs
            may_join = self.races or all(most_sent[s] <= 1 and "request" not in executors[s] for s in incoming)
            if len(incoming) > 1 and may_join and not self.chance(4):
                joined.add(name)
                edges.append({"kind": "fan_in", "from": incoming, "to": name})
            targets = [target for target in ids if name in sources[target]]
            if name in joined or index in (0, tail, size - 1) or self.chance(2):
                role = {"is_start": index == 0, "is_tail": index == tail, "is_joined": name in joined}
                executors[name] = plan.step(name, targets, received, **role)
                verbs = [action["do"] for action in executors[name]["actions"]]
                most_sent[name] = received * max(verbs.count("send") + verbs.count("return"), 1)
                most_outputs += received * (1 + verbs.count("return"))
            else:
                executors[name], most_sent[name] = plan.special(name, received)
        for name in ids:
            edges += self.edges(name, [target for target in ids if name in sources[target] and target not in joined])
        if tail >= 0:
            edges.append({"kind": "direct", "from": ids[tail], "to": ids[head], "when": {"lt": self.pick([3, 4, 5])}})
        outputs = [name for name in ids if "actions" in executors[name] and (name == ids[-1] or not self.chance(4))]
        workflow: Json = {"start": ids[0], "executors": list(executors.values()), "edges": edges, "outputs": outputs}
        if self.chance(3):
            workflow |= {"name": f"{prefix}flow", "description": "a generated workflow"}
        if self.api == "python" and self.failures and self.chance(8):
            workflow["max_iterations"] = self.draw(st.integers(1, 4))
        return workflow, most_outputs

    def special(self, name: str, received: float) -> tuple[Json, float]:
        """A request or a nested workflow, where either is allowed, and the most messages that it can send."""
        may_ask = self.requests and (self.races or received <= _MOST_ANSWERS)
        if may_ask and not (self.nesting and self.chance(2)):
            return {"id": name, "kind": "request", "request": self.main_type, "response": self.main_type}, received
        if not self.nesting:
            return {"id": name, "accepts": list(TYPE_NAMES), "actions": [{"do": "send", "value": "same"}]}, received
        # The APIs pass a nested workflow's requests up in different ways.
        asks = self.requests and self.races and self.api is not None
        inner, most = evolve(self, nesting=self.nesting - 1, max_executors=3, requests=asks).workflow(name, received)
        executor: Json = {"id": name, "kind": "workflow", "workflow": inner}
        if self.api == "python" and _asks(inner) and not self.chance(4):
            executor["propagate_request"] = True
        return executor, most

    def step(
        self, name: str, targets: list[str], received: float, *, is_start: bool, is_tail: bool, is_joined: bool
    ) -> Json:
        is_choosy = (self.races or not is_joined) and self.chance(2)
        accepts = [self.main_type] if is_choosy else list(TYPE_NAMES)
        actions: list[Json] = []
        if self.pauses and self.chance(3):
            actions.append({"do": "pause", "ticks": self.draw(st.integers(1, 3))})
        # Without races, only the first superstep writes, and it does not read.
        if (self.races or (is_start and received == 1)) and self.chance(4):
            actions.append({"do": "set", "key": "k", "value": "to_int"})
        reads = self.races or not is_start
        if targets or is_tail or self.chance(6):
            for _ in range(2 if received <= 2 and not self.is_in_loop and self.chance(4) else 1):
                action = {"do": "send", "value": self.pick(_GROWING) if is_tail else self.expression(reads)}
                if self.chance(12 if is_start else 5):
                    action["target"] = self.pick([*targets * 4, "nobody"])
                actions.append(action if is_start else self.sometimes_if(action))
        if not targets or self.chance(2):
            actions.append(self.sometimes_if({"do": "yield", "value": self.expression(reads)}))
        if self.chance(8):
            actions.append({"do": "span", "name": "work"})
        if self.failures and self.chance(40 if is_start else 12):
            failure = self.sometimes_if({"do": "raise", "message": "private failure"})
            actions.insert(self.draw(st.integers(0, len(actions))), failure)
        if self.api == "dotnet" and not self.is_in_loop and self.chance(6):
            actions.append({"do": "return", "value": self.expression(reads)})
        return {"id": name, "accepts": accepts, "actions": actions}

    def expression(self, reads: bool) -> Any:
        choices = ["same", "same", *_GROWING, "to_int"]
        if not self.is_in_loop:
            choices += ["to_str", "const", "const", {"state": "k"} if reads else "same"]
        choice = self.pick(choices)
        return {"const": self.draw(_ANY_VALUE)} if choice == "const" else choice

    def sometimes_if(self, action: Json) -> Json:
        return {**action, "if": self.pick(_CONDITIONS)} if self.chance(8) else action

    def condition(self) -> Any:
        return "raise" if self.failures and self.chance(10) else self.pick(_CONDITIONS)

    def edges(self, source: str, targets: list[str]) -> list[Json]:
        kind = self.pick(["fan_out", "multi_select", "switch", "direct"]) if len(targets) > 1 else "direct"
        if kind == "direct":
            direct = [{"kind": kind, "from": source, "to": target} for target in targets]
            return [{**edge, "when": self.condition()} if self.chance(3) else edge for edge in direct]
        if len(targets) > 2 and self.chance(3):
            return self.edges(source, targets[:1]) + self.edges(source, targets[1:])
        if kind == "switch":
            cases = [{"when": self.condition(), "to": target} for target in targets[:-1]]
            return [{"kind": kind, "from": source, "cases": cases, "default": targets[-1]}]
        edge: Json = {"kind": kind, "from": source, "to": targets}
        return [{**edge, "when": [self.condition() for _ in targets]} if kind == "multi_select" else edge]
