"""Agents' tools, from the definitions that their model was given, or else from the arguments of their calls."""

import json
import keyword
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from math import isfinite
from typing import Any

from attrs import define, field

from twinflow.traces._facts._model import Facts, Handling
from twinflow.traces._scaffold._source import Names, call, literal
from twinflow.traces._spans._span import SpanKey
from twinflow.traces._values._chat import is_chat
from twinflow.traces._values._replies import RecordedReply

Json = dict[str, Any]
_DEFINITIONS = "gen_ai.tool.definitions"
_IN = "    "
_MAX_ABOVE, _MAX_DEPTH = 50, 4
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_KINDS = {str: "string", int: "integer", bool: "boolean", type(None): "null", list: "array", dict: "object"}
# A tool's parameters become the fields of a pydantic model.
_TAKEN = frozenset({"self", "cls", "schema", "json", "copy", "dict", "construct", "validate", "l", "I", "O"})


@define
class Tool:
    name: str
    needs_approval: bool = False
    was_called: bool = False
    definition: Json = field(factory=dict)
    calls: list[Json] = field(factory=list)
    """The arguments of each."""


class ToolFinder:
    def __init__(self, facts: Facts) -> None:
        handlers = {reading.span.key for reading in facts.readings if reading.operation == "handle"}
        self._definitions: dict[SpanKey | None, dict[str, None]] = defaultdict(dict)
        for span in facts.spans.values():
            if isinstance(text := span.attributes.get(_DEFINITIONS), str):
                above = span
                for _ in range(_MAX_ABOVE):
                    # Under a tool's span are the tools of another agent, which that tool called.
                    if above.key in handlers or above.name.startswith("execute_tool") or not above.parent_key:
                        break
                    above = facts.spans.get(above.parent_key, above)
                self._definitions[above.key][text] = None

    def add(self, tools: dict[str, Tool], handling: Handling, replies: list[RecordedReply]) -> None:
        for text in self._definitions.get(handling.span.key, ()):
            for entry in _loaded(text, list):
                found = _object(_object(entry).get("function") or entry)
                if isinstance(name := found.get("name"), str) and entry.get("type", "function") == "function":
                    tools.setdefault(name, Tool(name)).definition |= found
        for reply in replies:
            for name, asks in reply.tools.items():
                tool = tools.setdefault(name, Tool(name))
                tool.was_called, tool.needs_approval = True, tool.needs_approval or asks
            for part in (p for m in reply.messages for p in m.parts) if is_chat(reply.messages) else ():
                if part.kind in ("call", "request", "approval") and part.name and part.value is not None:
                    tools[part.name].calls.append(_loaded(part.value, dict))


def tool_source(tool: Tool, function: str, names: Names) -> str:
    schema = _object(tool.definition.get("parameters")) or _schema_of(tool.calls)
    properties = _object(schema.get("properties"))
    arguments = [f"name={literal(tool.name, _IN)}"]
    if isinstance(description := tool.definition.get("description"), str) and description:
        arguments.append(f"description={literal(description, _IN)}")
    arguments += ['approval_mode="always_require"'] * tool.needs_approval
    if all(map(_can_be_parameter, properties)):
        parameters = sorted(_parameters(schema, names), key=lambda pair: pair[1] is not None)
        written = [f"{head} = {default}" if default else head for head, default in parameters]
    else:  # The model calls a tool by its parameters' exact names.
        arguments.append(
            f"schema={names.use('json', 'loads')}(\n{_IN * 2}{literal(json.dumps(schema), _IN * 2)}\n{_IN})"
        )
        written = [f"**arguments: {names.use('typing', 'Any')}"]
    notes = [] if tool.was_called else ["The traces show no call of this tool, and so not whether it needs approval."]
    if "parameters" not in tool.definition:
        notes.append("These are the parameters that its calls show." if tool.calls else "Give it its parameters.")
    lines = [call(f"@{names.use('agent_framework', 'tool')}", arguments), call(f"def {function}", written, " -> str:")]
    # Comments, since a docstring would be sent to the model.
    return "\n".join([*lines, *(f"{_IN}# {note}" for note in notes), f"{_IN}raise NotImplementedError"])


def _parameters(schema: Json, names: Names) -> Iterator[tuple[str, str | None]]:
    required = _list(schema.get("required"))
    for name, entry in _object(schema.get("properties")).items():
        own = _object(entry)
        options, default = _options(own, schema, names), None
        if name not in required:
            value = own.get("default")
            default = literal(value, _IN) if isinstance(value, str) else repr(value) if _is_number(value) else "None"
            options += ["None"] * (default == "None")
        annotation = _union(options)
        if isinstance(description := own.get("description"), str):
            parts = [annotation, literal(description, _IN * 2)]
            annotation = call(names.use("typing", "Annotated"), parts, indent=_IN, brackets="[]").lstrip()
        yield f"{name}: {annotation}", default


def _options(own: Json, whole: Json, names: Names, depth: int = 0) -> list[str]:
    """The annotation of each type that a JSON schema allows."""

    def inner(entry: Any) -> list[str]:
        return _options(_object(entry) if depth < _MAX_DEPTH else {}, whole, names, depth + 1)

    if "$ref" in own:
        return inner(_object(whole.get("$defs")).get(str(own["$ref"]).rpartition("/")[2]))
    if members := _list(own.get("anyOf")):
        return [option for member in members for option in inner(member)]
    if (values := _list(own.get("enum"))) and all(isinstance(value, str) for value in values):
        choices = [literal(value, _IN * 2) for value in values]
        return [call(names.use("typing", "Literal"), choices, indent=_IN, brackets="[]").lstrip()]
    options = []
    for kind in map(str, _list(own.get("type")) or [own.get("type")]):
        if kind == "array":
            options.append(f"list[{_union(inner(own.get('items')))}]")
        else:
            unknown = "" if kind in _TYPES else names.use("typing", "Any")
            options.append(_TYPES.get(kind) or (f"dict[str, {unknown}]" if kind == "object" else unknown))
    return options


def _union(options: list[str]) -> str:
    return " | ".join(sorted(dict.fromkeys(options), key=lambda option: option == "None"))


def _schema_of(calls: list[Json]) -> Json:
    keys = dict.fromkeys(key for arguments in calls for key in arguments)
    return {
        "type": "object",
        "properties": {key: _type_of([own[key] for own in calls if key in own]) for key in keys},
        "required": [key for key in keys if all(key in own for own in calls)],
    }


def _type_of(values: list[Any], depth: int = 0) -> Json:
    kinds = dict.fromkeys(_KINDS.get(type(value), "number") for value in values)
    if not kinds.keys() - {"null"} or depth > _MAX_DEPTH:
        return {}
    items = [item for value in values if isinstance(value, list) for item in value]
    found = {"type": [kind for kind in kinds if kind != "integer" or "number" not in kinds]}
    return found | ({"items": _type_of(items, depth + 1)} if items else {})


def _can_be_parameter(name: str) -> bool:
    is_taken = keyword.iskeyword(name) or name in _TAKEN or name.startswith(("_", "model_"))
    return name.isascii() and name.isidentifier() and len(name) <= 64 and not is_taken


def _is_number(value: Any) -> bool:
    return isinstance(value, int) or (isinstance(value, float) and isfinite(value))


def _loaded(value: Any, kind: type) -> Any:
    """A value that was cut, or has another shape, tells nothing."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    return value if isinstance(value, kind) else kind()


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
