"""Each row of the two profile tables, each delivery status and each option, under both APIs.

Expected values are written from the contract, and never read from `twinflow.profiles`.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from unittest.mock import ANY

import pytest
from opentelemetry.trace import SpanKind, StatusCode

import twinflow
from tests.telemetry.spans import Spans, documented, events
from tests.twins import Flow, output

UUID = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
PROFILES = ("dotnet", "python", "python-classic")
ORDER = f"{__name__}.Order"


@dataclass
class Order:
    id: int


@pytest.fixture(params=PROFILES)
def profile(request):
    return request.param


async def traced(flow, profile, message=1, responses=(), **options):
    spans = Spans()
    await flow.run(message, responses, provider=spans.provider, profile=profile, **options)
    assert spans.unended == []
    return spans


def two_steps(api, **names):
    async def place(n, ctx):
        await ctx.send(Order(n), "b")

    return Flow(api, **names).step("a", place).step("b", output).edge("a", "b")


async def named_run(api, profile, **options):
    return await traced(two_steps(api, name="shop", description="takes orders"), profile, **options)


def diamond(api):
    return Flow(api).step("d", output).fan_out("a", "bc").join("bc", "d")


async def test_dotnet_build_session_and_invoke(api):
    spans = await named_run(api, "dotnet")
    build, session, invoke = (spans.one(name) for name in ("workflow.build", "workflow.session", "workflow_invoke"))
    workflow_id, session_id = build.attributes["workflow.id"], session.attributes["session.id"]
    assert re.fullmatch(UUID, workflow_id)
    assert re.fullmatch("[0-9a-f]{32}", session_id)
    names = {"workflow.id": workflow_id, "workflow.name": "shop", "workflow.description": "takes orders"}
    assert dict(build.attributes) == {**names, "workflow.definition": ANY}
    assert dict(session.attributes) == {**names, "session.id": session_id}
    assert dict(invoke.attributes) == {
        "workflow.id": workflow_id,
        "session.id": session_id,
        "twinflow.outcome": "completed",
    }
    assert events(build) == ["build.started", "build.validation_completed", "build.completed"]
    assert events(session) == ["session.started", "session.completed"]
    assert events(invoke) == ["workflow.started", "workflow.completed"]
    assert [spans.parent(span) for span in (build, session, invoke)] == [None, None, session]
    assert {span.instrumentation_scope.name for span in spans.all} == {"Microsoft.Agents.AI.Workflows"}
    definition = json.loads(build.attributes["workflow.definition"])
    assert list(definition) == ["executors", "edges", "requestPorts", "startExecutorId", "outputExecutorIds"]
    connection = {"sourceIds": ["a"], "sinkIds": ["b"]}
    assert definition["edges"] == {"a": [{"$type": 0, "hasCondition": False, "kind": 0, "connection": connection}]}


def test_the_dotnet_definition_is_escaped_as_dotnet_escapes_it(api):
    spans = Spans()
    Flow(api, 'é<"\\\x1b').build(provider=spans.provider)
    assert r'"startExecutorId":"\u00E9\u003C\u0022\\\u001B"' in spans.all[0].attributes["workflow.definition"]


@pytest.mark.parametrize(("width", "listed"), [(3, 3), (300, 1)])
def test_the_dotnet_definition_repeats_a_barrier_unless_it_is_very_wide(width, listed):
    spans, workers = Spans(), [f"w{n}" for n in range(width)]
    Flow("dotnet").fan_out("a", workers).join(workers, "z").build(provider=spans.provider)
    edges = json.loads(spans.all[0].attributes["workflow.definition"])["edges"]
    assert list(edges) == ["a", *workers[:listed]]
    assert edges["w0"] == [{"$type": 2, "kind": 2, "connection": {"sourceIds": workers, "sinkIds": ["z"]}}]


async def test_dotnet_executor_send_and_edge(api):
    spans = await named_run(api, "dotnet")
    invoke, send = spans.one("workflow_invoke"), spans.one("message.send")
    a, b = spans.one("executor.process a"), spans.one("executor.process b")
    step = f"tests.twins.{api}_step.<locals>.Step"
    assert documented(a) == {"executor.id": "a", "executor.type": step, "message.type": "System.Int32"}
    assert documented(b) == {"executor.id": "b", "executor.type": step, "message.type": ORDER}
    assert dict(send.attributes) == {"message.type": ORDER, "message.source_id": "a", "message.target_id": "b"}
    entry, edge = spans.named("edge_group.process")
    delivered = {"edge_group.delivered": True, "edge_group.delivery_status": "delivered"}
    assert (entry.name, edge.name) == ("edge_group.process",) * 2
    assert dict(entry.attributes) == {"edge_group.type": "ResponseEdgeRunner", "message.target_id": "a[]", **delivered}
    ends = {"message.source_id": "a", "message.target_id": "b"}
    assert dict(edge.attributes) == {"edge_group.type": "DirectEdgeRunner", **ends, **delivered}
    assert [spans.parent(span) for span in (entry, a, send, edge, b)] == [invoke, invoke, a, send, invoke]


@pytest.mark.parametrize("profile", ["python", "python-classic"])
async def test_python_build_and_run(api, profile):
    spans = await named_run(api, profile)
    build, run = spans.one("workflow.build"), spans.one("workflow.run")
    workflow_id = build.attributes["workflow.id"]
    assert re.fullmatch(UUID, workflow_id)
    assert dict(build.attributes) == {
        "workflow.id": workflow_id,
        "workflow.definition": ANY,
        "workflow_builder.name": "shop",
        "workflow_builder.description": "takes orders",
    }
    assert dict(run.attributes) == {
        "workflow.id": workflow_id,
        "workflow.name": "shop",
        "workflow.description": "takes orders",
        "twinflow.outcome": "completed",
        "twinflow.session.id": ANY,
    }
    assert events(build) == ["build.started", "build.validation_completed", "build.completed"]
    assert (run.name, events(run), run.parent) == ("workflow.run", ["workflow.started", "workflow.completed"], None)
    assert spans.named("workflow.session") == []
    assert {span.instrumentation_scope.name for span in spans.all} == {"agent_framework"}
    groups = json.loads(build.attributes["workflow.definition"])["edge_groups"]
    assert [group["type"] for group in groups] == ["InternalEdgeGroup", "InternalEdgeGroup", "SingleEdgeGroup"]
    routed = [span.attributes["edge_group.id"] for span in spans.named("edge_group.process")]
    assert routed == [groups[0]["id"], groups[2]["id"]]
    assert re.fullmatch(f"SingleEdgeGroup/{UUID}", routed[1])


@pytest.mark.parametrize("profile", ["python", "python-classic"])
async def test_python_executor_send_and_edge(api, profile):
    spans = await named_run(api, profile)
    run, send = spans.one("workflow.run"), spans.one("message.send")
    (a, b), (entry, edge) = spans.named("executor.process"), spans.named("edge_group.process")
    full = ["executor.process a", "edge_group.process InternalEdgeGroup", "edge_group.process SingleEdgeGroup"]
    assert [a.name, entry.name, edge.name] == (full if profile == "python" else [name.split()[0] for name in full])
    step = {"executor.type": "Step"}
    assert documented(a) == {"executor.id": "a", **step, "message.type": "int", "message.payload_type": "int"}
    assert documented(b) == {"executor.id": "b", **step, "message.type": "Order", "message.payload_type": ORDER}
    assert dict(send.attributes) == {"message.type": "Order", "message.destination_executor_id": "b"}
    rest = {"edge_group.id": ANY, "edge_group.delivered": True, "edge_group.delivery_status": "delivered"}
    entry_ends = {"message.source_id": "internal:a", "message.target_id": "a"}
    assert dict(entry.attributes) == {"edge_group.type": "InternalEdgeGroup", **entry_ends, **rest}
    ends = {"message.source_id": "a", "message.target_id": "b"}
    assert dict(edge.attributes) == {"edge_group.type": "SingleEdgeGroup", **ends, **rest}
    assert [spans.parent(span) for span in (entry, a, send, edge, b)] == [run, run, a, run, run]


async def test_an_unnamed_workflow_has_a_generated_name_only_under_python(api):
    python, dotnet = await traced(two_steps(api), "python"), await traced(two_steps(api), "dotnet")
    assert re.fullmatch(f"WorkflowBuilder-{UUID}", python.one("workflow.run").attributes["workflow.name"])
    assert set(dotnet.one("workflow.session").attributes) == {"workflow.id", "session.id"}


async def test_only_sends_are_producers_and_success_leaves_the_status_unset(api, profile):
    spans = await named_run(api, profile)
    assert {span.name for span in spans.all if span.kind is not SpanKind.INTERNAL} == {"message.send"}
    assert spans.one("message.send").kind is SpanKind.PRODUCER
    assert {span.status.status_code for span in spans.all} == {StatusCode.UNSET}


async def test_a_team_can_give_its_classes_their_csharp_names(api):
    @twinflow.clr_name("Contoso.Orders.Invoice")
    class Invoice: ...

    spans = await traced(Flow(api).step("a", output), "dotnet", Invoice())
    assert spans.one("executor.process").attributes["message.type"] == "Contoso.Orders.Invoice"


async def test_receiver_and_edge_link_to_the_send(api, profile):
    spans = await named_run(api, profile)
    send, [b], edge = spans.one("message.send"), spans.handled_by("b"), spans.named("edge_group.process")[1]
    assert spans.links(b) == spans.links(edge) == [send]
    assert b.links[0].context.trace_flags.sampled
    assert spans.links(spans.handled_by("a")[0]) == []
    assert (b.attributes["twinflow.superstep"], b.attributes["twinflow.sources"]) == (2, ("a",))


async def test_a_join_links_to_every_send_that_it_hands_over(api, profile):
    spans = await traced(diamond(api), profile)
    sends = spans.sent_by("b") + spans.sent_by("c")
    assert [spans.links(span) for span in spans.handled_by("d")] == (
        [sends] if api == "python" else [[s] for s in sends]
    )
    assert [spans.links(span) for span in spans.named("edge_group.process")[-2:]] == [sends[:1], sends]


async def test_a_taken_join_is_released_by_an_edge_span_that_links_to_what_it_held(api, profile):
    flow = Flow(api).step("d", output).edge("a", "b").edge("a", "c", lambda n: False).join("bc", "d", "taken")
    spans = await traced(flow, profile)
    buffered, released = spans.named("edge_group.process")[-2:]
    assert [span.attributes["edge_group.delivery_status"] for span in (buffered, released)] == ["buffered", "delivered"]
    assert spans.links(released) == spans.links(spans.handled_by("d")[0]) == spans.sent_by("b")


def boom(message):
    raise KeyError("secret")


def to(target):
    async def act(message, ctx):
        await ctx.send(message, target)

    return act


STATUSES = [
    ("delivered", lambda flow: flow.edge("a", "b")),
    ("dropped type mismatch", lambda flow: flow.step("b", output, str).edge("a", "b")),
    ("dropped type mismatch", lambda flow: flow.step("b", output, str).step("c", output, str).fan_out("a", "bc")),
    ("dropped target mismatch", lambda flow: flow.step("a", to("x")).edge("a", "b")),
    ("dropped target mismatch", lambda flow: flow.step("a", to("c")).select("a", "bc", lambda n: "b")),
    ("dropped target mismatch", lambda flow: flow.step("a", to("c")).select("a", "bc", lambda n: "")),
    ("dropped condition false", lambda flow: flow.edge("a", "b", lambda n: False)),
    ("dropped condition false", lambda flow: flow.select("a", "bc", lambda n: "")),
    ("exception", lambda flow: flow.edge("a", "b", boom)),
    ("exception", lambda flow: flow.switch("a", [(boom, "b")], "c")),
    ("buffered", lambda flow: flow.join("ab", "c").edge("c", "b")),
]


@pytest.mark.parametrize(("status", "wire"), STATUSES)
async def test_delivery_statuses(api, profile, status, wire):
    edge = (await traced(wire(Flow(api)), profile)).named("edge_group.process")[1]
    assert edge.attributes["edge_group.delivery_status"] == status
    assert edge.attributes["edge_group.delivered"] is (status == "delivered")


async def test_an_edge_with_several_targets_says_who_got_the_message_and_who_could_not(api, profile):
    flow = Flow(api).step("b", output).step("c", output, str).step("d", output).select("a", "bcd", lambda n: "bc")
    edge = (await traced(flow, profile)).named("edge_group.process")[1]
    assert (edge.attributes["twinflow.targets"], edge.attributes["twinflow.dropped_targets"]) == (("b",), ("c",))


OPTIONS = {
    "DisableWorkflowBuild": {"workflow.build"},
    "DisableWorkflowRun": {"workflow.session", "workflow_invoke", "workflow.run"},
    "DisableExecutorProcess": {"executor.process"},
    "DisableEdgeGroupProcess": {"edge_group.process"},
    "DisableMessageSend": {"message.send"},
}


def kinds(spans):
    return Counter(span.name.split()[0] for span in spans.all)


@pytest.mark.parametrize("option", OPTIONS)
async def test_each_disable_option_removes_its_own_spans(api, profile, option):
    everything, fewer = await traced(diamond(api), profile), await traced(diamond(api), profile, **{option: True})
    assert OPTIONS[option] & set(kinds(everything))
    assert kinds(fewer) == {kind: count for kind, count in kinds(everything).items() if kind not in OPTIONS[option]}


async def test_without_send_spans_links_point_at_the_sender(api, profile):
    spans = await named_run(api, profile, DisableMessageSend=True)
    [a], [b], edge = spans.handled_by("a"), spans.handled_by("b"), spans.named("edge_group.process")[1]
    assert spans.links(b) == spans.links(edge) == [a]
    assert spans.parent(edge) is (a if profile == "dotnet" else spans.runs[0])


async def test_children_move_to_the_nearest_ancestor_that_remains(api, profile):
    spans = await named_run(api, profile, DisableExecutorProcess=True)
    assert spans.parent(spans.one("message.send")) is spans.runs[0]
    spans = Spans()
    with spans.provider.get_tracer("app").start_as_current_span("request") as request:
        await two_steps(api).run(provider=spans.provider, profile=profile, DisableWorkflowRun=True)
    assert [spans.parent(span) for span in spans.named("executor.process")] == [request, request]


async def test_sensitive_data_adds_inputs_outputs_and_content(api, profile):
    prefix = "" if profile == "dotnet" else "twinflow."
    keys = [f"{prefix}{key}" for key in ("executor.input", "executor.output", "message.content")]
    plain = await named_run(api, profile)
    assert not [key for span in plain.all for key in keys if key in span.attributes]
    spans = await named_run(api, profile, EnableSensitiveData=True)
    [a] = spans.handled_by("a")
    assert a.attributes[keys[0]] == "1"
    assert a.attributes.get(keys[1]) == ('[{"id":1}]' if api == "python" else None)
    assert spans.one("message.send").attributes[keys[2]] == '{"id":1}'


async def fail(message, ctx):
    raise KeyError("secret")


@pytest.mark.parametrize("sensitive", [False, True])
async def test_a_failure_is_marked_up_to_the_session(api, profile, sensitive):
    spans = await traced(Flow(api).step("b", fail).edge("a", "b"), profile, EnableSensitiveData=sensitive)
    [run], sessions = spans.runs, spans.named("workflow.session")
    failed = [span for span in spans.all if span.status.status_code is StatusCode.ERROR]
    assert failed == [*sessions, run, *spans.handled_by("b")]
    assert {span.attributes["error.type"] for span in failed} == {"KeyError"}
    assert run.attributes["twinflow.outcome"] == "failed"
    exception = ["exception"] if sensitive else []
    assert events(run) == ["workflow.started", "workflow.error", *exception]
    assert [events(span) for span in sessions] == [["session.started", "session.error", *exception]] * len(sessions)
    assert ["secret" in span.to_json() for span in failed] == [sensitive] * len(failed)


async def test_a_failed_predicate_marks_its_edge(api, profile):
    spans = await traced(Flow(api).edge("a", "b", boom), profile)
    for span in (spans.named("edge_group.process")[1], *spans.runs):
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "KeyError")


def test_a_failed_build_is_marked(api, profile):
    spans = Spans()
    with pytest.raises(twinflow.WorkflowException, match="unreachable"):
        Flow(api).edge("x", "y").build(provider=spans.provider, profile=profile)
    [build] = spans.all
    assert (build.status.status_code, events(build)) == (StatusCode.ERROR, ["build.started", "build.error"])
    assert list(build.attributes) == ["error.type"]
    assert dict(build.events[1].attributes) == {"build.error.type": build.attributes["error.type"]}


async def test_a_stalled_run_says_which_join_waits_for_whom(api, profile):
    flow = Flow(api).select("a", "bcd", lambda n: "b").join("bcd", "e")
    [run] = (await traced(flow, profile)).runs
    assert run.attributes["twinflow.outcome"] == "stalled"
    assert run.attributes["twinflow.stalled.joins"] == ("e", "e")
    assert run.attributes["twinflow.stalled.sources"] == ("c", "d")


async def test_an_answer_links_to_the_span_that_asked_and_carries_the_wait(api, profile):
    flow = Flow(api).ask("ask").step("b", output, str).chain("a", "ask", "b")
    spans = await traced(flow, profile, 1, ["yes"])
    asked, answered = spans.handled_by("ask")
    assert spans.links(answered) == [asked]
    assert asked.attributes["twinflow.request.id"] == answered.attributes["twinflow.request.id"]
    assert 0 < answered.attributes["twinflow.request.wait_seconds"] < 60
    assert [run.attributes["twinflow.outcome"] for run in spans.runs] == ["waiting", "completed"]
    session = spans.one("workflow.session") if profile == "dotnet" else None
    assert [spans.parent(run) for run in spans.runs] == [session, session]


async def test_a_sub_workflow_nests_under_its_host(api, profile):
    spans = Spans()
    inner = Flow(api, "x").step("x", output).build(provider=spans.provider, profile=profile)
    await Flow(api).nest("a", inner).step("b", output).edge("a", "b").run(provider=spans.provider, profile=profile)
    [host], above = spans.handled_by("a"), spans.parent(spans.handled_by("x")[0])
    assert (above if profile == "dotnet" else spans.parent(above)) is host
    assert (len(spans.runs), len(spans.named("workflow.session"))) == ((1, 1) if profile == "dotnet" else (2, 0))


async def test_a_users_span_is_a_child_of_its_executor(api, profile):
    spans = Spans()

    async def work(message, ctx):
        spans.provider.get_tracer("app").start_span("query").end()

    await Flow(api).step("b", work).edge("a", "b").run(provider=spans.provider, profile=profile)
    assert [spans.parent(spans.one("query"))] == spans.handled_by("b")
