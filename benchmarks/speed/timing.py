"""Times contenders in turn, so that a change in the machine's load falls on all of them alike."""

import statistics
import time

from benchmarks.speed.workloads import COUNTS, time_once

MIN_ROUNDS, MAX_ROUNDS = 5, 200


async def interleave(contenders, budget):
    """The median CPU seconds of each workload, and the spans that it made. Every result is checked."""
    samples, spans = {name: [] for name in contenders}, {}
    deadline = time.process_time() + budget
    for done in range(MAX_ROUNDS):
        if done >= MIN_ROUNDS and time.process_time() > deadline:
            break
        for name, workload in contenders.items():
            samples[name].append(await time_once(workload))
            spans[name] = COUNTS.spans
    return {name: statistics.median(times) for name, times in samples.items()}, spans


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_head(title, *columns):
    print(f"\n{title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))
