"""Inputs, responses, cancellations and closes, in any order, keep session and invoke spans well nested."""

import asyncio
from contextlib import suppress
from itertools import pairwise

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from opentelemetry import trace

from tests.properties.runs import kind
from twinflow import dotnet
from twinflow.testing import Journal, SpanCapture, build_workflow

FAILS, ASKS, ENDS, DAWDLES = range(4)


def when(number):
    return {"mod": [4, number]}


SCENARIO = {
    "id": "conversation",
    "input": ENDS,
    "workflow": {
        "start": "desk",
        "executors": [
            {
                "id": "desk",
                "accepts": ["int"],
                "actions": [
                    {"do": "raise", "message": "boom", "if": when(FAILS)},
                    {"do": "pause", "ticks": 1000, "if": when(DAWDLES)},
                    {"do": "send", "value": "same", "if": when(ASKS)},
                ],
            },
            {"id": "ask", "kind": "request", "request": "int", "response": "int"},
        ],
        "edges": [{"kind": "direct", "from": "desk", "to": "ask"}, {"kind": "direct", "from": "ask", "to": "desk"}],
        "outputs": [],
    },
}


class Conversation:
    """One session, and what its spans must be: the outcomes of its invokes, in one list for each session span."""

    def __init__(self, workflow, session_id):
        self.workflow, self.id = workflow, session_id
        self.pending, self.outcomes = [], []
        self.has_open_span, self.is_over = False, False

    def expect(self, value):
        if not self.has_open_span:
            self.outcomes.append([])
        ending = {FAILS: "failed", DAWDLES: "cancelled"}.get(value, "waiting" if self.pending else "completed")
        self.outcomes[-1].append(ending)
        self.has_open_span = value != FAILS

    def end(self):
        self.has_open_span, self.is_over = False, True


class DotnetConversation(Conversation):
    run = None

    async def give(self, value, request, is_dawdling):
        if self.run is None:
            self.run = await dotnet.InProcessExecution.RunStreamingAsync(self.workflow, value, sessionId=self.id)
        else:
            assert await self.run.TrySendMessageAsync(request.CreateResponse(value) if request else value)
        if value == DAWDLES:
            await is_dawdling()
            await self.run.CancelRunAsync()
        async for event in self.run.WatchStreamAsync(blockOnPendingRequest=False):
            assert trace.get_current_span() is trace.INVALID_SPAN
            if isinstance(event, dotnet.RequestInfoEvent):
                self.pending.append(event.Request)
        self.expect(value)
        if value in (FAILS, DAWDLES):
            self.end()

    async def close(self):
        await self.run.DisposeAsync()
        self.end()


class PythonConversation(Conversation):
    """Through a session's handle, which outlives failures and cancellations."""

    def start(self, value, request):
        session = self.workflow.session(self.id)
        return session.run(responses={request: value}, stream=True) if request else session.run(value, stream=True)

    async def give(self, value, request, is_dawdling):
        async def read():
            async for event in stream:
                assert trace.get_current_span() is trace.INVALID_SPAN
                if event.type == "request_info":
                    self.pending.append(event.request_id)

        stream = self.start(value, request)
        reading = asyncio.create_task(read())
        if value == DAWDLES:
            await is_dawdling()
            reading.cancel()
        with suppress({FAILS: RuntimeError, DAWDLES: asyncio.CancelledError}.get(value, ())):
            await reading
        self.expect(value)
        return stream

    async def close(self):
        await self.workflow.session(self.id).close()
        self.end()


class ImplicitConversation(PythonConversation):
    """Through the workflow itself: the session lasts while a request is pending."""

    def start(self, value, request):
        self.stream = self.workflow.run(None if request else value, responses=request and {request: value}, stream=True)
        return self.stream

    async def give(self, value, request, is_dawdling):
        await super().give(value, request, is_dawdling)
        self.id = self.stream._result.session_id
        if not self.pending:
            self.end()


class Sessions(RuleBasedStateMachine):
    values = st.sampled_from([ASKS, ASKS, ASKS, ENDS, FAILS, DAWDLES])

    def __init__(self):
        super().__init__()
        self.runner, self.capture, self.journal = asyncio.Runner(), SpanCapture(), Journal()
        self.conversations = []

    @initialize(profile=st.sampled_from(["dotnet", "dotnet-1.17"]))
    def build(self, profile):
        tracing = {"profile": profile, "tracer_provider": self.capture.tracer_provider, "journal": self.journal}
        self.workflows = {api: build_workflow(SCENARIO, api, **tracing) for api in ("dotnet", "python")}

    @property
    def live(self):
        return [conversation for conversation in self.conversations if not conversation.is_over]

    def give(self, conversation, value, request=None):
        seen = len(self.journal.visits)

        async def is_dawdling():
            while not any(visit.executor == "desk" for visit in self.journal.visits[seen:]):  # noqa: ASYNC110
                await asyncio.sleep(0)

        self.runner.run(conversation.give(value, request, is_dawdling))

    @rule(make=st.sampled_from([DotnetConversation, PythonConversation, ImplicitConversation]), value=values)
    def start(self, make, value):
        workflow = self.workflows["dotnet" if make is DotnetConversation else "python"]
        self.conversations.append(make(workflow, f"session-{len(self.conversations)}"))
        self.give(self.conversations[-1], value)

    @precondition(lambda self: any(type(c) is not ImplicitConversation for c in self.live))
    @rule(data=st.data(), value=values)
    def give_more_input(self, data, value):
        self.give(data.draw(st.sampled_from([c for c in self.live if type(c) is not ImplicitConversation])), value)

    @precondition(lambda self: any(conversation.pending for conversation in self.live))
    @rule(data=st.data(), value=values)
    def respond(self, data, value):
        conversation = data.draw(st.sampled_from([c for c in self.live if c.pending]))
        self.give(conversation, value, conversation.pending.pop(data.draw(st.sampled_from([0, -1]))))

    @precondition(lambda self: self.live)
    @rule(data=st.data())
    def close(self, data):
        self.runner.run(data.draw(st.sampled_from(self.live)).close())

    @invariant()
    def only_the_spans_of_open_sessions_are_open(self):
        expected = [("workflow.session", c.id) for c in self.conversations if c.has_open_span]
        assert sorted((span.name, span.attributes.get("session.id")) for span in self.capture.unended) == sorted(
            expected
        )

    def check_nesting(self):
        spans = self.capture.spans
        outcomes = {conversation.id: [] for conversation in self.conversations}
        for session in (span for span in spans if kind(span) == "session"):
            invokes = [span for span in spans if span.parent_id == session.span_id]
            assert session.parent_id is None
            assert {(s.name, s.attributes["session.id"]) for s in invokes} == {
                ("workflow_invoke", session.attributes["session.id"])
            }
            times = [session.start_ns, *(time for s in invokes for time in (s.start_ns, s.end_ns)), session.end_ns]
            assert all(earlier <= later for earlier, later in pairwise(times))
            assert (session.status == "ERROR") == (invokes[-1].status == "ERROR")
            outcomes[session.attributes["session.id"]].append([s.attributes["twinflow.outcome"] for s in invokes])
        assert outcomes == {conversation.id: conversation.outcomes for conversation in self.conversations}

    def teardown(self):
        with self.runner:
            for conversation in self.live:
                self.runner.run(conversation.close())
            assert asyncio.all_tasks(self.runner.get_loop()) == set()
        assert self.capture.unended == []
        self.check_nesting()


TestSessions = Sessions.TestCase
TestSessions.settings = settings(stateful_step_count=15)
