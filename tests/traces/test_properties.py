"""The trace tools on our own runs: generated workflows, under either API, any profile and any options."""

import asyncio
from contextlib import nullcontext

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from twinflow import FunctionExecutor, InMemoryCheckpointStorage, WorkflowBuilder, WorkflowContext
from twinflow.testing import SpanCapture, build_workflow, capture_spans, play, strategies
from twinflow.testing._script import decode
from twinflow.traces import check, diff, explain, render_page, translate

cases = st.sampled_from(["dotnet", "python"]).flatmap(
    lambda api: strategies.scenarios(api, options=st.just({}) | strategies.telemetry_options(), pauses=False)
)


def traced(scenario, profile):
    async def run():
        workflow = build_workflow(scenario, scenario["only"], profile=profile, tracer_provider=capture.tracer_provider)
        await play(workflow, decode(scenario["input"]), map(decode, scenario.get("responses", ())))

    capture = SpanCapture()
    asyncio.run(run())
    return capture.spans


@given(cases, strategies.profiles(), strategies.profiles())
def test_a_translated_run_checks_clean_and_keeps_every_fact(scenario, source, target):
    spans, expected = traced(scenario, source), traced(scenario, target)
    assume(any(span.emitter.scope != "user" for span in spans))
    assert check(spans, source).violations == ()
    translated = translate(spans, target).spans
    assert check(translated, target).violations == ()
    for comparison in (diff(translated, spans), diff(translated, expected)):
        assert comparison.identical, comparison


@given(cases, strategies.profiles())
def test_every_run_can_be_explained_and_drawn(scenario, profile):
    spans = traced({**scenario, "options": {}}, profile)
    (account,) = explain(spans).accounts
    last = [
        span for span in spans if "twinflow.outcome" in span.attributes and span.name.startswith(("workflow", "invoke"))
    ]
    outermost = [span for span in last if span.attributes["workflow.id"] == last[0].attributes["workflow.id"]]
    assert account.outcome in {span.attributes["twinflow.outcome"] for span in outermost}
    assert not any(sentence.topic == "limit" or "incomplete" in sentence.text for sentence in account.sentences)
    assert account.outcome in render_page(spans)


def uneven_join(store):
    async def forward(message: int, ctx: WorkflowContext[int]) -> None:
        await ctx.send_message(message)

    async def gather(messages: list[int], ctx: WorkflowContext) -> None: ...

    a, b, c, c2 = (FunctionExecutor(forward, id=name) for name in ("a", "b", "c", "c2"))
    builder = WorkflowBuilder(start_executor=a, name="join", checkpoint_storage=store).add_fan_out_edges(a, [b, c])
    return builder.add_edge(c, c2).add_fan_in_edges([b, c2], FunctionExecutor(gather, id="d")).build()


@pytest.mark.parametrize("profile", ["dotnet", "python"])
@pytest.mark.parametrize("first_is_traced", [True, False])
def test_a_resumed_run_is_clean_and_blames_nobody_who_ran_before(profile, first_is_traced):
    store = InMemoryCheckpointStorage()

    async def resumed_from_each_checkpoint():
        with capture_spans(profile) if first_is_traced else nullcontext():
            await uneven_join(store).run(1)
        traces = []
        for checkpoint in (await store.list_checkpoints(workflow_name="join"))[1:-1]:
            with capture_spans(profile) as capture:
                await uneven_join(store).run(checkpoint_id=checkpoint.checkpoint_id)
            traces.append(capture.spans)
        return traces

    traces = asyncio.run(resumed_from_each_checkpoint())
    assert len(traces) == 3
    for spans in traces:
        for target in ("dotnet", "python"):
            assert check(translate(spans, target).spans, target).violations == ()
        assert "did not run" not in str(explain(spans))
        assert "may have run before" in str(explain(spans, why="a"))
