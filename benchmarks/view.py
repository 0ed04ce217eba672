"""Times the page and the listener: `python -m benchmarks view [--spans N] [--seconds S]`.

The page is made of the file of `traces.py`, and opened in Chromium, which must be on the PATH. A figure is the time
until the next frame, the best of three. The listener is fed by a twinflow process that does nothing but run a workflow.
"""

import argparse
import asyncio
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

from benchmarks.traces import requests
from twinflow import WorkflowBuilder, WorkflowContext, executor
from twinflow.observability import configure_otel_providers
from twinflow.traces import read_spans, write_page

QUIET = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
STEPS = 10
SPANS_A_RUN = 3 * STEPS


def time_page(page: Page, spans: int, folder: Path) -> None:
    (trace := folder / "spans.pb").write_bytes(b"".join(request.SerializeToString() for request in requests(spans)))
    start = time.process_time()
    write_page(read_spans(trace), html := folder / "page.html")
    print(f"{spans:,} spans: a page of {html.stat().st_size / 1e6:.0f} MB in {time.process_time() - start:.1f} s")
    actions = {
        "open, and be ready to search": lambda: page.goto(html.as_uri()),
        "search": lambda: page.fill("#search", "ask"),
        "sort": lambda: page.locator("#sessions").get_by_role("button", name="Took").click(),
        "open a session": lambda: page.locator("#sessions a").first.click(),
        "select a span": lambda: page.locator(".row").nth(3).click(),
    }
    times = defaultdict(list)
    for _ in range(3):
        page.goto("about:blank")
        for name, act in actions.items():
            start = time.perf_counter()
            act()
            page.evaluate("() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            times[name].append(time.perf_counter() - start)
    for name, seconds in times.items():
        print(f"  {name:<30}{min(seconds):6.2f} s")


def time_live_page(page: Page, service: subprocess.Popen) -> dict[str, list[float]]:
    """The list moves while spans come, so the click is the page's own."""
    actions = {
        "open a session": ("document.querySelector('#sessions a').click()", "#session-view:not([hidden])"),
        "search": ("location.hash = `q=${Math.random()}`", "#overview:not([hidden]) .chip"),
    }
    times = defaultdict(list)
    page.wait_for_selector("#sessions a")
    while service.poll() is None:
        for name, (script, result) in actions.items():
            start = time.perf_counter()
            page.evaluate(script)
            page.wait_for_function("(wanted) => document.querySelector(wanted)", arg=result)
            times[name].append(time.perf_counter() - start)
        page.evaluate("location.hash = ''")
        time.sleep(1)
    return times


def time_listener(page: Page | None, protocol: str, seconds: int, saved: Path) -> None:
    command = [sys.executable, "-m", "twinflow", "view", "--listen", "--port=0", "--grpc-port=0", f"--save={saved}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as listener:
        try:
            _, http, grpc = (listener.stdout.readline().split()[-1] for _ in range(3))
            if page:
                page.goto(http)
            endpoint = grpc if protocol == "grpc" else http
            settings = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
            serving = [sys.executable, "-m", __spec__.name, "--serve", str(seconds)]
            with subprocess.Popen(serving, env=settings, stdout=subprocess.PIPE) as service:
                times = time_live_page(page, service) if page else {}
                sent = int(service.stdout.read())
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
        finally:
            listener.send_signal(signal.SIGINT)
        last_line = listener.stdout.read().splitlines()[-1].partition(" to ")[0]
    busy = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
    saved.unlink()
    print(f"{protocol}, page {'open' if page else 'closed'}: sent {sent:,} spans, {sent / seconds:,.0f} a second.")
    print(f"  {last_line}, with {busy / seconds:.0%} of a core.")
    for name, own in times.items():
        print(f"  {name:<30}{median(own):6.2f} s at the median of {len(own)}, and {max(own):.2f} s at most")


async def serve(seconds: int) -> None:
    async def forward(number: int, ctx: WorkflowContext[int]) -> None:
        await ctx.send_message(number)

    async def finish(number: int, ctx: WorkflowContext) -> None: ...

    configure_otel_providers()
    steps = [executor(id=f"step{n}")(forward if n < STEPS else finish) for n in range(1, STEPS + 1)]
    workflow, runs = WorkflowBuilder(start_executor=steps[0]).add_chain(steps).build(), 0
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        await workflow.run(runs := runs + 1)
    print(1 + runs * SPANS_A_RUN)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks view", description=__doc__)
    parser.add_argument("--spans", type=int, default=200_000)
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--serve", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        sys.exit(asyncio.run(serve(arguments.serve)))
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())
        tab = browser.new_page(viewport={"width": 1400, "height": 860})
        time_page(tab, arguments.spans, Path(scratch))
        for watcher, wire in ((None, "http/protobuf"), (None, "grpc"), (tab, "http/protobuf")):
            time_listener(watcher, wire, arguments.seconds, Path(scratch, "saved.pb"))
