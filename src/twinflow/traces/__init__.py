"""Read, check, translate, compare, explain and draw workflow traces: upstream's as well as ours."""

from twinflow.traces._changes import Change, profile_changes
from twinflow.traces._check import CheckReport, Finding, check
from twinflow.traces._compare import Comparison, Difference, Unchecked, compare_facts, diff
from twinflow.traces._detect import detect_profile
from twinflow.traces._errors import NoWorkflowSpansError, TraceError
from twinflow.traces._explain import Account, Explanation, Sentence, explain
from twinflow.traces._exporter import TranslatingExporter
from twinflow.traces._extract import extract_facts
from twinflow.traces._facts import Build, Facts, Failure, Handling, Message, Routing, Run, Session, StalledJoin
from twinflow.traces._queries import QueryHit, QueryReport, check_queries
from twinflow.traces._read import read_spans
from twinflow.traces._scaffold import scaffold
from twinflow.traces._sdk import from_sdk
from twinflow.traces._span import Emitter, Event, Link, Span
from twinflow.traces._stats import ExecutorStats, FailureGroup, SessionStats, Stats, Totals, stats
from twinflow.traces._translate import Remark, Translation, translate
from twinflow.traces._view import render_page, write_page
from twinflow.traces._write import write_otlp_json_lines

__all__ = [
    "Account",
    "Build",
    "Change",
    "CheckReport",
    "Comparison",
    "Difference",
    "Emitter",
    "Event",
    "ExecutorStats",
    "Explanation",
    "Facts",
    "Failure",
    "FailureGroup",
    "Finding",
    "Handling",
    "Link",
    "Message",
    "NoWorkflowSpansError",
    "QueryHit",
    "QueryReport",
    "Remark",
    "Routing",
    "Run",
    "Sentence",
    "Session",
    "SessionStats",
    "Span",
    "StalledJoin",
    "Stats",
    "Totals",
    "TraceError",
    "TranslatingExporter",
    "Translation",
    "Unchecked",
    "check",
    "check_queries",
    "compare_facts",
    "detect_profile",
    "diff",
    "explain",
    "extract_facts",
    "from_sdk",
    "profile_changes",
    "read_spans",
    "render_page",
    "scaffold",
    "stats",
    "translate",
    "write_otlp_json_lines",
    "write_page",
]
