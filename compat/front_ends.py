"""Upstream's real DevUI and AG-UI serve a twinflow workflow. They are heavy, so .ci/front-ends runs this."""

import json

import pytest
from agent_framework import InMemoryCheckpointStorage, tool
from agent_framework_ag_ui import AgentFrameworkWorkflow, add_agent_framework_fastapi_endpoint
from agent_framework_devui import DevServer
from fastapi import FastAPI
from fastapi.testclient import TestClient

from tests.agents.scripted import calling, scripted_agent
from twinflow import WorkflowBuilder
from twinflow.upstream import as_upstream


def refunds(paid):
    @tool(approval_mode="always_require")
    def pay() -> str:
        paid.append("once")
        return "paid"

    payer, clerk = scripted_agent("payer", calling("pay"), tools=[pay]), scripted_agent("clerk", lambda _: "all done")
    return WorkflowBuilder(start_executor=payer, name="refunds").add_edge(payer, clerk).build()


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
