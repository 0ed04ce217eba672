"""What the page opens on: the totals of `twinflow stats`, the list of sessions, and each workflow's whole graph."""

from collections.abc import Sequence
from functools import partial

from attrs import asdict, astuple, fields

from twinflow.traces._stats import ExecutorStats, SessionStats, merged, summarise
from twinflow.traces._stats._digest import Digest
from twinflow.traces._stats._naming import told_apart
from twinflow.traces._status._states import Path
from twinflow.traces._view._diagram import Diagrams
from twinflow.traces._view._layout import Json
from twinflow.traces._words import format_duration


def overview(found: Sequence[Digest]) -> Json:
    found = told_apart(found)
    workflows = merged(sorted(found, key=lambda digest: digest.session.started_ms))
    stats, diagrams = summarise(found, workflows), Diagrams()
    executors = {(executor.workflow, executor.executor): executor for executor in stats.executors}
    graphs = {
        name: [diagrams.add(path, scope, partial(_state, executors, name, path)) for path, scope in scopes.items()]
        for name, scopes in workflows.items()
    }
    return {
        "totals": asdict(stats.totals),
        "workflows": [
            {"name": name, **asdict(totals), "graph": graphs[name]} for name, totals in stats.workflows.items()
        ],
        "failures": list(map(asdict, stats.failures)),
        "executors": list(map(asdict, stats.executors)),
        "columns": [column.name for column in fields(SessionStats)],
        "sessions": [astuple(session, recurse=False) for session in stats.sessions],
        **diagrams.as_json(),
    }


def _state(executors: dict[tuple[str, str], ExecutorStats], workflow: str, path: Path, name: str) -> tuple[str, str]:
    own = executors.get((workflow, "/".join((*path, name))))
    if own is None:
        return "idle", "no span"
    if own.median_ms is None:
        return "listened", "only listened"
    label = f"{own.count:,} \N{MULTIPLICATION SIGN} {format_duration(own.median_ms * 1e6)}"
    return ("failed", f"{label}, {own.failures:,} failed") if own.failures else ("ran", label)
