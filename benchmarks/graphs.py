"""The cost of a graph's step, beside LangGraph's.

    python benchmarks/graphs.py [--langgraph PYTHON] [--loop]

PYTHON is the interpreter of an environment that has langgraph and langgraph-checkpoint-sqlite. Both sides store every
step: LangGraph has a checkpointer, and its default durability. Figures are the CPU time of the whole process for each
node that runs, in microseconds, as the median of several invocations.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import operator
import statistics
import subprocess
import sys
from typing import Annotated, TypedDict

from timing import NO_TELEMETRY, Timer, temporary_store

CHAIN, FAN_OUT, ROUNDS = 100, 1000, 100
SHAPES = {"chain": (CHAIN, 9), "fan-out": (FAN_OUT, 3), "loop": (ROUNDS, 9)}  # Nodes run, and samples.
CASES = list(itertools.product(SHAPES, ("memory", "sqlite"), ("plain", "async")))


class State(TypedDict):
    count: int
    items: Annotated[list, operator.add]


def build(graph, names, shape, style, rounds=ROUNDS):
    """Both libraries take the same calls. `names` is where START, END and Send are."""

    def styled(function):
        async def asynchronous(state):
            return function(state)

        return function if style == "plain" else asynchronous

    count = styled(lambda state: {"count": state["count"] + 1})
    if shape == "chain":
        nodes = [f"n{index}" for index in range(CHAIN)]
        for name in nodes:
            graph.add_node(name, count)
        for source, target in itertools.pairwise([names.START, *nodes, names.END]):
            graph.add_edge(source, target)
    elif shape == "loop":
        graph.add_node("count", count)
        graph.add_edge(names.START, "count")
        graph.add_conditional_edges("count", styled(lambda state: "count" if state["count"] < rounds else names.END))
    else:
        graph.add_node("work", styled(lambda state: {"items": [state["count"]]}))
        fan_out = styled(lambda state: [names.Send("work", {"count": index}) for index in range(FAN_OUT)])
        graph.add_conditional_edges(names.START, fan_out)
        graph.add_edge("work", names.END)
    return graph


async def measure(shape, invoke):
    nodes, samples = SHAPES[shape]
    timer = Timer()
    for sample in range(samples + 1):
        with timer:
            state = await invoke(str(sample), {"count": 0, "items": []})
        assert state["count"] + len(state["items"]) == nodes
    return statistics.median(timer.cpu_samples[1:]) / nodes * 1e6


async def ours(shape, path, style):
    import greenroom

    async with greenroom.Runtime(path) as rt:
        kind = rt.define("bench", graph=build(greenroom.Graph({"items": operator.add}), greenroom, shape, style))

        async def invoke(name, state):
            return (await kind(name).aio.invoke(state)).output

        return await measure(shape, invoke)


async def theirs(shape, path, style):
    from langgraph import graph as names
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.types import Send

    names.Send = Send
    async with contextlib.AsyncExitStack() as stack:
        if path is None:
            saver = InMemorySaver()
        elif style == "plain":
            saver = stack.enter_context(SqliteSaver.from_conn_string(path))
        else:
            saver = await stack.enter_async_context(AsyncSqliteSaver.from_conn_string(path))
        compiled = build(names.StateGraph(State), names, shape, style).compile(checkpointer=saver)

        async def invoke(name, state):
            config = {"configurable": {"thread_id": name}, "recursion_limit": 1000}
            return compiled.invoke(state, config) if style == "plain" else await compiled.ainvoke(state, config)

        return await measure(shape, invoke)


def run_case(side, shape, store, style):
    with temporary_store() as path:
        return asyncio.run(side(shape, str(path) if store == "sqlite" else None, style))


def compare(python):
    print(f"{'':24}{'Greenroom':>10}" + (f"{'LangGraph':>11}{'ratio':>7}" if python else ""))
    for case in CASES:
        cost = run_case(ours, *case)
        row = f"{' '.join(case):24}{cost:10.0f}"
        if python:
            peer = json.loads(subprocess.check_output([python, __file__, "--peer-case", *case], env=NO_TELEMETRY))
            row += f"{peer:11.0f}{cost / peer:7.2f}"
        print(row, flush=True)


def long_loops():
    import greenroom

    print(f"{'steps':>8}{'us a step':>12}{'bytes a step':>14}")
    for rounds in (1000, 10_000):
        with temporary_store() as path:
            with greenroom.Runtime(path) as rt:
                graph = build(greenroom.Graph(), greenroom, "loop", "async", rounds)
                agent = rt.spawn("loop", graph=graph, limits=greenroom.Limits(graph_steps=rounds))
                with Timer() as timer:
                    assert agent.invoke({"count": 0}).output == {"count": rounds}
                cost = timer.cpu / rounds * 1e6
            size = sum(file.stat().st_size for file in path.parent.iterdir())
        print(f"{rounds:8}{cost:12.0f}{size / rounds:14.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--langgraph", metavar="PYTHON")
    parser.add_argument("--loop", action="store_true", help="time and storage of 1,000 and 10,000 steps on SQLite")
    parser.add_argument("--peer-case", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer_case:
        json.dump(run_case(theirs, *arguments.peer_case), sys.stdout)
    elif arguments.loop:
        long_loops()
    else:
        compare(arguments.langgraph)
