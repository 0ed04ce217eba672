"""Prints Markdown tables of CPU time. It needs the `bench` extra, and Linux for the memory of an import."""

import argparse
import asyncio
import gc
import logging
import subprocess
import sys
from functools import partial
from importlib import import_module

SECTIONS = {
    "off": ("upstream", "against_upstream", "off"),
    "unsampled": ("upstream", "against_upstream", "unsampled"),
    "traced": ("upstream", "against_upstream", "traced"),
    "peers": ("peers", "against_peers"),
    "import": ("upstream", "imports"),
    "growth": ("scale", "growth"),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks speed", description=__doc__)
    parser.add_argument("--section", choices=SECTIONS, help="run this one alone")
    parser.add_argument("--budget", type=float, default=2, help="CPU seconds to spend on each row, at least")
    parser.add_argument("workloads", nargs="*", help="for the sections against upstream (default: all)")
    arguments = parser.parse_args()
    if arguments.section is None:
        # A process can install a tracer provider only once, so each section gets its own.
        for section in SECTIONS:
            subprocess.run([sys.executable, "-m", __package__, "--section", section, *sys.argv[1:]], check=True)
        return
    module, function, *leading = SECTIONS[arguments.section]
    section = partial(getattr(import_module(f"{__package__}.{module}"), function), *leading)
    logging.getLogger().addHandler(logging.NullHandler())  # Upstream warns about every self-loop it builds.
    gc.collect()
    gc.freeze()
    asyncio.run(section(arguments.budget, arguments.workloads))


main()
