"""Read, check, translate, compare, explain and draw workflow traces: upstream's as well as ours."""

from twinflow.traces._check import CheckReport, Finding, check
from twinflow.traces._compare import Comparison, Difference, Unchecked, compare_facts, diff
from twinflow.traces._errors import NoWorkflowSpansError, TraceError
from twinflow.traces._explain import Account, Explanation, Sentence, explain
from twinflow.traces._facts._detect import detect_profile
from twinflow.traces._facts._extract import extract_facts
from twinflow.traces._facts._model import Build, Facts, Failure, Handling, Message, Routing, Run, Session, StalledJoin
from twinflow.traces._live import Listener, listen
from twinflow.traces._queries import QueryHit, QueryReport, check_queries
from twinflow.traces._queries._changes import Change, profile_changes
from twinflow.traces._read import read_spans
from twinflow.traces._scaffold import scaffold, write_scaffold
from twinflow.traces._spans._sdk import from_sdk
from twinflow.traces._spans._span import Emitter, Event, Link, Span
from twinflow.traces._spans._write import write_otlp_json_lines
from twinflow.traces._stats import ExecutorStats, FailureGroup, SessionStats, Stats, Totals, stats
from twinflow.traces._status._notes import Concern, SpanNotes
from twinflow.traces._status._states import ENDINGS
from twinflow.traces._translate import Remark, Translation, translate
from twinflow.traces._translate._exporter import TranslatingExporter
from twinflow.traces._view import render_page, write_page
from twinflow.traces._words import format_duration

OUTCOMES = ENDINGS
"""How a session can stand in `explain` and `stats`, the worst first."""

__all__ = [
    "OUTCOMES",
    "Account",
    "Build",
    "Change",
    "CheckReport",
    "Comparison",
    "Concern",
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
    "Listener",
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
    "SpanNotes",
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
    "format_duration",
    "from_sdk",
    "listen",
    "profile_changes",
    "read_spans",
    "render_page",
    "scaffold",
    "stats",
    "translate",
    "write_otlp_json_lines",
    "write_page",
    "write_scaffold",
]
