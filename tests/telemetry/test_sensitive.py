import dataclasses
import datetime
import enum
import json
import threading
from collections import namedtuple
from decimal import Decimal
from uuid import UUID

import attrs
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import baggage, context

from tests.observability.process import no_providers as no_providers
from tests.observability.signals import api as api
from tests.observability.signals import signals as signals
from tests.observability.workflows import chain, fail, finish, forward
from twinflow._telemetry.json_text import json_text
from twinflow.observability import enable_instrumentation

SECRET = "hunter" + "2"  # In two parts, because a stack trace quotes source lines.


async def log_and_fail(value, ctx):
    try:
        await fail(value, ctx)
    except ValueError as error:
        ctx.logger.exception("giving up", cause=error)
        raise


def payloads_of(signals):
    keys = ("executor.input", "executor.output", "message.content")
    return [value for span in signals.spans() for key, value in span.attributes.items() if key.endswith(keys)]


@pytest.mark.parametrize("method", ["exception", "warning"])
@pytest.mark.parametrize(("is_on", "body"), [(False, "ValueError"), (True, SECRET)])
async def test_an_exception_logged_as_the_event_is_sensitive(api, signals, caplog, method, is_on, body):
    async def log(value, ctx):
        getattr(ctx.logger, method)(ValueError(value))

    enable_instrumentation(enable_sensitive_data=is_on)
    await api.run(chain(api, log), SECRET)
    (record,) = signals.logs(body)
    assert record.attributes["exception.type"].endswith("ValueError")
    assert (SECRET in str(dict(record.attributes))) == is_on
    assert SECRET in caplog.text


async def test_when_on_it_shows_payloads_and_exception_text(api, signals):
    enable_instrumentation(enable_sensitive_data=True)
    await api.run(chain(api, forward, log_and_fail), SECRET)
    assert payloads_of(signals).count(f'"{SECRET}"') >= 3
    for record in (*signals.logs("run.failed"), *signals.logs("giving up")):
        assert record.attributes["exception.message"] == f"cannot take {SECRET}"
        assert "in log_and_fail" in record.attributes["exception.stacktrace"]
    assert SECRET not in "".join(metric.to_json() for metric in signals.metrics().values())


async def test_the_callback_sees_each_value_first(api, signals):
    kinds = set()

    def redact(kind, value):
        kinds.add(kind)
        return str(value).replace(SECRET, "***")

    async def log_and_forward(value, ctx):
        ctx.logger.info(f"got {value}", card=value)
        await ctx.send(value)

    enable_instrumentation(enable_sensitive_data=True, redact=redact)
    await api.run(chain(api, log_and_forward, log_and_fail), SECRET)
    assert kinds >= {"input", "content", "exception.message", "exception.stacktrace", "log.event", "log.card"}
    assert ("output" in kinds) == (api.name == "python")
    assert SECRET not in signals.text()
    assert signals.logs("run.failed")[0].attributes["exception.message"] == "cannot take ***"


async def test_a_callback_that_raises_withholds_the_value(api, signals, caplog):
    def redact(kind, value):
        raise type(f"Broken{api.name}", (Exception,), {})(value)

    enable_instrumentation(enable_sensitive_data=True, redact=redact)
    assert (await api.run(chain(api, forward, finish), SECRET)).outputs == [SECRET]
    await api.run(chain(api, log_and_fail), SECRET)
    assert set(payloads_of(signals)) == {"[Withheld]"}
    assert SECRET not in signals.text()
    notices = [message for message in caplog.messages if message.startswith("telemetry.withheld")]
    assert 0 < len(notices) == len(set(notices))
    assert SECRET not in "".join(notices)


async def test_a_callback_that_edits_in_place_does_not_change_the_run(api, signals):
    def redact(kind, value):
        if isinstance(value, dict):
            value["card"]["number"] = "***"
        return value

    first, last = api.step("first", forward), api.step("last", finish)
    workflow = api.build(first, [(first, last)], outputs=[last], enable_sensitive_data=True, redact=redact)
    assert (await api.run(workflow, {"card": {"number": SECRET}})).outputs == [{"card": {"number": SECRET}}]
    assert '{"card":{"number":"***"}}' in payloads_of(signals)


async def test_a_value_that_cannot_be_copied_is_withheld_from_the_callback(api, signals):
    def redact(kind, value):
        if isinstance(value, dict):
            value["card"] = "***"
        return value

    first, last = api.step("first", forward), api.step("last", finish)
    workflow = api.build(first, [(first, last)], outputs=[last], enable_sensitive_data=True, redact=redact)
    [output] = (await api.run(workflow, {"card": SECRET, "lock": threading.Lock()})).outputs
    assert (output["card"], set(payloads_of(signals))) == (SECRET, {"[Withheld]"})


async def test_sizes_are_capped_after_redaction(api, signals):
    enable_instrumentation(enable_sensitive_data=True, max_payload_length=20, redact=lambda kind, value: value * 2)
    await api.run(chain(api, fail), "x" * 15)
    assert payloads_of(signals) == ['"' + "x" * 19 + "[cut]"]
    failed = signals.logs("run.failed")[0].attributes
    assert len(failed["exception.message"]) == len(failed["exception.stacktrace"]) == 25


CLOSER = [{}, {"profile": "dotnet"}, {"enable_sensitive_data": True, "redact": lambda kind, value: "***"}]


@pytest.mark.parametrize("profile", ["dotnet", "python"])
@pytest.mark.parametrize("inner_settings", CLOSER, ids=["untraced", "off", "redacted"])
@pytest.mark.parametrize("last", [finish, fail])
async def test_a_parent_does_not_expose_a_sub_workflow(api, signals, profile, inner_settings, last):
    async def look_up(value, ctx):
        await ctx.send(SECRET)

    async def drop(value, ctx):
        pass

    host, after = api.nested("host", chain(api, look_up, "ask", last, **inner_settings)), api.step("after", drop, str)
    start = api.step("start", forward)
    edges = [(start, host), (host, after), *api.pass_requests_up(host)]
    run = await api.run(api.build(start, edges, enable_sensitive_data=True, profile=profile), "public")
    assert run.requests
    await run.answer(SECRET)
    assert bool(signals.spans("executor.process after")) == (last is finish)
    assert '"public"' in payloads_of(signals)
    assert SECRET not in signals.text()


async def test_a_sub_workflow_that_has_it_on_too_is_shown(api, signals):
    enable_instrumentation(enable_sensitive_data=True)
    await api.run(api.build(api.nested("host", chain(api, finish))), SECRET)
    assert signals.spans("executor.process host")[0].attributes["twinflow.executor.input"] == f'"{SECRET}"'


@pytest.mark.parametrize("settings", [{}, {"profile": "dotnet"}, {"profile": "python", "disable_workflow_run": True}])
async def test_the_callers_baggage_reaches_handlers_and_is_not_exported(api, signals, settings):
    seen = []

    async def read(value, ctx):
        seen.append(baggage.get_baggage("tenant"))
        await ctx.send(value)

    async def under(tenant, work):
        token = context.attach(baggage.set_baggage("tenant", tenant))
        try:
            return await work
        finally:
            context.detach(token)

    run = await under(SECRET, api.run(chain(api, read, "ask", read, finish, **settings), "x"))
    await under("answerer", run.answer("yes"))
    assert seen == [SECRET, "answerer"]
    assert SECRET not in signals.text()


class Colour(enum.Enum):
    RED = 2


@dataclasses.dataclass
class Line:
    sku: str
    _cost: int = 3


@attrs.define
class Basket:
    lines: list


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr
    token: str = pydantic.Field(exclude=True)


class Slotted:
    __slots__ = ("left", "unset")

    def __init__(self):
        self.left = 1


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Basket([Line("é")]), '{"lines":[{"sku":"é"}]}'),
        (Login(user="a", password=SECRET, token=SECRET), '{"user":"a","password":{}}'),
        (Slotted(), '{"left":1}'),
        (namedtuple("Point", "x y")(1, None), '{"x":1,"y":null}'),
        ({1: {2}, (3, 4): (), Colour.RED: {}}, '{"1":[2],"[3,4]":[],"2":{}}'),
        ([Colour.RED, Decimal("1.10"), float("nan"), b"\xfb\xff"], '[2,1.10,"NaN","+/8="]'),
        ([UUID(int=1), datetime.date(2026, 1, 2)], '["00000000-0000-0000-0000-000000000001","2026-01-02"]'),
        (threading.Lock(), "[Unserializable: _thread.lock]"),
        ({"lock": threading.Lock()}, '{"lock":"[Unserializable: _thread.lock]"}'),
    ],
)
def test_values_as_json(value, text):
    assert json_text(value, 1000, as_dotnet=False) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ('héllo <b> "日本"', r'"h\u00E9llo \u003Cb\u003E \u0022\u65E5\u672C\u0022"'),
        ({"a+b": "\n\\/🙂\ud800\x7f"}, r'{"a\u002Bb":"\n\\/\uD83D\uDE42\uFFFD\u007F"}'),
        ([1.0, 0.1, 1e-7, 1e15, 1e21], "[1,0.1,1E-07,1000000000000000,1E+21]"),
        ([b"\xfb\xff", datetime.datetime(2026, 1, 2, 3, 4, 50, 120000)], '["+/8=","2026-01-02T03:04:50.12"]'),
    ],
)
def test_values_as_dotnet_writes_them(value, text):
    assert json_text(value, 1000, as_dotnet=True) == text


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(JSON_VALUES, st.integers(1, 60), st.booleans())
def test_json_reads_back_and_a_cut_text_is_its_beginning(value, limit, as_dotnet):
    whole = json_text(value, 10**6, as_dotnet=as_dotnet)
    assert json.loads(whole) == value
    assert json_text(value, limit, as_dotnet=as_dotnet)[: limit + 1] == whole[: limit + 1]


def test_awkward_values_are_neither_used_up_nor_followed_for_ever():
    generator, cycle, deep = (number for number in (1, 2)), [], []
    cycle.append(cycle)
    for _ in range(100_000):
        deep = [deep]
    for value in (generator, cycle, deep):
        assert json_text(value, 10**6, as_dotnet=False).startswith("[Unserializable: ")
    assert list(generator) == [1, 2]
    assert len(json_text(range(10**18), 100, as_dotnet=False)) < 110
