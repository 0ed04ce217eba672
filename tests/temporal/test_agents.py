import asyncio
from itertools import pairwise

import pytest
from agent_framework import tool

import twinflow
from tests.agents.scripted import TOKENS, calling, scripted_agent
from tests.agents.test_tokens import in_a_thread, inputs, with_helper
from tests.temporal.cluster import id_of
from tests.twins import run
from twinflow import dotnet
from twinflow.testing import capture_spans, play


def python_chat(agent, rounds=1):
    @twinflow.executor
    async def judge(reply: twinflow.AgentExecutorResponse, ctx: twinflow.WorkflowContext[str]):
        if reply.agent_response.text.count("heard") < rounds and rounds > 1:
            await ctx.send_message("more")

    node = twinflow.AgentExecutor(agent)
    return twinflow.WorkflowBuilder(start_executor=node).add_edge(node, judge).add_edge(judge, node).build()


def dotnet_chat(*agents):
    builder = dotnet.WorkflowBuilder(agents[0])
    for speaker, listener in pairwise(agents):
        builder.AddEdge(speaker, listener)
    return builder.WithOutputFrom(agents[-1]).Build()


def texts(outputs):
    return [output.text for output in outputs]


@pytest.mark.parametrize("streaming", [False, True])
async def test_each_session_has_a_conversation_of_its_own(cluster, streaming):
    def build():
        return python_chat(scripted_agent(), rounds=2)

    async def locally(text):
        if streaming:
            return texts((await play(build(), text)).outputs)
        return texts((await build().run(text)).get_outputs())

    async with cluster.serving(build()) as client, cluster.second_worker(build()):
        runs = [await client.start(text, streaming=streaming) for text in ("one", "two")]
        results = await asyncio.gather(*(each.result() for each in runs))
    assert [texts(result.outputs) for result in results] == [await locally("one"), await locally("two")]
    assert "".join(texts(results[1].outputs)) == "heard twoheard two|heard two|more"


async def test_dotnet_agents_pass_the_turn_on(cluster):
    workflow = dotnet_chat(scripted_agent("first"), scripted_agent("second"))
    result = await cluster.run(workflow, "hello")
    shown = [event.Data for event in result.events if isinstance(event, dotnet.WorkflowOutputEvent)]
    assert texts(shown) == texts((await run(workflow, "hello")).outputs)
    assert texts(result.outputs) == ["heard hello|heard hello"]
    assert any(isinstance(event, dotnet.AgentResponseUpdateEvent) for event in result.events)


async def test_a_tool_call_is_approved_on_a_new_worker(cluster, api):
    paid = []

    @tool(approval_mode="always_require")
    def pay() -> str:
        """Pays."""
        paid.append(True)
        return "paid"

    def build():
        return (python_chat if api == "python" else dotnet_chat)(scripted_agent(reply=calling("pay"), tools=[pay]))

    first = await cluster.run(build(), "pay up")
    assert (first.outcome, paid) == ("waiting", [])
    async with cluster.serving(build()) as client:
        later = client.get(first.session_id)
        (request,) = await later.pending_requests()
        content = request.data if api == "python" else request.Data
        await later.respond({id_of(request): content.to_function_approval_response(True)})
        assert (texts((await later.result()).outputs), paid) == (["got paid"], [True])


async def test_tokens_are_counted_as_they_are_locally_through_a_retry_and_a_sub_workflow(cluster):
    def build():
        outages = [ConnectionError()]

        @twinflow.executor
        async def check(reply: twinflow.AgentExecutorResponse):
            if outages:
                raise outages.pop()

        agent = twinflow.AgentExecutor(scripted_agent(model="small"))
        inner = twinflow.WorkflowBuilder(start_executor=agent).add_edge(agent, check).build()
        builder = twinflow.WorkflowBuilder(start_executor=twinflow.WorkflowExecutor(inner, "inner", True))
        return builder.with_policy(retry=twinflow.Retry(2, delay=0)).build()

    local = build().session("s")
    expected = [await local.run(text) for text in ("one", "two")]
    with capture_spans() as captured:
        async with cluster.serving(build(), continue_after=10) as client:
            session = client.session(cluster.queue)
            results = [await session.run(text) for text in ("one", "two")]
            await session.end()
    assert [(r.usage, r.session_usage) for r in results] == [(r.usage, r.session_usage) for r in expected]
    assert results[1].session_usage.by_executor["inner/bot"].input_tokens == 2 * TOKENS["input_token_count"]
    outermost = [span for span in captured.spans if span.name == "workflow.run" and not span.parent_id]
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in outermost] == [TOKENS["input_token_count"]] * 2


async def test_the_calls_that_a_handler_makes_count_in_each_attempt_and_a_steps_once(cluster):
    outages = [ConnectionError()]

    @twinflow.executor
    async def own(text: str, ctx: twinflow.WorkflowContext) -> None:
        await ctx.step("ask", in_a_thread)
        await with_helper().run(text)
        if outages:
            raise outages.pop()

    workflow = twinflow.WorkflowBuilder(start_executor=own).with_policy(retry=twinflow.Retry(2, delay=0)).build()
    async with cluster.serving(workflow) as client:
        session = client.session(cluster.queue)
        result = await session.run("go")
        await session.end()
    assert inputs(result.usage) == {("own", "m"): 10, ("own", "big"): 40, ("own", "small"): 20}
