"""A scenario's workflow, built through either public API."""

from typing import Any

from opentelemetry.trace import TracerProvider

import twinflow
from twinflow import dotnet
from twinflow.testing._build_dotnet import DotnetScript, build_dotnet
from twinflow.testing._build_python import PythonScript, build_python
from twinflow.testing._format import (
    APIS,
    OPTIONS,
    Api,
    Json,
    ScenarioError,
    is_of_agents,
    runs_under,
    validate_scenario,
)
from twinflow.testing._play import AnyWorkflow
from twinflow.testing._script import Journal


def check_playable(scenario: Json, api: Api) -> None:
    if api not in APIS:
        raise ValueError(f"Unknown API {api!r}. Choose one of: {', '.join(APIS)}.")
    if not runs_under(validate_scenario(scenario, api), api):
        raise ScenarioError(f"Scenario {scenario['id']!r} is only for the {scenario['only']} API.")


def build_workflow(
    scenario: Json,
    api: Api,
    *,
    profile: str | None = None,
    tracer_provider: TracerProvider | None = None,
    journal: Journal | None = None,
) -> AnyWorkflow:
    """The scenario's workflow. It keeps nothing between runs, so runs may overlap.

    With a `profile` it has telemetry of its own, by the scenario's options. Its handlers write to `journal`.
    """
    check_playable(scenario, api)
    if is_of_agents(scenario):
        raise ScenarioError(f"Scenario {scenario['id']!r} is one of agents. Give it to record.")
    options: dict[str, Any] = {name: bool(value) for name, value in (scenario.get("options") or {}).items()}
    journal = journal or Journal()

    def trace_dotnet(builder: dotnet.WorkflowBuilder) -> None:
        if profile is not None:
            builder.WithOpenTelemetry(dotnet.WorkflowTelemetryOptions(**options), tracer_provider, profile=profile)

    def trace_python(builder: twinflow.WorkflowBuilder) -> None:
        if profile is not None:
            keywords = {OPTIONS[name]: value for name, value in options.items()}
            builder.with_open_telemetry(profile=profile, tracer=tracer_provider, **keywords)

    if api == "dotnet":
        return build_dotnet(scenario["workflow"], DotnetScript(journal, tracer_provider), trace_dotnet)
    script = PythonScript(journal, tracer_provider)
    workflow: twinflow.Workflow = build_python(twinflow, scenario["workflow"], script, trace_python)
    return workflow
