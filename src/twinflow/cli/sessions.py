"""`twinflow sessions`."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout, suppress
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, TypeVar, get_args

import click

from twinflow import AlreadyAnsweredError, SessionBusyError, WorkflowException
from twinflow.checkpoints import ChangedGraphError, SessionRecord, SessionStatus
from twinflow.cli._loading import load_workflow
from twinflow.cli._sessions import reports
from twinflow.cli._sessions.apis import Ran, SavedSession, Sessions, sessions_of
from twinflow.cli._sessions.stores import Place, Store, find_session, open_store, workflow_names
from twinflow.cli._terminal import echo, safe, without_passwords
from twinflow.cli._trace_options import BadInput, json_option, report

Result = TypeVar("Result")

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def _store_options(function: Callable[..., None]) -> Callable[..., None]:
    """Gives the parameter `place`."""

    @click.option(
        "--store",
        metavar="STORE",
        envvar="TWINFLOW_STORE",
        show_envvar=True,
        required=True,
        help="A SQLite file, a directory or a PostgreSQL DSN. Prefer the variable for a DSN with a password.",
    )
    @click.option("--schema", envvar="TWINFLOW_SCHEMA", show_envvar=True, help="The PostgreSQL store's schema.")
    @wraps(function)
    def with_place(store: str, schema: str | None, **others: Any) -> None:
        function(place=Place(store, schema), **others)

    return with_place


_on_option = click.option(
    "--on",
    "target",
    metavar="MODULE:WORKFLOW",
    envvar="TWINFLOW_WORKFLOW",
    show_envvar=True,
    required=True,
    help="A workflow of either API, or a function that builds one.",
)
_workflow_option = click.option("--workflow", "name", metavar="NAME", help="Only the workflow of this name.")
_yes_option = click.option("--yes", is_flag=True, help="Do not ask. It is needed where there is no terminal.")
_session_argument = click.argument("session_id", metavar="SESSION")


class _Refused(BadInput):
    exit_code = 3


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:  # A DSN that was put in the wrong place is quoted too.
            text = error.format_message()
            if (clean := safe(without_passwords(text))) == text:
                raise
            raise (_Refused if isinstance(error, _Refused) else BadInput)(clean) from None


@click.group("sessions", cls=_Group, short_help="List, answer and tend the sessions in a store.")
def command() -> None:
    """List, answer and tend the sessions in a store, which must exist.

    Exits with 0 if all went well, 1 if a run failed, 2 on bad input or a store that cannot be used, and 3 if the
    session refused: it is busy, its graph has changed, or the request was answered or is past its deadline.
    """


@command.command("list")
@_store_options
@_workflow_option
@click.option("--status", type=click.Choice(get_args(SessionStatus)))
@click.option("--limit", type=click.IntRange(1, 10**9), default=100, show_default=True)
@click.option("--after", metavar="SESSION", help="The last session of the page before. It needs --workflow.")
@json_option
def list_sessions(
    place: Place, name: str | None, status: SessionStatus | None, limit: int, after: str | None, as_json: bool
) -> None:
    """List sessions, by workflow and then id."""
    start = None
    if after is not None:
        if name is None:
            raise click.UsageError("--after needs --workflow, since ids are in order only within a workflow.")
        start = SessionRecord(name, after, "completed", datetime.now(UTC))

    async def read(store: Store) -> list[SessionRecord]:
        await _check_name(store, name)
        return await store.list_sessions(workflow_name=name, status=status, limit=limit + 1, after=start)

    records = _in_store(place, read)
    page, has_more = list(map(reports.record_data, records[:limit])), len(records) > limit
    report({"sessions": page, "has_more": has_more} if as_json else reports.table_lines(page))
    if has_more and not as_json:
        echo("There are more. Raise --limit, or go on with --workflow and --after.", err=True)


@command.command()
@_session_argument
@_store_options
@_workflow_option
@json_option
def show(session_id: str, place: Place, name: str | None, as_json: bool) -> None:
    """Show a session, and the requests that it waits for."""
    record, stored = _in_store(place, lambda store: find_session(store, session_id, name))
    data = reports.record_data(record) | {"requests": list(map(reports.request_data, stored.requests))}
    report(data if as_json else reports.session_lines(data))


@command.command()
@_session_argument
@click.argument("request_id", metavar="REQUEST")
@click.argument("value")
@_store_options
@_on_option
@json_option
def answer(session_id: str, request_id: str, value: str, place: Place, target: str, as_json: bool) -> None:
    """Answer a request, and run the session in this process.

    VALUE is JSON, such as true or '{"approved": true}', or plain text. It is checked against the request's type before
    anything is saved. Put -- before a value that starts with a dash.
    """
    _run(place, target, session_id, lambda sessions, found: sessions.answer(found, request_id, value), as_json)


@command.command()
@_session_argument
@_store_options
@_on_option
@json_option
def resume(session_id: str, place: Place, target: str, as_json: bool) -> None:
    """Finish a session's failed or interrupted work, in this process."""
    _run(place, target, session_id, lambda sessions, found: sessions.resume(found.id), as_json)


@command.command()
@_store_options
@_on_option
@json_option
def sweep(place: Place, target: str, as_json: bool) -> None:
    """Apply due deadlines, and resume sessions whose runner died."""
    runs = list(map(reports.run_data, _on_workflow(place, target, lambda sessions: sessions.sweep())))
    report({"runs": runs} if as_json else reports.run_lines(runs) if runs else ["Nothing is due."])
    raise SystemExit(1 if any(run["error"] for run in runs) else 0)


@command.command()
@_session_argument
@_store_options
@_on_option
@_yes_option
@json_option
def end(session_id: str, place: Place, target: str, yes: bool, as_json: bool) -> None:
    """End a session for good, and cancel its requests."""

    async def end_it(sessions: Sessions) -> list[str]:
        found = await sessions.find(session_id)
        requests = list(found.response_types)
        if not yes:
            _confirm(f"End session {session_id!r} for good? It is {found.status}; requests pending: {len(requests)}.")
        await sessions.end(session_id)
        return requests

    cancelled = _on_workflow(place, target, end_it)
    report({"id": session_id, "cancelled_request_ids": cancelled} if as_json else [f"Session {session_id}: ended"])


@command.command()
@click.option("--older-than", "age", metavar="AGE", required=True, help="Such as 90s, 15m, 12h or 30d.")
@_store_options
@_workflow_option
@_yes_option
@json_option
def prune(age: str, place: Place, name: str | None, yes: bool, as_json: bool) -> None:
    """Delete old completed sessions, with their checkpoints."""
    if not (parts := re.fullmatch(r"([0-9]{1,5})([smhd])", age)):
        raise BadInput(f"--older-than takes up to five digits and a unit, such as 90s, 15m, 12h or 30d, not {age!r}.")

    async def delete(store: Store) -> int:
        await _check_name(store, name)
        older_than = timedelta(**{_UNITS[parts[2]]: int(parts[1])})
        if not yes:
            if not (count := await store.prune(older_than, name, dry_run=True)):
                return 0
            whose = "any workflow" if name is None else repr(name)
            _confirm(f"Delete {_completed(count)} of {whose} from {store.location}?")
        return await store.prune(older_than, name)

    count = _in_store(place, delete)
    report({"deleted": count} if as_json else [f"Deleted {_completed(count)}."])


def _completed(count: int) -> str:
    return f"{count:,} completed session{'s' * (count != 1)}"


def _confirm(question: str) -> None:
    if not sys.stdin.isatty():
        raise BadInput(f"{question} There is no terminal to ask at, so pass --yes. Nothing was changed.")
    with suppress(click.Abort):
        if click.confirm(safe(question), err=True):
            return
    raise BadInput("Nothing was changed.")


async def _check_name(store: Store, name: str | None) -> None:
    if name is not None and not await store.list_sessions(workflow_name=name, limit=1):
        known = ", ".join(map(repr, await workflow_names(store))) or "none"
        raise BadInput(f"{store.location} has no session of a workflow {name!r}. Its workflows: {known}.")


def _in_store(place: Place, work: Callable[[Store], Awaitable[Result]]) -> Result:
    async def run() -> Result:
        async with open_store(place) as store:
            return await work(store)

    try:
        with redirect_stdout(sys.stderr):  # What a module or a handler prints must not get into the report.
            return asyncio.run(run())
    except (AlreadyAnsweredError, SessionBusyError, ChangedGraphError) as refusal:
        raise _Refused(str(refusal)) from None
    except (WorkflowException, ValueError, RuntimeError) as error:
        raise BadInput(str(error)) from None


def _on_workflow(place: Place, target: str, work: Callable[[Sessions], Awaitable[Result]]) -> Result:
    _in_store(place, lambda store: store.list_sessions(limit=1))  # The module may make the very store that is missing.
    with redirect_stdout(sys.stderr):
        workflow = load_workflow(target)
    return _in_store(place, lambda store: work(sessions_of(workflow, store)))


def _run(
    place: Place, target: str, session_id: str, call: Callable[[Sessions, SavedSession], Awaitable[Ran]], as_json: bool
) -> None:
    async def run(sessions: Sessions) -> Ran:
        before = await sessions.find(session_id)
        try:
            return await call(sessions, before)
        except Exception as error:
            # A handler may raise anything, so only the store can tell a failed run from a call that was refused.
            after = await sessions.find(session_id)
            if after.status != "failed" or after.updated_at == before.updated_at:
                raise
            return Ran(session_id, "failed", error=error)

    data = reports.run_data(_on_workflow(place, target, run))
    report(data if as_json else reports.run_lines([data]))
    raise SystemExit(1 if data["error"] else 0)
