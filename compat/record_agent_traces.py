"""Records upstream's orchestrations as trace files: `python compat/record_agent_traces.py compat/traces/agents`.

Run it where `agent-framework-core`, `agent-framework-orchestrations`, `agent-framework-openai`, `aiohttp` and
`opentelemetry-exporter-otlp-proto-common` are installed. The agents use upstream's real OpenAI client, which talks
to a scripted Chat Completions server on loopback. No model is called.
"""

import asyncio
import gzip
import json
import logging
import re
import sys
from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

from agent_framework import Agent, step, tool, workflow
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework.orchestrations import (
    ConcurrentBuilder,
    GroupChatBuilder,
    HandoffAgentUserRequest,
    HandoffBuilder,
    MagenticBuilder,
    SequentialBuilder,
)
from aiohttp import web
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

INPUT_TOKENS, OUTPUT_TOKENS = 120, 30
"""What the server reports for every reply."""
REFUSE = object()


class Model:
    """Gives each agent its scripted replies in turn: text, `(tool, arguments)`, or `REFUSE` for an HTTP error."""

    def __init__(self):
        self.replies, self.calls, self.url = defaultdict(deque), 0, ""

    def agent(self, name, *replies, **options):
        self.replies[name] = deque(replies)
        client = OpenAIChatCompletionClient(model="gpt-4o-mini", api_key="unused", base_url=f"{self.url}/{name}")
        instructions = f"You are the {name} agent."
        return Agent(client=client, name=name, description=f"Does {name} work", instructions=instructions, **options)

    async def complete(self, request):
        reply = self.replies[request.match_info["agent"]].popleft()
        self.calls += 1
        await asyncio.sleep(0.04 + 0.03 * (self.calls % 4))
        if reply is REFUSE:
            return web.json_response({"error": {"message": "The prompt is too long.", "type": "invalid"}}, status=400)
        message = {"role": "assistant", "content": reply}
        if isinstance(reply, tuple):
            function = {"name": reply[0], "arguments": json.dumps(reply[1])}
            calls = [{"id": f"call_{self.calls}", "type": "function", "function": function}]
            message = {"role": "assistant", "content": None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
        total = INPUT_TOKENS + OUTPUT_TOKENS
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": total}
        header = {"id": f"chatcmpl-{self.calls}", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini"}
        return web.json_response({**header, "choices": [choice], "usage": usage})


@tool(approval_mode="never_require")
async def look_up_order(order: str) -> str:
    """Finds an order."""
    await asyncio.sleep(0.02)
    return json.dumps({"order": order, "total": 59.9, "charges": 2})


@tool(approval_mode="always_require")
async def refund(order: str) -> str:
    """Refunds an order."""
    return f"Refunded {order}."


async def sequential(model):
    writer = model.agent("writer", ("look_up_order", {"order": "A-17"}), "Order A-17 was charged twice.")
    writer.default_options["tools"] = [look_up_order]
    editor = model.agent("editor", "We charged order A-17 twice, and we are sorry.")
    await SequentialBuilder(participants=[writer, editor]).build().run("Write to the customer about order A-17.")


async def sequential_refused(model):
    agents = [model.agent("writer", "A very long draft."), model.agent("editor", REFUSE)]
    with suppress(Exception):
        await SequentialBuilder(participants=agents).build().run("Write to the customer.")


async def approval_waiting(model):
    clerk = model.agent("clerk", ("refund", {"order": "A-17"}), tools=[refund])
    await SequentialBuilder(participants=[clerk, model.agent("editor")]).build().run("Refund order A-17.")


async def review_waiting(model):
    builder = SequentialBuilder(participants=[model.agent("writer", "Ride further."), model.agent("editor")])
    await builder.with_request_info(agents=["writer"]).build().run("Find a slogan for our e-bike.")


async def concurrent(model):
    agents = [model.agent(name, f"No objection from {name}.") for name in ("legal", "finance", "security")]
    await ConcurrentBuilder(participants=agents).build().run("May we launch on Monday?")


async def group_chat(model):
    agents = [
        model.agent("writer", "Ride further.", "Ride further, charge less."),
        model.agent("critic", "Too plain. Say what is new.", "That works."),
        model.agent("lawyer"),
    ]
    builder = GroupChatBuilder(
        participants=agents, selection_func=lambda state: ("writer", "critic")[state.current_round % 2], max_rounds=4
    )
    await builder.build().run("Find a slogan for our e-bike.")


def support_desk(model):
    options = {"require_per_service_call_history_persistence": True}
    triage = model.agent("triage", ("handoff_to_billing", {}), **options)
    billing = model.agent(
        "billing",
        ("look_up_order", {"order": "A-17"}),
        "Order A-17 was charged twice, 59.90 each time. Shall I refund the second charge?",
        ("handoff_to_refunds", {}),
        tools=[look_up_order],
        **options,
    )
    refunds = model.agent("refunds", "Done. The 59.90 will be back on your card in three days.", **options)
    builder = HandoffBuilder(
        name="support",
        participants=[triage, billing, refunds, model.agent("shipping", **options)],
        termination_condition=lambda conversation: any("three days" in message.text for message in conversation),
    )
    return builder.with_start_agent(triage).build()


async def handoff_waiting(model):
    await support_desk(model).run("I was charged twice for order A-17.")


async def handoff_answered(model):
    desk = support_desk(model)
    [request] = (await desk.run("I was charged twice for order A-17.")).get_request_info_events()
    await asyncio.sleep(0.2)
    await desk.run(responses={request.request_id: HandoffAgentUserRequest.create_response("Yes, please.")})


async def magentic(model):
    def ledger(speaker, is_done=False):
        answers = {
            "is_request_satisfied": is_done,
            "is_in_loop": False,
            "is_progress_being_made": True,
            "next_speaker": speaker,
            "instruction_or_question": f"Your turn, {speaker}.",
        }
        return json.dumps({key: {"reason": "scripted", "answer": answer} for key, answer in answers.items()})

    ledgers = ledger("researcher"), ledger("analyst"), ledger("analyst", is_done=True)
    manager = model.agent("manager", "We know nothing yet.", "Research, then analyse.", *ledgers, "Sales rose by 4%.")
    agents = [model.agent("researcher", "Sales were 100, then 104."), model.agent("analyst", "That is 4%.")]
    await MagenticBuilder(participants=agents, manager_agent=manager).build().run("How did sales change?")


async def functional(model):
    writer = model.agent("writer", "Ride further.")

    @step
    async def shout(text: str) -> str:
        return text.upper()

    @workflow
    async def slogan(topic: str) -> str:
        return await shout((await writer.run(topic)).text)

    await slogan.build().run("Find a slogan for our e-bike.")


async def functional_failed(model):
    @workflow
    async def divide(number: int) -> float:
        return 1 / number

    with suppress(ZeroDivisionError):
        await divide.build().run(0)


SCENES = (
    *(sequential, sequential_refused, approval_waiting, review_waiting, concurrent, group_chat),
    *(handoff_waiting, handoff_answered, magentic, functional, functional_failed),
)
ALSO_WITHOUT_PAYLOADS = (approval_waiting, group_chat, handoff_waiting)


def without_folders(request):
    """A stack trace names the folders of the machine that recorded it."""
    spans = (span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans)
    for pair in (pair for span in spans for event in span.events for pair in event.attributes):
        if pair.key == "exception.stacktrace":
            pair.value.string_value = re.sub(r'File "[^"]*/', 'File "', pair.value.string_value)
    return request


async def main(folder):
    exporter, provider = InMemorySpanExporter(), TracerProvider(resource=Resource({"service.name": "help-desk"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    model, application = Model(), web.Application()
    application.router.add_post("/{agent}/chat/completions", model.complete)
    await (runner := web.AppRunner(application)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    model.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    for scenes, is_sensitive in ((ALSO_WITHOUT_PAYLOADS, False), (SCENES, True)):
        enable_instrumentation(enable_sensitive_data=is_sensitive)
        for scene in scenes:
            await scene(model)
            name = scene.__name__.replace("_", "-") + ("" if is_sensitive else "-plain")
            data = without_folders(encode_spans(exporter.get_finished_spans())).SerializeToString()
            (folder / f"{name}.pb.gz").write_bytes(gzip.compress(data, mtime=0))
            exporter.clear()
    await runner.cleanup()


if __name__ == "__main__":
    logging.disable(logging.ERROR)
    asyncio.run(main(Path(sys.argv[1])))
