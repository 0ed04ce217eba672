"""Read, check, translate, compare, explain and draw workflow traces: upstream's as well as ours."""

from twinflow.traces._compare import compare_facts, diff
from twinflow.traces._detect import detect_profile
from twinflow.traces._errors import NoWorkflowSpansError, TraceError
from twinflow.traces._extract import extract_facts
from twinflow.traces._facts import Build, Facts, Failure, Handling, Message, Routing, Run, Session, StalledJoin
from twinflow.traces._read import read_spans
from twinflow.traces._sdk import from_sdk
from twinflow.traces._span import Emitter, Event, Link, Span
from twinflow.traces._verdict import Comparison, Difference
from twinflow.traces._write import write_otlp_json_lines

__all__ = [
    "Build",
    "Comparison",
    "Difference",
    "Emitter",
    "Event",
    "Facts",
    "Failure",
    "Handling",
    "Link",
    "Message",
    "NoWorkflowSpansError",
    "Routing",
    "Run",
    "Session",
    "Span",
    "StalledJoin",
    "TraceError",
    "compare_facts",
    "detect_profile",
    "diff",
    "extract_facts",
    "from_sdk",
    "read_spans",
    "write_otlp_json_lines",
]
