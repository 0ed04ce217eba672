"""Upstream's stores, workflows and switches, and what it lets users write."""

import asyncio
import copy
import dataclasses

import agent_framework
import pytest
from agent_framework import Content, Message
from agent_framework.observability import OBSERVABILITY_SETTINGS

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.agents.test_python_agents import pay, ship
from twinflow import WorkflowBuilder, dotnet, observability
from twinflow.testing import capture_spans
from twinflow.upstream import UpstreamWorkflowExecutor


def approved(*requests):
    return {each.request_id: each.data.to_function_approval_response(True) for each in requests}


def payer(**arguments):
    return scripted_agent("payer", calling("pay", "ship"), tools=[pay, ship], **arguments)


class ByFields(agent_framework.InMemoryCheckpointStorage):
    async def save(self, checkpoint):
        return await super().save(agent_framework.WorkflowCheckpoint(**dataclasses.asdict(checkpoint)))


@pytest.mark.parametrize("kind", ["files", "fields"])
async def test_a_store_written_for_upstream_resumes_a_session(kind, tmp_path):
    store = agent_framework.FileCheckpointStorage(tmp_path) if kind == "files" else ByFields()
    await store.save(foreign := agent_framework.WorkflowCheckpoint("w", "hash"))

    def build():
        return WorkflowBuilder(start_executor=payer(), name="w", checkpoint_storage=store).build()

    responses = approved(*(await build().run("go")).get_request_info_events())
    assert (await build().run(responses=responses)).get_outputs()[0].text == "got paid|shipped"
    with pytest.raises(twinflow.WorkflowCheckpointException, match="Agent Framework wrote"):
        await build().run(checkpoint_id=foreign.checkpoint_id)


@dataclasses.dataclass
class Question:
    text: str


async def test_upstreams_store_shows_the_pending_requests_and_needs_none_of_our_types(tmp_path):
    @twinflow.workflow
    async def ask(text: str, ctx: twinflow.RunContext) -> None:
        call = Content.from_function_call("c", "f", arguments={"question": Question(text)})
        await asyncio.gather(*(ctx.request_info(data, Question) for data in (Question(text), call)))

    store = agent_framework.FileCheckpointStorage(tmp_path)
    await ask.build(checkpoint_storage=store).run("why?")
    assert list((await store.get_latest(workflow_name="ask")).pending_request_info_events) == ["auto::0", "auto::1"]
    [request, _] = (
        await WorkflowBuilder(start_executor=payer(), name="w", checkpoint_storage=store).build().run("go")
    ).get_request_info_events()
    shown = (await store.get_latest(workflow_name="w")).pending_request_info_events[request.request_id]
    assert (shown.data.function_call.name, shown.response_type) == ("pay", Content)
    assert twinflow.resolve_agent_id(payer()) == shown.source_executor_id


async def test_an_upstream_workflow_pauses_as_a_step_and_goes_on_after_restarts(tmp_path):
    def theirs():
        return agent_framework.WorkflowBuilder(start_executor=(agent := payer()), output_from=[agent]).build()

    def build():
        step, store = UpstreamWorkflowExecutor(theirs, "theirs", True), twinflow.FileCheckpointStorage(tmp_path)
        return WorkflowBuilder(start_executor=step, name="w", checkpoint_storage=store).build()

    first, second = (await build().run("go")).get_request_info_events()
    assert (await build().run(responses=approved(first))).get_request_info_events() == []
    assert [output.text for output in (await build().run(responses=approved(second))).get_outputs()] == [
        "got paid|shipped"
    ]


def test_one_call_sets_the_switches_of_workflows_and_agents():
    def switches():
        return OBSERVABILITY_SETTINGS.ENABLED, OBSERVABILITY_SETTINGS.SENSITIVE_DATA_ENABLED

    observability.disable_instrumentation()
    assert switches() == (False, False)
    observability.enable_instrumentation(force=True)
    assert switches() == (True, False)
    observability.enable_sensitive_telemetry()
    assert switches() == (True, True)
    observability.enable_instrumentation(enable_sensitive_data=False)
    assert switches() == (True, False)


@pytest.mark.parametrize("was_on", [False, True])
def test_redaction_keeps_prompts_out_of_agents_own_spans(was_on):
    observability.enable_instrumentation(enable_sensitive_data=was_on, force=True)
    observability.enable_instrumentation(enable_sensitive_data=None if was_on else True, redact=lambda *_: "[hidden]")
    assert observability.OBSERVABILITY_SETTINGS.SENSITIVE_DATA_ENABLED
    assert not OBSERVABILITY_SETTINGS.SENSITIVE_DATA_ENABLED


async def test_tokens_are_on_the_runs_span():
    with capture_spans() as capture:
        await WorkflowBuilder(start_executor=scripted_agent(model="m")).build().run("hi")
    [run] = [span for span in capture.spans if span.name == "workflow.run"]
    assert [run.attributes[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output")] == [10, 3]


@pytest.mark.parametrize("is_sensitive", [False, True])
async def test_events_hold_an_exceptions_text_only_as_sensitive_data(is_sensitive):
    observability.enable_instrumentation(enable_sensitive_data=is_sensitive)
    events, agent = [], scripted_agent(reply=lambda _: {}["password"])
    with pytest.raises(KeyError, match="password"):  # noqa: PT012
        async for event in WorkflowBuilder(start_executor=agent).build().run("hi", stream=True):
            events.append(event)
    assert ["password" in repr(event.details) for event in events if event.details] == [is_sensitive] * 2


@pytest.mark.parametrize(
    ("base", "name"),
    [
        (twinflow.Executor, "execute"),
        (twinflow.Executor, "can_handle"),
        (twinflow.WorkflowExecutor, "on_checkpoint_save"),
        (twinflow.WorkflowExecutor, "process_workflow"),
        (twinflow.AgentExecutor, "_run_agent"),
    ],
)
def test_an_override_that_would_never_run_is_refused(base, name):
    with pytest.raises(TypeError, match=f"Guard.{name} would never run"):
        type("Guarded", (type("Guard", (), {name: lambda *_: False}), base), {})


def test_one_session_for_two_agents_is_refused():
    history = agent_framework.AgentSession()
    a, b, c = (
        twinflow.AgentExecutor(scripted_agent(name), session=session)
        for name, session in zip("abc", (history, copy.deepcopy(history), history), strict=True)
    )
    with pytest.raises(ValueError, match="'a' and 'c' were given the same session="):
        WorkflowBuilder(start_executor=a).add_edge(a, b).add_edge(b, c)


def test_small_things_that_upstream_has():
    assert not hasattr(twinflow, "Message")
    assert twinflow.ResponseStream[int, str]
    assert issubclass(twinflow.AlreadyAnsweredError, twinflow.AgentFrameworkException)
    assert not dataclasses.replace(twinflow.AgentExecutorRequest([]), should_respond=False).should_respond
    agent = twinflow.AgentExecutor(scripted_agent())
    assert (agent.is_request_supported(Content, Content), agent.is_request_supported(int, Content)) == (True, False)
    ours, theirs = (
        [repr(m.WorkflowEvent.status(m.WorkflowRunState.IDLE)), repr(m.WorkflowEvent.request_info("r", "a", 0, int))]
        for m in (twinflow, agent_framework)
    )
    assert ours == theirs
    asked = {"r": twinflow.WorkflowEvent.request_info("r", "a", "why?", bool)}
    made = twinflow.WorkflowCheckpoint("w", "hash", state={"n": (1,)}, pending_request_info_events=asked)
    back = twinflow.WorkflowCheckpoint.from_dict(made.to_dict())
    assert (back.state, back.pending_request_info_events["r"].data) == ({"n": (1,)}, "why?")


async def test_a_message_during_a_pause_waits_and_a_wrong_answer_may_be_replaced():
    agent = scripted_agent(reply=calling("pay"), tools=[pay])
    session = WorkflowBuilder(start_executor=agent).build().session()
    [request] = (await session.run("go")).get_request_info_events()
    assert (await session.run("and?")).get_outputs() == []
    with pytest.raises(ValueError, match="to_function_approval_response"):
        await session.run(responses={request.request_id: Content.from_text("yes")})
    assert len((await session.run(responses=approved(request))).get_outputs()) == 2
    assert [message.role for message in agent.client.calls[-1]] == ["user", "assistant", "tool", "assistant", "user"]


async def test_dotnet_approvals_may_go_along_the_edges():
    @dotnet.SendsMessage(Content)
    class Approver(dotnet.Executor[Content]):
        async def HandleAsync(self, request, context):
            await context.SendMessageAsync(request.to_function_approval_response(True))

    start, approver = dotnet.ChatForwardingExecutor("start"), Approver("approver")
    agent = dotnet.BindAsExecutor(payer(), options=dotnet.AIAgentHostOptions(InterceptUserInputRequests=True))
    builder = dotnet.WorkflowBuilder(start).AddEdge(start, agent).AddEdge(agent, approver).AddEdge(approver, agent)
    with capture_spans(profile="dotnet") as capture:
        workflow = builder.WithOutputFrom(agent).Build(strict=True)
        async with dotnet.InProcessExecution.RunAsync(workflow, Message("user", ["go"]), "order-7") as run:
            said = [e.Response.text for e in run.OutgoingEvents if isinstance(e, dotnet.AgentResponseEvent)]
    assert (run.SessionId, run.Outcome, said) == ("order-7", "completed", ["got paid|shipped"])
    assert {span.attributes.get("message.type") for span in capture.spans} >= {
        "Microsoft.Extensions.AI.ChatMessage",
        "System.Collections.Generic.List`1[[Microsoft.Extensions.AI.ChatMessage, "
        "Microsoft.Extensions.AI.Abstractions, Version=10.7.0.0, Culture=neutral, PublicKeyToken=null]]",
    }


def test_dotnet_data_that_python_takes_for_false():
    port = dotnet.RequestPort.Create(int, bool, "ask")
    request = dotnet.ExternalRequest.Create(port, 0)
    assert request.TryGetDataAs(int)
    assert (request.TryGetDataAs(int), request.TryGetDataAs(str)) == (0, None)
    with pytest.raises(dotnet.InvalidOperationException, match="IsDataOfType"):
        request.CreateResponse(False).TryGetDataAs(bool)


@pytest.mark.parametrize("where", ["instance", "class"])
def test_an_override_that_is_set_later_is_refused_by_the_builder(where):
    class Guarded(twinflow.Executor):
        @twinflow.handler
        async def handle(self, text: str, ctx: twinflow.WorkflowContext) -> None: ...

    executor = Guarded("guarded")
    (executor if where == "instance" else Guarded).execute = lambda *_: None
    with pytest.raises(TypeError, match="would never run"):
        WorkflowBuilder(start_executor=executor)


def test_dotnet_two_handlers_of_one_name_are_refused_without_a_decorator_too():
    with pytest.raises(TypeError, match="defined twice"):

        class Two(dotnet.Executor):
            async def HandleAsync(self, message: int, context): ...
            async def HandleAsync(self, message: str, context): ...  # noqa: F811
