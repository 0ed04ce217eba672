"""When telemetry is on, and under which profile."""

import pytest
from opentelemetry import trace

from tests.telemetry.spans import Spans
from tests.twins import Flow, output, run
from twinflow import WorkflowBuilder, dotnet, executor
from twinflow.observability import (
    OBSERVABILITY_SETTINGS,
    disable_instrumentation,
    enable_instrumentation,
    get_meter,
    get_tracer,
)


@pytest.fixture
def spans(monkeypatch):
    """Stands in for the global provider, which can be set only once in a process."""
    collected = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: collected.provider)
    return collected


def single(api):
    return Flow(api).step("a", output)


def run_names(spans):
    return [span.name for span in spans.all if span.name.startswith(("workflow.run", "workflow_invoke", "invoke_"))]


async def test_it_is_off_until_asked_for_even_with_a_provider(api, spans):
    await single(api).run()
    assert spans.all == []


async def test_the_global_switch_covers_a_workflow_that_was_built_earlier(api, spans):
    workflow = single(api).build()
    enable_instrumentation()
    await run(workflow)
    assert run_names(spans) == ["workflow.run"]


async def test_the_environment_turns_it_on(api, spans, monkeypatch):
    monkeypatch.setenv("ENABLE_INSTRUMENTATION", " True ")
    await single(api).run()
    assert run_names(spans) == ["workflow.run"]


def test_a_flag_that_is_neither_true_nor_false_is_an_error(api, monkeypatch):
    monkeypatch.setenv("ENABLE_INSTRUMENTATION", "maybe")
    with pytest.raises(ValueError, match="ENABLE_INSTRUMENTATION is 'maybe'"):
        single(api).build()


async def test_a_workflow_with_both_settings_emits_each_span_once_by_its_own(api, spans):
    enable_instrumentation(enable_sensitive_data=True)
    await single(api).run(provider=spans.provider)
    assert run_names(spans) == ["workflow_invoke"]
    assert "executor.input" not in spans.one("executor.process").attributes


async def test_the_argument_wins_over_the_variable_and_that_over_the_default(api, spans, monkeypatch):
    monkeypatch.setenv("TWINFLOW_PROFILE", "python-1.26")
    await single(api).run(provider=spans.provider)
    await single(api).run(provider=spans.provider, profile="python")
    enable_instrumentation()
    await single(api).run()
    enable_instrumentation(profile="dotnet")
    await single(api).run()
    assert run_names(spans) == ["invoke_workflow", "workflow.run", "invoke_workflow", "workflow_invoke"]


def test_an_unknown_profile_is_an_error_that_lists_the_known_ones(api, monkeypatch):
    known = "'java'.*dotnet, dotnet-1.17, python, python-classic"
    with pytest.raises(ValueError, match=known):
        single(api).build(provider=Spans().provider, profile="java")
    with pytest.raises(ValueError, match=known):
        enable_instrumentation(profile="java")
    monkeypatch.setenv("TWINFLOW_PROFILE", "java")
    with pytest.raises(ValueError, match=f"TWINFLOW_PROFILE.*{known}"):
        enable_instrumentation()


async def test_the_global_switch_takes_the_options_and_a_bare_call_keeps_them(api, spans):
    enable_instrumentation(enable_sensitive_data=True, disable_workflow_build=True)
    enable_instrumentation()
    await single(api).run()
    assert OBSERVABILITY_SETTINGS.SENSITIVE_DATA_ENABLED
    assert spans.named("workflow.build") == []
    assert spans.one("executor.process").attributes["twinflow.executor.input"] == "1"


def test_disabling_sticks_until_it_is_forced_and_says_so(caplog):
    disable_instrumentation()
    enable_instrumentation()
    assert not OBSERVABILITY_SETTINGS.ENABLED
    assert "force=True" in caplog.text
    enable_instrumentation(force=True)
    assert OBSERVABILITY_SETTINGS.ENABLED


async def test_a_callback_edits_the_options_and_a_tracer_replaces_the_source(spans):
    tracer = spans.provider.get_tracer("Contoso")
    upper = dotnet.BindAsExecutor(str.upper, "upper", messageType=str)
    builder = dotnet.WorkflowBuilder(upper).WithOutputFrom(upper)
    builder.WithOpenTelemetry(lambda options: setattr(options, "EnableSensitiveData", True), activitySource=tracer)
    await run(builder.Build(), "hi")

    @executor
    async def ignore(text: str): ...

    builder = WorkflowBuilder(start_executor=ignore)
    builder.with_open_telemetry(lambda options: setattr(options, "enable_sensitive_data", True), tracer=tracer)
    await run(builder.build(), "hi")
    assert {span.instrumentation_scope.name for span in spans.all} == {"Contoso"}
    first, second = spans.named("executor.process")
    assert (first.attributes["executor.output"], second.attributes["executor.input"]) == ('"HI"', '"hi"')
    assert second.attributes["executor.type"].startswith("Microsoft.Agents.AI.Workflows.FunctionExecutor`1[[System.Str")


def test_a_misspelt_or_ill_typed_option_is_an_error():
    with pytest.raises(TypeError, match="disable_sends"):
        enable_instrumentation(disable_sends=True)
    with pytest.raises(TypeError, match="enable_sensitive_data"):
        enable_instrumentation(enable_sensitive_data="false")
    with pytest.raises(AttributeError, match="EnableSensitivedata"):
        dotnet.WorkflowTelemetryOptions().EnableSensitivedata = True


def test_the_users_tracer_and_meter_have_upstreams_scope(spans):
    get_tracer().start_span("mine").end()
    assert spans.one("mine").instrumentation_scope.name == "agent_framework"
    assert get_meter().name == "agent_framework"
