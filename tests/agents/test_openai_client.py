"""Upstream's real OpenAI client, against a server on loopback that is as strict about tool messages as a provider."""

import json

import pytest
from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient, OpenAIEmbeddingClient
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai import AsyncOpenAI

import twinflow
from tests.agents.test_tokens import ended, spent_by
from tests.observability.process import no_providers as no_providers
from tests.observability.signals import signals as signals
from twinflow.observability import disable_instrumentation, enable_instrumentation


class Provider:
    def __init__(self):
        self.prompts, self.limits_once = [], True

    async def complete(self, request):
        body = await request.json()
        messages, unanswered = body["messages"], set()
        for message in messages:
            if message["role"] == "tool" and message["tool_call_id"] in unanswered:
                unanswered.remove(message["tool_call_id"])
            elif message["role"] == "tool" or unanswered:
                return refusal(400, "a tool message must answer the tool_calls before it")
            unanswered |= {call["id"] for call in message.get("tool_calls", ())}
        if unanswered:
            return refusal(400, "tool_calls must be followed by tool messages")
        if messages[-1]["role"] == "tool" and self.limits_once:
            self.limits_once = False
            return refusal(429, "slow down")
        self.prompts.append(messages)
        said = {"role": "assistant", "content": f"reply {len(self.prompts)}"}
        if len(self.prompts) == 1:
            function = {"name": "pay", "arguments": "{}"}
            said["tool_calls"] = [{"index": 0, "id": "call_1", "type": "function", "function": function}]
        reason = "tool_calls" if "tool_calls" in said else "stop"
        whole = {"id": f"r{len(self.prompts)}", "created": 1, "model": f"{body['model']}-2026"}
        usage = {"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9}
        if not body.get("stream"):
            choices = [{"index": 0, "message": said, "finish_reason": reason}]
            return web.json_response(whole | {"object": "chat.completion", "choices": choices, "usage": usage})
        chunks = [{"choices": [{"index": 0, "delta": said, "finish_reason": reason}]}, {"choices": [], "usage": usage}]
        lines = [json.dumps(whole | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
        return web.Response(
            text="".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]), content_type="text/event-stream"
        )


def refusal(status, text):
    return web.json_response({"error": {"message": text}}, status=status)


@pytest.mark.parametrize("stream", [False, True])
async def test_an_approval_a_rate_limit_a_restart_and_a_loop(stream, tmp_path):
    provider, app, paid = Provider(), web.Application(), []
    app.router.add_post("/chat/completions", provider.complete)

    @tool(approval_mode="always_require")
    def pay() -> str:
        paid.append("once")
        return "paid"

    async def run(**arguments):
        payer = Agent(OpenAIChatCompletionClient(model="big", async_client=api), name="payer", tools=[pay])
        checker = Agent(OpenAIChatCompletionClient(model="small", async_client=api), name="checker")
        store = twinflow.FileCheckpointStorage(tmp_path)
        builder = twinflow.WorkflowBuilder(start_executor=payer, name="w", checkpoint_storage=store)
        builder.add_edge(payer, checker).add_edge(checker, payer, lambda _: len(provider.prompts) < 5)
        running = builder.build().session("s").run(stream=stream, **arguments)
        return await (running.get_final_response() if stream else running)

    async with (
        TestServer(app, host="127.0.0.1") as server,
        AsyncOpenAI(api_key="none", base_url=str(server.make_url("/")), max_retries=0) as api,
    ):
        [request] = (first := await run(message="refund")).get_request_info_events()
        responses = {request.request_id: request.data.to_function_approval_response(True).to_dict()}
        with pytest.raises(twinflow.AgentFrameworkException, match="slow down"):
            await run(responses=responses)
        last = await run(responses=responses)

    assert paid == ["once"]
    told = [message["content"] for message in provider.prompts[-1] if message.get("content")]
    assert told == ["refund", "reply 1", "paid", "reply 2", "reply 3", "reply 4"]
    words = "".join(output.text for output in (*first.get_outputs(), *last.get_outputs()))
    assert [words.count(f"reply {n}") for n in range(1, 6)] == [1] * 5
    assert (first.usage.total_tokens, last.usage.total_tokens) == (9, 36)
    by_model = {model: usage.input_tokens for model, usage in last.session_usage.by_model.items()}
    assert by_model == {"big-2026": 21, "small-2026": 14}


@pytest.mark.parametrize("switch", [enable_instrumentation, disable_instrumentation])
@pytest.mark.parametrize("stream", [False, True])
async def test_the_calls_of_a_handler_count_with_telemetry_on_or_off(stream, switch, signals):
    async def embed(request):
        data, usage = [{"index": 0, "embedding": [0.5]}], {"prompt_tokens": 4, "total_tokens": 4}
        return web.json_response({"model": "vectors", "data": data, "usage": usage})

    provider, app = Provider(), web.Application()
    provider.limits_once = False
    app.add_routes([web.post("/chat/completions", provider.complete), web.post("/embeddings", embed)])

    async def pay() -> str:
        await OpenAIEmbeddingClient(model="vectors", async_client=api).get_embeddings(["refund"])
        return "paid"

    switch()
    async with (
        TestServer(app, host="127.0.0.1") as server,
        AsyncOpenAI(api_key="none", base_url=str(server.make_url("/")), max_retries=0) as api,
    ):
        agent = Agent(OpenAIChatCompletionClient(model="big", async_client=api), tools=[pay])
        spent = await spent_by(lambda: ended(agent.run("refund", stream=stream), stream))
    assert spent == {("own", "big-2026"): 14, ("own", "vectors"): 4}
