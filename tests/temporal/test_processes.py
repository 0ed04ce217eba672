"""`twinflow worker` in processes of its own."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.temporal import shop
from tests.temporal.cluster import id_of, until
from twinflow.cli import main
from twinflow.temporal import RequestNotPendingError, TurnPolicy
from twinflow.testing import SpanCapture, play
from twinflow.traces import check, diff, read_spans

ROOT = Path(__file__).parents[2]


@pytest.fixture
async def start_worker(address, cluster, api, tmp_path):
    started = []

    async def start():
        command = ["-m", "twinflow", "worker", "tests.temporal.shop:served", "--address", address]
        worker = await asyncio.create_subprocess_exec(
            sys.executable,
            *command,
            f"--task-queue={cluster.queue}",
            cwd=ROOT,
            env=os.environ | {"SHOP_DIR": str(tmp_path), "SHOP_API": api},
            stderr=subprocess.PIPE,
        )
        started.append(worker)
        assert f"on the task queue {cluster.queue}" in (await worker.stderr.readline()).decode()
        return worker

    yield start
    for worker in started:
        if worker.returncode is None:
            worker.kill()
        await worker.communicate()


@pytest.mark.load
async def test_a_run_outlives_a_killed_worker_and_an_approval_outlives_them_all(cluster, api, start_worker, tmp_path):
    local = SpanCapture()
    expected = await play(shop.build(api, local.tracer_provider), 6, ["yes"])
    workers = await asyncio.gather(start_worker(), start_worker())
    run = await cluster.client(shop.build(api, None), policy=TurnPolicy(lost_after=3), patience=None).start(6)

    await until(lambda: list(tmp_path.glob("packing.*")))
    (victim,) = [worker for worker in workers if (tmp_path / f"packing.{worker.pid}").exists()]
    (survivor,) = [worker for worker in workers if worker is not victim]
    victim.kill()
    await victim.wait()
    (tmp_path / "go").touch()
    assert (await run.result()).outcome == "waiting"
    assert (tmp_path / f"packing.{survivor.pid}").exists()
    assert (tmp_path / "charges").read_text() == "charged\n"

    survivor.terminate()
    assert await survivor.wait() == 0 or sys.platform == "win32"
    later = cluster.client(shop.build(api, None)).get(run.session_id)
    (request,) = await later.pending_requests()
    assert [request.data if api == "python" else request.Data] == expected.requests == [21]
    await start_worker()
    await later.respond({id_of(request): "yes"})
    assert (await later.result()).outputs == expected.outputs == ["yes"]
    with pytest.raises(RequestNotPendingError):
        await later.respond({id_of(request): "no"})

    files = list(tmp_path.glob("*.jsonl"))
    spans = read_spans(*files)
    here = [span for span in local.spans if span.name != "workflow.build"]
    there = [span for span in spans if span.name != "workflow.build"]
    assert len(files) >= 2
    assert check(spans).clean, "\n".join(check(spans).lines())
    assert diff(here, there).identical, str(diff(here, there))
    assert len({span.key for span in there}) == len(there) == len(here)
    assert len({span.trace_id for span in there}) == len({span.trace_id for span in here})
    attempts = {
        span.name: span.attributes["twinflow.attempt"] for span in spans if "twinflow.attempt" in span.attributes
    }
    assert attempts == {"executor.process pack": 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["orders"], "is not MODULE:WORKFLOW"),
        (["shop/orders.py:workflow"], "is not MODULE:WORKFLOW"),
        (["orders.py:workflow"], "is not MODULE:WORKFLOW"),
        (["no_such_module:workflow"], "There is no module 'no_such_module'"),
        (["tests.temporal.shop:missing"], "has nothing called 'missing'"),
        (["tests.temporal.shop:not_a_workflow"], "gives a int"),
        (["tests.temporal.shop:untraced", "--tls-cert-path", __file__], "go together"),
        (["tests.temporal.shop:untraced", "--no-tls", "--tls-server-name", "x"], "contradicts"),
        (["tests.temporal.shop:untraced"], "Cannot reach a Temporal server"),
    ],
)
def test_bad_input_is_explained(closed_address, monkeypatch, arguments, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    done = CliRunner().invoke(main, ["worker", *arguments, "--address", closed_address])
    assert done.exit_code == 2
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--namespace", "absent"], "namespace 'absent'"), (["--tls"], "TLS"), (["--api-key", "key"], "TLS")],
)
def test_connection_settings_reach_the_server(address, monkeypatch, arguments, message):
    """The test server has one namespace and no TLS, so each of these must fail."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    done = CliRunner().invoke(main, ["worker", "tests.temporal.shop:untraced", "--address", address, *arguments])
    assert done.exit_code == 2
    assert message in done.stderr


def test_without_the_extra_the_help_works_and_the_command_names_it():
    def twinflow(*arguments):
        source = "import sys; sys.modules['temporalio'] = None; from twinflow.cli import main; main()"
        return subprocess.run([sys.executable, "-c", source, *arguments], capture_output=True, text=True)

    assert "worker" in twinflow("--help").stdout
    refused = twinflow("worker", "orders:workflow")
    assert refused.returncode == 2
    assert "twinflow[temporal]" in refused.stderr
