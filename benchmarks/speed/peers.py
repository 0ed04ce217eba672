"""A chain, a loop and a fan-out on three other Python engines, untraced, each written as its manual suggests."""

import operator
import os
from itertools import pairwise
from typing import Annotated, TypedDict

os.environ["LANGSMITH_TRACING"] = "false"

import pydantic_graph
from burr import core as burr
from burr.core.parallelism import MapStates
from langgraph.graph import END, START, StateGraph

import twinflow
from benchmarks.speed.timing import interleave, print_head, print_row
from benchmarks.speed.workloads import COUNTS, Trial, define_workloads

LENGTH, STEPS, WIDTH = 50, 2000, 100
EXPECTED = {"chain": (LENGTH, LENGTH), "loop": (0, STEPS), "fan": (2 * WIDTH, WIDTH + 2)}
"""The result, and the number of steps that must have run."""


def step(value):
    COUNTS.invocations += 1
    return value


class Numbers(TypedDict):
    n: int
    parts: Annotated[list[int], operator.add]


def langgraph(shape):
    async def add(state):
        return {"n": step(state["n"] + 1)}

    async def count_down(state):
        return {"n": step(state["n"] - 1)}

    async def work(state):
        return {"parts": [step(state["n"] + 1)]}

    async def total(state):
        return {"n": step(sum(state["parts"]))}

    graph = StateGraph(Numbers)
    if shape == "chain":
        graph.add_sequence([(f"add{i}", add) for i in range(LENGTH)]).add_edge(START, "add0")
    elif shape == "loop":
        graph.add_node("loop", count_down).add_edge(START, "loop")
        graph.add_conditional_edges("loop", lambda state: "loop" if state["n"] else END)
    else:
        workers = [f"w{i}" for i in range(WIDTH)]
        graph.add_node("split", add).add_node("join", total).add_edge(START, "split")
        for worker in workers:
            graph.add_node(worker, work).add_edge("split", worker)
        graph.add_edge(workers, "join")
    compiled = graph.compile()

    async def run():
        return (await compiled.ainvoke({"n": STEPS * (shape == "loop"), "parts": []}, {"recursion_limit": 10**6}))["n"]

    return run


def pydantic(shape):
    async def add(ctx):
        return step(ctx.inputs + 1)

    async def count_down(ctx):
        return step(ctx.inputs - 1)

    async def total(ctx):
        return step(sum(ctx.inputs))

    graph = pydantic_graph.GraphBuilder(input_type=int, output_type=int, auto_instrument=False)
    if shape == "chain":
        adders = (graph.step(add, node_id=f"add{i}") for i in range(LENGTH))
        for source, target in pairwise([graph.start_node, *adders, graph.end_node]):
            graph.add_edge(source, target)
    elif shape == "loop":
        loop = graph.step(count_down, node_id="loop")
        again = graph.decision().branch(graph.match(int, matches=bool).to(loop))
        graph.add_edge(graph.start_node, loop)
        graph.add(graph.edge_from(loop).to(again.branch(graph.match(int).to(graph.end_node))))
    else:
        split, last = graph.step(add, node_id="split"), graph.step(total, node_id="total")
        workers = [graph.step(add, node_id=f"w{i}") for i in range(WIDTH)]
        join = graph.join(pydantic_graph.reduce_list_append, initial_factory=list)
        graph.add(graph.edge_from(split).to(*workers), graph.edge_from(*workers).to(join))
        for source, target in ((graph.start_node, split), (join, last), (last, graph.end_node)):
            graph.add_edge(source, target)
    built = graph.build()
    return lambda: built.run(inputs=STEPS * (shape == "loop"), infer_name=False)


@burr.action(reads=["n"], writes=["n"])
def burr_add(state: burr.State) -> burr.State:
    return state.update(n=step(state["n"] + 1))


@burr.action(reads=["n"], writes=["n"])
def burr_count_down(state: burr.State) -> burr.State:
    return state.update(n=step(state["n"] - 1))


class BurrFan(MapStates):
    reads = writes = ("n",)

    def action(self, state, inputs):
        return burr_add

    def states(self, state, context, inputs):
        for _ in range(WIDTH):
            yield state

    def reduce(self, state, results):
        return state.update(n=step(sum(result["n"] for result in results)))


def apache_burr(shape):
    """Its synchronous runner, which is the quicker of its two."""
    if shape == "chain":
        actions = {f"add{i}": burr_add for i in range(LENGTH)}
        transitions = list(pairwise(actions))
    elif shape == "loop":
        actions = {"loop": burr_count_down, "done": burr.Result("n")}
        transitions = [("loop", "done", burr.when(n=0)), ("loop", "loop")]
    else:
        actions = {"split": burr_add, "fan": BurrFan()}
        transitions = [("split", "fan")]
    builder = burr.ApplicationBuilder().with_actions(**actions).with_transitions(*transitions)
    application = builder.with_entrypoint(next(iter(actions))).with_state(n=STEPS * (shape == "loop")).build()

    async def run():
        *_, state = application.run(halt_after=[list(actions)[-1]])
        return state["n"]

    return run


PEERS = {"LangGraph": langgraph, "pydantic-graph": pydantic, "Burr": apache_burr}


async def against_peers(budget, only):
    ours = define_workloads(twinflow)
    print_head("Untraced, microseconds a step", "workload", *PEERS, "twinflow", "against the fastest")
    for shape, (_, steps) in EXPECTED.items():
        contenders = {name: lambda _, b=build, s=shape: Trial(b(s), *EXPECTED[s]) for name, build in PEERS.items()}
        seconds, _ = await interleave({**contenders, "twinflow": ours[shape]}, budget)
        lead = min(seconds[name] for name in PEERS) / seconds["twinflow"]
        print_row(shape, *(f"{each / steps * 1e6:.1f}" for each in seconds.values()), f"{lead:.1f}x")
