"""Builds a scenario's workflow through the Python API: twinflow's, or upstream's, which has the same names."""

from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from types import GenericAlias, ModuleType
from typing import Any

from twinflow import clr_name
from twinflow.testing._format import Json
from twinflow.testing._script import TYPES, Script, Value


class PythonScript(Script):
    error_class = RuntimeError

    async def send(self, context: Any, value: Value, target: str | None) -> None:
        await context.send_message(value, target_id=target)

    async def output(self, context: Any, value: Value) -> None:
        await context.yield_output(value)

    async def read(self, context: Any, key: str) -> int:
        return int(context.get_state(key, -1))

    async def write(self, context: Any, key: str, value: Value) -> None:
        context.set_state(key, value)

    def selector(self, conditions: list[Any]) -> Callable[[Any, list[str]], list[str]]:
        def select(value: Any, targets: list[str]) -> list[str]:  # Its name shows in workflow.definition.
            return [target for target, when in zip(targets, conditions, strict=True) if self.holds(when, value)]

        return select


def build_python(module: ModuleType, spec: Json, script: PythonScript, configure: Callable[[Any], object]) -> Any:
    """`configure` is given each builder, nested ones too, before it builds."""
    gatherers = {edge["to"] for edge in spec["edges"] if edge["kind"] == "fan_in"}
    nodes: dict[str, Any] = {}
    for item in spec["executors"]:
        if item.get("kind") == "workflow":
            inner = build_python(module, item["workflow"], script, configure)
            node = module.WorkflowExecutor(inner, id=item["id"], propagate_request=bool(item.get("propagate_request")))
        elif item.get("kind") == "request":
            node = _ask_class(module, item["request"], item["response"])(id=item["id"])
        else:
            node = _step_class(module, tuple(dict.fromkeys(item["accepts"])), item["id"] in gatherers)(id=item["id"])
        node.spec, node.script = item, script
        nodes[item["id"]] = node

    def several(ids: list[str]) -> list[Any]:
        return [nodes[executor_id] for executor_id in ids]

    given = {key: spec[key] for key in ("name", "description", "max_iterations") if spec.get(key) is not None}
    # The API refuses an empty list, so an empty one designates nothing.
    designation = {"output_from": several(spec["outputs"])} if spec["outputs"] else {}
    builder = module.WorkflowBuilder(start_executor=nodes[spec["start"]], **given, **designation)
    for edge in spec["edges"]:
        source, to, when = edge["from"], edge.get("to"), edge.get("when")
        match edge["kind"]:
            case "direct":
                builder.add_edge(nodes[source], nodes[to], when and script.predicate(when))
            case "fan_out":
                builder.add_fan_out_edges(nodes[source], several(to))
            case "multi_select":
                builder.add_multi_selection_edge_group(nodes[source], several(to), script.selector(when))
            case "switch":
                cases = [module.Case(script.predicate(case["when"]), nodes[case["to"]]) for case in edge["cases"]]
                builder.add_switch_case_edge_group(nodes[source], [*cases, module.Default(nodes[edge["default"]])])
            case "fan_in":
                wait = {"wait": "taken"} if edge.get("wait") == "taken" else {}
                builder.add_fan_in_edges(several(source), nodes[to], **wait)
    configure(builder)
    return builder.build()


@cache
def _step_class(module: ModuleType, accepts: tuple[str, ...], gathers: bool) -> Any:
    def handler_for(message_type: Any) -> Any:
        async def handle(self: Any, message: Any, ctx: Any) -> None:
            await self.script.perform(self.spec, message if isinstance(message, list) else [message], ctx)

        handle.__annotations__ = {"message": message_type, "ctx": module.WorkflowContext[Value, Value]}
        return module.handler(handle)

    handlers = {f"on_{name}": handler_for(TYPES[name]) for name in accepts}
    if gathers and accepts:
        handlers["on_list"] = handler_for(GenericAlias(list, reduce(or_, map(TYPES.__getitem__, accepts))))
    return _executor_class(module, "Step", handlers)


@cache
def _ask_class(module: ModuleType, request_name: str, response_name: str) -> Any:
    request_type, response_type = TYPES[request_name], TYPES[response_name]

    async def ask(self: Any, message: Any, ctx: Any) -> None:
        with self.script.journal.visit(self.id, [message]):
            await ctx.request_info(message, response_type)

    async def answered(self: Any, original_request: Any, response: Any, ctx: Any) -> None:
        with self.script.journal.visit(self.id, [response]) as visit:
            visit.sent.append((response, None))
            await ctx.send_message(response)

    context = module.WorkflowContext[response_type]
    ask.__annotations__ = {"message": request_type, "ctx": context}
    answered.__annotations__ = {"original_request": request_type, "response": response_type, "ctx": context}
    return _executor_class(module, "Ask", {"ask": module.handler(ask), "answered": module.response_handler(answered)})


def _executor_class(module: ModuleType, name: str, handlers: dict[str, Any]) -> type:
    made = type(name, (module.Executor,), {**handlers, "shareable": True, "__module__": __name__})
    return clr_name(f"Scenarios.{name}")(made)
