"""Makes an agent scenario's agents, and joins them under either API."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from twinflow import dotnet
from twinflow._agents.upstream import FunctionTool, Message
from twinflow.testing._format import Api, Json
from twinflow.testing._scripted import scripted_agent, scripted_manager


class Team:
    """Its models go on with their scripts however often the workflow is built.

    Args:
        scenario: A valid agent scenario.
        api: The API to build with.
        tracing: Keywords for the builder's `with_open_telemetry`, if it is to be called.
        runtime: The package that has the Python API, which may be upstream's.
    """

    def __init__(self, scenario: Json, api: Api, tracing: Json | None = None, runtime: str = "twinflow") -> None:
        self.scenario, self.api, self._tracing, self._runtime = scenario, api, tracing, runtime
        self._options: Json = {k: value for k, value in (scenario.get("options") or {}).items() if value is not None}
        self.tools_run: list[str] = []
        self._members = list(map(self._agent, scenario["agents"]))
        self._named = {agent.name: agent for agent in self._members}
        self.everyone: list[Any] = list(self._members)
        if scenario["pattern"] == "magentic":
            first = self._members[0].name if self._members and api == "python" else ""
            self.everyone.append(scripted_manager(*({"speaker": first} | step for step in self._options["plan"])))

    def build(self) -> Any:
        builder = getattr(self, f"_{self.api}_{self.scenario['pattern']}")()
        if self.api == "python":
            return (builder if self._tracing is None else builder.with_open_telemetry(**self._tracing)).build()
        if self._tracing is not None:
            builder.WithOpenTelemetry(None, self._tracing["tracer"], profile=self._tracing["profile"])
        return builder.Build()

    def _agent(self, spec: Json) -> Any:
        def tool(name: str, asks: bool) -> FunctionTool:
            async def body(key: str) -> str:
                self.tools_run.append(f"{spec['name']}.{name}")
                return f"{name} done"

            return FunctionTool(name=name, func=body, approval_mode="always_require" if asks else "never_require")

        return scripted_agent(
            spec["name"],
            *(
                reply | {"calls": [(name, {"key": "k"}) for name in reply.get("calls") or ()]}
                for reply in spec["replies"]
            ),
            description=spec.get("description"),
            instructions=spec.get("instructions"),
            tools=[tool(each["name"], bool(each.get("approval"))) for each in spec.get("tools") or ()],
            require_per_service_call_history_persistence=(self.api, self.scenario["pattern"]) == ("python", "handoff"),
        )

    def _some(self, names: Sequence[str]) -> list[Any]:
        return [self._named[name] for name in names]

    def _speaker(self, round_index: int) -> str:
        speakers: list[str] = self._options.get("speakers") or list(self._named)
        return speakers[round_index % len(speakers)]

    def _is_open(self, edge: Json) -> Callable[[object], bool] | None:
        replies = next(spec["replies"] for spec in self.scenario["agents"] if spec["name"] == edge["from"])
        calls = self._named[edge["from"]].client.calls

        def is_open(message: object) -> bool:
            return all(reply.get("text") != edge["until"] for reply in replies[: len(calls)])

        return None if edge.get("until") is None else is_open

    @property
    def _builders(self) -> Any:
        return import_module(f"{self._runtime}.orchestrations")

    def _python_sequential(self) -> Any:
        last_only = self._options.get("last_only", False)
        return self._builders.SequentialBuilder(participants=self._members, chain_only_agent_responses=last_only)

    def _python_concurrent(self) -> Any:
        async def join_texts(results: list[Any]) -> str:  # The recordings have this name as the aggregator's id.
            return " / ".join(sorted(result.agent_response.messages[-1].text for result in results))

        builder = self._builders.ConcurrentBuilder(participants=self._members)
        return builder.with_aggregator(join_texts) if self._options.get("aggregate") else builder

    def _python_handoff(self) -> Any:
        builder = self._builders.HandoffBuilder(participants=self._members).with_start_agent(self._members[0])
        for source, targets in self._options.get("handoffs", {}).items():
            builder.add_handoff(self._named[source], self._some(targets))
        if "autonomous" in self._options:
            builder.with_autonomous_mode(turn_limits=dict.fromkeys(self._named, self._options["autonomous"]))
        return builder

    def _python_group_chat(self) -> Any:
        return self._builders.GroupChatBuilder(
            participants=self._members,
            selection_func=lambda state: self._speaker(state.current_round),
            max_rounds=self._options["rounds"],
        )

    def _python_magentic(self) -> Any:
        limits = {f"{name[:-1]}_count": limit for name, limit in self._options.items() if name.startswith("max_")}
        builder = self._builders.MagenticBuilder(participants=self._members, manager_agent=self.everyone[-1], **limits)
        return builder.with_plan_review(self._options.get("review", False))

    def _python_graph(self) -> Any:
        named, outputs = self._named, self._some(self._options["outputs"])
        new_builder = import_module(self._runtime).WorkflowBuilder
        builder = new_builder(name="graph", start_executor=self._members[0], output_from=outputs)
        for edge in self._options["edges"]:
            if edge["kind"] == "direct":
                builder.add_edge(named[edge["from"]], named[edge["to"]], self._is_open(edge))
            elif edge["kind"] == "fan_out":
                builder.add_fan_out_edges(named[edge["from"]], self._some(edge["to"]))
            else:
                builder.add_fan_in_edges(self._some(edge["from"]), named[edge["to"]])
        return builder

    def _dotnet_sequential(self) -> Any:
        builder = dotnet.AgentWorkflowBuilder.CreateSequentialBuilderWith(self._members)
        return builder.WithChainOnlyAgentResponses(self._options.get("last_only", False))

    def _dotnet_concurrent(self) -> Any:
        def join_texts(turns: list[list[Message]]) -> list[Message]:
            texts = ([m.text for m in turn if m.role == "assistant" and m.text] or [""] for turn in turns)
            return [Message("assistant", [" / ".join(sorted(said[-1] for said in texts))])]

        builder = dotnet.AgentWorkflowBuilder.CreateConcurrentBuilderWith(self._members)
        return builder.WithAggregator(join_texts) if self._options.get("aggregate") else builder

    def _dotnet_handoff(self) -> Any:
        builder = dotnet.AgentWorkflowBuilder.CreateHandoffBuilderWith(self._members[0])
        for source, targets in self._options.get("handoffs", {}).items():
            builder.WithHandoffs(self._named[source], self._some(targets))
        if "handoffs" not in self._options:
            builder.AddParticipants(self._members)
        return builder.WithAutonomousMode(self._options["autonomous"]) if "autonomous" in self._options else builder

    def _dotnet_group_chat(self) -> Any:
        team = self

        class ListedSpeakers(dotnet.GroupChatManager):
            async def SelectNextAgentAsync(self, history: Sequence[Message]) -> Any:
                return team._named[team._speaker(self.IterationCount)]

        def new_manager(agents: list[Any]) -> dotnet.GroupChatManager:
            manager = ListedSpeakers() if "speakers" in self._options else dotnet.RoundRobinGroupChatManager(agents)
            manager.MaximumIterationCount = self._options["rounds"]
            return manager

        return dotnet.AgentWorkflowBuilder.CreateGroupChatBuilderWith(new_manager).AddParticipants(self._members)

    def _dotnet_magentic(self) -> Any:
        options = self._options
        builder = dotnet.AgentWorkflowBuilder.CreateMagenticBuilderWith(self.everyone[-1]).AddParticipants(
            self._members
        )
        builder.WithMaxRounds(options.get("max_rounds")).WithMaxResets(options.get("max_resets"))
        return builder.WithMaxStalls(options.get("max_stalls", 3)).RequirePlanSignoff(options.get("review", False))

    def _dotnet_graph(self) -> Any:
        named = self._named
        builder = dotnet.WorkflowBuilder(self._members[0])
        for edge in self._options["edges"]:
            if edge["kind"] == "direct":
                builder.AddEdge(named[edge["from"]], named[edge["to"]], self._is_open(edge))
            elif edge["kind"] == "fan_out":
                builder.AddFanOutEdge(named[edge["from"]], self._some(edge["to"]))
            else:
                builder.AddFanInBarrierEdge(self._some(edge["from"]), named[edge["to"]])
        return builder.WithOutputFrom(self._some(self._options["outputs"]))
