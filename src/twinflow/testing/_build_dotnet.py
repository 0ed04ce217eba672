"""Builds a scenario's workflow through the .NET API."""

from collections.abc import Callable
from functools import partial
from typing import Any

from twinflow.dotnet import (
    Executor,
    InvalidOperationException,
    IWorkflowContext,
    ProtocolBuilder,
    RequestPort,
    SwitchBuilder,
    Workflow,
    WorkflowBuilder,
    clr_name,
)
from twinflow.testing._format import Json
from twinflow.testing._script import TYPES, Script, Value

_SCOPE = "shared"


class DotnetScript(Script):
    error_class = InvalidOperationException

    async def send(self, context: IWorkflowContext, value: Value, target: str | None) -> None:
        await context.SendMessageAsync(value, target)

    async def output(self, context: IWorkflowContext, value: Value) -> None:
        await context.YieldOutputAsync(value)

    async def read(self, context: IWorkflowContext, key: str) -> int:
        value = await context.ReadStateAsync(key, _SCOPE)
        if not isinstance(value, int | None):
            raise InvalidOperationException(f"The state under {key!r} is not an int.")
        return -1 if value is None else value

    async def write(self, context: IWorkflowContext, key: str, value: Value) -> None:
        await context.QueueStateUpdateAsync(key, value, _SCOPE)

    def size(self, value: object) -> int:
        # C# counts a string's UTF-16 code units.
        return len(value.encode("utf-16-le", "surrogatepass")) // 2 if isinstance(value, str) else super().size(value)

    def selector(self, conditions: list[Any]) -> Callable[[Any, int], list[int]]:
        return lambda value, count: [index for index in range(count) if self.holds(conditions[index], value)]


@clr_name("Scenarios.Step")
class Step(Executor):
    def __init__(self, spec: Json, script: DotnetScript) -> None:
        super().__init__(spec["id"], declareCrossRunShareable=True)
        self._spec = spec
        self._script = script

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        for name in dict.fromkeys(self._spec["accepts"]):
            protocolBuilder.RouteBuilder.AddHandler(self._act, TYPES[name])
        return protocolBuilder.SendsMessageTypes(TYPES.values()).YieldsOutputTypes(TYPES.values())

    async def _act(self, message: Value, context: IWorkflowContext) -> Value | None:
        return await self._script.perform(self._spec, [message], context)


def build_dotnet(spec: Json, script: DotnetScript, configure: Callable[[WorkflowBuilder], object]) -> Workflow:
    """`configure` is given each builder, nested ones too, before it builds."""
    nodes: dict[str, Any] = {}
    for item in spec["executors"]:
        if item.get("kind") == "workflow":
            nodes[item["id"]] = build_dotnet(item["workflow"], script, configure).BindAsExecutor(item["id"])
        elif item.get("kind") == "request":
            nodes[item["id"]] = RequestPort.Create(TYPES[item["request"]], TYPES[item["response"]], item["id"])
        else:
            nodes[item["id"]] = Step(item, script).BindExecutor()

    def several(ids: list[str]) -> list[Any]:
        return [nodes[executor_id] for executor_id in ids]

    def add_cases(edge: Json, switch: SwitchBuilder) -> None:
        for case in edge["cases"]:
            switch.AddCase(script.predicate(case["when"]), nodes[case["to"]])
        if edge.get("default") is not None:
            switch.WithDefault(nodes[edge["default"]])

    builder = WorkflowBuilder(nodes[spec["start"]])
    for edge in spec["edges"]:
        source, to, when = edge["from"], edge.get("to"), edge.get("when")
        match edge["kind"]:
            case "direct":
                builder.AddEdge(nodes[source], nodes[to], when and script.predicate(when))
            case "fan_out":
                builder.AddFanOutEdge(nodes[source], several(to))
            case "multi_select":
                builder.AddFanOutEdge(nodes[source], several(to), script.selector(when))
            case "switch":
                builder.AddSwitch(nodes[source], partial(add_cases, edge))
            case "fan_in":
                builder.AddFanInBarrierEdge(several(source), nodes[to], wait=edge.get("wait") or "all")
    builder.WithOutputFrom(several(spec["outputs"]))
    if spec.get("name") is not None:
        builder.WithName(spec["name"])
    if spec.get("description") is not None:
        builder.WithDescription(spec["description"])
    configure(builder)
    return builder.Build()
