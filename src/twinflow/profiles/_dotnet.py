"""The documented .NET contract, and the release that spells it otherwise."""

from types import MappingProxyType

from attrs import evolve

from twinflow.profiles import _common as common
from twinflow.profiles._common import optional, payload, table
from twinflow.profiles._derive import respell, with_spans
from twinflow.profiles._model import Attribute, ByEdgeKind, Events, Profile, SpanShape

CLR_NAMES = MappingProxyType(
    {
        "int": "System.Int32",
        "float": "System.Double",
        "str": "System.String",
        "bool": "System.Boolean",
        "bytes": "System.Byte[]",
        "bytearray": "System.Byte[]",
        "object": "System.Object",
        "NoneType": "System.Void",
        "list": "System.Collections.Generic.List",
        "set": "System.Collections.Generic.HashSet",
        "frozenset": "System.Collections.Generic.HashSet",
        "dict": "System.Collections.Generic.Dictionary",
        "tuple": "System.ValueTuple",
        "agent_framework._types.Message": "Microsoft.Extensions.AI.ChatMessage",
        "datetime.date": "System.DateOnly",
        "datetime.time": "System.TimeOnly",
        "decimal.Decimal": "System.Decimal",
        "datetime.datetime": "System.DateTime",
        "datetime.timedelta": "System.TimeSpan",
        "uuid.UUID": "System.Guid",
    }
)
"""The `clr_name` of Python's own types, by their `qualified_name`. A generic one still lacks its arguments."""

_ERROR = optional("error.type", "error_type", "clr_name")
_WORKFLOW_ID = Attribute("workflow.id", "workflow_id")
_SESSION_ID = Attribute("session.id", "session_id")
_NAMES = (optional("workflow.name", "workflow_name"), optional("workflow.description", "workflow_description"))
_MESSAGE_TYPE = Attribute("message.type", "message_type", "clr_name")
_SESSION_EVENTS = Events(started="session.started", completed="session.completed", error="session.error")

_EDGE_TYPES = table(
    direct="DirectEdgeRunner",
    fan_out="FanOutEdgeRunner",
    multi_select="FanOutEdgeRunner",
    switch="FanOutEdgeRunner",
    fan_in="FanInEdgeRunner",
    input="ResponseEdgeRunner",
    response="ResponseEdgeRunner",
)
_EDGE_SOURCES = ByEdgeKind(
    MappingProxyType({"direct": "{source}", "fan_out": "{source}", "multi_select": "{source}", "switch": "{source}"})
)
_EDGE_TARGETS = ByEdgeKind(
    MappingProxyType(
        {"direct": "{target}", "fan_in": "{target}", "input": "{target}[]", "response": "{target}[{target}]"}
    )
)

DOTNET = Profile(
    name="dotnet",
    summary="the documented .NET contract",
    runtime="dotnet",
    scope="Microsoft.Agents.AI.Workflows",
    scope_has_version=False,
    traces_nested_runs=False,
    spans=MappingProxyType(
        {
            "build": SpanShape(
                "workflow.build",
                (_WORKFLOW_ID, *_NAMES, Attribute("workflow.definition", "definition", "dotnet_definition"), _ERROR),
                events=common.BUILD_EVENTS,
            ),
            "session": SpanShape(
                "workflow.session", (_WORKFLOW_ID, *_NAMES, _SESSION_ID, _ERROR), events=_SESSION_EVENTS
            ),
            "run": SpanShape(
                "workflow_invoke",
                (_WORKFLOW_ID, _SESSION_ID, *common.RUN_ATTRIBUTES, _ERROR),
                parent="session",
                events=common.RUN_EVENTS,
            ),
            "handle": SpanShape(
                "executor.process",
                (
                    Attribute("executor.id", "executor_id"),
                    Attribute("executor.type", "executor_type", "clr_name"),
                    _MESSAGE_TYPE,
                    payload("executor.input", "input"),
                    payload("executor.output", "output"),
                    *common.HANDLE_ATTRIBUTES,
                    _ERROR,
                ),
                parent="run",
                name_suffix="executor.id",
                links_to_sends=True,
            ),
            "send": SpanShape(
                "message.send",
                (
                    _MESSAGE_TYPE,
                    Attribute("message.source_id", "source_id"),
                    optional("message.target_id", "named_target"),
                    payload("message.content", "content"),
                    _ERROR,
                ),
                parent="handle",
                kind="PRODUCER",
            ),
            "route": SpanShape(
                "edge_group.process",
                (
                    Attribute("edge_group.type", "edge_kind", _EDGE_TYPES),
                    optional("message.source_id", "endpoints", _EDGE_SOURCES),
                    optional("message.target_id", "endpoints", _EDGE_TARGETS),
                    *common.ROUTE_ATTRIBUTES,
                    _ERROR,
                ),
                parent="send",
                links_to_sends=True,
            ),
        }
    ),
)

DOTNET_1_17 = evolve(
    respell(
        with_spans(
            DOTNET,
            session=evolve(DOTNET.spans["session"], events=evolve(_SESSION_EVENTS, completed_after_error=True)),
            run=evolve(DOTNET.spans["run"], events=evolve(common.RUN_EVENTS, completed_after_error=True)),
        ),
        Attribute("workflow.id", "start_id"),
        Attribute(
            "edge_group.delivery_status",
            "verdict",
            table(**{**common.STATUSES.values, "none_selected": "dropped target mismatch"}),
        ),
    ),
    name="dotnet-1.17",
    summary="what Microsoft.Agents.AI.Workflows 1.17 emits",
    base="dotnet",
    gaps=frozenset({"failure_marks", "route_links", "join_handle_links", "join_release_status"}),
    omitted_attributes=frozenset(
        {("session", "workflow.name"), ("session", "workflow.description"), ("send", "message.type")}
    ),
)
