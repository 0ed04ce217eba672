import asyncio
import gc
import itertools
import logging
import time
import uuid
from bisect import bisect_left
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.metrics import set_meter_provider
from opentelemetry.sdk.metrics import ExemplarFilter, MeterProvider
from opentelemetry.sdk.trace import TracerProvider, sampling

from tests.observability.process import no_providers as no_providers
from tests.observability.process import unconfigured
from tests.observability.signals import Signals
from tests.observability.signals import api as api
from tests.observability.signals import signals as signals
from tests.observability.workflows import APIS, chain, fail, finish, forward
from twinflow._telemetry import metrics, observer
from twinflow.observability import enable_instrumentation
from twinflow.profiles import PROFILES

NAME = "gen_ai.workflow.name"
STATUS = "edge_group.delivery_status"


def all_counts(signals):
    return {
        "runs": signals.counts("twinflow.runs", "twinflow.outcome"),
        "durations": signals.counts("gen_ai.invoke_workflow.duration", "error.type"),
        "executors": signals.counts("twinflow.executor.duration", "executor.id", "error.type"),
        "routes": signals.counts("twinflow.messages.routed", STATUS),
    }


async def test_a_run_that_waits_for_a_person(api, signals, monkeypatch):
    enable_instrumentation()
    run = await api.run(chain(api, forward, "ask", finish, name="orders"), "approve?", checkpoints=True)
    assert signals.counts("twinflow.runs", NAME, "twinflow.outcome") == {("orders", "waiting"): 1}
    assert signals.counts("twinflow.requests.pending", NAME) == signals.counts("twinflow.sessions.open", NAME)
    assert signals.counts("twinflow.sessions.open", NAME) == {("orders",): 1}

    two_days = 2 * 86_400
    monkeypatch.setattr("twinflow._local.invocation.time", lambda: time.time() + two_days)
    await run.answer("yes")
    assert run.outputs == ["yes"]
    assert signals.counts("twinflow.runs", "twinflow.outcome") == {("waiting",): 1, ("completed",): 1}
    assert signals.counts("twinflow.requests.pending") == signals.counts("twinflow.sessions.open") == {(): 0}
    (wait,) = signals.points("twinflow.request.wait")
    assert dict(wait.attributes) == {NAME: "orders", "executor.id": "b"}
    assert wait.sum == pytest.approx(two_days, abs=60)
    assert wait.bucket_counts[-1] == 0
    assert signals.counts("twinflow.checkpoint.duration") == {(): len(signals.logs("checkpoint.saved"))}
    assert {name: metric.unit for name, metric in signals.metrics().items()} == {
        "gen_ai.invoke_workflow.duration": "s",
        "twinflow.executor.duration": "s",
        "twinflow.checkpoint.duration": "s",
        "twinflow.request.wait": "s",
        "twinflow.runs": "{run}",
        "twinflow.messages.routed": "{message}",
        "twinflow.requests.pending": "{request}",
        "twinflow.sessions.open": "{session}",
    }


async def test_durations_are_seconds_in_buckets_that_tell_fast_steps_apart(api, signals):
    async def slow(value, ctx):
        await asyncio.sleep(0.02)

    enable_instrumentation()
    await api.run(chain(api, slow), "x")
    (step,), (run,) = signals.points("twinflow.executor.duration"), signals.points("gen_ai.invoke_workflow.duration")
    assert 0.01 < step.sum <= run.sum < 10
    assert len({bisect_left(step.explicit_bounds, seconds) for seconds in (20e-6, 50e-6, 200e-6, 1, 600)}) == 5


async def test_a_failure_has_its_error_type(api, signals):
    enable_instrumentation()
    await api.run(chain(api, forward, fail), "x")
    assert all_counts(signals) == {
        "runs": {("failed",): 1},
        "durations": {("ValueError",): 1},
        "executors": {("a", None): 1, ("b", "ValueError"): 1},
        "routes": {("delivered",): 2},
    }
    assert signals.counts("twinflow.sessions.open") == {(): 0}


async def test_a_cancelled_run_is_counted_and_closed(api, signals):
    entered = asyncio.Event()

    async def hang(value, ctx):
        entered.set()
        await asyncio.Event().wait()

    enable_instrumentation()
    task = asyncio.create_task(api.run(chain(api, hang), "x"))
    await entered.wait()
    assert signals.counts("twinflow.sessions.open") == {(): 1}
    task.cancel()
    await asyncio.wait([task])
    assert signals.counts("twinflow.runs", "twinflow.outcome") == {("cancelled",): 1}
    assert signals.counts("twinflow.sessions.open") == {(): 0}


async def test_a_waiting_session_that_is_dropped_is_no_longer_open(api, signals):
    enable_instrumentation()
    await api.run(chain(api, "ask", finish), "approve?")
    await asyncio.sleep(0)
    gc.collect()
    assert signals.counts("twinflow.requests.pending") == signals.counts("twinflow.sessions.open") == {(): 0}


async def test_a_sub_workflows_request_is_counted_once(api, signals):
    enable_instrumentation()
    host = api.nested("host", chain(api, "ask", finish, name="inner"))
    run = await api.run(api.build(host, api.pass_requests_up(host), name="outer"), "approve?")
    assert signals.counts("twinflow.requests.pending") == signals.counts("twinflow.sessions.open") == {(): 1}
    await run.answer("yes")
    assert signals.counts("twinflow.request.wait", NAME) == {("outer",): 1}
    assert signals.counts("twinflow.runs", NAME, "twinflow.nested") == {("outer", False): 2, ("inner", True): 2}


async def test_no_generated_id_or_name_is_an_attribute(api, signals):
    enable_instrumentation()
    for _ in range(3):
        await api.run(api.build(api.step(str(uuid.uuid4()), finish)), "x")
        await api.run(api.build(api.step(f"agent_{uuid.uuid4().hex}", finish), name=f"job {uuid.uuid4()}"), "x")
    assert signals.counts("twinflow.executor.duration", NAME, "executor.id") == {
        (None, "*"): 3,
        ("job *", "agent_*"): 3,
    }
    points = [point for name in signals.metrics() for point in signals.points(name)]
    assert {key for point in points for key in point.attributes} == {
        NAME,
        STATUS,
        "executor.id",
        "twinflow.outcome",
        "twinflow.nested",
    }


async def test_workflow_names_are_bounded(api, signals, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_WORKFLOW_NAMES", 2)
    enable_instrumentation()
    for number in (0, 1, 2, 3, 0):
        await api.run(chain(api, finish, name=f"order {number}"), "x")
    assert signals.counts("twinflow.runs", NAME) == {("order 0",): 2, ("order 1",): 1, ("_OTHER",): 2}


async def test_a_broken_meter_provider_does_not_fail_the_run(api, no_providers, caplog):
    class Broken(ExemplarFilter):
        def should_sample(self, *_):
            raise type(f"Broken{api.name}", (Exception,), {})

    set_meter_provider(MeterProvider(exemplar_filter=Broken(), shutdown_on_exit=False))
    enable_instrumentation()
    assert (await api.run(chain(api, forward, finish), "x")).outputs == ["x"]
    assert [record.event for record in caplog.records] == ["telemetry.failed"]


async def test_with_telemetry_off_there_are_none(api, signals):
    await api.run(chain(api, finish), "x")
    assert signals.metrics() == {}


async def test_an_unsampled_run_with_no_meter_provider_has_no_step_observer(api, no_providers, monkeypatch, caplog):
    observers = []
    started = observer._SessionSignals.run_started
    monkeypatch.setattr(
        observer._SessionSignals, "run_started", lambda *given: observers.append(started(*given)) or observers[-1]
    )
    caplog.set_level(logging.WARNING)
    trace.set_tracer_provider(TracerProvider(sampling.ALWAYS_OFF, shutdown_on_exit=False))
    enable_instrumentation()
    await api.run(chain(api, finish), "x")
    assert [each.steps for each in observers] == [None]


async def misdirect(value, ctx):
    await ctx.send(value, "nobody")


async def send_twice(value, ctx):
    await ctx.send(value)
    await ctx.send(len(value) if isinstance(value, str) else "text")


def broken(value):
    raise KeyError(value)


@st.composite
def plans(draw):
    """Layers of steps, each reached from the layers before it by one kind of edge."""
    behaviours = st.sampled_from([forward] * 5 + [send_twice] * 2 + [misdirect, finish, fail])
    conditions = st.sampled_from([(), (), (bool,), (callable,), (broken,)])
    steps, edges = [(forward if draw(st.booleans()) else send_twice, object)], []
    for kind in draw(st.lists(st.sampled_from(["direct", "fan_out", "fan_in"]), min_size=1, max_size=5)):
        earlier, new = st.integers(0, len(steps) - 1), len(steps)
        if kind == "fan_in" and new > 1:
            edges.append((draw(st.lists(earlier, min_size=2, max_size=3, unique=True)), new))
            steps.append((draw(behaviours), object))
        elif kind == "fan_out":
            edges.append((draw(earlier), [new, new + 1]))
            steps += [(draw(behaviours), object), (draw(behaviours), str)]
        else:
            edges.append((draw(earlier), new, *draw(conditions)))
            steps.append((draw(behaviours), draw(st.sampled_from([object, str]))))
    return steps, edges


def observe(api, plan, sampler=None, **options):
    steps = [api.step(f"s{number}", *step) for number, step in enumerate(plan[0])]

    def at(place):
        return [steps[number] for number in place] if isinstance(place, list) else steps[place]

    edges = [(at(source), at(target), *condition) for source, target, *condition in plan[1]]
    with unconfigured():
        signals = Signals(sampler)
        asyncio.run(api.run(api.build(steps[0], edges, **options), "x"))
    return signals


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
@given(plan=plans())
def test_counts_equal_what_the_spans_show(api, plan):
    signals = observe(api, plan, profile="python")

    def tally(prefix, *keys):
        return dict(Counter(tuple(span.attributes.get(key) for key in keys) for span in signals.spans(prefix)))

    assert all_counts(signals) == {
        "runs": tally("workflow.run", "twinflow.outcome"),
        "durations": tally("workflow.run", "error.type"),
        "executors": tally("executor.process", "executor.id", "error.type"),
        "routes": tally("edge_group.process", STATUS),
    }
    assert sum(all_counts(signals)["runs"].values()) == 1


SPAN_OPTIONS = [
    "disable_workflow_run",
    "disable_executor_process",
    "disable_edge_group_process",
    "disable_message_send",
]


@given(
    api=st.sampled_from(APIS),
    plan=plans(),
    profile=st.sampled_from(sorted(PROFILES)),
    disabled=st.sets(st.sampled_from(SPAN_OPTIONS)),
    sampler=st.sampled_from([sampling.ALWAYS_ON, sampling.ALWAYS_OFF]),
)
def test_counts_are_whole_whatever_becomes_of_the_spans(api, plan, profile, disabled, sampler):
    options = dict(zip(disabled, itertools.repeat(True)))
    assert all_counts(observe(api, plan, sampler, profile=profile, **options)) == all_counts(
        observe(api, plan, profile="python")
    )
