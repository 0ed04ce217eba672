"""One of upstream's workflows as a step of ours."""

import agent_framework
import pytest
from agent_framework import tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.agents.test_identity import approved, says
from tests.agents.test_tokens import inputs, with_helper
from twinflow.upstream import UpstreamWorkflowExecutor


@pytest.fixture(params=["memory", "restarts"])
def hosting(request, tmp_path):
    """Gives the session for the next call. With restarts, it is that of a new workflow on the same files."""
    kept = {}

    def session(first, *others, **arguments):
        def theirs():
            builder = agent_framework.WorkflowBuilder(start_executor=first, **(arguments or {"output_from": [first]}))
            return (builder.add_chain([first, *others]) if others else builder).build()

        store = twinflow.FileCheckpointStorage(tmp_path) if request.param == "restarts" else None
        step = UpstreamWorkflowExecutor(theirs, "theirs", allow_direct_output=True)
        built = twinflow.WorkflowBuilder(name="w", start_executor=step, checkpoint_storage=store).build().session("s")
        return built if store else kept.setdefault("s", built)

    return session


def gated(name, ran):
    def body(ctx: agent_framework.FunctionInvocationContext) -> str:
        ran.append((name, ctx.kwargs.get("tenant")))
        return "done"

    return tool(body, name=name, approval_mode="always_require")


async def test_it_streams_remembers_and_counts_tokens(hosting):
    a, b = says("a", model="m"), says("b", model="m")

    def session():
        return hosting(a, b, output_from=[b], intermediate_output_from=[a])

    await session().run("one")
    result = await session().run("two", stream=True).get_final_response()
    assert [update.text for update in result.get_intermediate_outputs() if update.text] == ["a", " ", "3"]
    assert [update.text for update in result.get_outputs() if update.text][:2] == ["b", " "]
    assert {key: n.input_tokens for key, n in result.session_usage.by_executor.items()} == {
        "theirs/a": 20,
        "theirs/b": 20,
    }


async def test_the_tokens_of_an_agents_tool_are_that_agents(hosting):
    usage = (await hosting(with_helper()).run("go")).usage
    assert inputs(usage) == {("theirs/boss", "big"): 20, ("theirs/boss", "small"): 10}


async def test_an_approved_tool_gets_the_runs_arguments_and_runs_once(hosting):
    ran, failures = [], [ConnectionError()]

    def reply(messages):
        if messages[-1].role == "tool" and failures:
            raise failures.pop()
        return calling("pay")(messages)

    agent = scripted_agent(reply=reply, tools=[gated("pay", ran)])
    answers = approved(await hosting(agent).run("go", function_invocation_kwargs={"tenant": "acme"}))
    with pytest.raises(ConnectionError):
        await hosting(agent).run(responses=answers)
    assert ((await hosting(agent).run(responses=answers)).get_outputs()[0].text, ran) == ("got done", [("pay", "acme")])


@pytest.mark.parametrize("cancels_first", [False, True])
async def test_a_cancelled_approval_is_passed_on(hosting, cancels_first):
    ran = []
    agent = scripted_agent(reply=calling("pay", "ship"), tools=[gated("pay", ran), gated("ship", ran)])
    paying, (shipping, _) = approved(await hosting(agent).run("go")).items()
    calls = [lambda s: s.run(responses=dict([paying])), lambda s: s.cancel_pending_requests([shipping])]
    results = [await call(hosting(agent)) for call in (reversed(calls) if cancels_first else calls)]
    assert [len(result.get_outputs()) for result in results] == [0, 1]
    assert (ran, [result.get_request_info_events() for result in results]) == ([("pay", None)], [[], []])
