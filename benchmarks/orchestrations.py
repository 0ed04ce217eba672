"""Each pattern beside upstream's, and how a long chat grows.

The models are scripted and telemetry is off. A figure is CPU time outside the agents' own `run`, unless it says not.
"""

import argparse
import asyncio
import gc
import logging
import tempfile
import types
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from time import process_time, thread_time
from unittest.mock import patch
from uuid import uuid4

import agent_framework
import agent_framework.orchestrations as upstream
from agent_framework import Agent

import twinflow
from twinflow import dotnet, orchestrations
from twinflow.testing import scripted_agent, scripted_manager

PATTERNS = ("sequential", "concurrent", "handoff", "group chat", "magentic")


class Clock:
    """Adds up the time inside `Agent.run`, step by step, so that agents which overlap are not counted twice."""

    inside = 0.0
    runs = 0
    _is_inside = False

    def __init__(self):
        # Reading the clock is a system call. Of each pair of readings, one would be charged to the engine.
        self._reading = median(-thread_time() + thread_time() for _ in range(1000))

    @types.coroutine
    def _timed(self, start):
        began, steps, sent = thread_time(), start().__await__(), None
        while True:
            self._is_inside = True
            try:
                waits_for = steps.send(sent)
            except StopIteration as stop:
                return stop.value
            finally:
                self._is_inside = False
                self.inside += thread_time() - began + self._reading
            sent = yield waits_for
            began = thread_time()

    @contextmanager
    def on_agents(self):
        untimed = Agent.run

        async def run(agent, *arguments, **keywords):
            self.runs += 1
            return await self._timed(partial(untimed, agent, *arguments, **keywords))

        async def timed(coroutine):
            return await self._timed(lambda: coroutine)

        def new_task(loop, coroutine, **options):
            """An agent runs its tools in tasks of their own."""
            return asyncio.Task(timed(coroutine) if self._is_inside else coroutine, loop=loop, **options)

        asyncio.get_running_loop().set_task_factory(new_task)
        with patch.object(Agent, "run", run):
            yield

    async def measure(self, running):
        """Seconds outside the agents, and inside."""
        gc.disable()  # A collection would be charged to whoever happened to be running.
        self.inside, began = 0.0, process_time()
        await running()
        seconds = process_time() - began
        gc.enable()
        return seconds - self.inside, self.inside


def team(size, hands_off=False):
    names = [f"agent{number}" for number in range(size)]
    replies = [{"text": f"A point from {name}, in a sentence of the usual length: {uuid4()}"} for name in names]
    for reply, after in zip(replies, names[1:], strict=False) if hands_off else ():
        reply["handoff"] = after
    return [scripted_agent(name, reply) for name, reply in zip(names, replies, strict=True)]


def build(module, pattern, size, rounds, **options):
    members = team(size, hands_off=pattern == "handoff")
    speakers = [members[number % size].name for number in range(rounds)]
    if pattern == "sequential":
        return module.SequentialBuilder(participants=members).build()
    if pattern == "concurrent":
        return module.ConcurrentBuilder(participants=members).build()
    if pattern == "handoff":
        return module.HandoffBuilder(participants=members).with_start_agent(members[0]).build()
    if pattern == "magentic":
        return module.MagenticBuilder(participants=members, manager_agent=scripted_manager(*speakers)).build()
    return module.GroupChatBuilder(
        participants=members, selection_func=lambda state: speakers[state.current_round], max_rounds=rounds, **options
    ).build()


async def beside_upstream(clock, repeats, size):
    print(f"| {size} agents, {2 * size} rounds | upstream, ms | twinflow, ms | ratio |\n|---|---|---|---|")
    for pattern in PATTERNS:
        times = {upstream: [], orchestrations: []}
        for _ in range(repeats):
            for module, found in times.items():
                workflow, clock.runs = build(module, pattern, size, 2 * size), 0
                found.append((await clock.measure(partial(workflow.run, f"Plan picnic {uuid4()}.")))[0])
                assert clock.runs == {"group chat": 2 * size, "magentic": 4 * size + 4}.get(pattern, size)
        theirs, ours = map(median, times.values())
        print(f"| {pattern} | {theirs * 1000:.2f} | {ours * 1000:.2f} | {theirs / ours:.1f}x |")


async def long_chat(clock, folder):
    async def python(rounds, path):
        store = path and twinflow.SqliteCheckpointStorage(path)
        await build(orchestrations, "group chat", 20, rounds, checkpoint_storage=store).run("Plan a picnic.")

    async def csharp(rounds, path):
        manager = partial(dotnet.RoundRobinGroupChatManager, MaximumIterationCount=rounds)
        workflow = dotnet.AgentWorkflowBuilder.CreateGroupChatBuilderWith(manager).AddParticipants(team(20)).Build()
        store = path and dotnet.CheckpointManager.CreateJson(twinflow.SqliteCheckpointStorage(path))
        async with dotnet.InProcessExecution.OpenStreamingAsync(workflow, store) as run:
            await run.TrySendMessageAsync("Plan a picnic.")
            await run.TrySendMessageAsync(dotnet.TurnToken())
            async for event in run.WatchStreamAsync(blockOnPendingRequest=False):
                assert not isinstance(event, dotnet.WorkflowErrorEvent), event

    print("\n| a chat of 20 agents | 100 rounds, s | 200 rounds, s | growth | the agents' own at 200, s |")
    print("|---|---|---|---|---|\n| messages in all prompts | 5,050 | 20,100 | 4.0x | |")
    for api, chat in (("Python", python), (".NET", csharp)):
        for store in ("no store", "SQLite"):
            paths = {rounds: folder / f"{api}{rounds}.db" if store == "SQLite" else None for rounds in (100, 200)}
            (short, _), (long, own) = [await clock.measure(partial(chat, *each)) for each in paths.items()]
            print(f"| {api} API, {store} | {short:.2f} | {long:.2f} | {long / short:.1f}x | {own:.2f} |")


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["patterns", "chat"], help="by default, both")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--agents", type=int, default=5)
    given, clock = parser.parse_args(), Clock()
    logging.getLogger("agent_framework_orchestrations").setLevel(logging.ERROR)
    agent_framework.observability.disable_instrumentation()
    with clock.on_agents(), tempfile.TemporaryDirectory() as folder:
        if given.part != "chat":
            await beside_upstream(clock, given.repeats, given.agents)
        if given.part != "patterns":
            await long_chat(clock, Path(folder))


if __name__ == "__main__":
    asyncio.run(main())
