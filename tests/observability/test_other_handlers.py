"""Our handler of SIGTERM beside the program's own, and workers that other libraries fork and end."""

import signal
import sys

import pytest

from tests.observability.process import listening
from tests.observability.test_process_ends import outcomes, run_shop

pytestmark = [
    pytest.mark.load,
    pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither SIGTERM nor fork."),
]

KILLED = -signal.SIGTERM


def test_a_handler_that_chains_to_ours_ends_the_process(http_receiver):
    source = """
        configure_otel_providers()
        earlier = signal.signal(signal.SIGTERM, lambda *given: (print("handled", flush=True), earlier(*given)))
        asyncio.run(order(600.0))
    """
    assert (run_shop(source, http_receiver, KILLED).stdout, outcomes(http_receiver)) == ("handled\n", ["cancelled"])


@pytest.mark.parametrize("configured", ["first", "last"])
@pytest.mark.parametrize("handler", ["stop", "Server().stop"])
def test_a_handler_that_restores_the_default_and_raises_again_loses_nothing(http_receiver, configured, handler):
    source = f"""
        def stop(number, _):
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

        class Server:
            def stop(self, *given):
                stop(*given)

        {"configure_otel_providers()" if configured == "first" else ""}
        signal.signal(signal.SIGTERM, {handler})
        {"configure_otel_providers()" if configured == "last" else ""}
        asyncio.run(order(600.0))
    """
    assert (run_shop(source, http_receiver, KILLED).stderr, outcomes(http_receiver)) == ("", ["cancelled"])


def test_an_event_loops_handler_decides_and_exit_is_quiet(http_receiver):
    source = """
        async def serve():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, (stopped := asyncio.Event()).set)
            await order(0.01)
            await stopped.wait()

        configure_otel_providers()
        asyncio.run(serve())
    """
    assert (run_shop(source, http_receiver).stderr, outcomes(http_receiver)) == ("", ["completed"])


def test_a_servers_handler_is_not_set_again_since_that_would_undo_its_siginterrupt(http_receiver):
    source = """
        class Worker:
            def handle_exit(self, *_): ...

        signal.signal(signal.SIGTERM, (worker := Worker()).handle_exit)
        signal.siginterrupt(signal.SIGTERM, False)
        set_handler, signal.signal = signal.signal, lambda *given: (print(int(given[0])), set_handler(*given))[1]
        configure_otel_providers()
        asyncio.run(order())
        assert signal.getsignal(signal.SIGTERM) == worker.handle_exit
    """
    assert str(int(signal.SIGTERM)) not in run_shop(source, http_receiver).stdout.split()


def test_a_program_can_keep_the_default_action(http_receiver):
    source = """
        for flushes in (False, None, True, False):
            configure_otel_providers(flush_on_sigterm=flushes)
            asyncio.run(order())
            print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
    """
    assert run_shop(source, http_receiver).stdout.split() == ["True", "True", "False", "True"]
    assert outcomes(http_receiver) == ["completed"] * 4


SIGNALS_WHILE_EXPORTING = """
        import threading
        from opentelemetry.sdk.trace.export import SpanExporter
        from twinflow.observability import _queue, _waiting

        def is_waiting():
            return sys._current_frames()[threading.main_thread().ident].f_code is _waiting.wait_until.__code__

        class Signalling(SpanExporter):
            def export(self, spans):
                while not is_waiting():
                    threading.Event().wait(0.01)
                os.kill(os.getpid(), NUMBER)
                while signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
                    threading.Event().wait(0.01)

        _queue.EXIT_ABSENT_SECONDS = _queue.EXIT_STALL_SECONDS = _queue.EXIT_SECONDS = 600
        configure_otel_providers(exporters=[Signalling()])
        asyncio.run(order())
"""


def test_sigterm_during_a_flush_stops_the_program(http_receiver):
    source = SIGNALS_WHILE_EXPORTING.replace("NUMBER", "signal.SIGTERM") + "        print(flush_otel_providers(600))"
    assert (run_shop(source, http_receiver, KILLED).stdout, outcomes(http_receiver)) == ("", ["completed"])


def test_ctrl_c_ends_the_wait_at_exit(http_receiver):
    # A shell ignores SIGINT for a job that it runs in the background.
    source = SIGNALS_WHILE_EXPORTING.replace("NUMBER", "signal.SIGINT")
    done = run_shop(source + "        signal.signal(signal.SIGINT, signal.default_int_handler)", http_receiver)
    assert "4 unsent at shutdown" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_worker_whose_wait_was_not_interrupted_still_dies_of_sigterm(http_receiver):
    """The signal is sent to another thread, which leaves the main one as if it had come just before the wait."""
    source = """
        import multiprocessing, threading, time

        def serve():
            asyncio.run(order())
            threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
            forking.Semaphore(0).acquire()

        configure_otel_providers()
        forking = multiprocessing.get_context("fork")
        (worker := forking.Process(target=serve, daemon=True)).start()
        worker.join(30)
        print(worker.exitcode)
        worker.kill()
    """
    assert (run_shop(source, http_receiver).stdout, outcomes(http_receiver)) == ("-15\n", ["completed"])


def test_a_workers_event_loop_keeps_its_signals(http_receiver):
    source = """
        import multiprocessing

        async def serve():
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, (reloaded := asyncio.Event()).set)
            await order()
            signal.raise_signal(signal.SIGHUP)
            await asyncio.wait_for(reloaded.wait(), 30)

        configure_otel_providers()
        (worker := multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(serve()))).start()
        worker.join()
        sys.exit(worker.exitcode)
    """
    run_shop(source, http_receiver)
    assert outcomes(http_receiver) == ["completed"]


def test_a_child_that_records_nothing_sends_nothing_and_has_the_default_action(receiver):
    source = """
        import multiprocessing

        def check():
            assert (signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == (signal.SIG_DFL, -1)

        configure_otel_providers()
        asyncio.run(order())
        (worker := multiprocessing.get_context("fork").Process(target=check)).start()
        worker.join()
        sys.exit(worker.exitcode)
    """
    run_shop(source, receiver)
    assert len(receiver.points("twinflow.sessions.open")) == 1


def test_workers_that_a_server_forks_without_pythons_hooks_export_their_own(http_receiver):
    source = """
        import ctypes, threading, time

        def waits(thread):
            return sys._current_frames()[thread.ident].f_code.co_name == "wait"

        # As in uWSGI's master, no other thread wants the interpreter's lock at the fork.
        sys.setswitchinterval(1000)
        configure_otel_providers()
        while not all(waits(each) for each in threading.enumerate() if each is not threading.current_thread()):
            time.sleep(0.01)
        for _ in range(2):
            if not (child := ctypes.PyDLL(None).fork()):
                sys.setswitchinterval(0.005)
                asyncio.run(order())
                os._exit(not flush_otel_providers())
            assert os.waitpid(child, 0)[1] == 0
    """
    run_shop(source, http_receiver)
    assert outcomes(http_receiver) == ["completed"] * 2
    assert len({span.span_id for span in http_receiver.spans}) == len(http_receiver.spans)
    assert [point.as_int for _, point in http_receiver.points("twinflow.runs")] == [1, 1]


def test_a_worker_that_ends_as_celerys_do_loses_nothing(http_receiver):
    """Celery's pool sends `worker_process_shutdown` and calls `os._exit`."""
    source = """
        import multiprocessing
        from types import SimpleNamespace

        def serve():
            asyncio.run(order())
            for receiver in receivers:
                receiver(sender=None, pid=os.getpid(), exitcode=0)
            os._exit(0)

        configure_otel_providers()
        receivers = set()
        shutdown = SimpleNamespace(connect=lambda receiver, weak: receivers.add(receiver))
        sys.modules["celery.signals"] = SimpleNamespace(worker_process_shutdown=shutdown)
        (worker := multiprocessing.get_context("fork").Process(target=serve)).start()
        worker.join()
    """
    run_shop(source, http_receiver)
    assert outcomes(http_receiver) == ["completed"]
    assert [point.as_int for _, point in http_receiver.points("twinflow.runs")] == [1]


@pytest.mark.parametrize("is_patient", [True, False], ids=["the fork waits for it", "it takes too long"])
def test_a_child_that_is_forked_during_a_grpc_request_does_not_abort(is_patient):
    source = f"""
        import multiprocessing
        from twinflow.observability import _grpc_forks, _queue, _waiting

        def serve():
            asyncio.run(order())
            print(flush_otel_providers(), flush=True)

        _grpc_forks.PATIENCE_SECONDS, _queue.EXIT_ABSENT_SECONDS = {60 if is_patient else 0}, 60
        configure_otel_providers()
        asyncio.run(order())
        flush_otel_providers(0)
        _waiting.wait_until(lambda: len(_grpc_forks._requests) == 3, {1 if is_patient else 60})
        (worker := multiprocessing.get_context("fork").Process(target=serve)).start()
        worker.join()
        os._exit(worker.exitcode)
    """
    with listening("grpc", mood="healthy" if is_patient else "hanging") as receiver:
        receiver.delay = 0.3
        done = run_shop(source, receiver)
    assert (done.stdout, "forked during a slow request" in done.stderr) == (f"{is_patient}\n", not is_patient)
