"""Sessions that outlive a real process."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.checkpoints.billing import APIS, JOB, bill, finish
from tests.checkpoints.other_process import api_of_round, span_recorder
from tests.checkpoints.stores import ON_DISK, open_store
from twinflow.profiles import PROFILES

ROOT = Path(__file__).parents[2]


def start(*arguments):
    command = [sys.executable, "-m", "tests.checkpoints.other_process", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)


def play(*arguments):
    with start(*arguments) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    return output


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")
@pytest.mark.parametrize("kind", ON_DISK)
@pytest.mark.load
async def test_after_a_kill_at_any_of_50_moments_a_resume_gives_the_right_result(kind, tmp_path):
    play("kill", kind, tmp_path, 50)
    steps_reached = set()
    for number in range(50):
        api, store = api_of_round(number), open_store(kind, tmp_path / str(number))
        survivors = await store.list_checkpoints()
        steps_reached.add(survivors[-1].iteration_count if survivors else None)
        outputs = await finish(api, store, JOB)
        if not survivors or api.stored_bill(survivors[-1]) is None:
            assert outputs[-1] == bill(JOB)
        assert api.stored_bill(await store.get_latest()) == bill(JOB)
        assert sum(bool(each.answers) for each in await store.list_checkpoints()) <= 1
    assert len(steps_reached) >= 5


@pytest.mark.parametrize("kind", ON_DISK)
async def test_of_two_processes_that_race_to_answer_exactly_one_does(kind, tmp_path):
    store = open_store(kind, tmp_path)
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(start("race", kind, tmp_path)) for _ in range(2)]
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 2
        for number in range(12):
            await api_of_round(number)(store).start(JOB)
            waiting = await store.get_latest()
            for racer in racers:
                print(waiting.checkpoint_id, file=racer.stdin)
            assert sorted(racer.stdout.readline().strip() for racer in racers) == [bill(JOB), "refused"]
            assert sum(bool(each.answers) for each in await store.list_checkpoints(session_id=waiting.session_id)) == 1


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    directory, began = tmp_path_factory.mktemp("paused"), time.time()
    return directory, json.loads(play("ask", directory)), began, time.time()


def linked_into(earlier, span):
    return [earlier[key] for link in span.links if (key := str(link.context.span_id)) in earlier]


def session_ids(spans):
    return {span[key] for span in spans for key in ("session.id", "twinflow.session.id") if key in span}


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", APIS)
class TestOneStoryAcrossAPause:
    async def test_an_answer_links_to_the_span_that_asked_and_carries_the_wait(self, paused, name, profile):
        directory, spans, began, ended = paused
        earlier, store = spans[f"{name}-{profile}"], open_store("file", directory / f"{name}-{profile}")
        waiting = next(each for each in await store.list_checkpoints() if each.request_ids)
        (request_id,), (tracer, exporter), at_least = waiting.request_ids, span_recorder(), time.time() - ended
        await APIS[name](store, profile=profile, tracer=tracer).answer(waiting)
        later = exporter.get_finished_spans()

        assert session_ids(earlier.values()) == session_ids(span.attributes for span in later) == {waiting.session_id}
        answering = [span for span in later if span.attributes.get("twinflow.request.id") == request_id]
        assert len(answering) == 2  # In the workflow, and in its sub-workflow.
        for span in answering:
            (asking,) = (each for each in linked_into(earlier, span) if "twinflow.request.asked" in each)
            assert asking["twinflow.request.asked"] == [request_id]
            assert asking["executor.id"] == span.attributes["executor.id"]
            assert at_least <= span.attributes["twinflow.request.wait_seconds"] <= time.time() - began
        joined = next(span for span in later if span.attributes.get("executor.id") == "total")
        assert [each["name"] for each in linked_into(earlier, joined)] == ["message.send"]
        runs = [span for span in later if "twinflow.checkpoint.id" in span.attributes]
        assert any("twinflow.request.asked" in each for run in runs for each in linked_into(earlier, run))

    async def test_a_resume_links_to_the_sends_in_flight(self, paused, name, profile):
        directory, spans, *_ = paused
        earlier, store = spans[f"{name}-{profile}"], open_store("file", directory / f"{name}-{profile}")
        midway = next(each for each in await store.list_checkpoints() if each.iteration_count == 2)
        tracer, exporter = span_recorder()
        await APIS[name](store, profile=profile, tracer=tracer).resume(midway)
        later = exporter.get_finished_spans()

        run = next(span for span in later if "twinflow.checkpoint.id" in span.attributes)
        lap = next(span for span in later if span.attributes.get("executor.id") == "lap")
        (send,) = linked_into(earlier, lap)
        assert send["name"] == "message.send"
        assert any(each is send for each in linked_into(earlier, run))


def test_the_example_pauses_in_one_process_and_pays_in_another():
    example = ROOT / "docs" / "examples" / "approval_across_processes.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "The second process paid 129.90."
