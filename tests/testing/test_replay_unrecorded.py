"""What a trace shows only by its gaps: failures under .NET, cancelled requests, callers' tools, dictionaries."""

from copy import deepcopy
from dataclasses import dataclass

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    FunctionTool,
    ResponseStream,
    tool,
)
from attrs import evolve

from tests.traces.recorded import recorded, recordings, scenarios
from tests.twins import Flow, output
from twinflow import AgentExecutor, WorkflowBuilder, WorkflowExecutor, dotnet
from twinflow.testing import (
    MisfitError,
    ParityError,
    as_type,
    assert_alike_async,
    build_workflow,
    capture_spans,
    play,
    replay,
    replay_async,
)


def real_service(name):
    return recorded(name, "dotnet-1.17"), deepcopy(scenarios()[name])


def test_every_real_dotnet_recording_with_payloads_passes_its_port_and_catches_a_wrong_one():
    passed = caught = 0
    for name, recording in recordings("dotnet-1.17").items():
        if recording["order_dependent"] or not any("executor.input" in s["attributes"] for s in recording["spans"]):
            continue
        spans, scenario = real_service(name)
        executors = scenario["workflow"]["executors"]
        ids = [executor["id"] for executor in executors]
        allowed = {"allow_unseen": ids, "allow_failure": ids}
        result = replay(spans, build_workflow(scenario, "dotnet"), **allowed)
        assert result.passed, f"{name}: {result}"
        passed += 1
        start = next(executor for executor in executors if executor["id"] == scenario["workflow"]["start"])
        if sends := [action for action in start["actions"] if action["do"] == "send"]:
            start["actions"].append(sends[0])
            after = evolve(spans[0], span_id="f" * 16, start_ns=10**9, end_ns=10**9)  # The export went on.
            wrong = replay([*spans, after], build_workflow(scenario, "dotnet"), **allowed).comparison
            if name == "graph-1-28":  # With send spans off, the mistake adds one edge span that nothing points at.
                assert "Either they differ in that" in wrong.unchecked[0].reason
            else:
                assert wrong.divergences, name
            caught += 1
    assert min(passed, caught) > 20


@pytest.mark.parametrize("api", ["dotnet", "python"])
def test_a_failure_where_a_dotnet_run_ends_is_no_difference_and_passes_once_allowed(api):
    spans, scenario = real_service("raise-later-sensitive")
    result = replay(spans, port := build_workflow(scenario, api))
    assert (result.passed, result.comparison.divergences) == (False, ())
    assert "--allow-failure b" in result.comparison.unchecked[0].reason
    assert replay(spans, port, allow_failure=["b"], allow_unseen=["b"])
    assert not replay(spans, port, allow_failure=["a"], allow_unseen=["b"])


@pytest.mark.parametrize(("name", "failing"), [("chain-sensitive", 0), ("return-value-sensitive", -1)])
def test_a_failure_where_dotnet_went_on_or_returned_is_never_excused(name, failing):
    spans, scenario = real_service(name)
    executor = scenario["workflow"]["executors"][failing]
    executor["actions"] = scenarios()["raise-later-sensitive"]["workflow"]["executors"][1]["actions"]
    result = replay(spans, build_workflow(scenario, "dotnet"), allow_failure=[executor["id"]])
    assert "behaviour" in [difference.cause for difference in result.comparison.divergences]


class LooksTwice(FunctionInvocationLayer, BaseChatClient):
    def _inner_get_response(self, *, messages, stream, **options):
        async def updates():
            results = sum(content.type == "function_result" for message in messages for content in message.contents)
            call = Content.from_function_call(f"call-{results}", "look", arguments={"key": results})
            yield ChatResponseUpdate(
                role="assistant", contents=[Content.from_text(f"{results}."), *[call][results // 2 :]]
            )

        response = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return response if stream else response.get_final_response()


def look(key: int) -> str:
    raise AssertionError("No tool may run.")


def with_agent(api, client, look_up):
    agent = Agent(client, name="clerk", id="1", tools=[look_up])
    if api == "python":
        return WorkflowBuilder(start_executor=AgentExecutor(agent)).build()
    return dotnet.WorkflowBuilder(agent).WithOutputFrom(agent).Build()


@pytest.mark.parametrize("api", ["dotnet", "python"])
async def test_tools_that_the_caller_runs_get_their_recorded_results(api):
    declared = FunctionTool(name="look", description="Looks it up.")
    results = [Content.from_function_result(f"call-{number}", result="found") for number in range(2)]
    with capture_spans(api, enable_sensitive_data=True) as capture:
        workflow = with_agent(api, LooksTwice(), declared)
        if api == "python":
            assert (await play(workflow, "hello", results)).outcome == "completed"
        else:
            async with dotnet.InProcessExecution.RunAsync(workflow, "hello") as run:
                for result in results:
                    [asked] = [event for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent)]
                    await run.ResumeAsync([asked.Request.CreateResponse(result)])
    result = await replay_async(capture.spans, with_agent(api, object(), declared))
    assert (result.passed, result.unrun_tools) == (True, ()), str(result)
    assert "is run by the agent" in str(await replay_async(capture.spans, with_agent(api, object(), tool(look))))


def two_questions(first="ask"):
    return (
        Flow("python").ask("ask").ask("other").step("b", output).fan_out("a", ["ask", "other"]).edge(first, "b").build()
    )


def asking_inside():
    inner = Flow("python", "ask").ask("ask").step("b", output).chain("ask", "b").build()
    return (
        Flow("python")
        .node("a", WorkflowExecutor(inner, "a", propagate_request=True))
        .step("c", output)
        .chain("a", "c")
        .build()
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (two_questions, 1),
        (asking_inside, 1),
        (lambda: with_agent("python", LooksTwice(), tool(look, approval_mode="always_require")), "hello"),
    ],
    ids=["executors", "sub-workflow", "agent"],
)
async def test_cancelled_requests_are_cancelled_again(build, message):
    with capture_spans(enable_sensitive_data=True) as capture:
        workflow = build()
        result = await workflow.run(message)
        while requests := result.get_request_info_events():
            result = await workflow.cancel_pending_requests([request.request_id for request in requests])
    result = await replay_async(capture.spans, build)
    assert result.passed, str(result)


async def test_one_request_is_cancelled_and_the_other_answered():
    with capture_spans(enable_sensitive_data=True) as capture:
        workflow = two_questions()
        asked = {r.source_executor_id: r.request_id for r in (await workflow.run(1)).get_request_info_events()}
        await workflow.cancel_pending_requests([asked["other"]])
        await workflow.run(responses={asked["ask"]: "yes"})
    result = await replay_async(capture.spans, two_questions)
    assert result.passed, str(result)
    assert (await replay_async(capture.spans, two_questions("other"))).comparison.divergences


@dataclass
class Counts:
    high: int


async def test_a_live_value_shows_whether_its_keys_are_fields():
    def giving(value, api="python"):
        async def give(message, ctx):
            await ctx.output(value)

        return Flow(api).step("a", give).build()

    with capture_spans(enable_sensitive_data=True) as capture:
        await giving({"High": 1}).run(1)
    assert await replay_async(capture.spans, giving({"High": 1}))
    assert await replay_async(capture.spans, giving(Counts(1)))
    with pytest.raises(ParityError):
        await assert_alike_async(giving({"High": 1}, "dotnet"), giving({"high": 1}), inputs=[1])
    (found,) = (await replay_async(capture.spans, giving({"high": 1}))).comparison.divergences
    assert found.path == "High"


def test_as_type():
    assert as_type([{"High": 1}], list[Counts]) == [Counts(1)]
    with pytest.raises(MisfitError, match="High is"):
        as_type({"High": "one"}, Counts)
