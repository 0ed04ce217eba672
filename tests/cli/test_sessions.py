import asyncio
import json
import os
import re
import shlex
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import date
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

import pytest
from click.testing import CliRunner

import twinflow
from docs.examples import service
from tests.checkpoints.stores import SHARED, postgres_dsn, schema_for
from tests.cli import refunds
from tests.cli.places import place_of_store
from tests.cli.refunds import Decision, Reason
from twinflow.checkpoints import Lease, SessionUpdate
from twinflow.cli import main
from twinflow.cli._sessions.answers import read_answer
from twinflow.cli._trace_options import BadInput

ROOT = Path(__file__).parents[2]
YES = '{"approved": true}'
every_store = pytest.mark.parametrize("kind", SHARED)
both_apis = pytest.mark.parametrize("api", ["python", "net"])


@pytest.fixture(autouse=True)
def _clean(monkeypatch):
    monkeypatch.setattr(refunds, "outages", [])
    monkeypatch.setattr(refunds, "handled", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("TWINFLOW_STORE", "TWINFLOW_SCHEMA", "TWINFLOW_WORKFLOW"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def kind():
    return "sqlite"


@pytest.fixture
def api():
    return "python"


def invoke(*arguments, **environment):
    return CliRunner().invoke(main, ["sessions", *arguments], env=environment, catch_exceptions=False)


class Operator:
    def __init__(self, kind, api, folder):
        self.api = api
        self.place = place_of_store(kind, folder)
        self.store = getattr(twinflow, f"{kind.title()}CheckpointStorage")

    def in_store(self, work):
        async def run():
            async with self.store(self.place) as store:
                return await work(store)

        return asyncio.run(run())

    def start(self, session_id, claim="a lost parcel", **options):
        workflow = getattr(refunds, self.api)(**options)
        return self.in_store(lambda store: refunds.start(workflow, store, session_id, claim))

    def __call__(self, *arguments, exits=0):
        result = invoke(*arguments, TWINFLOW_STORE=self.place, TWINFLOW_WORKFLOW=f"tests.cli.refunds:{self.api}")
        assert result.exit_code == exits, result.output
        return result

    def json(self, *arguments, exits=0):
        return json.loads(self(*arguments, "--json", exits=exits).stdout)

    def statuses(self, *arguments):
        return {each["id"]: each["status"] for each in self.json("list", *arguments)["sessions"]}


@pytest.fixture
def sessions(kind, api, tmp_path):
    return Operator(kind, api, tmp_path)


@every_store
@both_apis
def test_a_day_at_the_terminal(sessions):
    request, _, _ = sessions.start("a"), sessions.start("b", timeout=0.001), sessions.start("c")
    assert sessions.statuses() == dict.fromkeys("abc", "waiting")
    [shown] = sessions.json("show", "a")["requests"]
    assert (shown["id"], shown["data"], shown["deadline"]) == (request, "a lost parcel", None)
    assert shown["response_type"] == "tests.cli.refunds:Decision"

    ran = sessions.json("answer", "a", request, '{"approved": true, "limit": 12.10, "reason": "lost"}')
    output = {"approved": True, "limit": "12.10", "reason": "LOST"}
    assert ran == {"id": "a", "outcome": "completed", "outputs": [output], "error": None}
    assert "already answered" in sessions("answer", "a", request, YES, exits=3).stderr

    [late] = sessions.json("show", "b")["requests"]
    assert late["default"]["approved"] is False
    assert "deadline" in sessions("answer", "b", late["id"], YES, exits=3).stderr
    assert [(run["id"], run["outcome"]) for run in sessions.json("sweep")["runs"]] == [("b", "completed")]
    assert sessions("sweep").stdout == "Nothing is due.\n"

    [cancelled] = sessions.json("end", "c", "--yes")["cancelled_request_ids"]
    sessions("answer", "c", cancelled, YES, exits=3)
    assert refunds.handled == [Decision(True, Decimal("12.10"), Reason.LOST), Decision(False)]

    sessions.start("d")
    assert sessions.json("prune", "--older-than", "1h", "--yes") == {"deleted": 0}
    assert sessions.json("prune", "--older-than", "0s", "--yes") == {"deleted": 3}
    assert sessions.statuses() == {"d": "waiting"}


@both_apis
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("true", "which is no Decision"),
        ('{"approved": "false"}', "approved is"),
        ("{}", "approved is missing"),
        ('{"approved": true, "limt": 5}', "limt"),
        ('{"approved": false, "approved": true}', "twice"),
        ("{approved: true}", "not valid JSON"),
    ],
)
def test_a_wrong_answer_saves_nothing(sessions, text, cause):
    request = sessions.start("a")
    before = sessions.in_store(lambda store: store.read_session("refunds", "a"))
    assert cause in sessions("answer", "a", request, text, exits=2).stderr
    after = sessions.in_store(lambda store: store.read_session("refunds", "a"))
    assert (after, after.record.updated_at) == (before, before.record.updated_at)


@pytest.mark.parametrize(
    ("text", "wanted", "value"),
    [
        ("false", bool, False),
        ("false", str, "false"),
        ('{"a"', str, '{"a"'),
        ("42", str | None, "42"),
        ("null", str | None, None),
        ("3", float, 3.0),
        ("0.1", Any, 0.1),
        ("go on", Any, "go on"),
        ("no", Literal["yes", "no"], "no"),
        ("broken", Reason, Reason.BROKEN),
        ("404", HTTPStatus, HTTPStatus.NOT_FOUND),
        ("2027-01-04", date, date(2027, 1, 4)),
        ('[{"approved": true}]', list[Decision], [Decision(True)]),
    ],
)
def test_what_is_typed_takes_the_requests_type(text, wanted, value):
    answer = read_answer(text, wanted)
    assert (answer, type(answer)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "wanted"), [("no", bool), ("0", bool), ("0", Reason), ("1.5", int), ("true", int), ("[" * 9999, list)]
)
def test_nothing_is_guessed(text, wanted):
    with pytest.raises(BadInput):
        read_answer(text, wanted)


@both_apis
@pytest.mark.parametrize("mend", ["resume", "repeat", "replace"])
def test_a_failed_run_is_shown_and_mended(sessions, mend):
    request = sessions.start("a")
    refunds.outages += [ValueError("no route to postgresql://app:s3cret@db/bank")] * 2
    error = "ValueError: no route to postgresql://app:***@db/bank"
    assert sessions.json("answer", "a", request, YES, exits=1)["error"] == error
    assert error in sessions("resume", "a", exits=1).stdout
    assert error in sessions("show", "a").stdout
    assert sessions.statuses("--status", "failed") == {"a": "failed"}
    again = ["answer", "a", request, YES if mend == "repeat" else '{"approved": false}']
    assert sessions.json(*(["resume", "a"] if mend == "resume" else again))["outcome"] == "completed"
    assert refunds.handled == [Decision(mend != "replace")]


@both_apis
def test_a_sweep_that_fails_says_so(sessions):
    sessions.start("a", timeout=0.001)
    refunds.outages.append(ConnectionError("down"))
    assert sessions("sweep", exits=1).stdout == "Session a: failed\n  error     ConnectionError: down\n"


@both_apis
def test_an_unknown_session_or_request_is_named(sessions):
    sessions.start("a")
    sessions.start("other", name="orders")
    for arguments in (["resume", "typo"], ["end", "typo", "--yes"], ["answer", "typo", "r", YES], ["show", "typo"]):
        assert "no session 'typo'" in sessions(*arguments, exits=2).stderr
    assert "no session 'other'" in sessions("end", "other", "--yes", exits=2).stderr
    assert "'typo'" in sessions("answer", "a", "typo", YES, exits=2).stderr
    assert "'orders', 'refunds'" in sessions("list", "--workflow", "refund", exits=2).stderr
    assert sessions.statuses() == {"a": "waiting", "other": "waiting"}


@both_apis
def test_an_unnamed_workflow_finds_its_sessions(sessions, monkeypatch):
    request = sessions.start("a", name=None)
    monkeypatch.setattr(refunds, "unnamed", getattr(refunds, sessions.api)(name=None), raising=False)
    sessions("answer", "a", request, YES, "--on", "tests.cli.refunds:unnamed")
    assert refunds.handled == [Decision(True)]


@both_apis
def test_a_session_of_an_earlier_graph_is_refused_but_can_be_ended(sessions):
    request = sessions.start("a", id="earlier")
    assert "different graph" in sessions("answer", "a", request, YES, exits=3).stderr
    sessions("end", "a", "--yes")
    assert sessions.statuses() == {"a": "completed"}


@every_store
def test_pages_and_namesakes(sessions):
    for name, session_id in [("orders", "a"), ("refunds", "a"), ("refunds", "b"), ("refunds", "c")]:
        sessions.start(session_id, name=name)
    assert "There are more" in sessions("list", "--limit", "3").stderr
    assert not sessions.json("list", "--limit", "4")["has_more"]
    assert list(sessions.statuses("--workflow", "refunds", "--after", "a", "--limit", "1")) == ["b"]
    assert "'orders', 'refunds' each have" in sessions("show", "a", exits=2).stderr
    assert sessions.json("show", "a", "--workflow", "orders")["workflow"] == "orders"


def test_a_session_whose_runner_died_is_shown_as_interrupted(sessions):
    update = SessionUpdate(Lease("refunds", "a"), "running", opens=True, releases=True)
    sessions.in_store(lambda store: store.update(update))
    assert sessions.json("show", "a")["status"] == sessions.statuses()["a"] == "interrupted"


def test_users_text_stays_text(sessions):
    text = "x\x1b[2J\nSession forged\u202e"
    request = sessions.start(text, claim=text)
    refunds.outages.append(ValueError(text))
    for arguments, code in [
        (["list"], 0),
        (["show", text], 0),
        (["answer", text, request, YES], 1),
        (["show", text], 0),
        (["end", text], 2),
        (["list", text], 2),
    ]:
        output = sessions(*arguments, exits=code).output
        assert "forged" in output
        assert not re.search("\x1b|\u202e|\nSession forged", output)
    assert list(sessions.statuses()) == [text]


@pytest.mark.parametrize("arguments", [["end", "a"], ["prune", "--older-than", "0s"]], ids=["end", "prune"])
def test_end_and_prune_need_a_yes(sessions, arguments):
    sessions.start("a")
    sessions("answer", "b", sessions.start("b"), YES)
    before = sessions.statuses()
    assert "--yes" in sessions(*arguments, exits=2).stderr
    assert sessions.statuses() == before
    if sys.platform == "win32":
        return
    for reply, code in [(b"\x04" if "end" in arguments else b"\n", 2), (b"y\n", 0)]:
        keyboard, terminal = os.openpty()
        os.write(keyboard, reply)
        command = [sys.executable, "-m", "twinflow", "sessions", *arguments, "--store", sessions.place]
        environment = os.environ | {"TWINFLOW_WORKFLOW": "tests.cli.refunds:python"}
        done = subprocess.run(command, stdin=terminal, capture_output=True, cwd=ROOT, env=environment, timeout=120)
        os.close(keyboard)
        os.close(terminal)
        assert (done.returncode, sessions.statuses() == before) == (code, code == 2), done.stderr


@pytest.mark.parametrize("age", ["30", "-1d", "1y", "9" * 20 + "d"])
def test_an_age_needs_its_unit(sessions, age):
    assert "such as 90s" in sessions("prune", f"--older-than={age}", "--yes", exits=2).stderr


@pytest.mark.parametrize("name", ["missing.db", "missing/folder", "folder", "empty.db", "notes.txt", "other.db"])
def test_no_store_is_made(tmp_path, name):
    (tmp_path / "folder").mkdir()
    (tmp_path / "empty.db").touch()
    (tmp_path / "notes.txt").write_text("not a database, whatever its length may be " * 9)
    with closing(sqlite3.connect(tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE users (name)")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    for arguments in (["list"], ["show", "a"], ["sweep", "--on", "tests.cli.refunds:python"]):
        result = invoke(*arguments, "--store", str(tmp_path / name))
        assert (result.exit_code, name in result.stderr) == (2, True), result.output
    assert contents() == before


def test_a_schema_is_opened_only_if_it_has_a_store(tmp_path):
    async def make():
        async with twinflow.PostgresCheckpointStorage(postgres_dsn(), schema=schema_for(tmp_path)):
            pass

    arguments = "list", "--store", postgres_dsn(), "--schema", schema_for(tmp_path)
    assert [invoke(*arguments).exit_code for _ in range(2)] == [2, 2]
    asyncio.run(make())
    assert invoke(*arguments).exit_code == 0


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://app:s3cret@127.0.0.1:{port}/db",
        "postgresql://app@127.0.0.1:{port}/db?password=s3cret",
        "postgresql://app:s3cret%zz@127.0.0.1:{port}/db",
        "postgresql+psycopg://app:s3cret@127.0.0.1:{port}/db",
        "host=127.0.0.1 port={port} password='a s3cret'",
        "host=127.0.0.1 port={port} password=s3cret nonsense",
    ],
)
def test_no_password_is_printed(sessions, dsn):
    pytest.importorskip("psycopg")
    sessions.start("a")
    with socket.socket() as deaf:  # Bound and not listening, so the port is ours and refuses.
        deaf.bind(("127.0.0.1", 0))
        dsn = dsn.format(port=deaf.getsockname()[1])
        for arguments in (["list", "--store", dsn], ["list", dsn], ["show", dsn], [dsn], ["sweep", "--on", dsn]):
            assert "s3cret" not in sessions(*arguments, exits=2).output


def test_the_manuals_session(tmp_path, monkeypatch):
    async def claim():
        async with twinflow.SqliteCheckpointStorage("service.db") as store:
            workflow = service.build_refunds(store=store)
            await workflow.session("order-7").run(service.Claim(service.Refund("order-7", 1290), 3600))
            await workflow.session("order-8").run(service.Claim(service.Refund("order-8", 450), 0.001))

    def timeless(text):
        return re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "TIME", text)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "service", service)
    asyncio.run(claim())
    time.sleep(0.002)
    page = (ROOT / "docs/operating.md").read_text(encoding="utf-8")
    [session] = re.findall(r"```console\n(.*?)```", page, re.DOTALL)
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE)
    assert len(steps) == session.count("$ ")
    for line, expected in steps:
        match shlex.split(line):
            case ["export", setting]:
                monkeypatch.setenv(*setting.split("="))
            case words:
                assert words[:2] == ["twinflow", "sessions"]
                assert timeless(invoke(*words[2:]).output) == timeless(expected), line
