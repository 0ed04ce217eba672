"""What a well-formed scenario is. A scenario stays plain JSON data, so that it prints as a line of its file."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal, NoReturn, get_args

from attrs import frozen

Json = dict[str, Any]
Api = Literal["dotnet", "python"]
APIS: tuple[Api, ...] = get_args(Api)

TYPE_NAMES = ("int", "str", "Order")
OPTIONS = {
    "EnableSensitiveData": "enable_sensitive_data",
    "DisableWorkflowBuild": "disable_workflow_build",
    "DisableWorkflowRun": "disable_workflow_run",
    "DisableExecutorProcess": "disable_executor_process",
    "DisableEdgeGroupProcess": "disable_edge_group_process",
    "DisableMessageSend": "disable_message_send",
}
"""A scenario's options, and the Python API's name for each."""

MAX_NESTING = 16
MAX_PAUSE = 1000


class ScenarioError(ValueError):
    """A scenario is malformed, or cannot be played."""


@frozen
class _Field:
    """A value of a scenario, and the way to it."""

    value: Any
    path: str

    def refuse(self, wanted: str) -> NoReturn:
        shown = json.dumps(self.value, ensure_ascii=False, default=repr)
        raise ScenarioError(
            f"{self.path or 'the line'} must be {wanted}, but is {shown[:60]}{'...' * (len(shown) > 60)}."
        )

    def __getitem__(self, key: str) -> _Field:
        if not isinstance(self.value, dict):
            self.refuse("an object")
        return _Field(self.value.get(key), f"{self.path}.{key}" if self.path else key)

    def has(self, required: dict[str, Check], optional: dict[str, Check] | None = None) -> None:
        """Check an object's fields. An optional one may be null."""
        known = required | (optional or {})
        if not isinstance(self.value, dict):
            self.refuse("an object")
        for key in self.value:
            if key not in known:
                raise ScenarioError(f"{self[key].path} is not a known field. The fields here are {', '.join(known)}.")
        for key, check in known.items():
            if key in required and key not in self.value:
                raise ScenarioError(f"{self[key].path} is missing. Add it.")
            if key in required or self.value.get(key) is not None:
                check(self[key])

    def items(self) -> Iterator[_Field]:
        if not isinstance(self.value, list):
            self.refuse("a list")
        return (_Field(item, f"{self.path}[{index}]") for index, item in enumerate(self.value))


Check = Callable[[_Field], object]


def _such_that(holds: Callable[[Any], object], wanted: str) -> Check:
    return lambda field: holds(field.value) or field.refuse(wanted)


def _one_of(choices: Collection[str], wanted: str = "") -> Check:
    listed = wanted or f"one of {', '.join(map(json.dumps, choices))}"
    return _such_that(lambda value: isinstance(value, str) and value in choices, listed)


def _list_of(check: Check) -> Check:
    return lambda field: [check(item) for item in field.items()]


def _between(low: int, high: int) -> Check:
    return _such_that(lambda value: type(value) is int and low <= value <= high, f"a whole number from {low} to {high}")


_text = _such_that(lambda value: isinstance(value, str), "a string")
_name = _such_that(lambda value: isinstance(value, str) and value, "a string that is not empty")
_flag = _such_that(lambda value: isinstance(value, bool), "true or false")
_integer = _between(-(2**31), 2**31 - 1)  # The .NET recorder reads a System.Int32.
_positive = _between(1, 2**31 - 1)
_type_name = _one_of(TYPE_NAMES)


def _value(field: _Field) -> None:
    if isinstance(field.value, dict):
        field.has({"Id": _integer, "Note": _text})
    elif type(field.value) is int:
        _integer(field)
    elif not isinstance(field.value, str):
        field.refuse('a whole number, a string, or an order such as {"Id": 1, "Note": "x"}')


def _word_or_operator(words: tuple[str, ...], operators: dict[str, Check]) -> Check:
    wanted = f"one of {', '.join(map(json.dumps, words))}, or an object with one of the keys {', '.join(operators)}"

    def check(field: _Field) -> None:
        key = next(iter(field.value)) if isinstance(field.value, dict) and len(field.value) == 1 else None
        if key in operators:
            operators[key](field[key])
        elif field.value not in words:
            field.refuse(wanted)

    return check


def _modulus(field: _Field) -> None:
    items = list(field.items())
    if len(items) != 2:
        field.refuse("a modulus and a remainder, such as [2, 0]")
    _positive(items[0])
    _integer(items[1])


_expression = _word_or_operator(("same", "to_str", "to_int"), {"const": _value, "add": _integer, "state": _name})
_condition = _word_or_operator(("true", "false", "raise"), {"lt": _integer, "ge": _integer, "mod": _modulus})

_ACTIONS: dict[str, dict[str, Check]] = {
    "send": {"value": _expression},
    "yield": {"value": _expression},
    "raise": {"message": _text},
    "set": {"key": _name, "value": _expression},
    "span": {"name": _name},
    "return": {"value": _expression},
    "pause": {"ticks": _between(1, MAX_PAUSE)},
}


def _action(field: _Field, api: Api | None) -> None:
    _one_of(_ACTIONS)(field["do"])
    verb = field["do"].value
    if verb == "return" and api == "python":
        field["do"].refuse('an action that the Python API has (or else mark the scenario "only": "dotnet")')
    field.has({"do": _text, **_ACTIONS[verb]}, {"if": _condition, **({"target": _name} if verb == "send" else {})})


def _executor(field: _Field, api: Api | None, depth: int) -> None:
    match field["kind"].value:
        case None:
            actions = _list_of(lambda action: _action(action, api))
            field.has({"id": _name, "accepts": _list_of(_type_name), "actions": actions}, {"kind": _text})
        case "request":
            field.has({"id": _name, "kind": _text, "request": _type_name, "response": _type_name})
        case "workflow":
            field.has(
                {"id": _name, "kind": _text, "workflow": lambda inner: _workflow(inner, api, depth + 1)},
                {"propagate_request": _flag},
            )
        case _:
            field["kind"].refuse('"request" or "workflow", or be left out')


def _edge(field: _Field, api: Api | None, node: Check) -> None:
    nodes = _list_of(node)
    cases = _list_of(lambda case: case.has({"when": _condition, "to": node}))
    shapes: dict[str, tuple[dict[str, Check], dict[str, Check]]] = {
        "direct": ({"from": node, "to": node}, {"when": _condition}),
        "fan_out": ({"from": node, "to": nodes}, {}),
        "multi_select": ({"from": node, "to": nodes, "when": _list_of(_condition)}, {}),
        "switch": ({"from": node, "cases": cases}, {"default": node}),
        "fan_in": ({"from": nodes, "to": node}, {"wait": _one_of(("all", "taken"))}),
    }
    _one_of(shapes)(field["kind"])
    kind = field["kind"].value
    field.has({"kind": _text, **shapes[kind][0]}, shapes[kind][1])
    if kind == "multi_select" and len(field["when"].value) != len(field["to"].value):
        field["when"].refuse(f"a list of {len(field['to'].value)} conditions, one for each target")
    if kind == "switch" and api == "python":
        node(field["default"])


def _workflow(field: _Field, api: Api | None, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ScenarioError(f"{field.path} is nested more than {MAX_NESTING} workflows deep. Flatten it.")
    ids: set[str] = set()

    def executor(item: _Field) -> None:
        _executor(item, api, depth)
        if item["id"].value in ids:
            item["id"].refuse("an id that no earlier executor has")
        ids.add(item["id"].value)

    node = _one_of(ids, "the id of one of this workflow's executors")
    edges = _list_of(lambda edge: _edge(edge, api, node))
    field.has(
        {"executors": _list_of(executor), "start": node, "edges": edges, "outputs": _list_of(node)},
        {"name": _text, "description": _text, "max_iterations": _positive},
    )


def _team(root: _Field) -> None:
    names: list[str] = []
    member = _one_of(names, "the name of one of the agents")
    members, count = _list_of(member), _between(0, 2**31 - 1)

    def some(check: Check) -> Check:
        return lambda field: _list_of(check)(field) or field.refuse("a list that is not empty")

    def reply(field: _Field) -> None:
        field.has({}, {"text": _text, "calls": _list_of(_name), "handoff": _name, "error": _text})

    def agent(field: _Field) -> None:
        tools = _list_of(lambda tool: tool.has({"name": _name}, {"approval": _flag}))
        field.has(
            {"name": _name, "replies": some(reply)}, {"description": _text, "instructions": _text, "tools": tools}
        )

    def edge(field: _Field) -> None:
        _one_of(("direct", "fan_out", "fan_in"))(field["kind"])
        kind = field["kind"].value
        ends = {"from": members if kind == "fan_in" else member, "to": members if kind == "fan_out" else member}
        field.has({"kind": _text, **ends}, {"until": _text} if kind == "direct" else {})

    # A model may name a stranger, since its mistakes are worth recording.
    step = some(lambda field: field.has({}, {"speaker": _text, "stall": _flag, "done": _flag}))
    limits = dict.fromkeys(("max_rounds", "max_stalls", "max_resets"), count)
    options: dict[str, tuple[dict[str, Check], dict[str, Check]]] = {
        "sequential": ({}, {"last_only": _flag}),
        "concurrent": ({}, {"aggregate": _flag}),
        "handoff": ({}, {"handoffs": lambda field: field.has({}, dict.fromkeys(names, members)), "autonomous": count}),
        "group_chat": ({"rounds": count}, {"speakers": _list_of(_text)}),
        "magentic": ({"plan": step}, {**limits, "review": _flag}),
        "graph": ({"edges": _list_of(edge), "outputs": members}, {}),
    }
    _one_of(options)(root["pattern"])
    for each in root["agents"].items():
        _name(each["name"])
        names.append(each["name"].value)
    optional = {"only": _one_of(APIS), "stream": _flag, "as_agent": _flag, "options": lambda field: None}
    optional |= {"turns": _list_of(_text), "approvals": _list_of(_flag)}
    root.has({"id": _name, "pattern": _text, "agents": _list_of(agent), "input": _text}, optional)
    _Field(root["options"].value or {}, "options").has(*options[root["pattern"].value])


def is_of_agents(scenario: Json) -> bool:
    return "pattern" in scenario or "agents" in scenario


def runs_under(scenario: Json, api: Api) -> bool:
    return scenario.get("only") in (None, api)


def validate_scenario(scenario: Any, api: Api | None = None) -> Json:
    """Give the scenario back, or raise a `ScenarioError` that names the field at fault.

    With `api`, a scenario that is not marked for the other API alone must be one that this API can express.
    """
    root = _Field(scenario, "")
    only = root["only"].value
    if is_of_agents(scenario):
        _team(root)
        return dict(scenario)
    root.has(
        {"id": _name, "workflow": lambda field: _workflow(field, only if only in APIS else api, 0), "input": _value},
        {
            "only": _one_of(APIS),
            "responses": _list_of(_value),
            "options": lambda field: field.has({}, dict.fromkeys(OPTIONS, _flag)),
        },
    )
    checked: Json = scenario
    return checked
