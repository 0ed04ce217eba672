"""A plan as the classes and functions of either API."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from twinflow.traces._facts._graph import RecordedEdge
from twinflow.traces._scaffold._plan import ExecutorPlan, WorkflowPlan
from twinflow.traces._scaffold._shapes import Shapes, Slot, clr_name_line
from twinflow.traces._scaffold._source import Names, call, literal, words
from twinflow.traces._scaffold._tools import Tool, tool_source

_IN = "    "
_RAISING = "raise NotImplementedError"
_UNSET_CLIENT = '''class UnsetClient(FunctionInvocationLayer, BaseChatClient):
    """Put your model's client in its place. A replay needs none."""

    def _inner_get_response(self, **arguments: Any) -> Any:
        raise NotImplementedError("Give the agent a chat client.")'''


class Writer(ABC):
    """`blocks` are the module's top-level definitions, in order."""

    module: str
    repeats_edges = False
    """Whether the API allows several edges between two executors, if at most one is direct and has no condition."""

    def __init__(self, names: Names, shapes: Shapes) -> None:
        self._names, self._shapes = names, shapes
        self.blocks: list[str] = []
        self._tools: dict[str, str] = {}

    def use(self, name: str) -> str:
        return self._names.use(self.module, name)

    def workflow(self, plan: WorkflowPlan, function: str) -> None:
        made = {step.id: self._step(plan, step) for step in plan.steps.values()}
        variables = {executor: self._names.for_function(executor) for executor in plan.steps}
        lines = [f"def {function}() -> {self.use('Workflow')}:"]
        lines += [call(f"{variables[key]} = {head}", arguments, indent=_IN) for key, (head, arguments) in made.items()]
        self.blocks.append("\n".join(lines + self._building(plan, variables)))

    def _step(self, plan: WorkflowPlan, step: ExecutorPlan) -> tuple[str, list[str]]:
        """What to call, and with what, to make the executor."""
        name = literal(step.id, _IN * 2)
        if step.child:
            function = self._names.for_function(f"build {step.id}")
            self.workflow(step.child, function)
            return self._host(plan, step, f"{function}()", name)
        if step.kind == "agent":
            return self._agent(step, f"{self._agent_function(step)}()", name)
        return self._executor(plan, step, name)

    def _agent_function(self, step: ExecutorPlan) -> str:
        if _UNSET_CLIENT not in self.blocks:
            self.blocks.append(_UNSET_CLIENT)
        for name in ("Agent", "BaseChatClient", "FunctionInvocationLayer"):
            self._names.use("agent_framework", name)
        self._names.use("typing", "Any")
        function, reply = self._names.for_function(f"make {step.id}"), step.reply
        arguments = ["UnsetClient()", *([literal(reply.instructions, _IN * 2)] if reply and reply.instructions else [])]
        arguments.append(f"name={literal(str((reply and reply.agent) or step.id), _IN * 2)}")
        if tools := list(map(self._tool, step.tools.values())):
            arguments.append(call("tools=", tools, indent=_IN * 2, brackets="[]").lstrip())
        self.blocks.append(f"def {function}() -> Agent:\n{call('return Agent', arguments, indent=_IN)}")
        return function

    def _tool(self, tool: Tool) -> str:
        """Agents that have the same tool share its function."""
        if (key := tool_source(tool, "_", self._names)) not in self._tools:
            self._tools[key] = self._names.for_function(tool.name)
            self.blocks.append(tool_source(tool, self._tools[key], self._names))
        return self._tools[key]

    def _class(self, step: ExecutorPlan, decorators: list[str], methods: list[str]) -> str:
        is_free = self._names.is_free("".join(word.title() for word in words(step.id)))
        name = self._names.for_class(step.id if is_free else f"{step.id} executor")
        if "." in step.type_name and "`" not in step.type_name:
            decorators = [clr_name_line(step.type_name, self._names), *decorators]
        self.blocks.append("\n".join([*decorators, f"class {name}({self.use('Executor')}):", "\n\n".join(methods)]))
        return name

    def _method(self, decorator: str, name: str, parameters: list[str], returns: str, body: str | None = None) -> str:
        head = call(f"async def {name}", ["self", *parameters], f" -> {returns}:", _IN)
        return f"{_IN}@{self.use(decorator)}\n{head}\n{_IN * 2}{body or _RAISING}"

    def _function(self, name: str, source: ExecutorPlan, more: list[str], returns: str) -> str:
        sent = Slot()
        sent.add(source.sends)
        sent.add(source.returns)
        function, parameters = self._names.for_function(name), [f"message: {self._shapes.annotation(sent)}", *more]
        self.blocks.append(f"{call(f'def {function}', parameters, f' -> {returns}:')}\n{_IN}{_RAISING}")
        return function

    def _condition(self, plan: WorkflowPlan, edge: RecordedEdge, target: str) -> str:
        return self._function(f"goes to {target}", plan.steps[edge.sources[0]], [], "bool")

    def _edges(self, plan: WorkflowPlan, variables: dict[str, str]) -> Iterator[str]:
        added = set()
        for edge in plan.graph.edges:
            ends = edge.sources, edge.targets
            if edge.kind == "direct" and ends in added and not (edge.conditional and self.repeats_edges):
                source, target = variables[edge.sources[0]], variables[edge.targets[0]]
                yield f"{_IN}# A second edge led from {source} to {target}. Join it with the first."
                continue
            if not self.repeats_edges or (edge.kind == "direct" and not edge.conditional):
                added.add(ends)
            if plan.is_switch(edge):
                doubt = ", which could be a selector" * (plan.graph.runtime == "dotnet")
                yield f"{_IN}# Check the default of this switch{doubt}."
            method, arguments = self._edge(plan, edge, variables)
            yield call(f"builder.{method}", arguments, indent=_IN)

    @staticmethod
    def _list(variables: dict[str, str], executors: tuple[str, ...]) -> str:
        return call("", [variables[executor] for executor in executors], indent=_IN * 2, brackets="[]").lstrip()

    @abstractmethod
    def _host(self, plan: WorkflowPlan, step: ExecutorPlan, workflow: str, name: str) -> tuple[str, list[str]]: ...
    @abstractmethod
    def _agent(self, step: ExecutorPlan, agent: str, name: str) -> tuple[str, list[str]]: ...
    @abstractmethod
    def _executor(self, plan: WorkflowPlan, step: ExecutorPlan, name: str) -> tuple[str, list[str]]: ...
    @abstractmethod
    def _edge(self, plan: WorkflowPlan, edge: RecordedEdge, variables: dict[str, str]) -> tuple[str, list[str]]: ...
    @abstractmethod
    def _building(self, plan: WorkflowPlan, variables: dict[str, str]) -> list[str]: ...


class PythonWriter(Writer):
    module = "twinflow"

    def _host(self, plan: WorkflowPlan, step: ExecutorPlan, workflow: str, name: str) -> tuple[str, list[str]]:
        is_last = step.id not in plan.graph.edges_from
        return self.use("WorkflowExecutor"), [workflow, name, *["allow_direct_output=True"] * is_last]

    def _agent(self, step: ExecutorPlan, agent: str, name: str) -> tuple[str, list[str]]:
        return self.use("AgentExecutor"), [agent, f"id={name}"]

    def _executor(self, plan: WorkflowPlan, step: ExecutorPlan, name: str) -> tuple[str, list[str]]:
        if step.relays:
            return self._relay(step), [f"id={name}"]
        shapes, is_port = self._shapes, step.kind == "port"
        context = f"ctx: {self._context(plan, step)}"
        takes = shapes.options(step.takes) if step.takes or not step.gathers else []
        takes = [" | ".join(takes)] if is_port and takes else takes
        takes += [f"list[{shapes.annotation(step.gathers)}]"] if step.gathers else []
        takes = list(dict.fromkeys(takes))
        answer = shapes.annotation(step.answers) if step.asks or is_port else ""
        asking = f"await ctx.request_info(message, {answer.replace('Any', 'object')})" if is_port else None
        own = Names()
        methods = [
            self._method(
                "handler",
                own.for_function(f"on {annotation}") if len(takes) > 1 else "handle",
                [f"message: {annotation}", context],
                "None",
                asking,
            )
            for annotation in takes
        ]
        if answer:
            request = " | ".join(takes) if is_port else self._names.use("typing", "Any")
            parameters = [f"original_request: {request}", f"answer: {answer}", context]
            passing_on = "await ctx.send_message(answer)" if is_port else None
            methods.append(self._method("response_handler", "on_answer", parameters, "None", passing_on))
        return self._class(step, [], methods), [f"id={name}"]

    def _relay(self, step: ExecutorPlan) -> str:
        context, answer = self.use("WorkflowContext"), self._shapes.annotation(step.answers)
        asking = [
            "event = message.source_event",
            "ctx.set_state(event.request_id, message)",
            "await ctx.request_info(event.data, event.response_type, request_id=event.request_id)",
        ]
        asks = [f"message: {self.use('SubWorkflowRequestMessage')}", f"ctx: {context}"]
        answers = [f"original_request: {self._shapes.annotation(step.takes)}", f"answer: {answer}"]
        answers.append(f"ctx: {context}[{self.use('SubWorkflowResponseMessage')}]")
        passing_on = "await ctx.send_message(ctx.get_state(ctx.request_id).create_response(answer))"
        methods = [
            self._method("handler", "handle", asks, "None", f"\n{_IN * 2}".join(asking)),
            self._method("response_handler", "on_answer", answers, "None", passing_on),
        ]
        return self._class(step, [], methods)

    def _context(self, plan: WorkflowPlan, step: ExecutorPlan) -> str:
        context, sends = self.use("WorkflowContext"), step.id in plan.graph.edges_from
        if not plan.gives_outputs(step.id) or (plan.graph.all_give_outputs and sends and not step.yields):
            return f"{context}[{self._shapes.annotation(step.sends)}]" if sends else context
        sent = self._shapes.annotation(step.sends) if sends else self._names.use("typing", "Never")
        return f"{context}[{sent}, {self._shapes.annotation(step.yields)}]"

    def _building(self, plan: WorkflowPlan, variables: dict[str, str]) -> list[str]:
        graph = plan.graph
        arguments = [f"name={literal(plan.name, _IN * 2)}"] if plan.name else []
        arguments.append(f"start_executor={variables[graph.start]}")
        if graph.outputs:
            arguments.append(f"output_from={self._list(variables, graph.outputs)}")
        if graph.intermediates:
            arguments.append(f"intermediate_output_from={self._list(variables, graph.intermediates)}")
        lines = [call(f"builder = {self.use('WorkflowBuilder')}", arguments, indent=_IN)]
        lines += self._edges(plan, variables)
        return [*lines, f"{_IN}return builder.build()"]

    def _edge(self, plan: WorkflowPlan, edge: RecordedEdge, variables: dict[str, str]) -> tuple[str, list[str]]:
        source, target = variables[edge.sources[0]], variables[edge.targets[0]]
        if len(edge.sources) > 1:
            return "add_fan_in_edges", [self._list(variables, edge.sources), target]
        if len(edge.targets) == 1:
            return "add_edge", [
                source,
                target,
                *([self._condition(plan, edge, edge.targets[0])] if edge.conditional else []),
            ]
        if plan.is_switch(edge):
            cases = [f"{self.use('Case')}({self._condition(plan, edge, t)}, {variables[t]})" for t in edge.targets[:-1]]
            cases.append(f"{self.use('Default')}({variables[edge.targets[-1]]})")
            return "add_switch_case_edge_group", [source, call("", cases, indent=_IN * 2, brackets="[]").lstrip()]
        if not edge.conditional:
            return "add_fan_out_edges", [source, self._list(variables, edge.targets)]
        step = plan.steps[edge.sources[0]]
        selector = self._function(f"targets after {step.id}", step, ["target_ids: list[str]"], "list[str]")
        return "add_multi_selection_edge_group", [source, self._list(variables, edge.targets), selector]


class DotnetWriter(Writer):
    module = "twinflow.dotnet"
    repeats_edges = True

    def _host(self, plan: WorkflowPlan, step: ExecutorPlan, workflow: str, name: str) -> tuple[str, list[str]]:
        return self.use("BindAsExecutor"), [workflow, name]

    def _agent(self, step: ExecutorPlan, agent: str, name: str) -> tuple[str, list[str]]:
        options = [f"{self.use('AIAgentHostOptions')}(ForwardIncomingMessages=False)"] if step.forwards is False else []
        return self.use("BindAsExecutor"), [agent, name, *options]

    def _executor(self, plan: WorkflowPlan, step: ExecutorPlan, name: str) -> tuple[str, list[str]]:
        if step.kind == "port" or step.asks:
            return f"{self.use('RequestPort')}.Create", [self._type(step.takes), self._type(step.answers), name]
        decorators = [call(f"@{self.use('SendsMessage')}", self._types(step.sends))] if step.sends else []
        if plan.gives_outputs(step.id) and not step.returns:
            decorators.append(call(f"@{self.use('YieldsOutput')}", self._types(step.yields)))
        takes, own = self._shapes.options(step.takes), Names()
        returns = self._shapes.annotation(step.returns) if step.returns else "None"
        returns += " | None" * (len(takes) > 1 and bool(step.returns))
        methods = [
            self._method(
                "MessageHandler",
                own.for_function(f"on {annotation}") if len(takes) > 1 else "handle",
                [f"message: {annotation}", f"context: {self.use('IWorkflowContext')}"],
                returns,
            )
            for annotation in takes
        ]
        return self._class(step, decorators, methods), [name]

    def _types(self, slot: Slot) -> list[str]:
        return ["object"] if self._shapes.options(slot, imports=False) == ["Any"] else self._shapes.options(slot)

    def _type(self, slot: Slot) -> str:
        return " | ".join(self._types(slot))

    def _building(self, plan: WorkflowPlan, variables: dict[str, str]) -> list[str]:
        graph = plan.graph
        lines = [f"{_IN}builder = {self.use('WorkflowBuilder')}({variables[graph.start]})"]
        lines += [call("builder.WithName", [literal(plan.name, _IN * 2)], indent=_IN)] if plan.name else []
        lines += self._edges(plan, variables)
        outputs = tuple(graph.executors) if graph.all_give_outputs else graph.outputs
        for method, executors in (("WithOutputFrom", outputs), ("WithIntermediateOutputFrom", graph.intermediates)):
            lines += [call(f"builder.{method}", [variables[e] for e in executors], indent=_IN)] if executors else []
        return [*lines, f"{_IN}return builder.WithOpenTelemetry().Build()"]

    def _edge(self, plan: WorkflowPlan, edge: RecordedEdge, variables: dict[str, str]) -> tuple[str, list[str]]:
        source, target = variables[edge.sources[0]], variables[edge.targets[0]]
        if edge.kind == "fan_in":
            return "AddFanInBarrierEdge", [self._list(variables, edge.sources), target]
        if edge.kind == "direct":
            return "AddEdge", [
                source,
                target,
                *([self._condition(plan, edge, edge.targets[0])] if edge.conditional else []),
            ]
        if plan.is_switch(edge):
            cases = [f"switch.AddCase({self._condition(plan, edge, t)}, {variables[t]})" for t in edge.targets[:-1]]
            cases.append(f"switch.WithDefault({variables[edge.targets[-1]]})")
            return "AddSwitch", [
                source,
                "lambda switch: [\n" + "".join(f"{_IN * 3}{case},\n" for case in cases) + f"{_IN * 2}]",
            ]
        arguments = [source, self._list(variables, edge.targets)]
        if edge.conditional:
            step = plan.steps[edge.sources[0]]
            arguments.append(self._function(f"targets after {step.id}", step, ["count: int"], "list[int]"))
        return "AddFanOutEdge", arguments
