"""Upstream's real DevUI and AG-UI serve a twinflow workflow. They are heavy, so .ci/front-ends runs this."""

import json
from contextlib import contextmanager

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage, tool
from agent_framework_ag_ui import AgentFrameworkWorkflow, add_agent_framework_fastapi_endpoint
from agent_framework_devui import DevServer
from fastapi import FastAPI
from fastapi.testclient import TestClient

import twinflow
from tests.agents.scripted import calling, scripted_agent
from twinflow import WorkflowBuilder, dotnet
from twinflow.orchestrations import HandoffBuilder
from twinflow.upstream import as_upstream


def refunds(paid, store=None):
    @tool(approval_mode="always_require")
    def pay() -> str:
        paid.append("once")
        return "paid"

    payer, clerk = scripted_agent("payer", calling("pay"), tools=[pay]), scripted_agent("clerk", lambda _: "all done")
    return (
        WorkflowBuilder(start_executor=payer, name="refunds", checkpoint_storage=store).add_edge(payer, clerk).build()
    )


def events_of(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data: {")]


def deltas(events, kind):
    return [event["delta"] for event in events if event["type"] == kind]


def test_devui_shows_the_graph_streams_text_and_takes_an_approval():
    paid, server = [], DevServer(ui_enabled=False, auth_enabled=False)
    server.set_pending_entities([as_upstream(refunds(paid))])
    with TestClient(server.get_app(), base_url="http://127.0.0.1") as client:
        [entity] = client.get("/v1/entities").json()["entities"]
        graph = client.get(f"/v1/entities/{entity['id']}/info").json()["workflow_dump"]
        assert (entity["type"], list(graph["executors"])) == ("workflow", ["payer", "clerk"])
        assert ("payer", "clerk") in [
            (e["source_id"], e["target_id"]) for g in graph["edge_groups"] for e in g["edges"]
        ]

        def post(given):
            body = {"metadata": {"entity_id": entity["id"]}, "input": given, "stream": True, "conversation": "c1"}
            return events_of(client.post("/v1/responses", json=body))

        [request] = [event for event in post("refund") if event["type"] == "response.request_info.requested"]
        approval = {**request["request_data"], "type": "function_approval_response", "approved": True}
        approval.pop("user_input_request", None)
        content = [{"type": "workflow_hil_response", "responses": {request["request_id"]: approval}}]
        words = deltas(post([{"type": "message", "role": "user", "content": content}]), "response.output_text.delta")
    assert (words, paid) == (["got", " ", "paid", "all", " ", "done"], ["once"])


@pytest.mark.parametrize("store", [None, InMemoryCheckpointStorage()])
def test_ag_ui_streams_text_and_takes_an_approval_in_each_thread(store):
    paid, app = [], FastAPI()
    workflow = refunds(paid)
    served = AgentFrameworkWorkflow(workflow_factory=lambda key: as_upstream(workflow, key), checkpoint_storage=store)
    add_agent_framework_fastapi_endpoint(app, served, "/", single_user=True)
    with TestClient(app) as client:
        asked = {}
        for thread in "ab":
            body = {"threadId": thread, "messages": [{"id": thread, "role": "user", "content": "refund"}]}
            [asked[thread]] = events_of(client.post("/", json=body))[-1]["outcome"]["interrupts"]
        for thread, interrupt in asked.items():
            resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]
            events = events_of(client.post("/", json={"threadId": thread, "messages": [], "resume": resume}))
            assert deltas(events, "TEXT_MESSAGE_CONTENT") == ["got", " ", "paid", "all", " ", "done"], events
    assert paid == ["once", "once"]


def payer_as_agent(api, paid):
    workflow = refunds(paid)
    if api == "python":
        return workflow.as_agent("refunds")
    payer, clerk = (executor.agent for executor in workflow.get_executors_list())
    built = dotnet.WorkflowBuilder(payer).WithName("refunds").AddEdge(payer, clerk).Build()
    return built.AsAIAgent(name="refunds")


@contextmanager
def ag_ui(served, user=lambda: "ann"):
    add_agent_framework_fastapi_endpoint(app := FastAPI(), served, "/", authorization_scope_resolver=user)
    with TestClient(app) as client:
        yield lambda thread, **body: events_of(client.post("/", json={"threadId": thread, "messages": [], **body}))


def user(key, text):
    return {"id": key, "role": "user", "content": text}


def text_of(events):
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    return "".join(deltas(events, "TEXT_MESSAGE_CONTENT"))


@pytest.mark.parametrize("where", ["builder", "front end"])
def test_ag_ui_takes_an_approval_after_a_restart(where, tmp_path):
    paid = []

    def started():
        ours, theirs = twinflow.FileCheckpointStorage(tmp_path), FileCheckpointStorage(tmp_path)
        workflow = refunds(paid, ours if where == "builder" else None)
        store = None if where == "builder" else theirs
        return ag_ui(
            AgentFrameworkWorkflow(
                workflow_factory=lambda _: as_upstream(workflow, conversation=True), checkpoint_storage=store
            )
        )

    with started() as post:
        [asked] = post("t", messages=[user("u", "refund")])[-1]["outcome"]["interrupts"]
    saved = asked["metadata"]["agent_framework"].get("checkpoint_id")
    resume = [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]
    with started() as post:
        events = post("t", resume=resume, forwardedProps={"checkpoint_id": saved} if saved else {})
    assert (text_of(events), paid) == ("got paidall done", ["once"])


@pytest.mark.parametrize("kind", ["workflow", "python", "dotnet"])
def test_ag_ui_sends_the_whole_thread_and_the_agent_hears_it_once(kind):
    agent, thread = scripted_agent("ann", lambda messages: f"reply {len(messages)}"), []
    workflow = WorkflowBuilder(start_executor=agent).build()
    served = {
        "workflow": AgentFrameworkWorkflow(workflow_factory=lambda _: as_upstream(workflow, conversation=True)),
        "python": workflow.as_agent(),
        "dotnet": dotnet.WorkflowBuilder(agent).Build().AsAIAgent(name="team"),
    }
    users = ["ann"]
    with ag_ui(served[kind], lambda: users[-1]) as post:
        for number in range(3):
            thread.append(user(f"u{number}", "more"))
            thread.append({"id": f"a{number}", "role": "assistant", "content": text_of(post("t", messages=thread))})
        post("other", messages=[user("u", "hello")])
        users.append("bob")
        post("t", messages=[user("b", "hello")])
    assert list(map(len, agent.client.calls)) == [1, 3, 5, 1, 1]


@pytest.mark.parametrize("api", ["python", "dotnet"])
@pytest.mark.parametrize("approves", [True, False])
def test_ag_ui_serves_a_workflow_as_an_agent_with_approvals(api, approves):
    with ag_ui(payer_as_agent(api, paid := [])) as post:
        asked = {key: post(key, messages=[user(key, "refund")])[-1]["outcome"]["interrupts"] for key in "ab"}
        for thread, [interrupt] in asked.items():
            resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": approves}}]
            assert text_of(post(thread, resume=resume)).endswith("all done")
    assert paid == ["once", "once"] * approves


@pytest.mark.parametrize("api", ["python", "dotnet"])
def test_ag_ui_cancels_the_approval_of_a_workflow_as_an_agent(api):
    with ag_ui(payer_as_agent(api, paid := [])) as post:
        [interrupt] = post("t", messages=[user("u", "refund")])[-1]["outcome"]["interrupts"]
        post("t", resume=[{"interruptId": interrupt["id"], "status": "cancelled"}])
        assert (text_of(post("t", messages=[user("u2", "well?")])).endswith("all done"), paid) == (True, [])


def handoff():
    agent = scripted_agent("ann", lambda messages: f"reply {len(messages)}")
    agent.require_per_service_call_history_persistence = True
    other = scripted_agent("bob", require_per_service_call_history_persistence=True)
    return HandoffBuilder(participants=[agent, other]).with_start_agent(agent).build().as_agent("desk")


def test_ag_ui_chats_with_a_handoff_team():
    with ag_ui(handoff()) as post:
        first = post("t", messages=[user("u1", "hello")])
        thread = next(event["messages"] for event in first if event["type"] == "MESSAGES_SNAPSHOT")
        assert (text_of(first), text_of(post("t", messages=[*thread, user("u2", "more")]))) == ("reply 1", "reply 3")


@contextmanager
def devui(entity):
    server = DevServer(ui_enabled=False, auth_enabled=False)
    server.set_pending_entities([entity])
    with TestClient(server.get_app(), base_url="http://127.0.0.1") as client:
        [found] = client.get("/v1/entities").json()["entities"]
        chat = client.post("/v1/conversations", json={"metadata": {"agent_id": found["id"]}}).json()["id"]
        body = {"metadata": {"entity_id": found["id"]}, "stream": True, "conversation": chat}
        yield lambda given: events_of(client.post("/v1/responses", json={**body, "input": given}))


@pytest.mark.parametrize("api", ["python", "dotnet"])
def test_devui_serves_a_workflow_as_an_agent_with_approvals(api):
    with devui(payer_as_agent(api, paid := [])) as post:
        [asked] = [event for event in post("refund") if event["type"] == "response.function_approval.requested"]
        answer = {"request_id": asked["request_id"], "approved": True, "function_call": asked["function_call"]}
        events = post(
            [{"type": "message", "role": "user", "content": [{"type": "function_approval_response", **answer}]}]
        )
    assert ("".join(deltas(events, "response.output_text.delta")), paid) == ("got paidall done", ["once"])


def test_devui_chats_with_a_handoff_team():
    with devui(handoff()) as post:
        assert ["".join(deltas(post(text), "response.output_text.delta")) for text in "ab"] == ["reply 1", "reply 3"]
