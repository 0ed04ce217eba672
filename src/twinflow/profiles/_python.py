"""The documented Python contract, its earlier edition, and the releases that spell it otherwise."""

from types import MappingProxyType

from attrs import evolve

from twinflow.profiles import _common as common
from twinflow.profiles._common import optional, payload, table
from twinflow.profiles._derive import respell_span, with_spans
from twinflow.profiles._model import Attribute, ByEdgeKind, Constant, Profile, SpanShape

_ERROR = optional("error.type", "error_type", "bare_name")
_WORKFLOW_ID = Attribute("workflow.id", "workflow_id")
_MESSAGE_TYPE = Attribute("message.type", "message_type", "bare_name")
_RUN_ATTRIBUTES = (
    _WORKFLOW_ID,
    optional("workflow.description", "workflow_description"),
    optional("twinflow.session.id", "session_id"),
    *common.RUN_ATTRIBUTES,
    _ERROR,
)

_EDGE_TYPES = table(
    direct="SingleEdgeGroup",
    fan_out="FanOutEdgeGroup",
    multi_select="FanOutEdgeGroup",
    switch="SwitchCaseEdgeGroup",
    fan_in="FanInEdgeGroup",
    input="InternalEdgeGroup",
    response="InternalEdgeGroup",
)
_EDGE_SOURCES = ByEdgeKind(
    MappingProxyType({"input": "internal:{target}", "response": "internal:{target}"}), otherwise="source_id"
)
_EDGE_TARGETS = ByEdgeKind(MappingProxyType({"input": "{target}", "response": "{target}"}), otherwise="named_target")

PYTHON = Profile(
    name="python",
    summary="the documented Python contract",
    runtime="python",
    scope="agent_framework",
    scope_has_version=True,
    traces_nested_runs=True,
    spans=MappingProxyType(
        {
            "build": SpanShape(
                "workflow.build",
                (
                    Attribute("workflow_builder.name", "workflow_label"),
                    _WORKFLOW_ID,
                    Attribute("workflow.definition", "definition", "python_definition"),
                    optional("workflow_builder.description", "workflow_description"),
                    _ERROR,
                ),
                events=common.BUILD_EVENTS,
            ),
            "run": SpanShape(
                "workflow.run",
                (Attribute("workflow.name", "workflow_label"), *_RUN_ATTRIBUTES),
                events=common.RUN_EVENTS,
            ),
            "handle": SpanShape(
                "executor.process",
                (
                    Attribute("executor.id", "executor_id"),
                    Attribute("executor.type", "executor_type", "bare_name"),
                    _MESSAGE_TYPE,
                    Attribute("message.payload_type", "message_type", "qualified_name"),
                    payload("twinflow.executor.input", "input"),
                    payload("twinflow.executor.output", "output"),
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
                    optional("message.destination_executor_id", "named_target"),
                    payload("twinflow.message.content", "content"),
                    _ERROR,
                ),
                parent="handle",
                kind="PRODUCER",
            ),
            "route": SpanShape(
                "edge_group.process",
                (
                    Attribute("edge_group.type", "edge_kind", _EDGE_TYPES),
                    Attribute("edge_group.id", "edge_id"),
                    Attribute("message.source_id", "endpoints", _EDGE_SOURCES),
                    optional("message.target_id", "endpoints", _EDGE_TARGETS),
                    *common.ROUTE_ATTRIBUTES,
                    _ERROR,
                ),
                parent="run",
                name_suffix="edge_group.type",
                links_to_sends=True,
            ),
        }
    ),
)

PYTHON_CLASSIC = evolve(
    with_spans(
        PYTHON,
        handle=evolve(PYTHON.spans["handle"], name_suffix=None),
        route=evolve(PYTHON.spans["route"], name_suffix=None),
    ),
    name="python-classic",
    summary="the earlier edition of the Python contract, with bare span names",
    base="python",
)

_RELEASE_STATUSES = {
    **common.STATUSES.values,
    "condition_false": "dropped condition evaluated to false",
    "none_selected": "dropped type mismatch",
}

PYTHON_1_23 = evolve(
    with_spans(
        PYTHON,
        handle=respell_span(
            PYTHON.spans["handle"],
            Attribute(
                "message.type", "message_kind", table(standard="MessageType.STANDARD", response="MessageType.RESPONSE")
            ),
            Attribute("message.payload_type", "nothing", Constant("WorkflowMessage")),
        ),
        route=respell_span(
            PYTHON.spans["route"],
            Attribute("edge_group.delivered", "verdict", table(**{**common.DELIVERED.values, "buffered": True})),
            Attribute("edge_group.delivery_status", "verdict", table(**_RELEASE_STATUSES)),
        ),
    ),
    name="python-1.23",
    summary="what agent-framework-core 1.23 emits",
    base="python",
    gaps=frozenset({"join_route_links"}),
)

PYTHON_1_26 = evolve(
    with_spans(
        PYTHON_1_23,
        run=evolve(
            PYTHON.spans["run"],
            name="invoke_workflow",
            name_suffix="gen_ai.workflow.name",
            attributes=(
                optional("gen_ai.workflow.name", "workflow_name"),
                Attribute("gen_ai.operation.name", "nothing", Constant("invoke_workflow")),
                *_RUN_ATTRIBUTES,
            ),
        ),
    ),
    name="python-1.26",
    summary="what agent-framework-core 1.26 emits for a workflow, and 1.29 too",
)
