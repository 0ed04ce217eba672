"""The trace tools on our own runs: generated workflows, under either API, any profile and any options."""

import asyncio

from hypothesis import assume, given
from hypothesis import strategies as st

from twinflow.testing import SpanCapture, build_workflow, play, strategies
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
