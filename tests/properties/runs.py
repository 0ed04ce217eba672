"""Plays a scenario for a property test. Names of spans here come from the contract, not from `twinflow.profiles`."""

import asyncio
import json
from math import inf
from unittest.mock import patch

from attrs import define
from hypothesis import settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from twinflow._local import pacing
from twinflow.testing import Journal, Played, SpanCapture, build_workflow, play
from twinflow.testing._script import decode, encode
from twinflow.testing.strategies import scenarios
from twinflow.traces import Span

thorough = settings(max_examples=max(settings().max_examples, 80))
"""For the properties that need more than the quick setting's examples to meet every kind of edge and ending."""

APIS = ("dotnet", "python")
KINDS = {
    "workflow.build": "build",
    "workflow.session": "session",
    "workflow_invoke": "run",
    "workflow.run": "run",
    "invoke_workflow": "run",
    "executor.process": "executor",
    "message.send": "send",
    "edge_group.process": "edge",
    "work": "user",
}


def kind(span):
    return "user" if span.emitter.scope == "user" else KINDS[span.name.partition(" ")[0]]


def any_scenario(**arguments):
    """Each is marked with the API that plays it."""
    return st.one_of(scenarios(api, **arguments) for api in APIS)


def workflows_in(workflow):
    yield workflow
    for executor in workflow["executors"]:
        if "workflow" in executor:
            yield from workflows_in(executor["workflow"])


@define
class Run:
    scenario: dict
    api: str
    profile: str | None
    played: Played
    journal: Journal
    spans: list[Span]
    unended: list[Span]

    def of_kind(self, wanted):
        return [span for span in self.spans if kind(span) == wanted]

    @property
    def outputs(self):
        """As a multiset."""
        return sorted(json.dumps(encode(output)) for output in self.played.outputs)

    @property
    def everything_but_spans(self):
        visits = [(visit.executor, visit.received, visit.sent, visit.ending) for visit in self.journal.visits]
        played = self.played
        return visits, played.outputs, played.requests, played.events, played.outcome, repr(played.error)


def run(scenario, profile=None, *, api=None, sampler=ALWAYS_ON, **options):
    api = api or scenario["only"]
    scenario = {**scenario, "options": {**scenario.get("options", {}), **options}}
    capture, journal = SpanCapture(sampler), Journal()
    workflow = build_workflow(scenario, api, profile=profile, tracer_provider=capture.tracer_provider, journal=journal)
    responses = [decode(response) for response in scenario.get("responses") or ()]
    # When a run gives way to the loop depends on the clock, and can change how handlers that suspend interleave.
    with patch.object(pacing, "SLICE_SECONDS", inf), patch.object(pacing.THIS_THREAD, "pacer", pacing.Pacer()):
        played = asyncio.run(play(workflow, decode(scenario["input"]), responses))
    return Run(scenario, api, profile, played, journal, capture.started, capture.unended)
