"""Runs one benchmark, and prints its figures as Markdown tables. Run it from the root of a clone."""

import argparse
import os
import sys

BENCHMARKS = {
    "exported": "a step beside upstream's, with telemetry going over OTLP (the default)",
    "speed": "telemetry off and traced, beside upstream and other engines; needs the bench extra",
    "interfaces": "each feature through each API: in memory, traced, exported, with stores and on Temporal",
    "signals": "what traces, metrics and logs each cost",
    "orchestrations": "each pattern of agents beside upstream's, and a long chat; needs the bench extra",
    "checkpoints": "the checkpoint stores",
    "temporal": "a step on Temporal beside a bare activity; needs a server",
    "traces": "the trace tools beside the bare parsers",
    "view": "the trace page and the listener; needs Chromium",
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    description=__doc__,
    epilog="\n".join(f"{name:16}{what}" for name, what in BENCHMARKS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("benchmark", nargs="?", choices=BENCHMARKS, default="exported")
parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the benchmark's own; --help lists them")
given = parser.parse_args()
os.execv(sys.executable, [sys.executable, "-m", f"benchmarks.{given.benchmark}", *given.arguments])
