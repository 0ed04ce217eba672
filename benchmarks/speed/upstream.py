"""The ten workloads on upstream and on twinflow, in one telemetry mode."""

import compileall
import sys
from contextlib import contextmanager
from pathlib import Path

import agent_framework
import agent_framework.observability
from attrs import evolve
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

import twinflow
from benchmarks.speed.floor import floor_of
from benchmarks.speed.timing import interleave, print_head, print_row
from benchmarks.speed.workloads import define_workloads, install_tracing, measure_import
from twinflow._telemetry.settings import OVERRIDE

TARGETS = {
    "chain": (14, 14, 3.5),
    "loop": (14, 14, 3.5),
    "nested": (10, 10, 3.3),
    "switch": (18, 18, 3),
    "fan": (7, 8, 2.5),
    "fan_await": (7, 8, 2.5),
    "per_request": (10, 10, 3),
    "payload": (6, 6, 6),
    "checkpoint": (2.5, 2.5, 2),
    "build": (12, 12, 6),
}
MODES = ("off", "unsampled", "traced")


@contextmanager
def record_with(processor):
    provider = TracerProvider(shutdown_on_exit=False, span_limits=SpanLimits(max_links=SpanLimits.UNSET))
    provider.add_span_processor(processor)
    token = OVERRIDE.set(lambda settings: evolve(settings, tracer=provider))
    try:
        yield
    finally:
        OVERRIDE.reset(token)


async def against_upstream(mode, budget, only):
    install_tracing("twinflow", mode)
    upstream = agent_framework.observability
    (upstream.disable_instrumentation if mode == "off" else upstream.enable_instrumentation)()
    theirs, ours = define_workloads(agent_framework), define_workloads(twinflow)
    floor_columns = ("spans", "SDK floor ms", "twinflow / floor") if mode == "traced" else ()
    print_head(f"Telemetry {mode}", "workload", "upstream ms", "twinflow ms", "ratio", "target", *floor_columns)
    for name in only or TARGETS:
        contenders = {"upstream": theirs[name], "twinflow": ours[name]}
        if mode == "traced":
            contenders["floor"] = await floor_of(ours[name], record_with)
        seconds, spans = await interleave(contenders, budget)
        if len(set(spans.values())) > 1:
            raise AssertionError(f"{name}: the numbers of spans differ: {spans}")
        ratio, target = seconds["upstream"] / seconds["twinflow"], TARGETS[name][MODES.index(mode)]
        cells = [f"{seconds[engine] * 1e3:.2f}" for engine in ("upstream", "twinflow")]
        cells += [f"{ratio:.1f}x", f"{target}x" + ("" if ratio >= target else " MISSED")]
        if mode == "traced":
            cells += [spans["floor"], f"{seconds['floor'] * 1e3:.2f}", f"{seconds['twinflow'] / seconds['floor']:.2f}"]
        print_row(name, *cells)


async def imports(budget, only):
    print_head("Importing the workflow API, with warm bytecode", "package", "CPU ms", "peak MB")
    for module in ("agent_framework", "twinflow"):
        compileall.compile_dir(Path(sys.modules[module].__file__).parent, quiet=1)
        measured = measure_import(module)
        print_row(module, f"{measured['cpu_s'] * 1e3:.0f}", measured["peak_rss_mb"])
